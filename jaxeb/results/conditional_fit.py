"""A fitted prior whose location and scale follow covariates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.covariates import as_features, require_same_columns
from jaxeb.core.frames import column_names
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data
from jaxeb.priors.located import Surface
from jaxeb.priors.posterior import Posterior
from jaxeb.results.fit import Fit


class ConditionalFit(Fit):
    """`prior` has each unit's `location` and `scale`, and the `standard` shape that they share.

    `parameters` is the effective number that the covariates were given, and 0 if they earned none.
    """

    surface: Surface
    parameters: Array
    use_se: Static

    @runner.host_entry
    def posterior(
        self, new_data: Data | None = None, covariates: ArrayLike | None = None
    ) -> Posterior:
        """The exact posterior under the fitted prior. New units need their covariates."""
        if new_data is None and covariates is not None:
            raise ValueError("covariates describe new units, so they need new_data")
        posterior = super().posterior(new_data)
        if new_data is None:
            return posterior
        require_same_columns("covariates", vars(self).get("_names"), column_names(covariates))
        columns = conditioning_columns(new_data, covariates, self.use_se.value)
        if len(columns) != len(self.surface.basis.knots):
            fitted, given = (
                len(each) - self.use_se.value for each in (self.surface.basis.knots, columns)
            )
            raise ValueError(f"the fit had {fitted} column(s) of covariates; got {given}")
        prior = self.surface.prior(self.prior.standard, columns, len(new_data))
        return posterior.replace(prior=prior)

    @runner.host_entry
    def calibrated(self, new_data: Data | None = None, **terms: Any) -> Posterior:
        return super().calibrated(new_data, **terms)

    def _calibrated_prior(self, posterior: Posterior, seen: bool, terms: dict[str, Any]) -> Any:
        prior: Any = posterior.prior
        data: Any = posterior.data
        noise, spread = np.where(data.missing(), np.nan, data.se) ** 2, np.asarray(prior.sd) ** 2
        shrunk = np.nan_to_num(noise / (noise + spread), nan=1.0)
        standard = super()._calibrated_prior(posterior, seen, terms)
        return prior.replace(
            standard=standard, location_variance=shrunk**2 * prior.location_variance
        )

    def _remedy(self) -> str:
        return "look for a covariate that explains it"

    def _lines(self) -> dict[str, str]:
        which = "with" if self.use_se.value else "without"
        surface = f"{float(self.parameters):.1f} effective parameters, {which} the standard error"
        return {"covariates": surface} | super()._lines()


def conditioning_columns(data: Any, covariates: ArrayLike | None, use_se: bool) -> list[Array]:
    missing = data.missing()
    columns = []
    features = as_features(covariates, missing, data.labels, fill=np.nan)
    if features is not None:
        columns = list(features.reshape(len(data), -1).T)
    se = np.asarray(data.se)
    return columns + [np.log(np.where(se > 0, se, np.nan))] * bool(use_se)
