"""Tweedie's formula with a kernel estimate of the density (Brown and Greenshtein, 2009)."""

from typing import cast

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, head, nan_unless, size_class
from jaxeb.core.checks import as_number
from jaxeb.core.findings import require
from jaxeb.estimators.review import review_units
from jaxeb.estimators.rules.common_error import common_error, known_estimates
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.results.table import Rule
from jaxeb.solvers.gauss_transform import gauss_transform


class KernelRule(Rule):
    """The estimate is x + se² g'(x) / g(x), with g a sum of normal kernels of sd `bandwidth`."""

    data: NormalData
    se: Array
    bandwidth: Array

    @runner.host_entry
    def predict(self, new_data: Data) -> Array:
        new_data = cast(NormalData, new_data)  # common_error checks it
        se = common_error(new_data, "kernel_rule", self.se)
        return _apply(self.data, new_data, se, self.bandwidth)

    def _lines(self) -> dict[str, str]:
        return {"bandwidth": f"{float(self.bandwidth):.6g}"}


@runner.host_entry
def kernel_rule(data: NormalData, bandwidth: ArrayLike | None = None) -> KernelRule:
    """Shrink by Tweedie's formula, with a kernel estimate of the estimates' density.

    Args:
        data: Normal observations with one standard error.
        bandwidth: The kernel's sd, in the data's units. The default is se / √(log n).
    """
    se = common_error(data, "kernel_rule")
    review_units(data, fallback="the mean of the other estimates")
    if bandwidth is None:
        count = (~data.missing()).sum()
        bandwidth = se / xp.sqrt(xp.maximum(xp.log(count), 1.0))
    bandwidth = as_number("bandwidth", bandwidth)
    require(bandwidth > 0, lambda: f"bandwidth must be positive; got {bandwidth}")
    return KernelRule(data, _apply(data, None, se, bandwidth), se, bandwidth)


def _apply(data: NormalData, new: NormalData | None, se: Array, bandwidth: Array) -> Array:
    parts = [known_estimates(part) for part in (new, data) if part is not None]
    points, se, bandwidth = runner.without_derivatives(
        (xp.concatenate(parts), se, bandwidth),
        f"the kernel rule cannot be differentiated; {runner.HOLD_FIXED}",
    )
    first, points = len(points) - len(data), runner.padded(points, np.nan)
    most = size_class(len(points))
    cells = xp.fmin((xp.nanmax(points) - xp.nanmin(points)) / bandwidth + 2, most)
    slots = min(most, runner.size_for(cells, most, smallest=1024))

    def shrink(points: Array, first: Array, se: Array, bandwidth: Array) -> Array:
        return _shrink(points, first, se, bandwidth, slots)

    shrunk = runner.each_fit(shrink, points, first, se, bandwidth)
    return head(shrunk, len(parts[0]))


@runner.kernel("slots")
def _shrink(points: Array, first: Array, se: Array, bandwidth: Array, slots: int) -> Array:
    """The rule at every point, with the density made of those from `first` on."""
    known = ~jnp.isnan(points)
    weights = 1.0 * (known & (jnp.arange(len(points)) >= first))
    filled = jnp.where(known, points, points[jnp.argmax(weights)])
    origin = jnp.median(jnp.take(filled, first + jnp.arange(31), mode="clip"))
    density, slope = gauss_transform((filled - origin) / bandwidth, weights, slots)
    # A fitted unit's own kernel adds 1. The same floor returns a far new unit to its own estimate.
    shrunk = points + se * (se / bandwidth) * slope / jnp.maximum(density, 1.0)
    mean = origin + weights @ (filled - origin) / weights.sum()
    return jnp.where(known, shrunk, mean) * nan_unless((bandwidth > 0) & (se > 0))
