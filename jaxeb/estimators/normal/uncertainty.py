"""The sampling covariance of fitted hyperparameters, were the fitted model true."""

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array
from jaxeb.core.sums import Requests, sums
from jaxeb.solvers.small import invert
from jaxeb.solvers.variance.profile import Objective, restriction


def covariances(objective: Objective, components: Array) -> tuple[Array, Array]:
    """Sandwich covariances of the mean's coefficients and of the components that are not 0.

    Every estimator sets weighted sums of e and of e² - V to zero, whose terms have variances V and
    2V². For the likelihood the sandwich is the inverse of the Fisher information.
    """

    def layers(units: Objective) -> Requests:
        spread, mean, terms = units.spread(components), units.mean_terms, units.variance_terms
        variance = units.noise + spread
        in_mean = units.weights * units.in_residual(units.response, spread)[1]
        in_variance = units.weights * units.information(spread)
        return [
            (in_mean, mean, mean),
            (in_mean**2 * variance, mean, mean),
            (in_variance, terms, terms),
            (2 * (in_variance * variance) ** 2, terms, terms),
        ]

    mean_bread, mean_meat, bread, meat = sums(layers, objective)
    if objective.restricted:
        # The information is minus the curvature of the likelihood's log-determinants.
        curvature = jax.jacfwd(jax.jacfwd(restriction, argnums=1), argnums=1)
        bread = meat = bread - curvature(objective, components)
    free = (components > 0) & (components > 0)[:, None]
    bread = jnp.where(free, bread, jnp.eye(len(components)))
    return _sandwich(mean_bread, mean_meat), _sandwich(bread, meat * free)


def _sandwich(bread: Array, meat: Array) -> Array:
    inverse = invert(bread)[0]
    return inverse @ meat @ inverse
