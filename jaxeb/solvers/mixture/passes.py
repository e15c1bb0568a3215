"""The pass over the units that every mixture solver is built from.

With g_i the mixture's density for unit i, D(u) = sum_i weight_i L_i(u) / g_i is the slope of the
mean log-likelihood toward a point mass at u. A mixture is optimal exactly when D <= 1 everywhere.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import runner, xp
from jaxeb.core.arrays import LOWEST_LOG, Array, Scalar, length, pad, size_class, take
from jaxeb.core.blocks import block
from jaxeb.core.fast_exp import HIGHEST_LOG, capped_exp
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.protocols import Atoms, Likelihoods
from jaxeb.reduce.units import Units

POINTS_PER_TILE = 24
ATOMS_PER_TILE = 8
FEWEST_SLOTS = (
    128  # for atoms and for tiles. Empty ones cost nothing, so most passes share a program
)
SORTED_ABOVE = 1024
NEGLIGIBLE = 1e-10  # a part of D below this is replaced by its upper bound
ROUNDING = 1e-12  # allowance for the arithmetic of a pass

Number = TypeVar("Number", int, Scalar)


def log_kernels(rows: Likelihoods, points: Atoms) -> Array:
    """The log-likelihood of every unit at every point, with one row per point."""
    return jax.vmap(lambda point: jax.vmap(lambda unit: unit.log_kernel(point))(rows))(points)


class Support(Pytree):
    """Atoms and masses, with the `count` that have any mass placed first."""

    atoms: Atoms
    masses: Array
    count: Array

    @classmethod
    def of(cls, atoms: Atoms, masses: Array) -> "Support":
        index, filled = xp.first_true(masses > 0, size_class(len(masses), FEWEST_SLOTS))
        atoms, masses = take((atoms, masses), index)
        return cls(atoms, masses * filled, filled.sum())

    def density(self, rows: Likelihoods) -> tuple[Array, Array]:
        """Each unit's g as a log scale and a factor, at a cost that follows `count`."""

        def add_tile(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            top, total = state
            atoms, masses = block((self.atoms, self.masses), index, ATOMS_PER_TILE)
            terms = log_kernels(rows, atoms)
            new_top = jnp.maximum(top, terms.max(axis=0))
            return new_top, total * capped_exp(top - new_top) + masses @ capped_exp(terms - new_top)

        start = jnp.full(length(rows), LOWEST_LOG), jnp.zeros(length(rows))
        return lax.fori_loop(0, _tiles(self.count, ATOMS_PER_TILE), add_tile, start)


def slopes(units: Units, support: Support, points: Atoms, wanted: Scalar) -> tuple[Array, Array]:
    """D at the first `wanted` points, and the mean of log g, summed over the units at hand.

    Nothing of size units by points is stored.
    """
    size = length(points)
    slots = size_class(_tiles(size, POINTS_PER_TILE), FEWEST_SLOTS)
    tiles = jax.tree.map(
        lambda leaf: leaf.reshape(slots, POINTS_PER_TILE, *leaf.shape[1:]),
        pad(points, slots * POINTS_PER_TILE),
    )
    # Sorted blocks are local, and most tiles are too far from them to matter.
    rows = units.rows, units.location if len(units.weights) > SORTED_ABOVE else None
    values, mean_log_density = runner.sum_units(
        _block_slopes,
        rows,
        units.weights,
        units.used,
        support,
        tiles,
        _tiles(wanted, POINTS_PER_TILE),
        entries=POINTS_PER_TILE,
    )
    return values[:size], mean_log_density


def log_excess(largest_slope: Array) -> Array:
    """The most that the mean log-likelihood can still rise, given the maximum of D."""
    excess = xp.log(xp.maximum(largest_slope, 1.0)) + ROUNDING
    return xp.where(excess > HIGHEST_LOG / 2, np.inf, excess)


def _block_slopes(
    part: tuple[Any, Array | None], weights: Array, support: Support, tiles: Any, wanted: Array
) -> tuple[Array, Array]:
    (rows, location), slots = part, length(tiles)
    log_scale, factor = support.density(rows)
    factor = jnp.where(weights > 0, factor, 1.0)

    def total(log_likelihood: Array) -> Array:
        return capped_exp(log_likelihood - log_scale) @ (weights / factor)

    def bound_tiles(index: Array, bounds: Array) -> Array:
        some = block(tiles, index, ATOMS_PER_TILE)
        nearest = jnp.clip(
            rows.theta_at(location), some.min(axis=1)[:, None], some.max(axis=1)[:, None]
        )
        highest = jax.vmap(lambda row: jax.vmap(type(rows).log_kernel)(rows, row))(nearest)
        return lax.dynamic_update_slice(bounds, total(highest), [index * ATOMS_PER_TILE])

    values, order, count = jnp.zeros(slots), jnp.arange(slots), wanted
    if location is not None:
        values = lax.fori_loop(0, _tiles(wanted, ATOMS_PER_TILE), bound_tiles, values)
        near = (order < wanted) & ~(values <= NEGLIGIBLE * weights.sum())
        order, count = xp.first_true(near, slots)[0], near.sum()

    def fill_tile(slot: Array, values: jax.Array) -> Array:
        return values.at[order[slot]].set(total(log_kernels(rows, take(tiles, order[slot]))))

    values = lax.fori_loop(0, count, fill_tile, jnp.tile(values[:, None], POINTS_PER_TILE))
    return values.ravel(), jnp.sum(weights * (log_scale + jnp.log(factor)))


def _tiles(count: Number, size: int) -> Number:
    return (count + size - 1) // size
