"""Sums of Gaussian kernels at every point, in linear time, by interpolation on unit cells."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev, polynomial

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.blocks import block

TERMS = 12  # good to about 1e-11 of a kernel's height
REACH = 9  # cells; a kernel has then fallen by 1e-17
CELLS_PER_BLOCK = 256


@runner.kernel("slots")
def gauss_transform(points: Array, weights: Array, slots: int) -> tuple[Array, Array]:
    """The sum over j of weights[j] exp(-(x - points[j])² / 2) at each point x, and its slope.

    `slots` must be at least the number of unit cells that the points occupy.
    """
    floors = jnp.floor(points)
    offsets = 2 * (points - floors) - 1
    cells, slot_of = lax.cond(
        jnp.ptp(floors) < slots, _every_cell(slots), _occupied_cells(slots), floors
    )
    powers = [weights]
    for _ in range(TERMS - 1):
        powers.append(powers[-1] * offsets)
    moments = jax.ops.segment_sum(jnp.stack(powers, axis=1), slot_of, slots)
    size, distances = min(slots, CELLS_PER_BLOCK), np.arange(-REACH, REACH + 1.0)

    def expand(index: Array, series: Array) -> Array:
        wanted = block(cells, index, size)[:, None] - distances
        source = jnp.minimum(jnp.searchsorted(cells, wanted), slots - 1)
        near = jnp.where((cells[source] == wanted)[..., None], moments[source], 0.0)
        local = near.reshape(size, -1) @ _translations().reshape(-1, TERMS)
        return lax.dynamic_update_slice(series, local, (index * size, 0))

    series = lax.fori_loop(0, slot_of.max() // size + 1, expand, jnp.zeros_like(moments))
    slope: Array | float
    value, slope = series[slot_of, -1], 0.0
    for power in range(TERMS - 2, -1, -1):
        value, slope = value * offsets + series[slot_of, power], slope * offsets + value
    return value, 2 * jnp.asarray(slope)


def _every_cell(slots: int) -> Callable[[Array], tuple[Array, Array]]:
    return lambda floors: (floors.min() + jnp.arange(slots), (floors - floors.min()).astype(int))


def _occupied_cells(slots: int) -> Callable[[Array], tuple[Array, Array]]:
    def sort(floors: Array) -> tuple[Array, Array]:
        cells = jnp.unique(floors, size=slots, fill_value=jnp.inf)
        return cells, jnp.searchsorted(cells, floors).astype(int)

    return sort


@functools.cache
def _translations() -> np.ndarray:
    """For each distance between cells, the kernel as a polynomial in the two points' offsets."""
    nodes = chebyshev.chebpts1(TERMS)
    gaps = np.arange(-REACH, REACH + 1.0)[:, None, None] + (nodes - nodes[:, None]) / 2
    inverse = np.linalg.inv(polynomial.polyvander(nodes, TERMS - 1))
    return inverse @ np.exp(-0.5 * gaps**2) @ inverse.T
