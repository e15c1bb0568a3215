"""The global minimum over the variance components."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core.arrays import Array, select
from jaxeb.solvers.variance.basins import Basins, find_basins
from jaxeb.solvers.variance.box import Box
from jaxeb.solvers.variance.descent import Minimum, descend, relative_size
from jaxeb.solvers.variance.line import sweep_line
from jaxeb.solvers.variance.profile import Objective
from jaxeb.solvers.variance.sample import importance_sample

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
        larger = importance_sample(objective, max(SECOND_SAMPLE, 4 * len(sample.weights)))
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
