"""The global minimum over the variance components, sought on a sample if the units are many."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array, select
from jaxeb.core.blocks import block
from jaxeb.core.sums import weighted_sum
from jaxeb.solvers.variance.basins import Basins, find_basins
from jaxeb.solvers.variance.box import Box
from jaxeb.solvers.variance.descent import Minimum, descend, relative_size
from jaxeb.solvers.variance.line import sweep_line
from jaxeb.solvers.variance.profile import Objective

FIRST_SAMPLE, FIRST_SHARE, SECOND_SAMPLE = 2**10, 2**-6, 2**16
# A sample is suspect if the descent from it is this far, or its range of scales this wide.
FAR, WIDE = 1.0, 1e6


def global_minimum(objective: Objective) -> Minimum:
    """Find the basins, descend into each on all of the units, and keep the lowest.

    Many units are searched on a sample, whose noise can hide a shallow basin. So unless the first
    shows one basin, and is not suspect, a far larger one is searched too.
    """
    units = len(objective.weights)
    sample = importance_sample(objective, max(FIRST_SAMPLE, int(FIRST_SHARE * units)))
    box = Box.of(sample)

    def descend_into(basins: Basins, best: Minimum) -> Minimum:
        def try_basin(index: Array, best: Minimum) -> Minimum:
            found = descend(objective, basins.points[index], box.floor)
            steps = best.steps + found.steps
            return select(found.value < best.value, found, best)._replace(steps=steps)

        return lax.fori_loop(0, basins.found(), try_basin, best)

    def search_in(units: Objective, least_batches: Array | int) -> Basins:
        if len(box.floor) == 1:
            return sweep_line(units, box.floor)
        return find_basins(units, box, least_batches)

    basins = search_in(sample, least_batches=1)
    nothing = Minimum.initial(box.floor * jnp.nan, jnp.inf, jnp.nan)
    if sample is objective:
        return descend_into(basins, nothing)

    def search_again() -> Basins:
        size = max(SECOND_SAMPLE, 4 * len(sample.weights))
        larger = objective if units <= 2 * size else importance_sample(objective, size)
        return search_in(larger, least_batches=basins.found() ** 2)

    def is_suspect(best: Minimum) -> Array:
        if len(box.floor) > 1:
            return (basins.found() > 1) | ~(basins.points[0] > 0).all()
        start, end = basins.points[0], best.components
        moved = relative_size(end - start, jnp.minimum(start, end), box.floor) > FAR
        return (basins.found() > 1) | moved | (box.ceiling > WIDE * box.floor)[0]

    # As a loop, so that the descent is compiled once.
    def search(state: tuple[Array | int, Minimum]) -> tuple[Array | int, Minimum]:
        stage, best = state
        return stage + 1, descend_into(lax.cond(stage == 0, lambda: basins, search_again), best)

    first: tuple[Array | int, Minimum] = 0, nothing
    return lax.while_loop(lambda s: s[0] < 1 + is_suspect(s[1]), search, first)[1]


def importance_sample(objective: Objective, size: int) -> Objective:
    """About `size` units: one from each stratum, weighted so that every sum stays unbiased.

    A unit that dominates some sum (an outlier, a very precise one, the only one with some term) is
    all but certain to be drawn. The draws are fixed, so a fit can be repeated.
    """
    units = len(objective.weights)
    # The number of units is a multiple of a large power of two.
    depth = math.gcd(units, 1 << max(units // size, 1).bit_length() - 1)
    if depth == 1:
        return objective
    strata = units // depth
    layers = depth if objective.used is None else -(-objective.used // strata)
    totals = jnp.stack(objective.sums(lambda units: [(each,) for each in _influences(units)]))
    shares = jnp.where(totals > 0, 1 / totals, 0.0)

    def draw(thresholds: Array) -> tuple[Array, ...]:
        """Each stratum's total score, and the unit with which it passes the threshold."""

        def add_layer(layer: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            total, chosen, chosen_score = state
            score = weighted_sum(shares, _influences(block(objective, layer, strata, axis=-1)))
            before = (total <= thresholds) & (score > 0)
            return (
                total + score,
                jnp.where(before, layer, chosen),
                jnp.where(before, score, chosen_score),
            )

        start = (jnp.zeros(strata), jnp.zeros(strata, int), jnp.ones(strata))
        return lax.fori_loop(0, layers, add_layer, start)

    uniform = np.random.default_rng(0).random(strata)
    total, layer, score = draw(uniform * draw(jnp.zeros(strata))[0])
    chosen = layer * strata + jnp.arange(strata)
    sample = jax.tree.map(lambda leaf: leaf[..., chosen] if np.ndim(leaf) else leaf, objective)
    return sample.replace(weights=sample.weights * total / score, used=None)


def _influences(objective: Objective) -> list[Array]:
    counted, precision = objective.weights > 0, 1 / objective.noise
    varying = [row for row in objective.variance_terms if np.ndim(row)]
    leverage = sum(row**2 for row in objective.mean_terms)
    influences = (
        1.0,
        objective.weights * objective.noise**2,
        precision,
        objective.response**2,
        leverage,
        *varying,
        *(row * precision for row in varying),
    )
    return [jnp.where(counted, influence, 0.0) for influence in influences]
