"""An objective as a function of the variance components alone, and its derivatives."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Array, Tree
from jaxeb.core.pytree import Pytree
from jaxeb.core.sums import Requests, Rows, sums, weighted_sum
from jaxeb.solvers.small import invert


class Objective(Pytree):
    """A weighted sum of one loss per unit. Units lie along the last axis of every array.

    A unit's residual is `response - coef @ mean_terms`, and its prior variance, or `spread`, is
    `components @ variance_terms`.
    """

    response: Array
    noise: Array
    weights: Array
    mean_terms: Rows
    variance_terms: Rows
    used: Array | np.int64 | int | None  # past which the units are padding

    # Whether to add half the log-determinant of the curvature in `coef`, as REML does.
    restricted: ClassVar[bool] = False
    # Whether the loss is even in the residual, and so least at 0.
    even: ClassVar[bool] = True

    def loss(self, residual: Array, spread: Array) -> Array:
        """Each unit's loss, which must be quadratic in its residual."""
        raise NotImplementedError

    def information(self, spread: Array) -> Array:
        """The loss's expected curvature in `spread`, were the model true."""
        raise NotImplementedError

    def limits(self) -> tuple[Array, Array] | None:
        """Bounds on the first coefficient, if it could ever reach them."""
        return None

    def sums(self, requests: Callable[[Self], Requests]) -> list[Array]:
        return sums(requests, self, self.used)

    def spread(self, components: Array) -> Array:
        return jnp.broadcast_to(weighted_sum(components, self.variance_terms), self.noise.shape)

    def residual(self, coef: Array) -> Array:
        return self.response - weighted_sum(coef, self.mean_terms)

    def in_residual(self, residual: Array, spread: Array) -> tuple[Array, Array]:
        """The first and second derivatives of each unit's loss in its residual."""
        return _with_slope(lambda at: _with_slope(lambda e: self.loss(e, spread), at)[1], residual)

    def in_spread(self, residual: Array, spread: Array) -> tuple[Array, Array]:
        """Each unit's loss, and its derivative in the spread."""
        return _with_slope(lambda at: self.loss(residual, at), spread)


class Mean(NamedTuple):
    """The best coefficients, with the curvature in them, its pivots, and its inverse in the free
    directions."""

    coef: Array
    curvature: Array
    pivots: Array
    inverse: Array


class Expansion(NamedTuple):
    """The objective near a point. Its value is good to rounding times `magnitude`."""

    value: Array
    gradient: Array
    curvature: Array
    magnitude: Array | None


def best_mean(objective: Objective, components: Array) -> Mean:
    def normal_equations(units: Objective) -> Requests:
        terms, zeros = units.mean_terms, jnp.zeros_like(units.response)
        slope, curvature = units.in_residual(zeros, units.spread(components))
        return [
            (units.weights * curvature, terms, terms),
            (units.weights * curvature, terms, [units.response]),
            (units.weights * slope, () if units.even else terms),
        ]

    matrix, right, at_zero = objective.sums(normal_equations)
    inverse, pivots = invert(matrix)
    coef = inverse @ (right[:, 0] if objective.even else right[:, 0] + at_zero)
    if len(coef) and (limits := objective.limits()) is not None:
        excess, response = coef[0] - jnp.clip(coef[0], *limits), inverse[0] / inverse[0, 0]
        coef -= excess * response
        inverse -= (excess != 0) * jnp.outer(inverse[0], response.at[0].set(1.0))
    return Mean(coef, matrix, pivots, inverse)


def restriction(objective: Objective, components: Array) -> Array | float:
    if not objective.restricted:
        return 0.0
    return jnp.log(best_mean(objective, components).pivots).sum() / 2


def lower_bound(objective: Objective, components: Array) -> Array | float:
    """The objective is no less than this wherever every component is at least as large."""
    if not objective.even:
        return -jnp.inf
    (least,) = objective.sums(
        lambda u: [(u.weights * u.loss(jnp.asarray(0.0), u.spread(components)),)]
    )
    return least + restriction(objective, components)


def value_at(objective: Objective, components: Array) -> Array:
    coef = best_mean(objective, components).coef
    (total,) = objective.sums(
        lambda u: [(u.weights * u.loss(u.residual(coef), u.spread(components)),)]
    )
    return total + restriction(objective, components)


def information_at(objective: Objective, components: Array) -> Array:
    return objective.sums(lambda units: [_information(units, units.spread(components))])[0]


def expand(objective: Objective, components: Array, exact: bool) -> Expansion:
    """The curvature is the Hessian if `exact`, and else the information.

    Each unit's derivatives come from autodiff, and the chain rule is a few sums.
    """
    mean = best_mean(objective, components)

    def derivatives(units: Objective) -> Requests:
        residual, spread = units.residual(mean.coef), units.spread(components)
        (loss, slope), (_, curvature) = _with_slope(lambda s: units.in_spread(residual, s), spread)
        mixed = _with_slope(lambda e: units.in_spread(e, spread)[1], residual)[1]
        terms, weights = units.variance_terms, units.weights
        if exact:
            second = [
                (weights * curvature, terms, terms),
                (weights * jnp.abs(loss),),
                (weights * mixed, units.mean_terms, terms),
            ]
        else:
            second = [_information(units, spread)]
        return [(weights * loss,), (weights * slope, terms), *second]

    totals = objective.sums(derivatives)
    value, gradient, curvature = totals[:3]
    if exact:
        curvature -= totals[4].T @ mean.inverse @ totals[4]
    if objective.restricted:
        slope = jax.jacfwd(restriction, argnums=1)
        value += restriction(objective, components)
        gradient += slope(objective, components)
        curvature += jax.jacfwd(slope, argnums=1)(objective, components) if exact else 0.0
    return Expansion(value, gradient, curvature, totals[3] if exact else None)


def _information(units: Objective, spread: Array) -> tuple[Array, Rows, Rows]:
    return units.weights * units.information(spread), units.variance_terms, units.variance_terms


def _with_slope(function: Callable[[Array], Tree], x: Array) -> tuple[Tree, Tree]:
    """The value and the derivative of an elementwise function."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))
