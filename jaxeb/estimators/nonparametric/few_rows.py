"""Fewer rows that tell the same, or nearly, for searches that fit many times."""

from typing import Any

import numpy as np

from jaxeb.core.blocks import bucket, pad
from jaxeb.core.pytree import Array, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data, distinct
from jaxeb.distributions.cells import peaks
from jaxeb.solvers.compression import sort_into_cells, stand_ins
from jaxeb.solvers.units import Units

FEW, SAMPLE = 1024, 8192
FINE, COARSENESS = 0.7, (1.0, 2.0, 3.0)


def counted_rows(data: Data, weights: Array) -> tuple[Any, np.ndarray]:
    """The rows that have information and weight, with equal counts merged, and their weights."""
    data = on_host(data)
    weights = on_host(weights) * ~data.missing()
    rows, counts = take(data, weights > 0), weights[weights > 0] * 1.0
    if not data.whole:
        return rows, counts
    first, group = distinct(rows)
    return take(rows, first), np.bincount(group, counts)


def few_rows(rows: Data, counts: Array, fine: bool = False) -> tuple[Any, np.ndarray]:
    """Stand-ins with the same low moments, or for a family that has none, an even sample."""
    if len(rows) <= (FEW if rows.can_compress() else SAMPLE):
        return rows, counts
    places, widths = peaks(rows)
    if not rows.can_compress():
        order = np.argsort(places)
        middles = (np.arange(SAMPLE) + 0.5) / SAMPLE * counts.sum()
        return take(rows, order[np.searchsorted(np.cumsum(counts[order]), middles)]), np.ones(
            SAMPLE
        )
    size = bucket(len(rows))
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
