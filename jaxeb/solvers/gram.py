"""The weighted Gram matrix, on which Newton steps spend most of their time."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core.blocks import block_rows, first_true, on_cpu
from jaxeb.core.pytree import Array

TILE = 64
NEGLIGIBLE = 1e-14


def gram(matrix: Array, scales: Array, used: Array) -> Array:
    """The lower triangle of matrix @ diag(scales) @ matrix.T; the rest is not to be read.

    Only the first `used` scales differ from zero, and each unit's largest entry is about 1.
    """
    atoms, units = matrix.shape
    size = block_rows(units, 2 * TILE)
    tiled = atoms > TILE and atoms % TILE == 0 and on_cpu()
    if size == units and not tiled:
        return (matrix * scales) @ matrix.T

    def add_block(index: Array, total: Array) -> Array:
        part = lax.dynamic_slice_in_dim(matrix, index * size, size, axis=1)
        part_scales = lax.dynamic_slice_in_dim(scales, index * size, size)
        if tiled:
            return _add_tiles(total, part.reshape(-1, TILE, size), part_scales)
        return total + (part * part_scales) @ part.T

    return lax.fori_loop(0, (used + size - 1) // size, add_block, jnp.zeros((atoms, atoms)))


def _add_tiles(total: Array, tiles: Array, scales: Array) -> Array:
    """Sorted units touch only the atoms near them, so most pairs of tiles add nothing."""
    touched = abs(tiles).reshape(len(tiles), -1).max(axis=1) > NEGLIGIBLE
    pairs = jnp.tril(touched[:, None] & touched).ravel()
    order = first_true(pairs, len(pairs))[0]

    def add_pair(slot: Array, total: Array) -> Array:
        row, column = jnp.divmod(order[slot], len(tiles))
        corner = row * TILE, column * TILE
        product = (tiles[row] * scales) @ tiles[column].T
        before = lax.dynamic_slice(total, corner, product.shape)
        return lax.dynamic_update_slice(total, before + product, corner)

    return lax.fori_loop(0, pairs.sum(), add_pair, total)
