"""The two ways to fit variance components: a global minimum, and matched moments."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core.pytree import Array, select
from jaxeb.core.sums import Requests, sums
from jaxeb.solvers.small import bounded_step
from jaxeb.solvers.variance.basins import find_basins
from jaxeb.solvers.variance.box import Box
from jaxeb.solvers.variance.descent import MAX_STEPS, Minimum, descend, relative_size
from jaxeb.solvers.variance.profile import Objective, best_mean
from jaxeb.solvers.variance.sample import importance_sample


def global_minimum(objective: Objective) -> Minimum:
    """Find the basins, descend into each on all of the units, and keep the lowest."""
    sample = importance_sample(objective)
    box = Box.of(sample)
    basins = find_basins(sample, box)

    def try_basin(index: Array, best: Minimum) -> Minimum:
        found = descend(objective, basins.points[index], box.floor)
        return select(found.value < best.value, found, best)._replace(
            steps=best.steps + found.steps
        )

    nothing = Minimum(box.floor * jnp.nan, jnp.inf, jnp.nan, 0, False, False)
    return lax.fori_loop(0, basins.count(), try_basin, nothing)


def match_moments(objective: Objective) -> Minimum:
    """Alternate the best mean with a non-negative regression of the excess squared residuals."""
    metric, sizes, count = sums(
        lambda u: [
            (u.weights, u.variance_terms, u.variance_terms),
            (u.weights * u.noise, u.variance_terms),
            (u.weights,),
        ],
        objective,
    )
    floor = sizes / jnp.diag(metric)

    def step_from(components: Array, coef: Array) -> Array:
        def gradient(units: Objective) -> Requests:
            misfit = units.noise + units.spread(components) - units.residual(coef) ** 2
            return [(units.weights * misfit, units.variance_terms)]

        return bounded_step(metric, sums(gradient, objective)[0], components)

    def advance(state: tuple[Minimum, Array, Array]) -> tuple[Minimum, Array, Array]:
        point, last_step, rate = state
        components = point.components
        step = step_from(components, best_mean(objective, components).coef)
        size = relative_size(step, components, floor)
        # The plain alternation can cycle, so a step that turns back is shortened.
        rate = jnp.where(step @ metric @ last_step < 0, rate / 2, jnp.minimum(1.0, 1.2 * rate))
        converged = size < 1e-10
        moved = components + jnp.where(converged, 1.0, rate) * step
        gap = count * size**2 / 4
        return Minimum(moved, 0.0, gap, point.steps + 1, converged, False), step, rate

    def unfinished(state: tuple[Minimum, Array, Array]) -> Array:
        point = state[0]
        return ~point.converged & (point.steps < MAX_STEPS) & ~jnp.isnan(point.gap)

    zeros = jnp.zeros_like(floor)
    plain_mean = best_mean(objective.replace(noise=jnp.ones_like(objective.noise)), zeros).coef
    start = Minimum(step_from(zeros, plain_mean), 0.0, jnp.inf, 0, False, False)
    return lax.while_loop(unfinished, advance, (start, zeros, 1.0))[0]
