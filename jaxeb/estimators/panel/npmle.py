"""The NPMLE of the units' means and variances, with coefficients by profile likelihood."""

from typing import Any

import jax
import numpy as np

from jaxeb.core.checks import namespace, warn
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import choose, loop, on_host, one_at_a_time, without_derivatives
from jaxeb.data.panel import PanelData
from jaxeb.distributions.joint import Independent, Joint
from jaxeb.estimators.panel import grids
from jaxeb.estimators.panel.pilot import (
    check_covariates,
    covariate_centre,
    random_effects,
    typical_variance,
)
from jaxeb.estimators.panel.uncertainty import coefficient_covariance
from jaxeb.estimators.review import FEW_UNITS
from jaxeb.results.panel_fit import PanelFit
from jaxeb.solvers.convergence import Convergence, Status, gap_tolerance
from jaxeb.solvers.panel.coefficients import SETTLED, Climb, Point, climb, probe
from jaxeb.solvers.panel.likelihood import Profile
from jaxeb.solvers.panel.priors import Grid, stationarity

MAX_PROBES = 6
FEW_REPEATS = 10


def panel_npmle(panel: PanelData, prior: str = "independent", grid: Any = None) -> PanelFit:
    """Fit the distribution of the units' means and variances, and the covariates' effects.

    Args:
        panel: The observations.
        prior: "independent" fits one distribution for the means and one for the variances, from
            several starts. "joint" lets them depend on each other, and is certified on its grid.
        grid: (means, variances). Each is the points, a number of points, or None for a default
            that follows the data.
    """
    if not isinstance(panel, PanelData):
        raise TypeError(f"panel must be eb.PanelData(y, unit=...); got {type(panel).__name__}")
    if prior not in ("independent", "joint"):
        raise ValueError(f"prior must be 'independent' or 'joint'; got {prior!r}")
    axes = grids.checked_grid(grid)
    if not is_traced(panel):
        _review(panel, given_variances=np.ndim(axes[1]) == 1)
    return _fit(panel, axes, prior == "independent").replace(data=panel)


@in_float64
def _fit(panel: PanelData, axes: tuple[Any, Any], independent: bool) -> PanelFit:
    names = panel.covariate_names
    points = [axis if np.ndim(axis) else None for axis in axes]
    counts = [None if np.ndim(axis) else axis for axis in axes]
    panel, points = without_derivatives(on_host((panel, points)))

    def solve(panel: PanelData, points: list[Array]) -> PanelFit:
        return _maximise(panel, points, counts, independent, check_covariates(panel, names))

    fit = one_at_a_time(solve, panel, points)
    if not is_traced(fit):
        fit.convergence.announce()
    return jax.device_put(fit.replace(data=None, estimate=fit.posterior()["mean"].mean))


def _maximise(
    panel: PanelData, points: list[Array], counts: list[Any], independent: bool, valid: Array
) -> PanelFit:
    xp, (means, variances) = namespace(panel.mean, *points), points
    if variances is None:
        variances = grids.default_variances(panel, counts[1], independent)
    coef, covariance = random_effects(panel, typical_variance(panel, xp.median(variances)))
    if means is not None:
        grids.check_means(panel, means, coef, covariance)
    # A default grid moves with the covariates' centre, and a user's stays where it was put.
    centre = covariate_centre(panel) * (means is None)

    def profile_about(coef: Array, count: int | None) -> Profile:
        own = means
        if own is None:
            own = grids.default_means(panel.adjusted(coef, centre), variances, count, independent)
        grids.check_size(len(panel), len(own), len(variances), independent)
        return Profile(panel, Grid(own, variances), centre, independent)

    profile = profile_about(coef, counts[0])
    top, gap, steps, widened = profile.afresh(coef), 0.0, 0, covariance
    if len(coef):
        # The grid and the starts were chosen at the pilot, so they are chosen again at the top.
        first = climb(profile.at, top, covariance)
        profile = profile_about(first.point.coef, len(profile.grid.mean))
        top = profile.afresh(first.point.coef, first.point.fit.table)
        last, covariance = _settle(profile, top, covariance)
        top, gap, steps = last.point, last.gap(), first.steps + last.steps
        widened = coefficient_covariance(profile, top, covariance)

    excess = top.fit.excess
    if independent:
        excess = on_host(stationarity(profile.units(top.coef), profile.grid, top.fit.table))
    gap = gap + profile.size() * excess
    valid = valid & panel.valid().all() & xp.isfinite(top.value)
    converged = valid & (gap <= on_host(gap_tolerance(profile.size())))
    reached = Status.STATIONARY if independent or len(coef) else Status.CONVERGED
    status = xp.where(converged, reached, xp.where(valid, Status.STALLED, Status.BAD_INPUT))
    poison = xp.where(valid, 1.0, np.nan)
    grid = Grid(profile.grid.mean - centre @ top.coef, variances)
    return PanelFit.unchecked(
        data=panel,
        estimate=None,
        prior=(Independent if independent else Joint)(*grid, top.fit.table.ravel() * poison),
        log_likelihood=top.value * poison,
        convergence=Convergence(converged, gap * poison, steps + top.fit.steps, status),
        coef=top.coef * poison,
        coef_covariance=widened * poison,
        profile_covariance=covariance * poison,
        centre=centre,
    )


def _settle(profile: Profile, start: Point, covariance: Array) -> tuple[Climb, Array]:
    """Climb and probe, until the probes find nothing higher and lie at the right distances."""

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        last, best, covariance, _, count = state
        top = climb(profile.at, best, covariance)
        covariance, best, fitting = probe(profile.at, top.point, covariance)
        higher = best.value > top.point.value + SETTLED
        top = top._replace(steps=last.steps + top.steps)
        return top, choose(higher, best, top.point), covariance, fitting & ~higher, count + 1

    nothing = Climb(start, covariance, np.float64(1), np.int64(0))
    top, _, covariance, _, _ = loop(
        lambda state: ~state[3] & (state[4] < MAX_PROBES),
        advance,
        (nothing, start, covariance, np.False_, np.int64(0)),
    )
    return top, covariance


def _review(panel: PanelData, given_variances: bool) -> None:
    (rows, dropped), panel = panel.rows, on_host(panel)
    count = np.count_nonzero(panel.count)
    if count == 0:
        raise ValueError("no observations: every row is missing")
    if not given_variances and not panel.varies().any():
        raise ValueError(
            "no unit has rows that differ, beyond the covariates' effects, so nothing shows how "
            "large the variances are; pass them in grid=, or use eb.npmle with known errors"
        )
    if len(dropped):
        empty = len(panel) - count
        others = f", and {empty:,} unit(s) with no other row get the prior" if empty else ""
        warn(
            f"no information in {len(dropped):,} of {rows:,} rows, which are left out{others}",
            dropped,
        )
    if count < FEW_UNITS:
        warn(f"so few units ({count}) cannot inform a prior, so the posteriors are far too certain")
    elif not given_variances and (repeats := int(panel.count.sum()) - count) < FEW_REPEATS:
        warn(f"only {repeats} row(s) repeat a unit, too few to tell noise from real differences")
    if constant := np.count_nonzero(panel.constant()):
        warn(
            f"{constant:,} unit(s) do not vary at all, so the likelihood has no maximum but for "
            "the grid's smallest variance, on which their results and any coefficients depend"
        )
