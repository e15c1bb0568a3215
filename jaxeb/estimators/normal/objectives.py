"""What each estimator minimises, one unit at a time.

`noise` is a unit's sampling variance, `spread` its prior variance, and `residual` its estimate
less its prior mean.
"""

import jax.numpy as jnp

from jaxeb.core.arrays import Array
from jaxeb.core.sums import reciprocal
from jaxeb.priors.normal import log_density
from jaxeb.solvers.variance.profile import Objective


def shrinkage(noise: Array, spread: Array) -> Array:
    """The share of the residual that the posterior mean gives up."""
    return noise * reciprocal(noise + spread)


def risk_change(residual: Array, noise: Array, spread: Array) -> Array:
    """Stein's unbiased estimate of the posterior mean's risk, less the raw estimate's risk."""
    shrunk = shrinkage(noise, spread)
    return (shrunk * residual) ** 2 - 2 * noise * shrunk


class Likelihood(Objective):
    def loss(self, residual: Array, spread: Array) -> Array:
        return -log_density(residual, self.noise, spread)

    def information(self, spread: Array) -> Array:
        return 0.5 * reciprocal(self.noise + spread) ** 2


class RestrictedLikelihood(Likelihood):
    restricted = True


class Moments(Likelihood):
    """The likelihood's mean, with variances from an unweighted regression."""

    def information(self, spread: Array) -> Array:
        return jnp.ones(())


class RiskEstimate(Objective):
    def loss(self, residual: Array, spread: Array) -> Array:
        # Responses have a scale of 1. A far noisier unit would bury the other units' losses under
        # a constant, so it takes an equal form that is 2 * noise larger.
        shrunk = shrinkage(self.noise, spread)
        return shrunk * (shrunk * residual**2 + 2 * jnp.where(self.noise > 1, spread, -self.noise))

    def information(self, spread: Array) -> Array:
        return 2 * shrinkage(self.noise, spread) ** 2 * reciprocal(self.noise + spread)


class RealisedLoss(RiskEstimate):
    """`error` is each estimate less its truth.

    Only this objective can reach the bound on mu. For the others, the best mean at the weighted
    centre of the covariates is a weighted average of the estimates.
    """

    error: Array
    lowest_mu: Array
    highest_mu: Array

    even = False

    def loss(self, residual: Array, spread: Array) -> Array:
        return (self.error - shrinkage(self.noise, spread) * residual) ** 2

    def limits(self) -> tuple[Array, Array]:
        return self.lowest_mu, self.highest_mu
