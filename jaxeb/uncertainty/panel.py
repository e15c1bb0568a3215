"""Calibrated uncertainty for a panel's means and variances, as two problems of one parameter."""

from typing import Protocol

import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data
from jaxeb.families.log_axis import OnLogAxis
from jaxeb.families.normal import NormalData
from jaxeb.families.panel import PanelData
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.joint import Joint
from jaxeb.priors.located import Located
from jaxeb.priors.posterior import Posterior
from jaxeb.uncertainty.left_out import LeftOut
from jaxeb.uncertainty.smooth_prior import calibrated_prior

# A sample variance's likelihood has a long right tail, which its width understates.
WIDEST_LOG = 0.7


class _PanelFit(Protocol):
    @property
    def data(self) -> PanelData: ...

    @property
    def prior(self) -> Joint: ...

    @property
    def coef(self) -> Array: ...

    @property
    def coef_covariance(self) -> Array: ...


class SampleVariance(OnLogAxis):
    """`variance` is theta times a chi-square on `df` degrees of freedom, over `df`."""

    variance: Array
    df: Array

    def raw(self) -> Array:
        return self.variance

    def log_kernel(self, theta: Array) -> Array:
        ratio = self.variance / theta
        return self.df / 2 * (jnp.log(self.variance) - jnp.log(theta) - ratio + 1)

    def peak(self) -> tuple[Array, Array]:
        return jnp.log(self.variance), jnp.minimum(jnp.sqrt(2 / self.df), WIDEST_LOG)


class PanelCalibration(Pytree):
    """A mean's noise is taken as normal, with the variance that the unit's own rows suggest."""

    of_variances: Discrete | LeftOut
    of_means: LeftOut
    centre: Array

    @classmethod
    def of(cls, fit: _PanelFit) -> "PanelCalibration":
        centre, data = fit.data.covariate_centre(), _variances(fit, fit.data)
        # If no unit repeats, the variances are those of the user's grid.
        of_variances = fit.prior["variance"] if data.missing().all() else calibrated_prior(data)
        variances = Posterior.unchecked(prior=of_variances, data=data)
        return cls(of_variances, calibrated_prior(_means(fit, fit.data, centre, variances)), centre)

    def posteriors(self, fit: _PanelFit, panel: PanelData, seen: bool) -> dict[str, Posterior]:
        def prior_for(prior: Discrete | LeftOut, data: Data) -> Discrete | LeftOut:
            return prior if seen or isinstance(prior, Discrete) else prior.of_new_units(data)

        data = _variances(fit, panel)
        variances = Posterior.unchecked(prior=prior_for(self.of_variances, data), data=data)
        coef, covariance = fit.coef, fit.coef_covariance
        ones = np.ones(len(panel))
        # Every mean shares the error of the step from the covariates' centre to 0.
        prior = Located(
            prior_for(self.of_means, panel),
            -self.centre @ coef * ones,
            ones,
            self.centre @ covariance @ self.centre * ones,
        )
        means = _means(fit, panel, self.centre, variances)
        means = means.replace(estimate=means.estimate + prior.location)
        return {"mean": Posterior.unchecked(prior=prior, data=means), "variance": variances}


def _variances(fit: _PanelFit, panel: PanelData) -> SampleVariance:
    df = np.where(panel.count > 1, panel.count - 1, np.nan)
    # A unit that does not vary counts as having the grid's smallest variance.
    found = panel.adjusted(fit.coef).squares / df
    floor = np.asarray(fit.prior.variances)[0]
    return SampleVariance.unchecked(variance=np.where(found < 1e-6 * floor, floor, found), df=df)


def _means(fit: _PanelFit, panel: PanelData, centre: Array, variances: Posterior) -> NormalData:
    x, counted = panel.covariate_mean - centre, ~panel.missing()
    noise = np.asarray(variances.mean) / np.where(counted, panel.precision, np.nan)
    noise += (x @ np.asarray(fit.coef_covariance) * x).sum(axis=1)
    return NormalData.unchecked(estimate=panel.adjusted(fit.coef, centre).mean, se=np.sqrt(noise))
