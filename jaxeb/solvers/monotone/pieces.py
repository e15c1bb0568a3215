"""The best density for given cuts, by a primal-dual interior point."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import log_ndtr, ndtri

from jaxeb.core.arrays import Array

MAX_STEPS = 80
COMPLEMENTARITY, FEASIBILITY = 1e-14, 1e-7
FAR = 30.0  # stands in for infinity


class Groups(NamedTuple):
    """The first `count` entries are real. `border` lies between a group and the next."""

    share: Array
    mean: Array
    border: Array
    below: Array  # the share up to the border
    lowest: Array
    count: Array  # type: ignore[assignment]


class Pieces(NamedTuple):
    """For each group: its level, and at its right end the knot, the slack and the level's jump."""

    level: Array
    knot: Array
    slack: Array
    jump: Array

    def left(self, lowest: Array) -> Array:
        return jnp.append(lowest - FAR, self.knot[:-1])


def log_mass(low: Array, high: Array) -> Array:
    """The logarithm of a standard normal's mass on an interval, accurate in either tail."""
    flip = low + high > 0
    low, high = log_ndtr(jnp.where(flip, -high, low)), log_ndtr(jnp.where(flip, -low, high))
    return high + jnp.log(-jnp.expm1(low - high))


def fit_pieces(groups: Groups) -> tuple[Pieces, Array, Array]:
    """The pieces, whether their equations hold, and the steps taken."""
    index = jnp.arange(len(groups.share))
    real, inner = index < groups.count, index < groups.count - 1

    def step(state: tuple[Pieces, Array, Array, Array]) -> tuple[Pieces, Array, Array, Array]:
        pieces, last_size, _, steps = state
        residuals, blocks = _linearise(groups, pieces, real, inner)
        product = (inner * pieces.slack) @ pieces.jump
        done = (product < COMPLEMENTARITY) & (abs(residuals).max() < FEASIBILITY)
        target = jnp.maximum(
            jnp.clip((1 - last_size) ** 2, 0.02, 0.8) * product, COMPLEMENTARITY / 10
        )
        centring = inner * (pieces.slack * (pieces.jump + residuals[2]) - target * emphasis)
        level, knot, slack = _solve(blocks, -residuals.at[2].set(centring), groups.count)
        change = Pieces(level, knot, slack, inner * (_after(level) - level + residuals[2]))
        narrowing = (_before(knot) - knot) / (pieces.knot - pieces.left(groups.lowest))
        fall = jnp.stack([-slack / pieces.slack / 0.99, -change.jump / pieces.jump / 0.99])
        limits = jnp.vstack([fall * inner, real * narrowing / 0.7, abs(knot) / 2])
        size = jnp.where(done, 0.0, 1 / jnp.maximum(limits.max(), 1.0))
        moved = jax.tree.map(
            lambda value, delta: jnp.where(done, value, value + size * delta), pieces, change
        )
        return moved, size, done, steps + 1

    # The data spread out by a normal distribution have a positive slack everywhere.
    quantile = ndtri(jnp.where(inner, groups.below, 0.5))
    knot = groups.border + jnp.where(inner, quantile / 2, FAR + index - groups.count)
    slack = jnp.exp(-(quantile**2) / 2) / 5
    jump = jnp.maximum(_after(groups.mean) - groups.mean, 0.02)
    # Slacks in the tails are tiny, so the path keeps the products in their first proportions.
    emphasis = slack * jump / ((inner * slack) @ jump + 1e-300)
    start = Pieces(groups.mean, knot, slack, jnp.where(inner, jump, 1.0))
    first: tuple[Pieces, Array, Array, Array] = (
        start,
        jnp.asarray(0.55),
        jnp.asarray(False),
        jnp.asarray(0),
    )
    pieces, _, done, steps = lax.while_loop(
        lambda state: ~state[2] & (state[3] < MAX_STEPS) & ~jnp.isnan(state[1]),
        step,
        first,
    )
    return pieces._replace(slack=inner * pieces.slack, jump=inner * pieces.jump), done, steps


def _linearise(
    groups: Groups, pieces: Pieces, real: Array, inner: Array
) -> tuple[jax.Array, jax.Array]:
    """The residuals of the means, of continuity and of the jumps; and the Newton system's blocks.

    Their columns are the level, knot and slack of the group before, this group and the next.
    """
    low, high = pieces.left(groups.lowest) - pieces.level, pieces.knot - pieces.level
    log_total = log_mass(low, high) + 0.5 * math.log(2 * math.pi)
    log_left, log_right = -(low**2) / 2 - log_total, -(high**2) / 2 - log_total
    left, right, share = jnp.exp(log_left), jnp.exp(log_right), groups.share
    shift, slack = left - right, inner * pieces.slack
    variance = jnp.maximum(1 + low * left - high * right - shift**2, 0.0)
    residuals = [
        share * (pieces.level - groups.mean + shift) + slack - _before(slack),
        jnp.log(share) + log_right - _after(jnp.log(share) + log_left),
        _after(pieces.level) - pieces.level - pieces.jump,
    ]
    by_left, by_right = shift - low, high - shift
    before: list[list[Array | float]] = [[0, share * left * by_left, -1], [0, left, 0], [0, 0, 0]]
    own: list[list[Array | float]] = [
        [share * variance, inner * share * right * by_right, inner],
        [by_right, -high - right - _after(left - low), 0],
        [-slack, 0, pieces.jump],
    ]
    after: list[list[Array | float]] = [
        [0, 0, 0],
        [_after(by_left), _after(right), 0],
        [slack, 0, 0],
    ]
    rows = jnp.stack([real, inner, inner])
    blocks = jnp.array([[[a + 0.0 * real for a in row] for row in b] for b in (before, own, after)])
    unused = jnp.zeros((3, 3, 3, 1)).at[1, ..., 0].set(jnp.eye(3))
    return jnp.where(rows, jnp.stack(residuals), 0.0), jnp.where(rows[:, None], blocks, unused)


def _solve(blocks: Array, right: Array, count: Array) -> Array:
    """Block elimination over the first `count` groups, which lie along the last axis."""
    rows = jnp.concatenate([*blocks, right[:, None]], axis=1).transpose(2, 0, 1)

    def times(matrix: Array, other: Array) -> Array:
        return cast(Array, sum(matrix[:, k, None] * other[k] for k in range(3)))

    def eliminate(index: Array, state: tuple[Array, jax.Array]) -> tuple[Array, jax.Array]:
        row, (last, solved) = rows[index], state
        carried = times(row[:, :3], last)
        a, b, c = row[:, 3:6] - carried[:, :3]
        adjugate = jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)], axis=1)
        last = times(adjugate, row[:, 6:].at[:, 3].add(-carried[:, 3])) / sum(a * adjugate[:, 0])
        return last, solved.at[index].set(last)

    _, solved = lax.fori_loop(
        0, count, eliminate, (jnp.zeros((3, 4)), jnp.zeros((len(rows), 3, 4)))
    )

    def substitute(back: Array, state: tuple[Array, jax.Array]) -> tuple[Array, jax.Array]:
        row = solved[count - 1 - back]
        last = row[:, 3] - times(row[:, :3], state[0][:, None])[:, 0]
        return last, state[1].at[count - 1 - back].set(last)

    return lax.fori_loop(0, count, substitute, (jnp.zeros(3), jnp.zeros((len(rows), 3))))[1].T


def _after(values: Array) -> Array:
    return jnp.append(values[1:], 0.0)


def _before(values: Array) -> Array:
    return jnp.append(0.0, values[:-1])
