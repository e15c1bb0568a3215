"""A fitted prior on the means and variances of a panel's units, with the covariates' effects."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_columns, as_floats, as_level, row_labels
from jaxeb.core.covariates import as_covariates, require_same_columns
from jaxeb.core.findings import enforce, warn
from jaxeb.core.frames import Names, column_names
from jaxeb.families.base import Data
from jaxeb.families.panel import PanelData
from jaxeb.priors.joint import Independent, NextRow, UnitMean, UnitVariance, WithNextRow
from jaxeb.priors.posterior import Posterior
from jaxeb.results.dependence import Dependence
from jaxeb.results.fit import Fit
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.panel.coefficients import Point, interval_end, walk
from jaxeb.solvers.panel.likelihood import Profile
from jaxeb.solvers.panel.priors import Grid, Weights


class PanelFit(Fit):
    """`estimate` holds each unit's posterior mean where the covariates are 0.

    `profile_covariance` is the profile's inverse curvature, which `coef_covariance` widens.
    When `profile` moves the coefficients, the grid of means stays put at the covariates `centre`.
    """

    data: PanelData
    coef: Array
    coef_covariance: Array
    profile_covariance: Array
    centre: Array

    @property
    @runner.entry
    def coef_se(self) -> Array:
        reason = "a panel's standard errors come from probes of the profile, and have no derivative"
        covariance = runner.without_derivatives(self.coef_covariance, reason)
        return xp.sqrt(xp.diagonal(covariance, axis1=-2, axis2=-1))

    @runner.host_entry
    def posterior(self, new_data: Data | None = None) -> dict[str, Posterior]:  # type: ignore[override]
        """The marginal posteriors of each unit's "mean" and "variance", under the fitted prior."""
        return {name: self._view(name, new_data) for name in ("mean", "variance")}

    @runner.host_entry
    def bayes_rule(
        self,
        sample_mean: ArrayLike,
        sample_variance: ArrayLike,
        count: ArrayLike,
        precision: ArrayLike = 1.0,
    ) -> dict[str, Array]:
        """The posterior means of "mean" and "variance" for a unit with these statistics.

        The unit has `count` rows of the same `precision`, and the arguments broadcast together.
        """
        given = {"sample_mean": sample_mean, "sample_variance": sample_variance}
        given |= {"count": count, "precision": precision}
        arrays = [as_floats(name, values) for name, values in given.items()]
        arrays = xp.broadcast_arrays(*arrays)
        mean, variance, count, precision = (array.ravel() for array in arrays)
        variance = xp.where(count == 1, 0.0, variance)
        enforce(
            {
                "sample_mean must be finite": abs(mean) < np.inf,
                "sample_variance must be finite, at least 0": (variance >= 0) & (variance < np.inf),
                "count must be a whole number, at least 1": (count >= 1) & (count == count.round()),
                "precision must be finite and positive": (precision > 0) & (precision < np.inf),
            }
        )
        statistics = count, count * precision, mean, (count - 1) * variance
        posteriors = self.posterior(PanelData.of_samples(*statistics, self.coef.shape[-1]))
        return {name: each.mean.reshape(arrays[0].shape)[()] for name, each in posteriors.items()}

    @runner.host_entry
    def predictive(
        self,
        covariates: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        new_data: PanelData | None = None,
    ) -> Posterior:
        """The distribution of each unit's next row, given its covariates and its precision."""
        posterior = self._view("next row", new_data)
        panel: Any = posterior.data
        for name, values in ("covariates", covariates), ("precision", precision):
            _require_unit_order(name, row_labels(values), (new_data or self.data).labels)
        if precision is None and runner.known((panel.precision != panel.count).any()):
            raise ValueError("the rows had a precision, so the next ones need precision= too")
        precision = 1.0 if precision is None else precision
        precision = as_columns({"the units": panel.count, "precision": precision})["precision"]
        x = as_covariates("covariates", covariates, len(panel))
        self._check_covariates(len(x), column_names(covariates))
        table = xp.array(x).reshape(-1, len(panel)).T
        enforce(
            {
                "precision must be finite and positive": (precision > 0) & (precision < np.inf),
                "covariates must be finite": (abs(table) < np.inf).all(axis=1),
            }
        )
        return posterior.replace(
            data=WithNextRow.unchecked(precision=precision, covariates=table, past=panel)
        )

    @runner.host_entry
    def profile(self, coefs: ArrayLike) -> Array:
        """The log-likelihood, maximised over the prior, at each row of `coefs`.

        The last axis of `coefs` has one entry for each covariate, and may be left out for one.
        """
        profile, top = self._at_top()
        coefs, size = np.asarray(as_floats("coefs", coefs)), len(top.coef)
        if size == 1 and (coefs.ndim < 2 or coefs.shape[-1] != 1):
            coefs = coefs[..., None]
        if coefs.shape[-1:] != (size,) or not coefs.size or not np.isfinite(coefs).all():
            raise ValueError(
                f"coefs must be finite, with {size} along the last axis; got shape {coefs.shape}"
            )
        points = walk(profile.at, top, np.asarray(self.profile_covariance), coefs.reshape(-1, size))
        values, excess = np.transpose([(point.value, point.fit.excess) for point in points])
        if len(
            short := np.flatnonzero(~(excess * profile.size() <= gap_tolerance(profile.size())))
        ):
            warn("the fit of the prior did not converge at some coefs", short)
        return values.reshape(coefs.shape[:-1])[()]

    @runner.host_entry
    def coef_interval(self, level: Scalar = 0.95, widen: bool = True) -> tuple[Array, Array]:
        """The lower and upper ends of each coefficient's likelihood-ratio interval.

        Unless `widen` is False, the critical value is raised as much as `coef_covariance` is.
        """
        level = as_level(level)
        profile, top = self._at_top()
        covariance, widened = self.profile_covariance, self.coef_covariance
        ratios = np.diag(widened if widen else covariance) / np.diag(covariance)
        deviations = NormalDist().inv_cdf(float(1 + level) / 2) * np.sqrt(ratios)
        lower, upper = (
            np.array([interval_end(profile.at, top, covariance, *each) for each in enumerate(side)])
            for side in (-deviations, deviations)
        )
        return lower, upper

    def inputs(self, new_data: Data | None = None) -> dict[str, Array]:
        return runner.read(self._panel(new_data)).adjusted(runner.read(self.coef)).columns()

    @runner.host_entry
    def calibrated(self, new_data: Data | None = None) -> dict[str, Posterior]:  # type: ignore[override]
        """The uncertainty about each unit's "mean" and "variance". `interval` is for the mean."""
        return self.calibration().posteriors(self, self._panel(new_data), seen=new_data is None)

    @runner.host_entry
    def dependence(self) -> Dependence:
        panel, prior = self._panel(None).adjusted(self.coef), self.prior
        noise = np.asarray(prior["variance"].mean) / np.where(
            panel.missing(), np.nan, panel.precision
        )
        mean, sd = prior["mean"].mean, prior["mean"].sd
        return Dependence.of(panel.mean - mean, noise, sd**2, 1.0, normal=False)

    @runner.host_entry
    def summaries(
        self, new_data: Data | None = None, level: float = 0.95, **terms: Any
    ) -> dict[str, Array]:
        return super().summaries(new_data, level, **terms) | {
            "variance_posterior_mean": self.posterior(new_data)["variance"].mean,
            "variance_posterior_sd": self.calibrated(new_data)["variance"].sd,
        }

    def _effects(self, posterior: Any) -> Posterior:
        return posterior["mean"]

    def _remedy(self) -> str:
        return "make the log of each unit's total precision a covariate in eb.PanelData"

    def _view(self, name: str, new_data: Data | None) -> Posterior:
        pairs, coef = self.prior.pairs(), self.coef
        views = {
            "mean": UnitMean(pairs),
            "variance": UnitVariance(pairs),
            "next row": NextRow(pairs, coef),
        }
        return Posterior.unchecked(prior=views[name], data=self._panel(new_data).adjusted(coef))

    def _panel(self, panel: Data | None) -> PanelData:
        if panel is None:
            panel = self.data
        elif not isinstance(panel, PanelData):
            raise TypeError(f"new_data must be PanelData; got {type(panel).__name__}")
        self._check_covariates(panel.pilot.shape[-1], panel.covariate_names)
        return panel

    def _check_covariates(self, count: int, names: Names) -> None:
        if np.ndim(self.coef) != 1:
            raise ValueError("this is a batch of fits: use it inside jax.vmap")
        if count != len(self.coef):
            raise ValueError(f"the fit had {len(self.coef)} column(s) of covariates; got {count}")
        require_same_columns("covariates", self.data.covariate_names, names)

    def _at_top(self) -> tuple[Profile, Point]:
        self.require_single("profiles need one concrete fit: call this outside jit and vmap")
        if not len(self.coef):
            raise ValueError("the panel has no covariates, so there are no coefficients to profile")
        panel, prior, coef, centre = self.data, self.prior, self.coef, self.centre
        grid = Grid(prior.means + centre @ coef, prior.variances)
        weights = Weights(prior.table, np.nan, np.nan, 0)
        top = Point(coef, float(self.log_likelihood), 0 * coef, weights)
        return Profile(panel, grid, centre, isinstance(prior, Independent)), top

    def _lines(self) -> dict[str, str]:
        labels = self.data.covariate_names or range(len(self.coef))
        lines = {
            f"coef[{label}]": f"{float(value):.6g} (se {float(se):.3g})"
            for label, value, se in zip(labels, self.coef, self.coef_se, strict=True)
        }
        if len(self.coef):
            lines["levels"] = "the units' means apply where every covariate is 0"
        lines |= super()._lines()
        lines["prior"] = (
            f"{type(self.prior).__name__.lower()}, on {self.prior.table.T.shape} points"
        )
        margins = {f"{name}s": repr(self.prior[name]) for name in ("mean", "variance")}
        return margins | lines


def _require_unit_order(name: str, index: Any, labels: Any) -> None:
    if index is None or labels is None or index.equals(labels) or not index.isin(labels).all():
        return
    raise ValueError(
        f"{name} has the units in another order than the panel; use .loc[panel.labels]"
    )
