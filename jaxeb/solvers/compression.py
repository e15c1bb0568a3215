"""Standing in for many units with few.

Units are sorted into small cells of (location, log width). Each cell is replaced by at most four
weighted points with its mean, covariance and third moments. The fit to these stand-ins is only a
proposal: a pass over the real units corrects it.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.blocks import block_rows, first_true, sum_blocks
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, take
from jaxeb.solvers.units import Units

CELL_LENGTH = 0.6  # in widths
CELL_HEIGHT = 0.15  # in log width
POINTS_PER_CELL = 4
LEVEL_BITS = 8


@kernel()
def sort_into_cells(
    units: Units, coarseness: Array, origin: tuple[Array, Array] | None = None
) -> tuple[Units, Array, Array]:
    """The units in order of location, each one's cell, and how many stand-ins they may need.

    The cells start from `origin`, by default the least location and width.
    """
    low, narrowest = origin or (units.location.min(), units.width.min())
    level = jnp.floor(abs(jnp.log(units.width / narrowest)) / (CELL_HEIGHT * coarseness))
    length = CELL_LENGTH * coarseness * narrowest * jnp.exp(level * CELL_HEIGHT * coarseness)
    corner = low + jnp.floor(abs(units.location - low) / length) * length

    # Sorting one integer that packs (corner, level, row) is many times faster than an argsort.
    rows = len(units.weights)
    row_bits = (rows - 1).bit_length()
    bits = lax.bitcast_convert_type(corner, jnp.int64)
    ordered = jnp.where(bits < 0, bits ^ jnp.iinfo(jnp.int64).max, bits) >> (row_bits + LEVEL_BITS)
    key = ordered << LEVEL_BITS | level.astype(int) % 2**LEVEL_BITS
    key = jnp.where(units.weights > 0, key, jnp.iinfo(jnp.int64).max >> row_bits)
    order = lax.sort(key << row_bits | jnp.arange(rows), is_stable=False) & (2**row_bits - 1)

    data, weights, location, width, corner, level = take(
        (units.rows, units.weights, units.location, units.width, corner, level), order
    )
    counted = weights > 0
    changes = jnp.append(False, (jnp.diff(corner) != 0) | (jnp.diff(level) != 0))
    cells = jnp.where(counted, jnp.cumsum(changes, dtype=jnp.int32), rows)
    points = jnp.sum(counted & _among_first(cells))
    return Units(data, weights, counted.sum(), location, width), cells, points


def coarsened_to_fit(units: Units, finest: float, budget: int) -> tuple[Units, Array, Array, Array]:
    """For a traced call: `sort_into_cells`, with cells that grow until the stand-ins are within
    `budget` or too rough; and whether they grew."""

    def coarsen(state: tuple[Array, ...]) -> tuple[Array, ...]:
        return *sort_into_cells(units, state[3]), state[3] * 1.4

    blank = units, jnp.zeros(len(units.weights), jnp.int32), jnp.asarray(budget + 1), finest
    *found, after = lax.while_loop(lambda s: (s[2] > budget) & (s[3] < 4), coarsen, blank)
    return *found, after > 1.5 * finest  # type: ignore[return-value]


@kernel("size")
def stand_ins(units: Units, cells: Array, size: int) -> Units:
    """At most `size` weighted points in place of units that `sort_into_cells` has arranged."""
    bounds = jnp.searchsorted(cells, jnp.arange(size + 1, dtype=cells.dtype))
    first, members = bounds[:-1], jnp.diff(bounds)
    location, width = units.location[first], units.width[first]

    def sum_powers(part: tuple[Array, ...]) -> Array:
        locations, widths, weights, cell = part
        # Moments about a member are exact when all members are equal, and free of the units.
        x, y = (locations - location[cell]) / width[cell], widths / width[cell] - 1
        powers = jnp.stack([jnp.ones_like(x), x, x**2, x**3, y, y**2, y**3, x * y], axis=1)
        return jax.ops.segment_sum(weights[:, None] * powers, cell, size, indices_are_sorted=True)

    columns = units.location, units.width, units.weights, cells
    sums = sum_blocks(sum_powers, columns, block_rows(len(cells), 1), units.used).T
    moments = sums / jnp.where(sums[0] > 0, sums[0], 1.0)
    x_nodes, x_upper = _two_points(*moments[1:4])
    y_nodes, y_upper = _two_points(*moments[4:7])

    # The covariance fixes the weight of the corner where both coordinates are high.
    area = (x_nodes[1] - x_nodes[0]) * (y_nodes[1] - y_nodes[0])
    covariance = moments[7] - moments[1] * moments[4]
    both = x_upper * y_upper + jnp.where(area > 0, covariance / jnp.where(area > 0, area, 1.0), 0.0)
    both = jnp.clip(both, jnp.maximum(x_upper + y_upper - 1, 0), jnp.minimum(x_upper, y_upper))
    shares = jnp.stack([1 - x_upper - y_upper + both, y_upper - both, x_upper - both, both])
    matched = (
        location + width * jnp.repeat(x_nodes, 2, axis=0),
        width * (1 + jnp.tile(y_nodes, (2, 1))),
        sums[0] * jnp.where(shares > 1e-14, shares, 0.0),
    )

    rank = jnp.arange(POINTS_PER_CELL)[:, None]
    own = take((units.location, units.width, units.weights), first + rank)
    own = (*own[:2], own[2] * (rank < members))
    location, width, weights = (
        jnp.where(members <= POINTS_PER_CELL, exact, summary).T.ravel()
        for exact, summary in zip(own, matched, strict=True)
    )
    index, filled = first_true(weights > 0, size)
    location, width = jnp.clip(location[index], *units.span()), width[index]
    weights = weights[index] * filled
    rows = units.rows.from_peak(location, width)
    return Units(rows, weights / weights.sum(), filled.sum(), location, width, ends=units.span())


@kernel("size")
def delegates(units: Units, cells: Array, size: int) -> Units:
    """Stand-ins for any family: the first few members of each cell, which share its weight."""
    index, filled = first_true(_among_first(cells) & (units.weights > 0), size)
    rows, weights, location, width, cell = take(
        (units.rows, units.weights, units.location, units.width, cells), index
    )
    weights *= filled
    whole = jax.ops.segment_sum(units.weights, cells, size, indices_are_sorted=True)
    weights *= whole[cell] / jax.ops.segment_sum(weights, cell, size)[cell]
    return Units(rows, weights, filled.sum(), location, width, ends=units.span())


def _among_first(cells: Array) -> Array:
    return cells != jnp.pad(cells, (POINTS_PER_CELL, 0), constant_values=-1)[: len(cells)]


def _two_points(mean: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """The two-point distribution with these raw moments: its nodes and the upper one's weight."""
    variance = second - mean**2
    spread = variance > 1e-14 * second + 1e-24
    variance = jnp.where(spread, variance, 1.0)
    skew = (third - 3 * mean * second + 2 * mean**3) / (2 * variance)
    half = jnp.sqrt(variance + skew**2)
    nodes = mean + jnp.where(spread, jnp.stack([skew - half, skew + half]), 0.0)
    return nodes, jnp.where(spread, (half - skew) / (2 * half), 0.0)
