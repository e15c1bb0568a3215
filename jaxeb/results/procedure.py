"""What a fit remembers of how it was made, and Stein's estimate of that procedure's risk."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.findings import warn
from jaxeb.core.kernels import kernel
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.core.transforms import on_host
from jaxeb.distributions.interpolated import Interpolated


class NullLeaning(Pytree):
    """A `prior` with a point mass at 0, and the `odds` of the units' own priors against it."""

    prior: Any
    odds: Array

    @in_float64
    def lfsr(self, data: Any, calibrated: Array, own: Array) -> Array:
        """At least `calibrated`. `own` is each unit's log marginal under its own prior."""
        posterior = Interpolated.unchecked(prior=self.prior, data=data)
        calibrated, own, odds, rates = on_host((calibrated, own, self.odds, posterior.lfsr()))
        xp = namespace(calibrated, rates)
        if odds is not None:
            ratios = odds * xp.exp(xp.minimum(own - on_host(posterior.log_marginal()), 500.0))
            rates = (rates + ratios * calibrated) / (1 + ratios)
        return jax.device_put(xp.maximum(calibrated, rates))


class Procedure(Pytree):
    """The arguments of an estimator, other than the data."""

    def feedback(self, fit: Any) -> Array:
        """The slope of each unit's estimate in its own observation, by way of the fitted prior."""
        raise NotImplementedError(
            f"a {type(fit).__name__} cannot be differentiated, so it has no Stein's estimate"
        )

    def calibrate(self, fit: Any) -> Any:
        """A prior, or the like, under which the fitted units' posteriors have honest tails."""
        raise NotImplementedError

    def null_leaning(self, fit: Any, data: Any, own: Array) -> NullLeaning | None:
        """A second opinion on the signs of the fitted units, if their calibration needs one."""
        return None

    def frequencies(self) -> Array:
        """How many units each row stands for."""
        return 1.0

    def weighs_by_precision(self) -> Array:
        return True


@in_float64
def stein_risk(fit: Any, weighted: Array) -> Array:
    slopes = fit.procedure.feedback(fit)
    risk = average_risk(fit.data, fit.estimate, fit.posterior().sd, slopes, fit.procedure, weighted)
    risk *= jnp.where(fit.convergence.converged, 1.0, jnp.nan)
    if not is_traced(risk) and jnp.isnan(risk):
        warn("the risk estimate is NaN, because the fit is not at a unique, converged optimum")
    return risk


@kernel()
def average_risk(
    data: Any, estimate: Array, sd: Array, feedback: Array, procedure: Procedure, weighted: Array
) -> Array:
    counted = ~data.missing()
    frequencies, noise = counted * procedure.frequencies(), jnp.where(counted, data.se, 1.0) ** 2
    # With the prior held, the slope is the posterior variance over the noise (Tweedie's formula).
    held = jnp.where(counted, estimate - data.estimate, 0.0) ** 2 - noise
    held += 2 * jnp.where(counted, sd, 0.0) ** 2
    # A row's feedback is that of all the units that it stands for.
    total = frequencies * held + 2 * noise * jnp.where(frequencies > 0, feedback, 0.0)
    precision = 1 / jnp.where(weighted, noise, 1.0)
    return precision @ total / (precision @ frequencies)
