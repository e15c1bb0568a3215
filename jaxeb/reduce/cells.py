"""The reduction of units by cells.

Units are sorted into small cells of (location, log width). A crowded cell is replaced by at most
four weighted points with its mean, covariance and third moments. These *stand-ins* are made up by
the family's `from_peak` or, if it has none, are the real units nearest to those points. A fit to
them is only a proposal, which a pass over the real units corrects.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, take
from jaxeb.reduce.units import FEWEST_ROWS, Units

CELL_LENGTH = 0.6  # in widths
CELL_HEIGHT = 0.15  # in log width
POINTS_PER_CELL = 4
LEVEL_BITS = 8
COARSEST = 3.0  # past which stand-ins are too rough to be corrected


class Reduction(NamedTuple):
    """`units` are the real ones, in order of location. `coarsened` is whether the cells had to
    grow, and `complete` whether the stand-ins then fitted in their slots."""

    stand_ins: Units
    units: Units
    coarsened: Scalar
    complete: Scalar


class _Cells(NamedTuple):
    """Cells start from the low end of the units' span, and from the `narrowest` width."""

    narrowest: Array
    coarseness: Scalar
    points: Scalar


def reduce(
    units: Units,
    budget: int,
    coarseness: Scalar = 1.0,
    growth: float = 1.4,
    narrowest: Array | None = None,
) -> Reduction:
    """Stand-ins for the units, on cells of a given `coarseness`.

    That is multiplied by `growth` until the stand-ins are within the `budget`.
    If the coarsest cells need more, an eager call takes more, and a trace is left incomplete.
    """
    (units, labels), cells = _arrange(units, budget, coarseness, growth, narrowest)
    size = runner.size_for(cells.points, budget, FEWEST_ROWS)
    stand_ins = _stand_ins(units, labels, size)
    if len(stand_ins.weights) > size:
        # Each device has sent its own. They keep the cells' moments, so reducing them all again
        # gives what one device would have made.
        stand_ins = reduce(
            stand_ins, len(stand_ins.weights), cells.coarseness, narrowest=cells.narrowest
        ).stand_ins
    stand_ins = stand_ins.resized(runner.size_for(stand_ins.used, size, FEWEST_ROWS))
    return Reduction(stand_ins, units, cells.coarseness > coarseness, cells.points <= size)


@runner.routine(per_unit=True)
def _arrange(
    units: Units, budget: int, finest: Scalar, growth: float, narrowest: Array | None
) -> tuple[tuple[Units, Array], _Cells]:
    """The units in order, with the label of each one's cell."""

    def coarsen(state: tuple[Array, Array, _Cells]) -> tuple[Array, Array, _Cells]:
        cells = state[2]
        coarseness = xp.where(
            cells.points < 0, finest, xp.minimum(cells.coarseness * growth, COARSEST)
        )
        order, labels = _sort_into_cells(units, cells.narrowest, coarseness)
        early = (
            labels != xp.append(xp.full(POINTS_PER_CELL, -1, labels.dtype), labels)[: len(labels)]
        )
        points = runner.highest((early & (labels < len(labels))).sum())
        return order, labels, _Cells(cells.narrowest, coarseness, points)

    def over_budget(state: tuple[Array, Array, _Cells]) -> Scalar:
        cells = state[2]
        return (cells.points < 0) | (cells.points > budget) & (cells.coarseness < COARSEST)

    assert units.width is not None
    narrowest = runner.lowest(units.width.min()) if narrowest is None else narrowest
    blank = xp.zeros_like(units.weights, int), xp.zeros_like(units.weights, np.int32)
    order, labels, cells = runner.loop(
        over_budget, coarsen, (*blank, _Cells(narrowest, finest, np.int64(-1)))
    )
    used = runner.highest(xp.count_nonzero(units.weights))
    return (take(units, order).replace(used=used), labels), cells


def _sort_into_cells(units: Units, narrowest: Array, coarseness: Array) -> tuple[Array, Array]:
    """The order of the units, and their labels in that order. Those without weight come last."""
    assert units.location is not None and units.width is not None and units.span is not None
    low, height = units.span[0], CELL_HEIGHT * coarseness
    level = xp.floor(abs(xp.log(units.width / narrowest)) / height)
    side = CELL_LENGTH * coarseness * narrowest * xp.exp(level * height)
    corner = low + xp.floor(xp.abs(units.location - low) / side) * side

    # Sorting one integer that packs (corner, level, row) is many times faster than an argsort.
    rows, largest = len(units.weights), np.iinfo(np.int64).max
    row_bits, bits = (rows - 1).bit_length(), corner.view(np.int64)
    key = (bits ^ (bits >> 63 & largest)) >> (row_bits + LEVEL_BITS) << LEVEL_BITS
    key = xp.where(
        units.weights > 0, key | level.astype(int) & 2**LEVEL_BITS - 1, largest >> row_bits
    )
    packed = xp.sort_distinct(key << row_bits | xp.positions(key))
    order = packed & (2**row_bits - 1)

    corner, key = corner[order], packed >> row_bits
    changes = xp.append(False, (corner[1:] != corner[:-1]) | (key[1:] != key[:-1]))
    return order, xp.where(
        key < largest >> row_bits, xp.cumsum(changes, dtype=np.int32), np.int32(rows)
    )


