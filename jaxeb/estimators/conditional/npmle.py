"""The NPMLE of a shape, after a smooth location and scale, as in Chen's CLOSE."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, take
from jaxeb.core.checks import require_concrete
from jaxeb.core.frames import column_names
from jaxeb.core.pytree import Static
from jaxeb.estimators.conditional.surface import fit_surface
from jaxeb.estimators.review import review_units
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.located import Surface
from jaxeb.priors.posterior import Posterior
from jaxeb.results.conditional_fit import ConditionalFit, conditioning_columns
from jaxeb.results.fit import Fit
from jaxeb.results.procedure import Smoothing
from jaxeb.solvers.mixture.solve import fit_atoms
from jaxeb.uncertainty.smooth_prior import calibrated_prior

NATS_PER_PARAMETER = 2.0
TOO_CLOSE = 2.0  # standard deviations


class Standardising(Smoothing):
    @runner.host_entry
    def calibrate(self, fit: Fit) -> Distribution:
        return calibrated_prior(fit.prior.standardised(fit.data))


@runner.host_entry
def conditional_npmle(
    data: NormalData, covariates: ArrayLike | None = None, use_se: bool = True
) -> ConditionalFit:
    """Fit a prior of any shape, whose location and scale are smooth functions of covariates.

    Args:
        data: Normal observations.
        covariates: A column, or a matrix of units by covariates. Their effects add up.
        use_se: Whether the log of the standard error is a covariate too. It is dropped if it gives
            away the estimates' noise.
    """
    require_normal(data, "conditional_npmle")
    require_concrete("conditional_npmle", data, covariates)
    columns = conditioning_columns(data, covariates, use_se)
    if not columns:
        raise ValueError(
            "with no covariates and use_se=False, nothing is conditioned on: use eb.npmle"
        )
    review_units(data)
    fit = _fit(data, columns)
    if use_se and _reveals_noise(fit):
        fit, use_se = _fit(data, columns[:-1]), False
    fit.convergence.announce()
    return fit.replace(data=data, use_se=Static(bool(use_se)), _names=column_names(covariates))


def _reveals_noise(fit: ConditionalFit) -> Scalar:
    """Whether the estimates lie nearer to their prior means than their own errors allow.

    Then the errors were computed from the estimates, as a proportion's is, and give them away.
    """
    data: Any = fit.data
    squares = (((data.estimate - np.asarray(fit.prior.mean)) / data.se) ** 2)[~data.missing()]
    freedom = len(squares) - fit.parameters - 1
    return fit.parameters > 0 and squares.sum() < freedom - TOO_CLOSE * np.sqrt(2 * abs(freedom))


def _fit(data: NormalData, columns: list[Array]) -> ConditionalFit:
    used = ~data.missing()
    sloped, freedom = fit_surface(take(data, used), [column[used] for column in columns])
    flat = sloped.replace(
        **{name: 0 * getattr(sloped, name) for name in ("mean", "covariance", "log_variance")}
    )

    def fit_shape(surface: Surface) -> ConditionalFit:
        prior = surface.prior(None, columns, len(data))
        atoms, masses, log_likelihood, convergence = fit_atoms(prior.standardised(data), 1.0 * used)
        standard = Discrete.unchecked(atoms=atoms, weights=masses)
        log_likelihood = log_likelihood - np.log(prior.scale[used]).sum()
        fields = prior.replace(standard=standard), log_likelihood, convergence, Standardising(1.0)
        return ConditionalFit(data, None, *fields, surface, freedom * (surface is sloped), None)  # type: ignore[arg-type]

    # A surface that is mostly noise would smear a sharp shape, so it must earn its parameters.
    fits = map(fit_shape, (flat, sloped))
    fit = max(fits, key=lambda fit: fit.log_likelihood - NATS_PER_PARAMETER * fit.parameters)
    return fit.replace(estimate=Posterior.unchecked(prior=fit.prior, data=data).mean)
