"""What every estimator tells its user about the units that it was given."""

import numpy as np

from jaxeb.core.checks import warn
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.base import Data

FEW_UNITS = 5


def review_missing(data: Data, fallback: str) -> None:
    missing = data.missing()
    if not is_traced(missing) and len(rows := np.flatnonzero(np.asarray(missing))):
        warn(
            f"no information in {len(rows):,} of {len(data):,} units, which are left out of the "
            f"fit and get {fallback}",
            rows,
        )


def review_units(
    data: Data,
    weights: Array = None,
    parameters: int = 0,
    fallback: str = "the prior as their posterior",
) -> None:
    """Warn of missing units, and of too few beyond one for each covariate's parameter."""
    missing = data.missing()
    if is_traced(missing, weights):
        return
    missing = np.asarray(missing)
    used = ~missing if weights is None else ~missing & (np.asarray(weights) > 0)
    count = np.count_nonzero(used)
    if count == 0:
        raise ValueError("no observations: every unit is missing or has weight 0")
    if count < len(used):
        review_missing(data, fallback)
    needed = FEW_UNITS + parameters
    if count < needed and (weights is None or np.asarray(weights)[used].sum() < needed):
        units = "one unit" if count == 1 else f"so few units ({count})"
        warn(f"{units} cannot inform a prior, so the results are far too certain")
    if caveat := data.caveat(used):
        warn(caveat)
