"""An objective as a function of the variance components alone, and its derivatives."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array, Pytree
from jaxeb.core.sums import Rows, sums, weighted_sum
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
    """The best coefficients, and the inverse and the pivots of the curvature in the free ones."""

    coef: Array
    inverse: Array
    pivots: Array


class Expansion(NamedTuple):
    """The objective near a point. Its value is good to rounding times `magnitude`."""

    value: Array
    gradient: Array = None
    information: Array = None
    magnitude: Array = None
    hessian: Array = None


def best_mean(objective: Objective, components: Array) -> Mean:
    terms, weights = objective.mean_terms, objective.weights
    slope, curvature = objective.in_residual(jnp.zeros_like(weights), objective.spread(components))
    weighted = weights * curvature
    matrix, right, at_zero = sums(
        (weighted, terms, terms),
        (weighted, terms, [objective.response]),
        (weights * slope, () if objective.even else terms),
    )
    inverse, pivots = invert(matrix)
    coef = inverse @ (right[:, 0] if objective.even else right[:, 0] + at_zero)
    if len(coef) and (limits := objective.limits()) is not None:
        excess, response = coef[0] - jnp.clip(coef[0], *limits), inverse[0] / inverse[0, 0]
        coef -= excess * response
        inverse -= (excess != 0) * jnp.outer(inverse[0], response)
    return Mean(coef, inverse, pivots)


def restriction(objective: Objective, components: Array) -> Array:
    if not objective.restricted:
        return 0.0
    return jnp.log(best_mean(objective, components).pivots).sum() / 2


def lower_bound(objective: Objective, components: Array) -> Array:
    """The objective is no less than this wherever every component is at least as large."""
    if not objective.even:
        return -jnp.inf
    (least,) = sums((objective.weights * objective.loss(0.0, objective.spread(components)),))
    return least + restriction(objective, components)


def expand(objective: Objective, components: Array, order: int) -> Expansion:
    """The value; from order 1, the gradient and information; from order 2, the rest.

    Each unit's derivatives come from autodiff, and the chain rule is a few sums.
    """
    mean = best_mean(objective, components)
    residual, spread = objective.residual(mean.coef), objective.spread(components)
    (loss, slope), (_, curvature) = _with_slope(lambda s: objective.in_spread(residual, s), spread)
    mixed = _with_slope(lambda e: objective.in_spread(e, spread)[1], residual)[1]
    terms, weights = objective.variance_terms, objective.weights
    requests = [
        (weights * loss,),
        (weights * slope, terms),
        (weights * objective.information(spread), terms, terms),
        (weights * abs(loss),),
        (weights * curvature, terms, terms),
        (weights * mixed, objective.mean_terms, terms),
    ]
    totals = sums(*requests[: (1, 3, 6)[order]])
    local = Expansion(*totals[:5])
    if order == 2:
        local = local._replace(hessian=local.hessian - totals[5].T @ mean.inverse @ totals[5])
    if objective.restricted:
        derivative = restriction
        for name in ("value", "gradient", "hessian")[: order + 1]:
            extra = derivative(objective, components)
            local = local._replace(**{name: getattr(local, name) + extra})
            derivative = jax.jacfwd(derivative, argnums=1)
    return local


def _with_slope(function: Callable[[Array], Any], x: Array) -> tuple[Any, Any]:
    """The value and the derivative of an elementwise function."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))
