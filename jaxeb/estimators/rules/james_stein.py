"""The rule of James and Stein (1961)."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, head, nan_unless
from jaxeb.core.checks import as_number
from jaxeb.core.findings import require
from jaxeb.estimators.review import review_missing
from jaxeb.families.base import Data, require_normal
from jaxeb.families.normal import NormalData
from jaxeb.results.table import Rule


class JamesStein(Rule):
    """The estimate is `center + factor * (x - center)`."""

    center: Array
    factor: Array

    @runner.host_entry
    def predict(self, new_data: Data) -> Array:
        require_normal(new_data, "james_stein")
        return head(
            _shrink(runner.padded(cast(NormalData, new_data)), self.center, self.factor),
            len(new_data),
        )

    def _lines(self) -> dict[str, str]:
        return {"center": f"{float(self.center):.6g}", "factor": f"{float(self.factor):.6g}"}


@runner.host_entry
def james_stein(
    data: NormalData, center: ArrayLike | None = None, positive_part: bool = True
) -> JamesStein:
    """Shrink every estimate by one factor, 1 - m / sum(((x - center) / se)²).

    Args:
        data: Normal observations. With unequal standard errors, the rule beats the raw estimates
            under the precision-weighted loss.
        center: A value to shrink toward, with m = n - 2. None uses the precision-weighted mean,
            with m = n - 3.
        positive_part: Whether to keep the factor from falling below 0.
    """
    require_normal(data, "james_stein")
    center = None if center is None else as_number("center", center)
    needed, toward = (4, "the mean") if center is None else (3, "a given center")
    for count in len(data), xp.count_nonzero(~data.missing()):
        require(
            count >= needed,
            f"james_stein needs {needed} units to shrink toward {toward}; got {count}",
        )
    review_missing(data, "the center as their estimate")
    estimate, *rule = _learn(runner.padded(data, np.nan), center, bool(positive_part))
    return JamesStein(data, head(estimate, len(data)), *rule)


@runner.kernel("positive_part")
def _learn(data: NormalData, center: Array | None, positive_part: bool) -> tuple[Array, ...]:
    counted = ~data.missing()
    estimate, se = xp.where(counted, data.estimate, 0.0), xp.where(counted, data.se, np.inf)
    degrees = counted.sum() - 2
    if center is None:
        best = xp.argmin(se)
        weights = (se[best] / se) ** 2
        center = estimate[best] + (weights * (estimate - estimate[best])).sum() / weights.sum()
        degrees -= 1
    squares = xp.sum(((estimate - center) / se) ** 2)
    # If every unit is at the center, any factor leaves it there.
    factor = xp.where(squares == 0, 0.0, 1 - degrees / xp.where(squares == 0, 1.0, squares))
    factor = xp.maximum(factor, 0.0) if positive_part else factor
    unless_invalid = nan_unless(data.valid().all() & (degrees > 0))
    center, factor = center * unless_invalid, factor * unless_invalid
    return _shrink(data, center, factor), center, factor


@runner.kernel()
def _shrink(data: NormalData, center: Array, factor: Array) -> Array:
    error = xp.where(data.missing(), 0.0, data.estimate - center)
    return (center + factor * error) * nan_unless(data.valid())
