"""Weighted units, and the passes over them that every mixture solver is built from.

With g_i the mixture's density for unit i, D(u) = sum_i weight_i L_i(u) / g_i is the slope of the
mean log-likelihood toward a point mass at u. A mixture is optimal exactly when D <= 1 everywhere.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core import shards
from jaxeb.core.blocks import block, block_rows, first_true, pad, sum_blocks
from jaxeb.core.fast_exp import HIGHEST_LOG, capped_exp
from jaxeb.core.pytree import Array, Pytree, length, take

POINTS_PER_TILE = 24
ATOMS_PER_TILE = 8
NEGLIGIBLE = 1e-10  # a part of D below this is replaced by its upper bound
ROUNDING = 1e-12  # allowance for the arithmetic of a pass
LOWEST_LOG = -1e300  # stands in for log 0 wherever a difference is taken


class Units(Pytree):
    """Rows of data with weights that sum to 1. Only the first `used` rows have any weight.

    `rows` is a pytree with a unit axis, and with `log_kernel(theta)` for one unit. Where each
    likelihood has a single peak, `location` and `width` describe it on the axis that
    `rows.theta_at` maps to theta; otherwise they are None. `matrix` holds their likelihoods on a
    fixed grid, where those are stored. Stand-ins keep the `ends` of the real units' span.
    """

    rows: Any
    weights: Array
    used: Array
    location: Array = None
    width: Array = None
    matrix: Any = None
    ends: Any = None

    def span(self) -> tuple[Array, Array]:
        """The range of the peaks. Outside it every likelihood falls, and D with them."""
        return self.ends or (
            shards.lowest(self.location.min()),
            shards.highest(self.location.max()),
        )


def log_kernels(rows: Any, points: Any) -> Array:
    """The log-likelihood of every unit at every point, with one row per point."""
    return jax.vmap(lambda point: jax.vmap(lambda unit: unit.log_kernel(point))(rows))(points)


class Mixture(Pytree):
    """Atoms and masses, with the `count` that have any mass placed first."""

    atoms: Any
    masses: Array
    count: Array

    @classmethod
    def of(cls, atoms: Any, masses: Array) -> "Mixture":
        index, filled = first_true(masses > 0, _round_up(len(masses), ATOMS_PER_TILE))
        return cls(take(atoms, index), masses[index] * filled, filled.sum())

    def density(self, rows: Any) -> tuple[Array, Array]:
        """Each unit's g as a log scale and a factor, at a cost that follows `count`."""

        def add_tile(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            top, total = state
            atoms, masses = block((self.atoms, self.masses), index, ATOMS_PER_TILE)
            terms = log_kernels(rows, atoms)
            new_top = jnp.maximum(top, terms.max(axis=0))
            return new_top, total * capped_exp(top - new_top) + masses @ capped_exp(terms - new_top)

        start = jnp.full(length(rows), LOWEST_LOG), jnp.zeros(length(rows))
        return lax.fori_loop(0, _tiles(self.count, ATOMS_PER_TILE), add_tile, start)


def slopes(units: Units, mixture: Mixture, points: Any, wanted: Array) -> tuple[Array, Array]:
    """One pass: D at the first `wanted` points, and the mean of log g. Nothing large is held."""
    size = length(points)
    tile_count = _round_up(_tiles(size, POINTS_PER_TILE), ATOMS_PER_TILE)
    tiles = jax.tree.map(
        lambda leaf: leaf.reshape(tile_count, POINTS_PER_TILE, *leaf.shape[1:]),
        pad(points, tile_count * POINTS_PER_TILE),
    )
    wanted = _tiles(wanted, POINTS_PER_TILE)
    rows_per_block = block_rows(len(units.weights), POINTS_PER_TILE)
    # Sorted blocks are local, and most tiles are too far from them to matter.
    bounded = units.location is not None and len(units.weights) > 2 * rows_per_block

    def sum_block(part: tuple[Any, Array, Array]) -> tuple[Array, Array]:
        rows, weights, location = part
        log_scale, factor = mixture.density(rows)
        factor = jnp.where(weights > 0, factor, 1.0)

        def total(log_likelihood: Array) -> Array:
            return capped_exp(log_likelihood - log_scale) @ (weights / factor)

        def bound_tiles(index: Array, bounds: Array) -> Array:
            low, high = block((tiles.min(axis=1), tiles.max(axis=1)), index, ATOMS_PER_TILE)
            nearest = jnp.clip(rows.theta_at(location), low[:, None], high[:, None])
            highest = jax.vmap(lambda row: jax.vmap(type(rows).log_kernel)(rows, row))(nearest)
            return lax.dynamic_update_slice(bounds, total(highest), [index * ATOMS_PER_TILE])

        values, order, count = jnp.zeros(tile_count), jnp.arange(tile_count), wanted
        if bounded:
            values = lax.fori_loop(0, _tiles(wanted, ATOMS_PER_TILE), bound_tiles, values)
            near = (order < wanted) & ~(values <= NEGLIGIBLE * weights.sum())
            order, count = first_true(near, tile_count)[0], near.sum()

        def fill_tile(slot: Array, values: Array) -> Array:
            return values.at[order[slot]].set(total(log_kernels(rows, take(tiles, order[slot]))))

        values = lax.fori_loop(0, count, fill_tile, jnp.tile(values[:, None], POINTS_PER_TILE))
        return values.ravel()[:size], jnp.sum(weights * (log_scale + jnp.log(factor)))

    columns = (units.rows, units.weights, units.location)
    totals = sum_blocks(sum_block, columns, rows_per_block, units.used)
    # Every device has all of the stand-ins.
    return totals if units.ends else shards.total(totals)


def log_excess(largest_slope: Array) -> Array:
    """The most that the mean log-likelihood can still rise, given the maximum of D."""
    excess = jnp.log(jnp.maximum(largest_slope, 1.0)) + ROUNDING
    return jnp.where(excess > HIGHEST_LOG / 2, jnp.inf, excess)


def _tiles(count: Array, size: int) -> Array:
    return (count + size - 1) // size


def _round_up(count: int, size: int) -> int:
    return _tiles(count, size) * size
