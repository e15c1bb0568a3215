"""The one rule by which solutions are differentiated: their optimality conditions keep holding.

If F(inputs, point) = 0 in the free coordinates, then d point = -(dF / d point)^-1 dF. The rule
knows nothing of how the point was found, and applies to its own result, so it holds to any order.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, nan_unless
from jaxeb.core.pytree import Pytree

# With its diagonal scaled to 1, a Jacobian whose inverse exceeds this is singular to rounding.
LARGEST_INVERSE = 1e14


class Conditions(Pytree):
    """What holds at a minimum. The fields are the inputs, and a point is a vector."""

    def objective(self, point: Array) -> Array:
        raise NotImplementedError

    def residual(self, point: Array) -> Array:
        return jax.grad(self.objective)(point)

    def expansion(self, point: Array) -> tuple[Array, Array]:
        """The residual and its Jacobian."""
        return self.residual(point), jax.jacfwd(self.residual)(point)

    def newton_step(self, point: Array, headroom: Array) -> "Step":
        return _bounded_newton(*self.expansion(point), headroom)


class Step(NamedTuple):
    """`change` and its predicted `gain` are NaN unless the `free` coordinates have one minimum."""

    change: Array
    gain: Array
    free: Array


@jax.custom_jvp
def solution(conditions: Conditions, point: Array, headroom: Array, slack: Scalar) -> Array:
    """`point`, as a function of the inputs. `headroom` is each coordinate's distance to its bound.

    Its derivatives are NaN unless it is a strict minimum, to within `slack` of the objective.
    """
    return point


@functools.partial(solution.defjvp, symbolic_zeros=True)
@runner.scope()
def _solution_jvp(
    primals: tuple[Conditions, Array, Array, Scalar],
    tangents: tuple[Conditions, Array, Array, Scalar],
) -> tuple[Array, Array]:
    conditions, _, headroom, slack = primals
    point = solution(*primals)
    change = runner.partial_jvp(
        lambda moved: moved.residual(point), conditions, runner.nonzero(tangents[0])
    )
    residual, jacobian = conditions.expansion(point)
    step = _bounded_newton(*lax.stop_gradient((residual, jacobian, headroom)))
    sound = nan_unless(jnp.abs(step.gain) <= slack)
    matrix, scale = _scaled(jacobian, step.free)
    change = jnp.linalg.solve(matrix, scale * jnp.where(step.free, change, 0.0))
    return point, -sound * scale * change


@jax.custom_jvp
def minimum(conditions: Conditions, point: Array) -> Array:
    """The objective at a `solution`. Its slope needs no solve, because the point is stationary."""
    return conditions.objective(point)


@functools.partial(minimum.defjvp, symbolic_zeros=True)
@runner.scope()
def _minimum_jvp(
    primals: tuple[Conditions, Array], tangents: tuple[Conditions, Array]
) -> tuple[Array, Array]:
    conditions, point = primals
    change = runner.partial_jvp(
        lambda moved: moved.objective(point), conditions, runner.nonzero(tangents[0])
    )
    return minimum(conditions, point), change


def own_slopes(fit: Callable[[Array], Array], predict: Callable[[Array], Array], x: Array) -> Array:
    """The diagonal of the Jacobian of `predict(fit(x))`, in one sweep for each fitted parameter."""
    parameters, pull_back = jax.vjp(fit, x)

    def add_parameter(total: jax.Array, direction: jax.Array) -> tuple[jax.Array, None]:
        effect = jax.jvp(predict, (parameters,), (direction,))[1]
        return total + effect * pull_back(direction)[0], None

    return lax.scan(add_parameter, jnp.zeros_like(x), jnp.eye(len(parameters)))[0]


def _bounded_newton(residual: Array, jacobian: Array, headroom: Array) -> Step:
    """Newton's step, in which the coordinates that would cross their bounds stop there.

    A barrier method leaves traces of mass beside the support. Were they taken as free, the
    derivative would be that of another problem.
    """

    def attempt(state: tuple[Step, Array]) -> tuple[Step, Array]:
        free = state[1]
        pinned = jnp.where(free, 0.0, -headroom)
        matrix, scale = _scaled(jacobian, free)
        right = jnp.where(free, residual + jacobian @ pinned, 0.0)
        solved = jnp.linalg.solve(matrix, jnp.column_stack([scale * right, jnp.eye(len(free))]))
        change, inverse = pinned - scale * solved[:, 0], jnp.diag(solved[:, 1:])
        strict = nan_unless(((inverse > 0) & (inverse < LARGEST_INVERSE)).all())
        gain = -change @ jnp.where(headroom > 0, residual, 0.0) / 2
        excess = jnp.where(free, -change / headroom, 0.0)
        first_to_cross = (jnp.arange(len(free)) == excess.argmax()) & (excess > 1)
        return Step(strict * change, strict * gain, free), free & ~first_to_cross

    # Next to its bound, a coordinate that is pressed against it may have any curvature.
    free = (headroom > 0) & ~(residual > headroom * abs(jnp.diag(jacobian)))
    start = Step(jnp.zeros_like(headroom), jnp.zeros(()), ~free), free
    return lax.while_loop(lambda state: (state[0].free != state[1]).any(), attempt, start)[0]


def _scaled(jacobian: Array, free: Array) -> tuple[Array, Array]:
    """The free part with a diagonal of 1, which is the same in any units, and the scale used."""
    jacobian = jnp.where(free & free[:, None], jacobian, jnp.eye(len(free)))
    scale = lax.stop_gradient(lax.rsqrt(abs(jnp.diag(jacobian))))
    return scale[:, None] * jacobian * scale, scale
