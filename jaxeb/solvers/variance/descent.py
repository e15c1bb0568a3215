"""From a start to a checked local minimum, by jaxopt's projected gradient.

Each step is taken in coordinates where the curvature is the identity, and is projected onto
components >= 0 in that metric. The best mean within its bounds is put in at every point.
"""

import warnings
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxeb.core.arrays import Array
from jaxeb.solvers.convergence import Flag
from jaxeb.solvers.small import bounded_step, lifted
from jaxeb.solvers.variance.profile import Expansion, Objective, expand, information_at, value_at

MAX_STEPS = 500
# Relative sizes of a step: one over which the curvature holds, and one that ends the descent.
SHORT_SIZE, FINAL_SIZE = 1e-2, 1e-5
AT_BOUND = 1e-12  # relative: what the change of coordinates may leave of a component at 0
ROUNDING = 1e-14
# A long step of the full length would fail the test of sufficient decrease about half of the time.
FIRST_RATE = 0.95


class Minimum(NamedTuple):
    """`gap` is what the last step was predicted to gain. If `unbounded`, the objective had
    stopped changing while the components still grew."""

    components: Array
    value: Array | float
    gap: Array | float
    steps: Array | int
    converged: Flag
    unbounded: Flag

    @classmethod
    def initial(cls, components: Array, value: float, gap: float) -> "Minimum":
        return cls(components, value, gap, 0, np.False_, np.False_)

    def unfinished(self) -> Flag:
        return ~self.converged & (self.steps < MAX_STEPS) & ~jnp.isnan(self.gap)


def relative_size(step: Array, components: Array, floor: Array) -> Array:
    """A bound on the relative change in any unit's variance. See `Box` for `floor`."""
    return (jnp.abs(step) / (components + floor)).sum(axis=-1)


def descend(objective: Objective, start: Array, floor: Array) -> Minimum:
    def advance(carry: tuple[Minimum, Array | float]) -> tuple[Minimum, Array | float]:
        state, rate = carry
        components = state.components
        local = expand(objective, components, exact=True)
        metric, convex = _metric(objective, local, components, floor)
        step = bounded_step(metric, local.gradient, components)
        gap = abs(local.gradient @ step + step @ metric @ step / 2)
        size = relative_size(step, components, floor)
        assert local.magnitude is not None
        short, flat = convex & (size < SHORT_SIZE), gap <= ROUNDING * local.magnitude
        # The information can overstate the curvature many times over, so its steps may grow.
        rate = jnp.where(convex, FIRST_RATE, jnp.maximum(rate, FIRST_RATE))
        moved, rate = _projected_gradient(
            objective, components, local, metric, gap, jnp.where(short, 1.0, rate), short | flat
        )
        moved = jnp.where(moved > AT_BOUND * (components + floor), moved, 0.0)
        moved = jnp.where((flat & ~short) | (gap == 0), components, moved)
        # A step that was meant to be the last counts only if it went where it should.
        arrived = relative_size(moved - components - step, components, floor) < FINAL_SIZE / 100
        converged = (flat & ~short) | (short & arrived & (flat | (size < FINAL_SIZE)))
        unbounded = flat & (step > SHORT_SIZE * (components + floor)).any()
        value = local.value - gap * short
        return Minimum(moved, value, gap, state.steps + 1, converged, unbounded), rate

    first: tuple[Minimum, Array | float] = Minimum.initial(start, jnp.inf, jnp.inf), FIRST_RATE
    return lax.while_loop(lambda carry: carry[0].unfinished(), advance, first)[0]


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
    objective: Objective,
    start: Array,
    local: Expansion,
    metric: Array,
    gap: Array,
    rate: Array,
    sure: Array,
) -> tuple[Array, Array]:
    """One step with a line search, in coordinates where the curvature and the gain are 1.

    jaxopt's step sizes and tolerances are absolute, so they are safe in no other units. If the step
    is `sure` to descend, the line search is spared its passes over the units.
    """
    gap = jnp.where(gap > 0, gap, 1.0)
    metric = lifted(metric) / gap
    root = jnp.linalg.cholesky(metric)
    inverse_root = solve_triangular(root, jnp.eye(len(start)), lower=True)

    def components_at(point: Array) -> Array:
        return jnp.maximum(start + point @ inverse_root, 0.0)

    def measured(point: Array) -> Array:
        value = value_at(objective, components_at(point))
        # The line search would accept a NaN.
        return jnp.where(jnp.isnan(value), jnp.inf, value - local.value) / gap

    @jax.custom_jvp
    def rescaled(point: Array) -> Array:
        return lax.cond(sure, lambda: slope @ point, lambda: measured(point))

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


def _jaxopt() -> ModuleType:
    """Imported on first use, because it takes a third as long to load as JAX does."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="JAXopt is no longer maintained")
        import jaxopt
    return jaxopt
