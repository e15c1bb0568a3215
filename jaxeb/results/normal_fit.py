"""A fitted normal prior, whose mean and variance may follow covariates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array
from jaxeb.core.covariates import require_same_columns
from jaxeb.core.findings import require
from jaxeb.core.frames import Names, column_names
from jaxeb.core.sums import weighted_sum
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution, safe_sqrt
from jaxeb.priors.posterior import Posterior
from jaxeb.priors.terms import Terms
from jaxeb.results.fit import Fit


class NormalFit(Fit):
    """The prior has mean `mu + mean_terms @ coef`, and its variance is `components`, which is
    (lam, lam * delta), applied to `base_variance` and the variance terms.

    `covariance` is that of (mu, *coef, *components): 0 for what was fixed, and NaN for a component
    on its bound. `base_variance` is NaN if each unit had its own.
    """

    mu: Array
    coef: Array
    components: Array
    delta: Array
    covariance: Array
    risk: Array
    on_boundary: Array
    base_variance: Array

    @property
    @runner.entry
    def lam(self) -> Array:
        return self.components[..., 0][()]

    @property
    @runner.entry
    def mu_se(self) -> Array:
        return self._standard_errors()[..., 0][()]

    @property
    @runner.entry
    def coef_se(self) -> Array:
        return self._standard_errors()[..., 1 : 1 + self.coef.shape[-1]]

    @property
    @runner.entry
    def components_se(self) -> Array:
        return self._standard_errors()[..., 1 + self.coef.shape[-1] :]

    @property
    @runner.entry
    def lam_se(self) -> Array:
        return self.components_se[..., 0][()]

    @property
    @runner.entry
    def delta_se(self) -> Array:
        first = 1 + self.coef.shape[-1]
        delta = xp.where(xp.isfinite(self.delta), self.delta, np.nan)
        own = self.components_se[..., 1:] ** 2
        with_lam = self.covariance[..., first, first + 1 :]
        variance = own - 2 * delta * with_lam + (delta * self.lam_se[..., None]) ** 2
        # For a fixed delta the terms cancel, up to rounding.
        variance = xp.where(variance < 1e-14 * own, 0.0, variance)
        return safe_sqrt(variance) / self.components[..., :1]

    @runner.entry
    def posterior(
        self,
        new_data: Data | None = None,
        variance_terms: ArrayLike | None = None,
        base_variance: ArrayLike | None = None,
        mean_terms: ArrayLike | None = None,
    ) -> Posterior:
        """The exact posterior under the fitted prior. New units need the terms that it used."""
        if new_data is None:
            if any(values is not None for values in (variance_terms, base_variance, mean_terms)):
                raise ValueError("terms describe new units, so they need new_data")
            return super().posterior()
        posterior = super().posterior(new_data)
        terms = self._new_terms(new_data, variance_terms, base_variance, mean_terms)
        return posterior.replace(prior=self._prior_for(terms))

    def _calibrated_prior(self, posterior: Posterior, seen: bool, terms: dict[str, Any]) -> Any:
        known = self.procedure.model.terms if seen else self._new_terms(posterior.data, **terms)  # type: ignore[attr-defined]
        rows = (1.0, *known.mean)
        covariance = xp.nan_to_num(self.covariance[: len(rows), : len(rows)])
        variance = weighted_sum(rows, [weighted_sum(line, rows) for line in covariance])
        variance = xp.maximum(variance, 0.0)
        return self.calibration().replace(prior=posterior.prior, mean_variance=variance)

    def _new_terms(
        self,
        new_data: Data,
        variance_terms: ArrayLike | None = None,
        base_variance: ArrayLike | None = None,
        mean_terms: ArrayLike | None = None,
    ) -> Terms:
        given = {"variance_terms": variance_terms, "mean_terms": mean_terms}
        for argument, values in given.items():
            require_same_columns(argument, self.term_names(argument), column_names(values))
        if base_variance is None:
            base_variance = self.base_variance
            require(
                ~xp.isnan(base_variance),
                "the fit had a base_variance for each unit; new units need theirs",
            )
        terms = Terms.checked(new_data, variance_terms, base_variance, mean_terms)
        for argument, fitted_values, columns in (
            ("variance_terms", self.delta, terms.variance),
            ("mean_terms", self.coef, terms.mean),
        ):
            if len(columns) != len(fitted_values):
                raise ValueError(
                    f"the fit had {len(fitted_values)} column(s) of {argument}, so new units need "
                    f"as many in {argument}=; got {len(columns)}"
                )
        return terms

    def term_names(self, argument: str) -> Names:
        """The columns of "mean_terms" or "variance_terms", if that was a data frame."""
        return vars(self).get("_names", {}).get(argument)

    def _prior_for(self, terms: Terms) -> Distribution:
        return terms.prior(self.mu, self.coef, self.components)

    def _standard_errors(self) -> Array:
        return safe_sqrt(xp.diagonal(self.covariance, axis1=-2, axis2=-1))

    def _lines(self) -> dict[str, str]:
        def line(value: Array, se: Array) -> str:
            return f"{float(value):.6g}" + (f" (se {float(se):.3g})" if se > 0 else "")

        def term_lines(name: str, argument: str, values: Array, errors: Array) -> dict[str, str]:
            labels = self.term_names(argument) or range(len(values))
            rows = zip(labels, values, errors, strict=True)
            return {f"{name}[{label}]": line(value, se) for label, value, se in rows}

        lines = {"mu": line(self.mu, self.mu_se)}
        lines |= term_lines("coef", "mean_terms", self.coef, self.coef_se)
        lines["lam"] = line(self.lam, self.lam_se)
        lines |= term_lines("delta", "variance_terms", self.delta, self.delta_se)
        if np.isinf(np.asarray(self.delta)).any():
            components, errors = self.components[1:], self.components_se[1:]
            lines |= term_lines("lam*delta", "variance_terms", components, errors)
        if self.on_boundary:
            lines["boundary"] = "the optimum lies on a bound"
        lines["risk"] = f"{float(self.risk):.6g}"
        return lines | {label: text for label, text in super()._lines().items() if label != "prior"}