@runner.routine("size")
def _stand_ins(units: Units, labels: Array, size: int) -> Units:
    """At most `size` from each device, for units that `_arrange` has put in order."""
    assert units.location is not None and units.width is not None and units.span is not None
    last = len(labels) - 1
    bounds = xp.searchsorted(labels, np.arange(size + 1, dtype=np.int32))
    first, members, cell = (
        xp.minimum(bounds[:-1], last),
        xp.diff(bounds),
        xp.minimum(labels, size - 1),
    )
    location, width = units.location[first], units.width[first]
    # Moments about a member are exact when all members are equal, and free of the units.
    unit = width[cell]
    x, y = (units.location - location[cell]) / unit, units.width / unit - 1
    x_nodes, y_nodes, weights = _matching_points(
        xp.run_sums(_powers(units.weights, x, y), labels, size)
    )

    rank = np.arange(POINTS_PER_CELL)[:, None]
    own, uncrowded = xp.minimum(first + rank, last), members <= POINTS_PER_CELL
    weights = xp.where(uncrowded, units.weights[own] * (rank < members), weights).T.ravel()
    slots, filled = xp.first_true(weights > 0, size)

    def chosen(of_own: Array, of_points: Array) -> Array:
        return xp.where(uncrowded, of_own, of_points).T.ravel()[slots]

    if units.rows.can_compress():
        location = xp.clip(chosen(units.location[own], location + width * x_nodes), *units.span)
        width = chosen(units.width[own], width * (1 + y_nodes))
        rows = units.rows.from_peak(location, width)
    else:
        nearest = _nearest(x, y, x_nodes, y_nodes, labels, cell)
        rows, location, width = take(
            (units.rows, units.location, units.width), chosen(own, xp.minimum(nearest, last))
        )
    rows, location, width, weights = jax.tree.map(
        runner.gathered, (rows, location, width, weights[slots] * filled)
    )
    return Units(rows, weights / weights.sum(), filled.sum(), location, width, units.span)


def _powers(weights: Array, x: Array, y: Array) -> Iterator[Array]:
    """The weights times 1, x, x², x³, y, y², y³ and xy. One at a time, they stay in cache."""
    yield weights
    for values in x, y:
        term = weights
        for _ in range(3):
            yield (term := term * values)
    yield weights * x * y


def _matching_points(sums: Array) -> tuple[Array, Array, Array]:
    """For each cell's `_powers`, the coordinates and weights of the corners of a rectangle."""
    moments = sums / xp.where(sums[0] > 0, sums[0], 1.0)
    x_nodes, x_upper = _two_points(*moments[1:4])
    y_nodes, y_upper = _two_points(*moments[4:7])
    # The covariance fixes the weight of the corner where both coordinates are high.
    area = (x_nodes[1] - x_nodes[0]) * (y_nodes[1] - y_nodes[0])
    covariance = moments[7] - moments[1] * moments[4]
    both = x_upper * y_upper + xp.where(area > 0, covariance / xp.where(area > 0, area, 1.0), 0.0)
    both = xp.clip(both, xp.maximum(x_upper + y_upper - 1, 0), xp.minimum(x_upper, y_upper))
    shares = xp.array([1 - x_upper - y_upper + both, y_upper - both, x_upper - both, both])
    weights = sums[0] * xp.where(shares > 1e-14, shares, 0.0)
    return x_nodes[np.array([0, 0, 1, 1])], y_nodes[np.array([0, 1, 0, 1])], weights


def _two_points(mean: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """The two-point distribution with these raw moments: its nodes and the upper one's weight."""
    variance = second - mean**2
    spread = variance > 1e-14 * second + 1e-24
    variance = xp.where(spread, variance, 1.0)
    skew = (third - 3 * mean * second + 2 * mean**2 * mean) / (2 * variance)
    half = xp.sqrt(variance + skew**2)
    nodes = mean + xp.where(spread, xp.array([skew - half, skew + half]), 0.0)
    return nodes, xp.where(spread, (half - skew) / (2 * half), 0.0)


def _nearest(
    x: Array, y: Array, x_nodes: Array, y_nodes: Array, labels: Array, cell: Array
) -> Array:
    """For each of a cell's points, the row of the member that is nearest to it."""
    row_bits = (len(x) - 1).bit_length()

    def keys(x_node: Array, y_node: Array) -> Array:
        distance = ((x - x_node[cell]) / CELL_LENGTH) ** 2 + ((y - y_node[cell]) / CELL_HEIGHT) ** 2
        return (distance / (1 + distance) * 2**32).astype(int) << row_bits | xp.positions(x)

    return xp.run_minima(map(keys, x_nodes, y_nodes), labels, x_nodes.shape[1]) & (2**row_bits - 1)
