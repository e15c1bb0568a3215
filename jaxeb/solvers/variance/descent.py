"""From a start to a checked local minimum: jaxopt's projected gradient, then Newton's method."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxeb.core.pytree import Array
from jaxeb.solvers.small import bounded_step, lifted
from jaxeb.solvers.variance.profile import Expansion, Objective, expand, information_at, value_at

MAX_STEPS = 500
# Relative sizes of a step: one that Newton's method may take, and one that ends the descent.
NEWTON_SIZE, FINAL_SIZE = 1e-2, 1e-5
ROUNDING = 1e-14
# A full Newton step would fail the test of sufficient decrease about half of the time.
FIRST_RATE = 0.95


class Minimum(NamedTuple):
    """`gap` is what the last step was predicted to gain. If `unbounded`, the objective had
    stopped changing while the components still grew."""

    components: Array
    value: Array
    gap: Array
    steps: Array
    converged: Array
    unbounded: Array

    def unfinished(self) -> Array:
        return ~self.converged & (self.steps < MAX_STEPS) & ~jnp.isnan(self.gap)


def relative_size(step: Array, components: Array, floor: Array) -> Array:
    """A bound on the relative change in any unit's variance. See `Box` for `floor`."""
    return (abs(step) / (components + floor)).sum(axis=-1)


def descend(objective: Objective, start: Array, floor: Array) -> Minimum:
    def advance(carry: tuple[Minimum, Array]) -> tuple[Minimum, Array]:
        state, rate = carry
        components = state.components
        local = expand(objective, components, exact=True)
        metric, convex = _metric(objective, local, components, floor)
        step = bounded_step(metric, local.gradient, components)
        gap = abs(local.gradient @ step + step @ metric @ step / 2)
        size = relative_size(step, components, floor)
        newton, flat = convex & (size < NEWTON_SIZE), gap <= ROUNDING * local.magnitude
        # The information can overstate the curvature many times over, so its steps may grow.
        rate = jnp.where(convex, FIRST_RATE, jnp.maximum(rate, FIRST_RATE))
        moved, rate = lax.cond(
            newton | flat,
            lambda: (components + newton * step, rate),
            lambda: _projected_gradient(objective, components, local, metric, gap, rate),
        )
        converged = flat | (newton & (size < FINAL_SIZE))
        unbounded = flat & (step > NEWTON_SIZE * (components + floor)).any()
        value = local.value - gap * newton
        return Minimum(moved, value, gap, state.steps + 1, converged, unbounded), rate

    first = Minimum(start, jnp.inf, jnp.inf, 0, False, False)
    return lax.while_loop(lambda carry: carry[0].unfinished(), advance, (first, FIRST_RATE))[0]


def _metric(
    objective: Objective, local: Expansion, components: Array, floor: Array
) -> tuple[Array, Array]:
    """The Hessian if it is convex in the free components, and else the information."""
    # A component that is pressed against its bound may have any curvature, and stays pressed.
    pressed = (components < FINAL_SIZE * floor) & (local.gradient > 0)
    apart = jnp.diag(local.gradient / floor)
    hessian = jnp.where(pressed | pressed[:, None], apart, local.curvature)
    convex = jnp.isfinite(jnp.linalg.cholesky(hessian)).all()
    return lax.cond(convex, lambda: hessian, lambda: information_at(objective, components)), convex


def _projected_gradient(
    objective: Objective, start: Array, local: Expansion, metric: Array, gap: Array, rate: Array
) -> tuple[Array, Array]:
    """One step with a line search, in coordinates where the curvature and the gain are 1.

    jaxopt's step sizes and tolerances are absolute, so they are safe in no other units.
    """
    metric = lifted(metric) / gap
    root = jnp.linalg.cholesky(metric)
    inverse_root = solve_triangular(root, jnp.eye(len(start)), lower=True)

    def components_at(point: Array) -> Array:
        return jnp.maximum(start + point @ inverse_root, 0.0)

    @jax.custom_jvp
    def rescaled(point: Array) -> Array:
        value = value_at(objective, components_at(point))
        # The line search would accept a NaN.
        return jnp.where(jnp.isnan(value), jnp.inf, value - local.value) / gap

    # The step needs derivatives only at its start, where they are known.
    slope = inverse_root @ local.gradient / gap
    rescaled.defjvp(lambda _, tangents: (jnp.zeros(()), slope @ tangents[0]))

    def project(point: Array, _: None) -> Array:
        return bounded_step(metric, -root @ point, start) @ root

    # Acceleration would step outside the bounds.
    solver = _jaxopt().ProjectedGradient(
        rescaled, project, acceleration=False, implicit_diff=False, maxls=40
    )
    origin = jnp.zeros_like(start)
    point, state = solver.update(origin, solver.init_state(origin)._replace(stepsize=rate))
    return components_at(point), state.stepsize


def _jaxopt() -> Any:
    """Imported on first use, because it takes a third as long to load as JAX does."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="JAXopt is no longer maintained")
        import jaxopt
    return jaxopt
