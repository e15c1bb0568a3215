"""Tweedie's formula with a kernel estimate of the density (Brown and Greenshtein, 2009)."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, head, pad, padded_size
from jaxeb.core.checks import as_number
from jaxeb.core.derivatives import HOLD_FIXED, without_derivatives
from jaxeb.core.kernels import kernel
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import on_host, one_at_a_time
from jaxeb.data.normal import NormalData
from jaxeb.estimators.common_error import common_error, known_estimates
from jaxeb.estimators.review import review_units
from jaxeb.results.rule import Rule
from jaxeb.solvers.gauss_transform import gauss_transform


class KernelRule(Rule):
    """The estimate is x + se² g'(x) / g(x), with g a sum of normal kernels of sd `bandwidth`."""

    data: NormalData
    se: Array
    bandwidth: Array

    def predict(self, new_data: Any) -> Array:
        se = common_error(new_data, "kernel_rule", on_host(self.se))
        return _apply(self.data, new_data, se, self.bandwidth)

    def _lines(self) -> dict[str, str]:
        return {"bandwidth": f"{float(self.bandwidth):.6g}"}


def kernel_rule(data: NormalData, bandwidth: Any = None) -> KernelRule:
    """Shrink by Tweedie's formula, with a kernel estimate of the estimates' density.

    Args:
        data: Normal observations with one standard error.
        bandwidth: The kernel's sd, in the data's units. The default is se / √(log n).
    """
    se = common_error(data, "kernel_rule")
    review_units(data, fallback="the mean of the other estimates")
    if bandwidth is None:
        count = (~on_host(data.missing())).sum()
        xp = namespace(count)
        bandwidth = se / xp.sqrt(xp.maximum(xp.log(count), 1.0))
    bandwidth = as_number("bandwidth", bandwidth)
    if not is_traced(bandwidth) and not np.asarray(bandwidth) > 0:
        raise ValueError(f"bandwidth must be positive; got {bandwidth}")
    return KernelRule(data, _apply(data, None, se, bandwidth), se, bandwidth)


@in_float64
def _apply(data: NormalData, new: NormalData | None, se: Array, bandwidth: Array) -> Array:
    parts = [known_estimates(part) for part in (new, data) if part is not None]
    points, se, bandwidth = without_derivatives(
        (namespace(*parts).concatenate(parts), se, bandwidth),
        f"the kernel rule cannot be differentiated; {HOLD_FIXED}",
    )
    size = padded_size(len(points), points, se, bandwidth)
    slots = bucket(size)
    if not is_traced(points, bandwidth):
        cells = (np.nanmax(points) - np.nanmin(points)) / np.asarray(bandwidth) + 2
        slots = min(slots, bucket(int(min(cells, slots)), smallest=1024))
    first = len(points) - len(data)
    shrink = functools.partial(_shrink, slots=slots)
    shrunk = one_at_a_time(shrink, pad(points, size, np.nan), first, se, bandwidth)
    return head(shrunk, len(parts[0]))


@kernel("slots")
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
    return jnp.where(known, shrunk, mean) * jnp.where((bandwidth > 0) & (se > 0), 1.0, jnp.nan)
