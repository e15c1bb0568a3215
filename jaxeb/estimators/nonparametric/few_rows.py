"""Fewer rows that tell the same, or nearly, for searches that fit many times."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import LARGEST_STEP, bucket, pad
from jaxeb.core.pytree import Array, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data, distinct
from jaxeb.distributions.cells import peaks
from jaxeb.solvers.compression import coarsened_to_fit, sort_into_cells, stand_ins
from jaxeb.solvers.units import Units

FEW, TRACED_FEW, SAMPLE = 1024, 4096, 8192
FINE, COARSENESS = 0.7, (1.0, 2.0, 3.0)


def counted_rows(data: Data, weights: Array) -> tuple[Any, np.ndarray]:
    """The rows that have information and weight, with equal counts merged, and their weights."""
    data = on_host(data)
    weights = on_host(weights) * ~data.missing()
    used = slice(None) if weights.all() else weights > 0
    rows, counts = take(data, used), weights[used].astype(float, copy=False)
    if not data.whole:
        return rows, counts
    first, group = distinct(rows)
    return take(rows, first), np.bincount(group, counts)


def few_rows(rows: Data, counts: Array, fine: bool = False) -> tuple[Any, np.ndarray]:
    """Stand-ins with the same low moments, or for a family that has none, an even sample."""
    if len(rows) <= (FEW if rows.can_compress() else SAMPLE):
        return rows, counts
    if not rows.can_compress():
        return take(rows, even_sample(np.argsort(peaks(rows)[0]), counts)[0]), np.ones(SAMPLE)
    if len(rows) > LARGEST_STEP:
        # In parts first, which bounds the memory.
        parts = (slice(at, at + LARGEST_STEP) for at in range(0, len(rows), LARGEST_STEP))
        each = [_compressed(take(rows, part), counts[part], fine=True) for part in parts]
        rows, counts = jax.tree.map(lambda *leaves: np.concatenate(leaves), *each)
    return _compressed(rows, counts, fine)


def traced_few_rows(rows: Any, counts: Array) -> tuple[Any, Array]:
    """Stand-ins in a fixed room. Their weights are NaN if the units need more."""
    if len(rows) <= TRACED_FEW:
        return rows, counts
    units = Units(rows, counts / counts.sum(), jnp.asarray(len(rows)), *rows.peak())
    ordered, cells, points, _ = coarsened_to_fit(units, COARSENESS[0], TRACED_FEW)
    few = stand_ins(ordered, cells, TRACED_FEW)
    return few.rows, few.weights * jnp.where(points <= TRACED_FEW, counts.sum(), jnp.nan)


def _compressed(rows: Data, counts: Array, fine: bool) -> tuple[Any, np.ndarray]:
    (places, widths), size = peaks(rows), bucket(len(rows))
    padded = pad((rows, places, widths), size)
    units = Units(
        padded[0], pad(counts / counts.sum(), size, 0.0), np.int64(len(rows)), *padded[1:]
    )
    for coarseness in (FINE,) if fine else COARSENESS:
        ordered, cells, points = sort_into_cells(units, coarseness)
        if points < FEW:
            break
    few = on_host(stand_ins(ordered, cells, bucket(int(points), smallest=FEW)))
    return take(few.rows, slice(few.used)), few.weights[: few.used] * counts.sum()


def even_sample(order: Array, counts: Array) -> tuple[np.ndarray, np.ndarray]:
    """Rows at even steps of weight along `order`, and the weight that each stands for."""
    passed = np.cumsum(counts[order])
    step = passed[-1] / SAMPLE
    return order[np.searchsorted(passed, (np.arange(SAMPLE) + 0.5) * step)], np.full(SAMPLE, step)
