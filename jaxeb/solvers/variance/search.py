"""The global minimum over the variance components."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core.pytree import Array, select
from jaxeb.solvers.variance.basins import Basins, find_basins
from jaxeb.solvers.variance.box import Box
from jaxeb.solvers.variance.descent import Minimum, descend
from jaxeb.solvers.variance.profile import Objective
from jaxeb.solvers.variance.sample import importance_sample

FIRST_SAMPLE, FIRST_SHARE, SECOND_SAMPLE = 2**10, 2**-6, 2**16


def global_minimum(objective: Objective) -> Minimum:
    """Find the basins, descend into each on all of the units, and keep the lowest.

    Many units are searched on a sample, whose noise can hide a shallow basin. So unless the first
    shows one basin with its minimum inside the bounds, a far larger one is searched too.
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

    basins = find_basins(sample, box, least_batches=1)
    nothing = Minimum(box.floor * jnp.nan, jnp.inf, jnp.nan, 0, False, False)
    if sample is objective:
        return descend_into(basins, nothing)

    def search_again() -> Basins:
        larger = importance_sample(objective, max(SECOND_SAMPLE, 4 * len(sample.weights)))
        return find_basins(larger, box, least_batches=basins.found() ** 2)

    # As a loop, so that the descent is compiled once.
    def search(stage: Array, best: Minimum) -> Minimum:
        return descend_into(lax.cond(stage == 0, lambda: basins, search_again), best)

    plain = (basins.found() <= 1) & ((basins.points[0] > 0).all() | (len(box.floor) == 1))
    return lax.fori_loop(0, 2 - plain, search, nothing)
