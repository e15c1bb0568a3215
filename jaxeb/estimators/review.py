"""What every estimator tells its user about the units that it was given."""

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.findings import rows_where, warn
from jaxeb.families.base import Data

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
