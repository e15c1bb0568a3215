"""Scanning D over every possible atom, at a resolution set by each unit's own precision."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from jaxeb.core import shards
from jaxeb.core.blocks import first_true
from jaxeb.core.pytree import Array, Pytree
from jaxeb.solvers.curve import NODES, Curve, nodes
from jaxeb.solvers.units import Mixture, Units, log_excess, slopes

# Lengths are in widths of a unit's likelihood.
PANEL_LENGTH = 5.0
COVER_SPACING = 1.0
MAX_SPLITS = 40
LOWEST_PEAK = 1e-8  # how far above 1 a peak of D must rise to be worth an atom


def first_panels(
    units: Units, low: Array, high: Array, size: int, widths: float = PANEL_LENGTH
) -> tuple[Array, Array]:
    """Edges and the count of panels, none longer than the narrowest likelihood near it allows."""
    high = jnp.where(high > low, high, low + jnp.maximum(units.width.min(), abs(low) * 1e-12))
    length = widths * jnp.maximum(units.width, abs(units.location) * 1e-15)

    def next_edge(edge: Array) -> Array:
        limit = jnp.maximum(edge + length, units.location - length / 2)
        return jnp.where(units.location + 0.45 * length > edge, limit, jnp.inf).min()

    edges, count = _march(next_edge, low, high, size + 1)
    return edges.at[-1].set(high), count


def cover(units: Units, size: int) -> tuple[Array, Array]:
    """The peaks of a few units, such that every unit is close to one; and their count."""

    def next_point(point: Array) -> Array:
        uncovered = units.location - point > COVER_SPACING * units.width
        return jnp.where(uncovered, units.location, jnp.inf).min()

    return _march(next_point, units.span()[0], jnp.inf, size)


def _march(
    step: Callable[[Array], Array], start: Array, end: Array, size: int
) -> tuple[Array, Array]:
    """The iterates of `step` below `end`, padded with `end`. A count above `size` is overflow."""

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        points, count, point = state
        return points.at[count].set(point, mode="drop"), count + 1, step(point)

    state = jnp.full(size, end, float), jnp.asarray(0, int), start
    return lax.while_loop(lambda s: (s[2] < end) & (s[1] <= size), advance, state)[:2]


def slopes_at_nodes(
    units: Units, mixture: Mixture, edges: Array, count: Array
) -> tuple[Array, Array]:
    points = units.rows.theta_at(nodes(edges)).ravel()
    values, mean_log_density = slopes(units, mixture, points, count * NODES)
    return values.reshape(-1, NODES), mean_log_density


class Scan(Pytree):
    """D on panels. `rough` marks those whose interpolation error could hide or fake a peak."""

    edges: Array
    count: Array
    values: Array
    rough: Array
    mean_log_density: Array
    excess: Array
    peaks: Array
    peak_count: Array

    def needed(self) -> Array:
        return self.count + self.rough.sum()


def scan(
    units: Units,
    mixture: Mixture,
    edges: Array,
    count: Array,
    correction: Curve | None,
    tolerance: Array,
) -> Scan:
    """Evaluate D, splitting panels until it is resolved wherever it comes near 1."""
    size = len(edges) - 1

    def evaluate(state: tuple[Scan, Array]) -> tuple[Scan, Array]:
        edges, count = _split(state[0], units.location)
        values, mean_log_density = slopes_at_nodes(units, mixture, edges, count)
        if correction is not None:
            values = values / (1 - jnp.minimum(correction(nodes(edges)), 0.5))
        curve = Curve.through(edges, count, values, units.rows.smooth)
        positions, heights = curve.maxima()
        bounds = heights.max(axis=1) + curve.errors
        # While D is still far above 1, its shape is wanted only roughly.
        allowed = jnp.maximum(tolerance / 4, (values.max() - 1) / 20)
        rough = (curve.errors > allowed) & (bounds + 4 * curve.errors > 1)
        flat = jnp.pad(heights.ravel(), 1)
        rising = (heights - curve.errors[:, None] > 1 + LOWEST_PEAK).ravel()
        is_peak = rising & (flat[1:-1] > flat[:-2]) & (flat[1:-1] >= flat[2:])
        peaks = positions.ravel()[first_true(is_peak, size)[0]]
        excess = log_excess(bounds.max())
        result = Scan(edges, count, values, rough, mean_log_density, excess, peaks, is_peak.sum())
        return result, state[1] + 1

    def unresolved(state: tuple[Scan, Array]) -> Array:
        result, passes = state
        can_split = result.rough.any() & (result.needed() <= size) & (passes < MAX_SPLITS)
        return (passes == 0) | can_split

    zero = jnp.asarray(0.0, float)
    blank = Scan(
        edges, count, jnp.zeros((size, NODES)), jnp.zeros(size, bool), zero, zero, edges[1:], count
    )
    return lax.while_loop(unresolved, evaluate, (blank, jnp.asarray(0)))[0]


def _split(previous: Scan, locations: Array) -> tuple[Array, Array]:
    """Cut each rough panel at the unit nearest its middle, where a kink would be, if it has one."""
    rough = first_true(previous.rough, len(previous.rough))[0]

    def cut(slot: Array, edges: Array) -> Array:
        left, right = previous.edges[rough[slot]], previous.edges[rough[slot] + 1]
        middle = (left + right) / 2
        nearest = shards.row_of_least(abs(locations - middle), locations)
        inside = abs(nearest - middle) < (1 - 1e-6) * (right - middle)
        return edges.at[previous.count + 1 + slot].set(jnp.where(inside, nearest, middle))

    return jnp.sort(lax.fori_loop(0, previous.rough.sum(), cut, previous.edges)), previous.needed()
