"""The search for the cuts: fit, add the cuts whose slack is negative, and drop the idle ones."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, pad, size_class
from jaxeb.core.findings import require
from jaxeb.solvers.convergence import Flag, gap_tolerance
from jaxeb.solvers.monotone.pieces import Groups, Pieces, fit_pieces, log_mass

WIDEST_GAP = 16.0  # values this far apart share exp(-32) of their density, so gaps shrink to it
FEWEST_SLOTS, TRACED_SLOTS, MAX_SLOTS = 128, 2048, 2**17
# Where to try cuts, as shares of a group. Most that are missed lie close to one already made.
_EDGE = np.geomspace(1e-4, 0.02, 12)
TRIALS = np.r_[_EDGE, np.linspace(0.04, 0.96, 24), 1 - _EDGE]
MAX_ROUNDS = 60


class Sample(NamedTuple):
    """`count` sorted values with their gaps shrunk, and the sums of their first 0, 1, 2, …"""

    values: Array
    sums: Array
    count: Array  # type: ignore[assignment]


class Search(NamedTuple):
    """A group holds the values up to its entry of `ends`. `gap` is infinite until all the possible
    cuts have been checked."""

    ends: Array
    pieces: Pieces
    next_ends: Array
    gap: Array | float
    steps: Array | np.int64
    rounds: Array | np.int64
    done: Flag


class Steps(NamedTuple):
    """The rule is `levels[j]` up to `knots[j]`, and log g is `heights[j]` at `levels[j]`.

    An unused entry has an infinite knot.
    """

    knots: Array
    levels: Array
    heights: Array
    gap: Array | float
    steps: Array | np.int64
    crowded: Array


def fit_steps(ordered: Array, count: Array, se: Array) -> Steps:
    """Fit the first `count` of the sorted values. Those after them repeat the last."""
    values = xp.cumsum(xp.minimum(xp.diff(ordered, prepend=ordered[0]) / se, WIDEST_GAP))
    values -= values[count // 2]
    sample = Sample(values, xp.append(0.0, xp.cumsum(values)), count)
    cuts = xp.diff(xp.floor(values)) > 0
    require(
        cuts.sum() < MAX_SLOTS // 2,
        f"the estimates spread over more than {MAX_SLOTS // 2:,} standard errors, which is the "
        "limit; so far apart, they would hardly be shrunk",
    )
    most = min(TRACED_SLOTS, 2 * size_class(len(values)))
    slots = runner.size_for(cuts.sum() + 1, most, FEWEST_SLOTS)
    position, filled = xp.first_true(cuts, slots)
    ends = xp.put(xp.where(filled, position + 1, count), slots - 1, count)

    def advance(search: Search) -> Search:
        found = _round(sample, search.next_ends, search.steps, search.rounds)
        slots = runner.size_for((found.next_ends < count).sum() + 1, most, FEWEST_SLOTS)
        next_ends = pad(found.next_ends[:slots], slots)
        return found._replace(next_ends=xp.put(next_ends, slots - 1, count))

    blank = Pieces(*[np.zeros(slots)] * 4)
    start = Search(ends, blank, ends, np.float64(np.inf), np.int64(0), np.int64(0), np.False_)
    search = runner.loop(lambda search: ~search.done & (search.rounds < MAX_ROUNDS), advance, start)
    return _as_steps(search, ordered, values, count, se)


def _groups(sample: Sample, ends: Array) -> Groups:
    starts, last = jnp.append(0, ends[:-1]), sample.count - 1
    sizes = jnp.maximum(ends - starts, 1)
    mean = (sample.sums[ends] - sample.sums[starts]) / sizes
    first, final = sample.values[jnp.minimum(starts, last)], sample.values[ends - 1]
    border = (final + sample.values[jnp.minimum(ends, last)]) / 2
    count = (ends > starts).sum()
    return Groups(
        sizes / sample.count, jnp.clip(mean, first, final), border, ends / sample.count,
        sample.values[0], count,
    )  # fmt: skip


@runner.kernel()
def _round(
    sample: Sample, ends: Array, steps: Array | np.int64, rounds: Array | np.int64
) -> Search:
    groups, starts = _groups(sample, ends), jnp.append(0, ends[:-1])
    pieces, solved, taken = fit_pieces(groups)
    worst = functools.partial(_worst_cuts, sample, ends, groups, pieces)
    span = sample.values[sample.count - 1] - sample.values[0]

    # A rival gains at most its rise in level, which is within the span, times the worst deficit.
    def gap_for(deficits: Array) -> Array:
        deficit = jnp.maximum(deficits.max() - 1e-15 * (1 + span), 0.0)
        return sample.count * (span * deficit + pieces.slack @ pieces.jump)

    def check_all() -> tuple[Array, Array]:
        cuts = jnp.minimum(jnp.arange(len(sample.values)), sample.count - 1)
        return worst(cuts, jnp.cumsum(jnp.zeros_like(cuts).at[ends].set(1, mode="drop")))

    target = jnp.where(len(sample.values) > 2**16, 0.5, 1e-5) * gap_tolerance(sample.count)
    checked: Array | bool
    if len(sample.values) <= len(TRIALS) * len(ends):
        (deficits, cuts), checked = check_all(), True
    else:
        trials = starts[:, None] + jnp.round((ends - starts)[:, None] * TRIALS).astype(int)
        deficits, cuts = worst(trials.ravel(), jnp.repeat(jnp.arange(len(ends)), len(TRIALS)))
        checked = gap_for(deficits) <= target / 4
        deficits, cuts = lax.cond(checked, check_all, lambda: (deficits, cuts))

    gap = jnp.where(checked & solved, gap_for(deficits), jnp.inf)
    kept = jnp.where(pieces.jump > pieces.slack, ends, sample.count)
    added = jnp.where(deficits > 0, cuts, sample.count)
    next_ends = jnp.sort(jnp.concatenate([kept, added]))
    done = (gap <= target) | ~solved | (checked & (deficits.max() <= 0))
    return Search(ends, pieces, next_ends, gap, steps + taken, rounds + 1, done)


def _worst_cuts(
    sample: Sample, ends: Array, groups: Groups, pieces: Pieces, cuts: Array, group: Array
) -> tuple[Array, Array]:
    """For each group, the most negative slack among `cuts` inside it, negated, and where it is."""
    starts = jnp.append(0, ends[:-1])
    low, high = pieces.left(groups.lowest) - pieces.level, pieces.knot - pieces.level
    # Working in the nearer tail keeps the digits of a quantile.
    sign, mass = jnp.where(low + high > 0, -1.0, 1.0), jnp.exp(log_mass(low, high))
    taken = cuts - starts[group]
    part = (mass / jnp.maximum(ends - starts, 1))[group] * taken
    quantile = ndtri(ndtr(sign * low)[group] + sign[group] * part)
    fall = jax.scipy.stats.norm.pdf(low)[group] - jax.scipy.stats.norm.pdf(quantile)
    excess = sample.sums[cuts] - sample.sums[starts][group] - taken * pieces.level[group]
    slack = jnp.append(0.0, pieces.slack[:-1])[group] + excess / sample.count
    deficit = (groups.share / mass)[group] * fall - slack
    deficit = jnp.where((taken > 0) & (cuts < ends[group]), deficit, -jnp.inf)
    worst = jax.ops.segment_max(deficit, group, len(ends))
    return worst, jax.ops.segment_max(jnp.where(deficit == worst[group], cuts, 0), group, len(ends))


@runner.kernel()
def _heights(pieces: Pieces, shares: Array, lowest: Array) -> Array:
    left = pieces.left(lowest)
    log_total = log_mass(left - pieces.level, pieces.knot - pieces.level)
    return jnp.log(shares) - log_total - 0.5 * np.log(2 * np.pi)


def _as_steps(search: Search, ordered: Array, values: Array, count: Array, se: Array) -> Steps:
    """In the data's units again, with the gaps at their true lengths."""
    ends, pieces = search.ends, search.pieces
    starts, real = xp.append(0, ends[:-1]), xp.diff(ends, prepend=0) > 0
    first, following = xp.minimum(starts, count - 1), xp.minimum(ends, count - 1)
    levels = ordered[first] + se * (pieces.level - values[first])
    middle, shrunk_middle = ((a[ends - 1] + a[following]) / 2 for a in (ordered, values))
    knots = xp.where(ends < count, middle + se * (pieces.knot - shrunk_middle), np.inf)
    heights = _heights(pieces, (ends - starts) / count, values[0]) - xp.log(se)
    # An idle cut keeps a trace of a jump, smaller than its slack moves a single value.
    kept = real & ((pieces.jump > count * pieces.slack) | (ends == count))
    order = xp.argsort(~kept, stable=True)
    knots = xp.where(kept, knots, np.inf)[order]
    crowded = real.all() & runner.budget(ends, eager=False, traced=True)
    return Steps(knots, levels[order], heights[order], search.gap, search.steps, crowded)
