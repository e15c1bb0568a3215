"""What every estimator tells its user about the units or rows that it was given."""

import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.findings import rows_where, warn
from jaxeb.families.base import Data
from jaxeb.families.panel import PanelData

FEW_UNITS = 5


def review_missing(data: Data, fallback: str) -> None:
    _report_missing(data.missing(), fallback)


def review_units(
    data: Data,
    weights: Scalar | None = None,
    parameters: int = 0,
    fallback: str = "the prior as their posterior",
) -> None:
    """Warn of missing units, and of too few beyond one for each covariate's parameter."""
    _review(*runner.values_of((data, weights)), parameters, fallback)


@runner.inspects
def _report_missing(missing: Array, fallback: str) -> None:
    if count := int(xp.count_nonzero(missing)):
        warn(
            f"no information in {count:,} of {len(missing):,} units, which are left out of the "
            f"fit and get {fallback}",
            rows_where(missing),
        )


@runner.inspects
def _review(data: Data, weights: Scalar | None, parameters: int, fallback: str) -> None:
    missing, weights = runner.aligned((data.missing(), weights))
    used = ~missing if weights is None else ~missing & (weights > 0)
    count = int(xp.count_nonzero(used))
    if count == 0:
        raise ValueError("no observations: every unit is missing or has weight 0")
    if count < len(used):
        _report_missing(missing, fallback)
    needed = FEW_UNITS + parameters
    if count < needed and (weights is None or (weights * used).sum() < needed):
        units = "one unit" if count == 1 else f"so few units ({count})"
        warn(f"{units} cannot inform a prior, so the results are far too certain")
    if caveat := data.caveat(used):
        warn(caveat)


FEW_REPEATS = 10


def require_panel(panel: object) -> None:
    if not isinstance(panel, PanelData):
        raise TypeError(f"panel must be eb.PanelData(y, unit=...); got {type(panel).__name__}")


def review_rows(panel: PanelData, given: tuple[int, Array]) -> None:
    rows, dropped = given
    if len(dropped):
        empty = np.count_nonzero(panel.missing())
        others = f", and {empty:,} unit(s) with no other row get the prior" if empty else ""
        warn(
            f"no information in {len(dropped):,} of {rows:,} rows, which are left out{others}",
            dropped,
        )


@runner.inspects
def review_panel(panel: PanelData, given: tuple[int, Array], given_variances: bool) -> None:
    count = np.count_nonzero(panel.count)
    if count == 0:
        raise ValueError("no observations: every row is missing")
    if not given_variances and not panel.varies().any():
        raise ValueError(
            "no unit has rows that differ, beyond the covariates' effects, so nothing shows how "
            "large the variances are; pass them in grid=, or use eb.npmle with known errors"
        )
    review_rows(panel, given)
    if count < FEW_UNITS:
        warn(f"so few units ({count}) cannot inform a prior, so the posteriors are far too certain")
    elif not given_variances and (repeats := int(panel.count.sum()) - count) < FEW_REPEATS:
        warn(f"only {repeats} row(s) repeat a unit, too few to tell noise from real differences")
    if constant := np.count_nonzero(panel.constant()):
        warn(
            f"{constant:,} unit(s) do not vary at all, so the likelihood has no maximum but for "
            "the grid's smallest variance, on which their results and any coefficients depend"
        )
