"""The NPMLE of the units' means and variances, with coefficients by profile likelihood."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless, select
from jaxeb.core.checks import require_concrete
from jaxeb.core.frames import Names
from jaxeb.estimators.panel import grids
from jaxeb.estimators.panel.coefficients import check_covariates, coefficient_covariance
from jaxeb.estimators.panel.derivatives import rebuild
from jaxeb.estimators.panel.plan import Plan
from jaxeb.estimators.review import require_panel, review_panel
from jaxeb.families.panel import PanelData
from jaxeb.priors.joint import Independent, Joint
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.procedure import WithoutNull
from jaxeb.solvers.convergence import Convergence, Status, gap_tolerance
from jaxeb.solvers.panel.coefficients import SETTLED, Climb, Point, climb, probe
from jaxeb.solvers.panel.conditions import capacity_for, polish
from jaxeb.solvers.panel.likelihood import Profile
from jaxeb.solvers.panel.priors import Grid, stationarity
from jaxeb.uncertainty.panel import PanelCalibration

MAX_PROBES = 6


class PanelProcedure(WithoutNull):
    """The `offset` from the pilot at which the default means were chosen."""

    offset: Array

    @runner.host_entry
    def calibrate(self, fit: Any) -> PanelCalibration:
        require_concrete("calibrating a panel", fit)
        return PanelCalibration.of(fit)


@runner.host_entry
def panel_npmle(
    panel: PanelData, prior: str = "independent", grid: Sequence[ArrayLike | None] | None = None
) -> PanelFit:
    """Fit the distribution of the units' means and variances, and the covariates' effects.

    Args:
        panel: The observations.
        prior: "independent" fits one distribution for the means and one for the variances, from
            several starts. "joint" lets them depend on each other, and is certified on its grid.
        grid: (means, variances). Each is the points, a number of points, or None for a default
            that follows the data.
    """
    require_panel(panel)
    plan = Plan.checked(prior, grid)
    review_panel(runner.values_of(panel), panel.rows, plan.variances is not None)
    fit = runner.differentiable(
        functools.partial(_fit, panel.covariate_names),
        (panel, plan),
        rebuild,
        lambda fit: capacity_for(fit.prior.table, plan.independent.value),
    )
    return fit.replace(data=panel)


def _fit(names: Names, panel: PanelData, plan: Plan) -> PanelFit:
    def solve(panel: PanelData, plan: Plan) -> PanelFit:
        return _maximise(panel, plan, check_covariates(panel, names))

    fit = runner.each_fit(solve, panel, plan)
    fit.convergence.announce()
    return fit.replace(data=None, estimate=fit.posterior()["mean"].mean)


def _maximise(panel: PanelData, plan: Plan, valid: Array | np.bool_) -> PanelFit:
    independent = plan.independent.value
    variances, coef, covariance, centre = pilot = plan.pilot(panel)
    if plan.means is not None:
        grids.check_means(panel, plan.means, coef, covariance)

    def profile_about(offset: Array, count: int | None = None) -> Profile:
        means = plan.means_about(panel, pilot, offset, count)
        grids.check_size(len(panel), len(means), len(variances), independent)
        return Profile(panel, Grid(means, variances), centre, independent)

    offset = xp.zeros(len(coef))
    profile = profile_about(offset)
    steps: Scalar = 0
    top = profile.afresh(coef)
    if len(coef):
        # The grid and the starts were chosen at the pilot, so they are chosen again at the top.
        first = climb(profile.at, top, covariance)
        offset = pilot.offset_of(first.point.coef)
        profile = profile_about(offset, len(profile.grid.mean))
        top = profile.afresh(first.point.coef, first.point.fit.table)
        last, covariance = _settle(profile, top, covariance)
        top, steps = last.point, first.steps + last.steps
    if len(coef) or independent:
        top = polish(profile, top, covariance)
    gap = top.gradient @ covariance @ top.gradient / 2
    widened = coefficient_covariance(profile, top, covariance) if len(coef) else covariance

    excess = top.fit.excess
    if independent:
        excess = stationarity(profile.units(top.coef), profile.grid, top.fit.table)
    gap = gap + profile.size() * excess
    valid = valid & panel.valid().all() & xp.isfinite(top.value)
    converged = valid & (gap <= gap_tolerance(profile.size()))
    reached = Status.STATIONARY if independent or len(coef) else Status.CONVERGED
    unless_invalid = nan_unless(valid)
    grid = Grid(profile.grid.mean - centre @ top.coef, variances)
    return PanelFit.unchecked(
        data=panel,
        estimate=None,
        prior=(Independent if independent else Joint)(
            *grid, top.fit.table.ravel() * unless_invalid
        ),
        log_likelihood=top.value * unless_invalid,
        convergence=Convergence.judged(
            converged,
            gap * unless_invalid,
            steps + top.fit.steps,
            {Status.BAD_INPUT: ~valid},
            reached,
        ),
        coef=top.coef * unless_invalid,
        coef_covariance=widened * unless_invalid,
        profile_covariance=covariance * unless_invalid,
        centre=centre,
        procedure=PanelProcedure(offset),
    )


def _settle(profile: Profile, start: Point, covariance: Array) -> tuple[Climb, Array]:
    """Climb and probe, until the probes find nothing higher and lie at the right distances."""

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        last, best, covariance, _, count = state
        top = climb(profile.at, best, covariance)
        covariance, best, fitting = probe(profile.at, top.point, covariance)
        higher = best.value > top.point.value + SETTLED
        top = top._replace(steps=last.steps + top.steps)
        return top, select(higher, best, top.point), covariance, fitting & ~higher, count + 1

    nothing = Climb(start, covariance, np.float64(1), np.int64(0))
    top, _, covariance, _, _ = runner.loop(
        lambda state: ~state[3] & (state[4] < MAX_PROBES),
        advance,
        (nothing, start, covariance, np.False_, np.int64(0)),
    )
    return top, covariance
