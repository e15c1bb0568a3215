"""The weighted Gram matrix, on which Newton steps spend most of their time."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.blocks import block_rows, fold_blocks, tile_size

ENTRIES_PER_UNIT = 128
NEGLIGIBLE = 1e-14


def gram(matrix: Array, scales: Array, used: Scalar) -> Array:
    """The lower triangle of matrix @ diag(scales) @ matrix.T; the rest is not to be read.

    Only the first `used` scales differ from zero, and each unit's largest entry is about 1.
    """
    (atoms, units), tile = matrix.shape, tile_size()
    size, tiled = block_rows(units, ENTRIES_PER_UNIT), atoms > tile and atoms % tile == 0
    if size == units and not tiled:
        return (matrix * scales) @ matrix.T

    def add_block(total: Array, columns: tuple[Array, Array]) -> Array:
        part, part_scales = columns
        if tiled:
            return _add_tiles(total, part.reshape(-1, tile, size), part_scales)
        return total + (part * part_scales) @ part.T

    zeros: Array = jnp.zeros((atoms, atoms))
    return fold_blocks(add_block, zeros, (matrix, scales), size, used, axis=-1)


def _add_tiles(total: Array, tiles: Array, scales: Array) -> Array:
    """Sorted units touch only the atoms near them, so most pairs of tiles add nothing."""
    touched = jnp.abs(tiles).reshape(len(tiles), -1).max(axis=1) > NEGLIGIBLE
    pairs = jnp.tril(touched[:, None] & touched).ravel()
    order = xp.first_true(pairs, len(pairs))[0]

    def add_pair(slot: Array, total: Array) -> Array:
        row, column = jnp.divmod(order[slot], len(tiles))
        corner = row * tiles.shape[1], column * tiles.shape[1]
        product = (tiles[row] * scales) @ tiles[column].T
        before = lax.dynamic_slice(total, corner, product.shape)
        return lax.dynamic_update_slice(total, before + product, corner)

    return lax.fori_loop(0, pairs.sum(), add_pair, total)
