"""Tweedie's formula with a kernel estimate of the density (Brown and Greenshtein, 2009)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, head, pad, padded_size
from jaxeb.core.checks import as_number, namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.data.normal import NormalData
from jaxeb.estimators.common_error import common_error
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
def _apply(data: NormalData, new: Data | None, se: Array, bandwidth: Array) -> Array:
    parts = on_host([data] if new is None else [data, new])
    xp = namespace(*jax.tree.leaves(parts))
    points = xp.concatenate([xp.where(part.missing(), np.nan, part.estimate) for part in parts])
    size, first = padded_size(len(points), points, se, bandwidth), len(points) - len(parts[-1])
    slots = bucket(size)
    if not is_traced(points, bandwidth):
        cells = (np.nanmax(points) - np.nanmin(points)) / np.asarray(bandwidth) + 2
        slots = min(slots, bucket(int(min(cells, slots)), smallest=1024))
    estimates = _shrink(pad(points, size, np.nan), len(data), se, bandwidth, slots)
    return head(
        estimates
        if new is None
        else namespace(on_host(estimates)).roll(on_host(estimates), -first),
        len(parts[-1]),
    )


@functools.partial(jax.jit, static_argnames="slots")
def _shrink(points: Array, sources: Array, se: Array, bandwidth: Array, slots: int) -> Array:
    known = ~jnp.isnan(points)
    weights = 1.0 * (known & (jnp.arange(len(points)) < sources))
    few = jnp.where(known, points, points[jnp.argmax(known)])
    origin = jnp.median(few[:31])
    density, slope = gauss_transform((few - origin) / bandwidth, weights, slots)
    # A fitted unit's own kernel adds 1. The same floor returns a far new unit to its own estimate.
    shrunk = points + se * (se / bandwidth) * slope / jnp.maximum(density, 1.0)
    mean = origin + weights @ (few - origin) / weights.sum()
    return jnp.where(known, shrunk, mean) * jnp.where((bandwidth > 0) & (se > 0), 1.0, jnp.nan)
