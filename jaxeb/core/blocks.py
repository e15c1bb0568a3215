"""Loops over blocks of rows inside one program, which bound its memory.

With `used`, a loop stops after the blocks that cover so many rows, so that one program serves any
number of them. Without it, the loop can be differentiated, and a gradient too holds one block.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import devices
from jaxeb.core.arrays import Array, Scalar, Tree, head, length, pad, size_class


def block_rows(rows: int, entries_per_row: int) -> int:
    """Rows per block: on a CPU, few enough to stay in cache."""
    entries = devices.current().block_entries
    return min(rows, size_class(entries // entries_per_row + 1, smallest=16) // 2)


def tile_size() -> int:
    """The side of a square of a matrix that is worth skipping if it is empty."""
    return devices.current().tile


def block(tree: Tree, index: Scalar, size: int, axis: int = 0) -> Tree:
    """The `index`-th run of `size` rows. Single numbers pass through."""

    def cut(leaf: Array) -> Array:
        return lax.dynamic_slice_in_dim(leaf, index * size, size, axis) if np.ndim(leaf) else leaf

    return jax.tree.map(cut, tree)


def fold_blocks(
    step: Callable[[Tree, Any], Tree],
    start: Tree,
    rows: Any,
    size: int,
    used: Scalar,
    axis: int = 0,
) -> Tree:
    """`step(state, block)` for each block in turn. `size` must divide the number of rows."""
    return lax.fori_loop(
        0,
        (used + size - 1) // size,
        lambda i, so_far: step(so_far, block(rows, i, size, axis)),
        start,
    )


def sum_blocks(
    function: Callable[[Any], Tree], rows: Any, size: int, used: Scalar | None, axis: int = 0
) -> Tree:
    """The sum of `function` over the blocks."""
    if _rows_along(rows, axis) <= size:
        return function(rows)
    if used is None:
        return jax.tree.map(
            lambda parts: parts.sum(axis=0), _each_block(function, rows, size, axis)
        )
    function = jax.jit(function)  # traced once, for the shapes and the loop alike
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, block(rows, 0, size, axis)))
    return fold_blocks(
        lambda total, part: jax.tree.map(jnp.add, total, function(part)),
        zeros,
        rows,
        size,
        used,
        axis,
    )


def map_blocks(
    function: Callable[[Any], Tree], rows: Any, size: int, used: Scalar, axis: int = 0
) -> Tree:
    """The results for each block, joined along their `axis`. Past the last block they are 0."""
    count = length(rows)
    if count <= size:
        return function(rows)
    function = jax.jit(function)

    def blank(part: jax.ShapeDtypeStruct) -> Array:
        shape = list(part.shape)
        shape[axis] = count
        return jnp.zeros(shape, part.dtype)

    def add(index: Array, whole: Tree) -> Tree:
        return jax.tree.map(
            lambda a, b: lax.dynamic_update_slice_in_dim(a, b, index * size, axis),
            whole,
            function(block(rows, index, size)),
        )

    start = jax.tree.map(blank, jax.eval_shape(function, block(rows, 0, size)))
    return lax.fori_loop(0, (used + size - 1) // size, add, start)


def sum_rows(
    function: Callable[[Any, Array], Tree], rows: Any, weights: Array, entries_per_row: int
) -> Tree:
    """The sum of `function(rows, weights)` over the blocks of any number of rows."""
    size, padded = _even_blocks(length(rows), entries_per_row)
    both = pad(rows, padded), pad(weights, padded, 0.0)
    return sum_blocks(lambda part: function(*part), both, size, None)


def map_row_blocks(function: Callable[[Any], Tree], rows: Any, entries_per_row: int) -> Tree:
    """The results of `function` for the blocks of any number of rows, joined."""
    size, padded = _even_blocks(length(rows), entries_per_row)
    if size == padded:
        return function(rows)
    parts = _each_block(function, pad(rows, padded), size, axis=0)
    return head(jax.tree.map(lambda a: a.reshape(padded, *a.shape[2:]), parts), length(rows))


def map_rows(function: Callable[[Any], Tree], rows: Any, entries_per_row: int) -> Tree:
    """`function` of each row. Reductions along a row like longer blocks."""
    return map_row_blocks(jax.vmap(function), rows, entries_per_row // 4)


def _even_blocks(rows: int, entries_per_row: int) -> tuple[int, int]:
    """The size of a block and of all the blocks, with as little padding as can be."""
    count = -(-rows // block_rows(rows, entries_per_row // 2 + 1))
    size = -(-rows // count)
    return size, count * size


def _rows_along(rows: Any, axis: int) -> int:
    return next(leaf.shape[axis] for leaf in jax.tree.leaves(rows) if np.ndim(leaf))


def _each_block(function: Callable[[Any], Tree], rows: Any, size: int, axis: int) -> Tree:
    if axis:
        indices = jnp.arange(_rows_along(rows, axis) // size)
        return lax.map(lambda index: function(block(rows, index, size, axis)), indices)
    # The gradient of a slice would be as long as the whole, for every block.
    blocks = jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), rows)
    return lax.map(jax.checkpoint(function, prevent_cse=False), blocks)
