"""An objective as a function of the variance components alone, and its derivatives."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxeb.core.arithmetic import gram, weighted_sum
from jaxeb.core.blocks import on_cpu, sum_blocks
from jaxeb.core.pytree import Array, Pytree
from jaxeb.solvers.small import invert


def block_size() -> int:
    return 2**11 if on_cpu() else 2**20


class Objective(Pytree):
    """A weighted sum of one loss per unit. Units lie along the last axis of every array.

    A unit's residual is `response - coef @ mean_terms`, and its prior variance, or `spread`, is
    `components @ variance_terms`.
    """

    response: Array
    noise: Array
    weights: Array
    mean_terms: Array
    variance_terms: Array
    used: Array  # no later unit has any weight

    # Whether to add half the log-determinant of the curvature in `coef`, as REML does.
    restricted: ClassVar[bool] = False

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
        return weighted_sum(components, self.variance_terms)

    def residual(self, coef: Array) -> Array:
        return self.response - weighted_sum(coef, self.mean_terms)

    def in_residual(self, residual: Array, spread: Array) -> tuple[Array, Array]:
        """The first and second derivatives of each unit's loss in its residual."""
        return _with_slope(lambda at: _with_slope(lambda e: self.loss(e, spread), at)[1], residual)

    def in_spread(self, residual: Array, spread: Array) -> tuple[Array, Array]:
        """Each unit's loss, and its derivative in the spread."""
        return _with_slope(lambda at: self.loss(residual, at), spread)

    def total(self, function: Callable[[Self], Any]) -> Any:
        """Add up `function` over blocks of units."""
        return sum_blocks(function, self, block_size(), self.used, axis=-1)


class Mean(NamedTuple):
    """The best coefficients, and the inverse and the pivots of the curvature in the free ones."""

    coef: Array
    inverse: Array
    pivots: Array


class Expansion(NamedTuple):
    """The objective near a point. Its value is good to rounding times `magnitude`."""

    value: Array
    magnitude: Array
    gradient: Array
    information: Array
    hessian: Array


def best_mean(objective: Objective, components: Array) -> Mean:
    def normal_equations(units: Objective) -> tuple[Array, Array]:
        slope, curvature = units.in_residual(units.response, units.spread(components))
        terms = units.mean_terms
        return gram(terms, terms, units.weights * curvature), terms @ (units.weights * slope)

    matrix, right = objective.total(normal_equations)
    inverse, pivots = invert(matrix)
    coef = inverse @ right
    if len(coef) and (limits := objective.limits()) is not None:
        excess, response = coef[0] - jnp.clip(coef[0], *limits), inverse[0] / inverse[0, 0]
        coef -= excess * response
        inverse -= (excess != 0) * jnp.outer(inverse[0], response)
    return Mean(coef, inverse, pivots)


def restriction(objective: Objective, components: Array) -> Array:
    return jnp.log(best_mean(objective, components).pivots).sum() / 2


def expand(objective: Objective, components: Array) -> Expansion:
    """Each unit's derivatives come from autodiff, and the chain rule is a few products."""
    mean = best_mean(objective, components)

    def sums(units: Objective) -> tuple[Expansion, Array]:
        residual, spread = units.residual(mean.coef), units.spread(components)
        (loss, slope), (_, curvature) = _with_slope(lambda s: units.in_spread(residual, s), spread)
        mixed = _with_slope(lambda e: units.in_spread(e, spread)[1], residual)[1]
        terms, weights = units.variance_terms, units.weights
        return Expansion(
            weights @ loss,
            weights @ abs(loss),
            terms @ (weights * slope),
            gram(terms, terms, weights * units.information(spread)),
            gram(terms, terms, weights * curvature),
        ), gram(units.mean_terms, terms, weights * mixed)

    local, mixed = objective.total(sums)
    local = local._replace(hessian=local.hessian - mixed.T @ mean.inverse @ mixed)
    if not objective.restricted:
        return local
    gradient = jax.jacfwd(restriction, argnums=1)
    return local._replace(
        value=local.value + restriction(objective, components),
        gradient=local.gradient + gradient(objective, components),
        hessian=local.hessian + jax.jacfwd(gradient, argnums=1)(objective, components),
    )


def _with_slope(function: Callable[[Array], Any], x: Array) -> tuple[Any, Any]:
    """The value and the derivative of an elementwise function."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))
