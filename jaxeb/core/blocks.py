"""Size buckets, which spare compilations, and row blocks, which bound memory."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array, Tree, is_traced, length
from jaxeb.core.shards import collected

LARGEST_STEP = 2**20
# Fewer rows would save less time than another compilation costs.
FEWEST_TO_SOLVE, FEWEST_TO_MAP = 256, 128


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def bucket(size: int, smallest: int = 64) -> int:
    """The padded size for `size` items: a power of two, or a multiple of the largest step."""
    if size > LARGEST_STEP:
        return -(-size // LARGEST_STEP) * LARGEST_STEP
    return max(smallest, 1 << (size - 1).bit_length())


def fine_bucket(size: int) -> int:
    """A bucket with at most a quarter of padding, for work that is repeated thousands of times."""
    return size + -size % max(64, bucket(size) // 8)


def padded_size(size: int, *inputs: Any, smallest: int = FEWEST_TO_MAP) -> int:
    """The bucket for an eager call. A traced one is compiled for its own shapes anyway."""
    return size if is_traced(inputs) else bucket(size, smallest)


def pad(tree: Tree, size: int, value: float | None = None) -> Tree:
    """Lengthen the first axis to `size`, with `value` or else with copies of the last row.

    Sharded rows are gathered, because what takes padded rows runs on one device.
    """

    def pad_leaf(leaf: Array) -> Array:
        if len(leaf) == size:
            return leaf
        xp = namespace(leaf)
        shape = (size - len(leaf), *leaf.shape[1:])
        return xp.concatenate(
            [leaf, xp.full(shape, leaf[-1] if value is None else value, leaf.dtype)]
        )

    return jax.tree.map(pad_leaf, collected(tree))


def stack_columns(columns: Sequence[Array], size: int) -> Array:
    """One matrix, which crosses to the device faster than its rows, padded to `size` with NaN."""
    rows = len(columns[0])
    if is_traced(columns) or (not on_cpu() and any(namespace(c) is jnp for c in columns)):
        return jnp.pad(jnp.stack(columns), ((0, 0), (0, size - rows)), constant_values=jnp.nan)
    # XLA reads host memory in place if it is aligned to 64 bytes.
    memory = np.empty(len(columns) * size + 8)
    matrix = memory[-memory.ctypes.data % 64 // 8 :][: len(columns) * size].reshape(-1, size)
    for index, column in enumerate(columns):
        matrix[index, :rows] = column
    matrix[:, rows:] = np.nan
    return matrix


def block_rows(rows: int, entries_per_row: int) -> int:
    """Rows per block: on a CPU, few enough to stay in cache."""
    entries = 2**15 if on_cpu() else 2**25
    return min(rows, bucket(max(1, entries // entries_per_row + 1), smallest=16) // 2)


def block(tree: Tree, index: Array, size: int) -> Tree:
    """The `index`-th run of `size` rows."""
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, index * size, size), tree)


def sum_blocks(function: Callable[[Tree], Any], tree: Tree, size: int, used: Array) -> Any:
    """Add up `function` over the blocks of `size` rows that cover the first `used` rows."""
    if length(tree) <= size:
        return function(tree)
    function = jax.jit(function)  # traced once, for the shapes and the loop alike
    shapes = jax.eval_shape(function, block(tree, 0, size))
    return lax.fori_loop(
        0,
        (used + size - 1) // size,
        lambda index, total: jax.tree.map(jnp.add, total, function(block(tree, index, size))),
        jax.tree.map(jnp.zeros_like, shapes),
    )


def map_blocks(
    function: Callable[..., Any], rows: Any, entries_per_row: int, weights: Array = None
) -> Any:
    """`function` of each block of rows, and of their weights if given, which pad the last with 0.

    The results are stacked. A gradient recomputes the blocks, so it too holds one at a time.
    """
    count = -(-length(rows) // block_rows(length(rows), entries_per_row // 2 + 1))
    size = -(-length(rows) // count)
    padded = [pad(rows, count * size)] + (
        [] if weights is None else [pad(weights, count * size, 0.0)]
    )
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*padded))
    blocks = jax.tree.map(lambda leaf: leaf.reshape(count, size, *leaf.shape[1:]), padded)
    return lax.map(jax.checkpoint(lambda part: function(*part), prevent_cse=False), blocks)


def add_up_blocks(
    function: Callable[..., Any], rows: Any, weights: Array, entries_per_row: int
) -> Any:
    parts = map_blocks(function, rows, entries_per_row, weights)
    return jax.tree.map(lambda leaf: leaf.sum(axis=0), parts)


def map_rows(function: Callable[[Tree], Any], tree: Tree, entries_per_row: int) -> Any:
    """Apply a function of one row to every row, a block at a time."""
    rows = length(tree)
    size = block_rows(rows, entries_per_row // 8 + 1)  # reductions along a row like longer blocks
    if size == rows:
        return jax.vmap(function)(tree)
    return lax.map(jax.checkpoint(function, prevent_cse=False), tree, batch_size=size)


def first_true(mask: Array, size: int) -> tuple[Array, Array]:
    """The positions of the first `size` True entries, and which of those slots are filled."""
    slots = jnp.where(mask, jnp.cumsum(mask) - 1, size)
    positions = jnp.full(size, -1).at[slots].set(jnp.arange(len(mask)), mode="drop")
    return jnp.where(positions < 0, positions[0], positions), positions >= 0


def head(tree: Tree, size: int) -> Tree:
    """The first `size` entries of the last axis of every array: the inverse of padding."""
    leaves = jax.tree.leaves(tree)
    if all(leaf.shape[-1:] in ((), (size,)) for leaf in leaves):
        return tree
    # JAX would compile a slice for every new size.
    by_host = isinstance(leaves[0], jax.Array) and not is_traced(leaves) and on_cpu()

    def cut(leaf: Array) -> Array:
        return (np.asarray(leaf) if by_host else leaf)[..., :size] if leaf.ndim else leaf

    return jax.device_put(jax.tree.map(cut, tree)) if by_host else jax.tree.map(cut, tree)
