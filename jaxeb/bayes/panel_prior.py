"""Dirichlet priors on the distributions of a panel's means and variances."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro import distributions as dist

from jaxeb.bayes.coordinates import WeightCoordinates
from jaxeb.bayes.dirichlet_prior import CONCENTRATION, as_concentration, check_size, cumulative
from jaxeb.bayes.fits import PANEL_DRAWS, Averaging, BayesPanelFit
from jaxeb.bayes.models import MEAN_WIDTH, panel_likelihoods, panel_model
from jaxeb.bayes.sampling import Run, Sampler, Target, sample
from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, fine_size_class, pad
from jaxeb.core.checks import require_concrete
from jaxeb.core.pytree import Static
from jaxeb.estimators.panel import grids
from jaxeb.estimators.panel.coefficients import check_covariates, typical_variance
from jaxeb.estimators.panel.plan import Pilot, Plan
from jaxeb.estimators.review import require_panel, review_panel
from jaxeb.families.panel import PanelData
from jaxeb.priors.draws import PanelDraws
from jaxeb.priors.joint import Joint
from jaxeb.solvers.panel.priors import Grid

MAX_ENTRIES = 2**23


@runner.host_entry
def panel(
    panel: PanelData,
    prior: str = "independent",
    grid: Sequence[ArrayLike | None] | None = None,
    *,
    key: int | Array = 0,
    concentration: Scalar = CONCENTRATION,
    method: str = "nuts",
    draws: int | None = None,
    warmup: int = 300,
    chains: int = 4,
    target_accept: float = 0.9,
) -> BayesPanelFit:
    """Fit the model of `eb.panel_npmle` by full Bayes.

    Args:
        panel, prior, grid: As for `eb.panel_npmle`. The default grid is coarser.
        concentration: As for `dirichlet`, for each distribution.
        key, method, draws, warmup, chains, target_accept: As for `normal`.
    """
    require_panel(panel)
    sampler = Sampler.checked(key, method, draws, warmup, chains, target_accept)
    require_concrete("bayes.panel", panel, grid)
    concentration = as_concentration(concentration)
    plan = Plan.checked(prior, grid)
    review_panel(panel, panel.rows, given_variances=plan.variances is not None)
    check_covariates(panel, panel.covariate_names)
    points, pilot = _grid(panel, plan)
    pairs, margins = len(points.mean) * len(points.variance), sum(map(len, points))
    check_size(len(panel), pairs, pairs if prior == "joint" else margins, MAX_ENTRIES)

    padded = pad(panel, fine_size_class(len(panel)), 0.0)
    likelihoods = runner.read(jax.jit(panel_likelihoods)(padded, points, pilot.coef, pilot.centre))
    shares = likelihoods[0][:, : len(panel)][:, ~panel.missing()]
    table = (shares / shares.sum(axis=0)).mean(axis=1).reshape(len(points.variance), -1)
    start = {"mean_weights": table.sum(axis=0), "variance_weights": table.sum(axis=1)}
    start = {"weights": table.ravel()} if prior == "joint" else start
    coordinates = WeightCoordinates.of(
        start, shares.shape[1], concentration, pilot.coef, pilot.covariance
    )
    rest = concentration, runner.read(_coef_prior(panel)), pilot.centre
    arguments = padded, points, Static(prior), *rest, None if len(pilot.coef) else likelihoods

    def watch(sites: dict[str, Array]) -> list[Array]:
        tables = _tables(sites, points)
        margins = [cumulative(tables.sum(axis=axis)) for axis in (-1, -2)]
        return margins + ([sites["coef"]] if "coef" in sites else [])

    run = sample(Target(Static(panel_model), arguments, coordinates), sampler, watch, adapt=False)
    mcmc = run.as_mcmc(panel_model, panel, points, prior, *rest)
    run.diagnostics.announce()
    fit = _summarise(run, points, pilot.centre).replace(data=panel, _mcmc=mcmc)
    return fit.replace(estimate=fit.posterior()["mean"].mean)


def _grid(units: PanelData, plan: Plan) -> tuple[Grid, Pilot]:
    """By default, every second mean and every third variance of the joint NPMLE's grid."""
    plan = plan.replace(independent=Static(False))
    pilot = plan.pilot(units)
    if plan.means is not None:
        grids.check_means(units, plan.means, pilot.coef, pilot.covariance)
    means, variances = plan.means_about(units, pilot, 0 * pilot.coef), pilot.variances
    if plan.means is None and plan.counts.value[0] is None:
        means = plan.means_about(units, pilot, 0 * pilot.coef, len(means) // 2)
    if plan.variances is None and plan.counts.value[1] is None:
        variances = plan.pilot(units, len(variances) // 3).variances
    return Grid(means, variances), pilot


def _coef_prior(units: PanelData) -> dist.Distribution:
    """Weak, in the units of y and of each covariate."""
    shares = units.precision / units.precision.sum()
    between = shares @ (units.covariate_mean - units.covariate_centre()) ** 2
    within = np.diag(units.covariate_squares.sum(axis=0)) / units.precision.sum()
    squares = units.adjusted(0 * units.pilot).squares.sum() + typical_variance(units)
    spread = shares @ (units.mean - shares @ units.mean) ** 2 + squares / units.precision.sum()
    return dist.Normal(0.0, MEAN_WIDTH * np.sqrt(spread / (between + within)))


def _tables(sites: dict[str, Array], grid: Grid) -> Array:
    if "weights" in sites:
        return sites["weights"].reshape(*sites["weights"].shape[:-1], len(grid.variance), -1)
    return sites["variance_weights"][..., None] * sites["mean_weights"][..., None, :]


def _summarise(run: Run, grid: Grid, centre: Array) -> BayesPanelFit:
    def coefs(sites: dict[str, Array]) -> Array:
        return sites.get("coef", np.zeros((len(next(iter(sites.values()))), 0)))

    few, coef = run.thinned(PANEL_DRAWS), coefs(run.sites).mean(axis=0)
    errors = coefs(run.sites) - coef
    covariance, table = errors.T @ errors / len(errors), _tables(run.sites, grid).mean(axis=0)
    return BayesPanelFit.unchecked(
        data=None,
        estimate=None,
        prior=Joint(grid.mean - centre @ coef, grid.variance, table.ravel()),
        log_likelihood=run.log_likelihood.mean(),
        convergence=run.diagnostics,
        procedure=Averaging(),
        coef=coef,
        coef_covariance=covariance,
        profile_covariance=covariance,
        centre=centre,
        draws=run.sites,
        drawn=PanelDraws(
            Static(True), grid, _tables(few, grid), coefs(few), centre, Static("mean")
        ),
    )
