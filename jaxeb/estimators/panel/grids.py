"""Default grids of means and variances, spaced by what the units can resolve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, clipped, larger, size_class, smaller
from jaxeb.core.checks import as_count, as_floats
from jaxeb.core.findings import enforce, require, warn
from jaxeb.estimators.panel.coefficients import typical_variance
from jaxeb.families.panel import PanelData

REACH = 2.0  # standard errors either side of each unit that a grid covers
COARSEST = 1.5  # standard errors between points, past which a default grid is refused
MAX_POINTS, MAX_ENTRIES, MAX_PAIRS = 2**12, 2**27, 2**20
# For independent and joint priors: the fewest points, and the spacing aimed at, in standard errors.
MEANS = {True: (256, 0.25), False: (64, 0.5)}
VARIANCES = {True: (64, 0.25), False: (32, 0.7)}


def checked_grid(grid: Sequence[ArrayLike | None] | None) -> tuple[Any, Any]:
    """For the means and for the variances: None, a number of points, or the sorted points."""
    if grid is None:
        return None, None
    if not isinstance(grid, list | tuple) or len(grid) != 2:
        raise ValueError("grid must be a pair (means, variances), each a list of points or a count")
    return _checked_axis("means", grid[0], -np.inf), _checked_axis("variances", grid[1], 0.0)


def check_size(units: int, means: int, variances: int, independent: bool) -> None:
    if means * variances > MAX_PAIRS:
        raise ValueError(f"the grid has {means * variances:,} pairs; the limit is {MAX_PAIRS:,}")
    if independent and size_class(units) * max(means, variances) > MAX_ENTRIES:
        raise ValueError(
            f"{units:,} units by {max(means, variances):,} points is too large; pass a smaller "
            "grid, or fit a sample of the units and use fit.posterior(panel) for the rest"
        )


@runner.inspects
def check_means(panel: PanelData, means: Array, coef: Array, covariance: Array) -> None:
    """Refuse a user's means if they would decide the coefficients. Warn if they miss the data."""
    counted, centre = ~panel.missing(), panel.covariate_centre()
    error = np.sqrt(typical_variance(panel) / np.median(panel.precision[counted]))
    if np.sqrt(centre @ covariance @ centre) > max(error, np.ptp(means) / 20):
        raise ValueError(
            "the grid's means apply where the covariates are 0, which is so far from the data that "
            "the grid would decide coef; centre the covariates, or leave the means to the default"
        )
    own = panel.adjusted(coef).mean[counted]
    if np.mean((own < means[0] - REACH * error) | (own > means[-1] + REACH * error)) > 0.5:
        warn(f"most units' means miss the grid; they run from {own.min():.4g} to {own.max():.4g}")


def variance_floor(panel: PanelData) -> Array:
    """A tenth of the smallest variance that the data show some unit to have.

    That is the least of the units' upper confidence bounds, taken simultaneously. Below it the
    likelihood could rise without limit on a unit that happens not to vary.
    """
    varies = panel.varies()
    half = xp.where(varies, panel.count - 1, 1.0) / 2
    # P(chi-square <= 2x) is at most x ** half / Gamma(half + 1).
    log_gamma = xp.gammaln(half + 1)
    quantile = 2 * xp.exp((log_gamma - xp.log(2 * larger(varies.sum(), 1))) / half)
    bound = xp.where(varies, panel.squares / quantile, np.inf).min()
    # Constant units would have the most say in the coefficients, and draw them to 0.
    drawn = panel.constant().any() & (panel.pilot.shape[-1] > 0)
    return smaller(bound, pooled_variance(panel)) / xp.where(drawn, 2, 10)


def pooled_variance(panel: PanelData) -> Array:
    """NaN if no unit varies."""
    varies = panel.varies()
    freedom = (varies * (panel.count - 1)).sum()
    return (varies * panel.squares).sum() / xp.where(freedom > 0, freedom, np.nan)


def default_variances(panel: PanelData, count: int | None, independent: bool) -> Array:
    floor = variance_floor(panel)
    freedom = larger(panel.count - 1, 1.0)
    own = xp.where(panel.count > 1, panel.squares / freedom, 10 * floor)
    logs = xp.log(larger(own, floor) / floor)
    stretches = _stretches(logs, xp.sqrt(2 / freedom), lowest=0.0)
    count = count or _count(stretches, *VARIANCES[independent], most=256 if independent else 64)
    return floor * xp.exp(_spread(stretches, count))


def default_means(
    panel: PanelData, variances: Array, count: int | None, independent: bool
) -> Array:
    counted = ~panel.missing()
    # A short unit's own variance is drawn toward the least plausible one.
    variance = (panel.squares + 20 * variances[0]) / (panel.count + 1)
    errors = xp.sqrt(
        clipped(variance, variances[0], variances[-1]) / xp.where(counted, panel.precision, 1.0)
    )
    means, errors = (xp.where(counted, a, a[xp.argmax(counted)]) for a in (panel.mean, errors))
    stretches = _stretches(means, errors)
    if count is None:
        most = min(MAX_POINTS, max(256, MAX_ENTRIES // 2 // size_class(len(panel))))
        count = _count(stretches, *MEANS[independent], most=most)
        require(
            ~(stretches[2][-1] > COARSEST * count),
            f"the units' means are so precise, next to their spread, that {count:,} grid "
            "points cannot resolve them, and shrinkage would change little; to fit anyway, "
            "pass a grid",
        )
    return _spread(stretches, count)


def _checked_axis(name: str, points: ArrayLike | None, lowest: float) -> Array | int | None:
    if points is None:
        return None
    if not isinstance(points, list | tuple) and np.ndim(points) == 0:
        return as_count(f"the grid's number of {name}", points, minimum=2)
    points = as_floats(f"the grid's {name}", points)
    if points.ndim != 1 or len(points) == 0:
        raise ValueError(f"the grid's {name} must be a list of points; got shape {points.shape}")
    rule = f"the grid's {name} must be finite" + (" and positive" if lowest == 0 else "")
    enforce({rule: (points > lowest) & (points < np.inf)})
    return xp.sort(points)


def _stretches(values: Array, errors: Array, lowest: float = -np.inf) -> tuple[Array, ...]:
    """The part of the line nearest to each value and within its reach: where it ends, its standard
    error, and the running length of these parts in standard errors."""
    order = xp.argsort(values, stable=True)
    values, errors = values[order], errors[order]
    middles = (values[1:] + values[:-1]) / 2
    low = larger(values - REACH * errors, xp.append(lowest, middles))
    high = smaller(values + REACH * errors, xp.append(middles, np.inf))
    return high, errors, xp.cumsum((high - low) / errors)


def _count(stretches: tuple[Array, ...], fewest: int, spacing: float, most: int) -> int:
    return min(most, runner.size_for(xp.ceil(stretches[2][-1] / spacing), fewest, fewest))


def _spread(stretches: tuple[Array, ...], count: int) -> Array:
    high, errors, lengths = stretches
    positions = xp.linspace(0, 1, count) * lengths[-1]
    index = smaller(xp.searchsorted(lengths, positions), len(lengths) - 1)
    return high[index] - (lengths[index] - positions) * errors[index]
