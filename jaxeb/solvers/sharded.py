"""The mixture solver's three passes over the real units, when those are on several devices."""

from typing import Any

import numpy as np

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, pad
from jaxeb.core.pytree import Array, select
from jaxeb.core.transforms import on_host
from jaxeb.solvers.compression import sort_into_cells, stand_ins
from jaxeb.solvers.units import Units


def split(units: Units) -> tuple[Units, Array]:
    """The arrays of units, and a number of used rows that is enough for every device."""
    return units.replace(used=None), shards.highest(units.used)


def compressed(units: Units, coarseness: float, fewest: int) -> tuple[Units, Units]:
    """The units, sorted on their own devices, and the stand-ins for them all.

    Each device compresses its own on the same cells. Stand-ins keep a cell's moments, so
    compressing all of theirs again gives what one device would have made.
    """
    (rows, cells), (used, points, origin) = shards.on_shards(_sort, (), units, coarseness)
    units = rows.replace(used=used)
    every = shards.on_shards(_gather, (bucket(int(points), fewest),), units, cells)[1]
    columns = every.rows, every.location, every.width
    size = bucket(len(every.weights))
    rows, location, width = pad(columns, size)
    every = Units(rows, pad(every.weights, size, 0.0), np.int64(size), location, width)
    every, cells, points = sort_into_cells(every, coarseness, origin[::2])
    few = stand_ins(every, cells, bucket(int(points), fewest))
    return units, on_host(few).replace(ends=origin[:2])


def certify(search: Any, units: Units, few: Units, limits: Any, size: int) -> Any:
    return shards.on_shards(_certify, (size,), search, units, few, limits)[1]


def _sort(units: Units, coarseness: Array) -> Any:
    origin = (*units.span(), shards.lowest(units.width.min()))
    units, cells, points = sort_into_cells(units, coarseness, origin[::2])
    rows, used = split(units)
    return (rows, cells), (used, shards.highest(points), origin)


def _gather(size: int, units: Units, cells: Array) -> Any:
    few, share = stand_ins(units, cells, size), units.weights.sum()
    # A device whose units are all missing has only NaN to offer.
    blank = units.location[0], units.width[0], 0.0
    own = select(share > 0, (few.location, few.width, few.weights * share), blank)
    location, width, weights = map(shards.gathered, own)
    return None, Units(units.rows.from_peak(location, width), weights, None, location, width)


def _certify(size: int, search: Any, units: Units, few: Units, limits: Any) -> Any:
    return None, search.certify(units, few, limits, size)
