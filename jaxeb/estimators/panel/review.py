"""What a panel's estimators tell their user about the rows that they were given."""

import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.findings import warn
from jaxeb.estimators.review import FEW_UNITS
from jaxeb.families.panel import PanelData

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
