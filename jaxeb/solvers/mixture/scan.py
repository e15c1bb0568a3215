"""Scanning D over every possible atom, at a resolution set by each unit's own precision."""

from collections.abc import Callable
from typing import cast

import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.curve import NODES, Curve, nodes
from jaxeb.solvers.mixture.passes import Support, log_excess, slopes
from jaxeb.solvers.mixture.progress import Count

# Lengths are in widths of a unit's likelihood.
PANEL_LENGTH = 5.0
COVER_SPACING = 1.0
MAX_SPLITS = 40
LOWEST_PEAK = 1e-8  # how far above 1 a peak of D must rise to be worth an atom


def first_panels(
    units: Units, low: Array, high: Array, size: int, widths: float = PANEL_LENGTH
) -> tuple[Array, Array]:
    """Edges and the count of panels, none longer than the narrowest likelihood near it allows."""
    assert units.location is not None and units.width is not None
    high = xp.where(high > low, high, low + xp.maximum(units.width.min(), xp.abs(low) * 1e-12))
    lengths = widths * xp.maximum(units.width, xp.abs(units.location) * 1e-15)
    starts, stops = units.location - lengths / 2, units.location + 0.45 * lengths

    def next_edge(edge: Array) -> Array:
        return xp.where(stops > edge, xp.maximum(edge + lengths, starts), np.inf).min()

    edges, count = _march(next_edge, low, high, size + 1)
    return xp.put(edges, size, high), count


def cover(units: Units, size: int) -> tuple[Array, Array]:
    """The peaks of a few units, such that every unit is close to one; and their count."""

    assert units.location is not None and units.width is not None and units.span is not None
    location, reach = units.location, COVER_SPACING * units.width

    def next_point(point: Array) -> Array:
        return xp.where(location - point > reach, location, np.inf).min()

    return _march(next_point, units.span[0], np.inf, size)


def _march(
    step: Callable[[Array], Array], start: Array, end: Array | float, size: int
) -> tuple[Array, Array]:
    """The iterates of `step` below `end`, padded with `end`. A count above `size` is overflow."""

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        points, count, point = state
        return xp.put(points, count, point), count + 1, step(point)

    state: tuple[Array, Array, Array] = xp.full(size, end, float), cast(Array, np.int64(0)), start
    return runner.loop(lambda s: (s[2] < end) & (s[1] <= size), advance, state)[:2]


def slopes_at_nodes(
    units: Units, support: Support, edges: Array, count: Array
) -> tuple[Array, Array]:
    points = units.rows.theta_at(nodes(edges)).ravel()
    values, mean_log_density = slopes(units, support, points, count * NODES)
    return values.reshape(-1, NODES), mean_log_density


class Scan(Pytree):
    """D on panels. `rough` marks those whose interpolation error could hide or fake a peak."""

    edges: Array
    count: Array
    values: Array
    rough: Array
    mean_log_density: Array | float
    excess: Array | float
    peaks: Array
    peak_count: Array

    def needed(self) -> Array:
        return self.count + self.rough.sum()


def scan(
    units: Units,
    support: Support,
    edges: Array,
    count: Array,
    correction: Curve | None,
    tolerance: Array,
) -> Scan:
    """Evaluate D, splitting panels until it is resolved wherever it comes near 1."""
    assert units.location is not None
    size, location = len(edges) - 1, units.location

    def evaluate(state: tuple[Scan, Count]) -> tuple[Scan, Count]:
        previous = state[0]
        edges, count = _split(previous, location), previous.needed()
        values, mean_log_density = runner.total(slopes_at_nodes(units, support, edges, count))
        if correction is not None:
            values = values / cost_of(correction, nodes(edges))
        rough, excess, peaks, peak_count = _survey(
            edges, count, values, tolerance, units.rows.smooth
        )
        return Scan(
            edges, count, values, rough, mean_log_density, excess, peaks, peak_count
        ), state[1] + 1

    def unresolved(state: tuple[Scan, Count]) -> Scalar:
        result, passes = state
        can_split = result.rough.any() & (result.needed() <= size) & (passes < MAX_SPLITS)
        return (passes == 0) | can_split

    zero = np.float64(0)
    blank = Scan(
        edges, count, np.zeros((size, NODES)), np.zeros(size, bool), zero, zero, edges[1:], count
    )
    first: tuple[Scan, Count] = blank, np.int64(0)
    return runner.loop(unresolved, evaluate, first)[0]


def cost_of(correction: Curve, locations: Array) -> Array:
    """What a unit of mass costs where the stand-ins' D falls short by `correction`."""
    return 1 - xp.minimum(correction(locations), 0.5)


@runner.routine("smooth")
def _survey(
    edges: Array, count: Array, values: Array, tolerance: Array, smooth: bool
) -> tuple[Array, Array, Array, Array]:
    """The rough panels, the excess, and the peaks of D above 1 with their count."""
    curve = Curve.through(edges, count, values, smooth)
    positions, heights = curve.maxima()
    bounds = heights.max(axis=1) + curve.errors
    # While D is still far above 1, its shape is wanted only roughly.
    allowed = xp.maximum(tolerance / 4, (values.max() - 1) / 20)
    rough = (curve.errors > allowed) & (bounds + 4 * curve.errors > 1)
    flat = xp.concatenate([np.zeros(1), heights.ravel(), np.zeros(1)])
    rising = (heights - curve.errors[:, None] > 1 + LOWEST_PEAK).ravel()
    is_peak = rising & (flat[1:-1] > flat[:-2]) & (flat[1:-1] >= flat[2:])
    peaks = positions.ravel()[xp.first_true(is_peak, len(values))[0]]
    return rough, log_excess(bounds.max()), peaks, is_peak.sum()


def _split(previous: Scan, locations: Array) -> Array:
    """Cut each rough panel at the unit nearest its middle, where a kink would be, if it has one."""
    if runner.known(~previous.rough.any()):
        return previous.edges
    rough, count = xp.first_true(previous.rough, len(previous.rough))[0], previous.rough.sum()

    def cut(state: tuple[Array, Count]) -> tuple[Array, Count]:
        edges, slot = state
        left, right = previous.edges[rough[slot]], previous.edges[rough[slot] + 1]
        middle = (left + right) / 2
        nearest = runner.row_of_least(xp.abs(locations - middle), locations)
        inside = xp.abs(nearest - middle) < (1 - 1e-6) * (right - middle)
        return xp.put(edges, previous.count + 1 + slot, xp.where(inside, nearest, middle)), slot + 1

    first: tuple[Array, Count] = previous.edges, np.int64(0)
    return xp.sort(runner.loop(lambda state: state[1] < count, cut, first)[0])
