"""Calibrated uncertainty for a panel's means and variances, as two problems of one parameter."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxeb.core.checks import require_concrete
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Pytree
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.data.log_axis import OnLogAxis
from jaxeb.data.normal import NormalData
from jaxeb.data.panel import PanelData
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.located import Located
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.nonparametric.calibration import WaryOfZeros, calibrated_prior
from jaxeb.estimators.panel.pilot import covariate_centre

WIDEST_LOG = (
    0.7  # a sample variance's likelihood has a long right tail, which its width understates
)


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

    of_variances: Any
    of_means: Any
    centre: Array

    def posteriors(self, fit: Any, panel: PanelData, seen: bool) -> dict[str, Posterior]:
        def prior_for(prior: Any, data: Data) -> Any:
            return prior if seen or isinstance(prior, Discrete) else prior.of_new_units(data)

        data = _variances(fit, panel)
        variances = Posterior.unchecked(prior=prior_for(self.of_variances, data), data=data)
        coef, covariance = on_host((fit.coef, fit.coef_covariance))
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


class PanelProcedure(WaryOfZeros):
    """The `offset` from the pilot at which the default means were chosen."""

    offset: Array

    @in_float64
    def calibrate(self, fit: Any) -> PanelCalibration:
        require_concrete("calibrating a panel", fit)
        panel = on_host(fit.data)
        centre, data = covariate_centre(panel), _variances(fit, panel)
        # If no unit repeats, the variances are those of the user's grid.
        of_variances = fit.prior["variance"] if data.missing().all() else calibrated_prior(data)
        variances = Posterior.unchecked(prior=of_variances, data=data)
        return PanelCalibration(
            of_variances, calibrated_prior(_means(fit, panel, centre, variances)), centre
        )


def _variances(fit: Any, panel: PanelData) -> SampleVariance:
    df = np.where(panel.count > 1, panel.count - 1, np.nan)
    # A unit that does not vary counts as having the grid's smallest variance.
    found = panel.adjusted(on_host(fit.coef)).squares / df
    floor = np.asarray(fit.prior.variances)[0]
    return SampleVariance.unchecked(variance=np.where(found < 1e-6 * floor, floor, found), df=df)


def _means(fit: Any, panel: PanelData, centre: Array, variances: Posterior) -> NormalData:
    x, counted = panel.covariate_mean - centre, ~panel.missing()
    noise = np.asarray(variances.mean) / np.where(counted, panel.precision, np.nan)
    noise += (x @ np.asarray(fit.coef_covariance) * x).sum(axis=1)
    return NormalData.unchecked(
        estimate=panel.adjusted(on_host(fit.coef), centre).mean, se=np.sqrt(noise)
    )
