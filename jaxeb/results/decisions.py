"""From each unit's uncertainty to lists of discoveries, and to ranks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_count, as_level
from jaxeb.priors.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

DRAWS, FEWEST_DRAWS, MAX_ENTRIES = 1000, 100, 2**27


def running_rates(local: Array, missing: Array) -> Array:
    """For each unit, the mean of the local rates that are no larger than its own.

    A `missing` unit keeps its own, and counts in no other's.
    """
    ordered = xp.where(missing, np.nan, local)
    ordered = ordered[order := xp.argsort(ordered)]
    means = xp.cumsum(ordered) / xp.arange(1, len(local) + 1)
    means = means[xp.searchsorted(ordered, ordered, side="right") - 1]
    return xp.where(missing, local, xp.unsorted(means, order) + 0 * local)


def rank_draws(posterior: Posterior, key: int | Array, draws: int | None) -> np.ndarray:
    """Draws by units. Rank 1 is the largest, and ties are broken at random."""
    units = len(posterior.data)
    draws = (
        max(FEWEST_DRAWS, min(DRAWS, MAX_ENTRIES // units))
        if draws is None
        else as_count("draws", draws)
    )
    if units * draws > MAX_ENTRIES:
        raise ValueError(
            f"{units:,} units by {draws:,} draws is over the limit of {MAX_ENTRIES:,}; "
            "use fewer draws, or fit.select(above=...)"
        )
    values, rng = np.asarray(posterior.sample(key, draws)), np.random.default_rng(0)
    ranks = np.empty(values.shape, np.int32)
    known = np.flatnonzero(~np.isnan(values[0]))
    for row, drawn in zip(ranks, values, strict=True):
        shuffled = rng.permutation(known)
        row[:] = units
        row[shuffled[np.argsort(-drawn[shuffled])]] = np.arange(1, len(known) + 1)
    return ranks


def rank_table(ranks: np.ndarray, level: float, top: int | None, labels: Any) -> "pd.DataFrame":
    import pandas as pd

    tail = (1 - as_level(level)) / 2
    columns = {
        "expected_rank": ranks.mean(axis=0),
        "rank_lower": np.quantile(ranks, tail, axis=0, method="lower"),
        "rank_upper": np.quantile(ranks, 1 - tail, axis=0, method="higher"),
    }
    if top is not None:
        columns["top_probability"] = (ranks <= as_count("top", top)).mean(axis=0)
    return pd.DataFrame(columns, index=labels)
