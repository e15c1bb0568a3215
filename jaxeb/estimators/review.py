"""What every estimator tells its user about the units that it was given."""

import jax
import numpy as np

from jaxeb.core import shards
from jaxeb.core.findings import warn
from jaxeb.core.places import in_reach
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.base import Data

FEW_UNITS = 5


def review_missing(data: Data, fallback: str) -> None:
    missing = data.missing()
    if not is_traced(missing) and (count := _count(missing)):
        warn(
            f"no information in {count:,} of {len(data):,} units, which are left out of the "
            f"fit and get {fallback}",
            shards.true_rows(missing),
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
    missing, weights = jax.tree.map(_readable, (missing, weights))
    if (model := shards.sharded_leaf(missing)) is not None:
        weights = shards.placed_like(weights, model)
    used = ~missing if weights is None else ~missing & (weights > 0)
    count = _count(used)
    if count == 0:
        raise ValueError("no observations: every unit is missing or has weight 0")
    if count < len(used):
        review_missing(data, fallback)
    needed = FEW_UNITS + parameters
    if count < needed and (weights is None or (weights * used).sum() < needed):
        units = "one unit" if count == 1 else f"so few units ({count})"
        warn(f"{units} cannot inform a prior, so the results are far too certain")
    if caveat := data.caveat(used):
        warn(caveat)


def _readable(array: Array) -> Array:
    return np.asarray(array) if in_reach(array) else array


def _count(mask: Array) -> int:
    return int(np.count_nonzero(np.asarray(mask)) if in_reach(mask) else mask.sum())
