"""The one rule by which solutions are differentiated: their optimality conditions keep holding.

If F(inputs, point) = 0 in the free coordinates, then d point = -(dF / d point)^-1 dF. The rule
knows nothing of how the point was found, and applies to its own result, so it holds to any order.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.derivatives import partial_jvp
from jaxeb.core.pytree import Array, Pytree

# With its diagonal scaled to 1, a Jacobian whose inverse exceeds this is singular to rounding.
LARGEST_INVERSE = 1e14


class Conditions(Pytree):
    """What holds at a minimum. The fields are the inputs, and a point is a vector."""

    def objective(self, point: Array) -> Array:
        raise NotImplementedError

    def residual(self, point: Array) -> Array:
        return jax.grad(self.objective)(point)

    def jacobian(self, point: Array) -> Array:
        return jax.jacfwd(self.residual)(point)

    def newton_step(self, point: Array, free: Array) -> tuple[Array, Array]:
        """The step and its predicted gain, which are NaN unless the objective is convex here."""
        return _step_and_gain(_solver(self.jacobian(point), free), self.residual(point), free)


@jax.custom_jvp
def solution(conditions: Conditions, point: Array, free: Array, slack: Array) -> Array:
    """`point`, as a function of the inputs. Coordinates that are not `free` sit on a bound.

    Its derivatives are NaN unless it is a strict minimum, to within `slack` of the objective.
    """
    return point


@functools.partial(solution.defjvp, symbolic_zeros=True)
def _solution_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    conditions, _, free, slack = primals
    point = solution(*primals)
    residual, change = partial_jvp(lambda moved: moved.residual(point), conditions, tangents[0])
    step_for = _solver(conditions.jacobian(point), free)
    gain = lax.stop_gradient(_step_and_gain(step_for, residual, free)[1])
    return point, step_for(change) * jnp.where(abs(gain) <= slack, 1.0, jnp.nan)


@jax.custom_jvp
def minimum(conditions: Conditions, point: Array) -> Array:
    """The objective at a `solution`. Its slope needs no solve, because the point is stationary."""
    return conditions.objective(point)


@functools.partial(minimum.defjvp, symbolic_zeros=True)
def _minimum_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    conditions, point = primals
    _, change = partial_jvp(lambda moved: moved.objective(point), conditions, tangents[0])
    return minimum(conditions, point), change


def own_slopes(fit: Callable[[Array], Array], predict: Callable[[Array], Array], x: Array) -> Array:
    """The diagonal of the Jacobian of `predict(fit(x))`, in one sweep for each fitted parameter."""
    parameters, pull_back = jax.vjp(fit, x)

    def add_parameter(total: Array, direction: Array) -> tuple[Array, None]:
        effect = jax.jvp(predict, (parameters,), (direction,))[1]
        return total + effect * pull_back(direction)[0], None

    return lax.scan(add_parameter, jnp.zeros_like(x), jnp.eye(len(parameters)))[0]


def _step_and_gain(step_for: Callable[[Array], Array], residual: Array, free: Array) -> Array:
    step = step_for(residual)
    return step, -step @ jnp.where(free, residual, 0.0) / 2


def _solver(jacobian: Array, free: Array) -> Callable[[Array], Array]:
    identity = jnp.eye(len(free))
    jacobian = jnp.where(free & free[:, None], jacobian, identity)
    # Scaling the diagonal to 1 frees the solve, and the test of it, from the units of measurement.
    scale = lax.stop_gradient(lax.rsqrt(jnp.diag(jacobian)))
    scaled = scale[:, None] * jacobian * scale
    inverse = jnp.diag(jnp.linalg.inv(lax.stop_gradient(scaled)))
    strict = jnp.where(((inverse > 0) & (inverse < LARGEST_INVERSE)).all(), 1.0, jnp.nan)
    return lambda right: (
        -strict * scale * jnp.linalg.solve(scaled, scale * jnp.where(free, right, 0))
    )
