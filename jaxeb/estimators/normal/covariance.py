"""The uncertainty about the hyperparameters, were the normal model true."""

import jax
import jax.numpy as jnp

from jaxeb.core.arrays import Array, larger
from jaxeb.core.sums import Requests
from jaxeb.estimators.normal.objectives import RiskEstimate
from jaxeb.solvers.small import bounded_step, invert
from jaxeb.solvers.variance.conditions import NormalEquations, components_of
from jaxeb.solvers.variance.profile import Objective, restriction


def covariances(objective: Objective, coef: Array, components: Array) -> tuple[Array, ...]:
    """Sandwich covariances of `coef`, and of the components that are not 0, given the others.

    Every estimator sets weighted sums of e and of e² - V to zero, whose terms have variances V and
    2V². For the likelihood the sandwich is the inverse of the Fisher information.
    """
    # SURE weights most the units whose V it underestimates, so V is also estimated by moments.
    underweights = isinstance(objective, RiskEstimate)
    second = _regressed(objective, coef, components) if underweights else None

    def layers(units: Objective) -> Requests:
        spread, mean, terms = units.spread(components), units.mean_terms, units.variance_terms
        variance = units.noise + (
            spread if second is None else larger(spread, units.spread(second))
        )
        in_mean = units.weights * units.in_residual(units.response, spread)[1]
        in_variance = units.weights * units.information(spread)
        return [
            (in_mean, mean, mean),
            (in_mean**2 * variance, mean, mean),
            (in_variance, terms, terms),
            (2 * (in_variance * variance) ** 2, terms, terms),
        ]

    mean_bread, mean_meat, bread, meat = objective.sums(layers)
    if objective.restricted:
        # The information is minus the curvature of the likelihood's log-determinants.
        curvature = jax.jacfwd(jax.jacfwd(restriction, argnums=1), argnums=1)
        bread = meat = bread - curvature(objective, components)
    free = (components != 0) & (components != 0)[:, None]
    given_zeros = _sandwich(jnp.where(free, bread, jnp.eye(len(components))), meat * free)
    return _sandwich(mean_bread, mean_meat), given_zeros


def _regressed(objective: Objective, coef: Array, components: Array) -> Array:
    """Components from the squared residuals, with weights that do not follow the terms."""
    total, count = objective.sums(
        lambda u: [((u.weights > 0) * u.spread(components),), (1.0 * (u.weights > 0),)]
    )

    def regression(units: Objective) -> Requests:
        weights, terms = (
            (units.weights > 0) / (units.noise + total / count) ** 2,
            units.variance_terms,
        )
        return [
            (weights, terms, terms),
            (weights * (units.noise - units.residual(coef) ** 2), terms),
        ]

    metric, gradient = objective.sums(regression)
    found = bounded_step(*jax.lax.stop_gradient((metric, gradient)), jnp.zeros(len(components)))
    return components_of(NormalEquations(metric, gradient), found)


def _sandwich(bread: Array, meat: Array) -> Array:
    inverse = invert(bread)[0]
    return inverse @ meat @ inverse
