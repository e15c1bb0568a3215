"""Passes over all the units, by programs whose shapes do not depend on how many there are.

The host cuts the units into batches of one of two sizes, and a program stops at the last row of a
batch that is in use. A trace, a GPU or a shard takes its units as one batch.
"""

import contextvars
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxeb.core import devices
from jaxeb.core.arrays import (
    Array,
    Scalar,
    Tree,
    fine_size_class,
    head,
    length,
    pad,
    round_up,
    size_class,
    take,
)
from jaxeb.core.blocks import block_rows, map_blocks, map_rows, sum_blocks
from jaxeb.core.devices import is_traced
from jaxeb.core.runner import compiler, shards
from jaxeb.core.runner.boundary import read, scope
from jaxeb.core.runner.programs import REHEARSING, is_hosted, kernel, routine

SMALL_BATCH, LARGE_BATCH = 2**10, 2**15
MAX_BATCH_ENTRIES = 2**22


def map_units(
    function: Callable[..., Tree], rows: Any, *shared: Any, entries: int = 8, outputs: int = 1
) -> Tree:
    """`function(row, *shared)` for every unit, with the units along the results' first axis.

    For one unit it works on about `entries` numbers, and gives about `outputs`.
    """
    count = length(rows)
    if not is_hosted(rows):
        return head(_map_whole(placed(rows), function, entries, shared)[0], count)
    widest = max(outputs, *(leaf[:1].size for leaf in jax.tree.leaves(rows)))
    size = min(_batch_size(count), size_class(MAX_BATCH_ENTRIES // widest, smallest=16))

    # Reductions along a row like long blocks, which only many units are sure to fill.
    block = (
        block_rows(size // 4, entries // 8 + 1)
        if count > size == LARGE_BATCH
        else _block_size(size, entries // 8 + 1)
    )

    def of_batch(start: int) -> Tree:
        used = min(size, count - start)
        return head(
            _map_batch(function, block, _batch(rows, start, size, block), used, shared), used
        )

    if count <= size:
        return of_batch(0)
    whole: list[np.ndarray] = []
    for start, part in _in_parallel(of_batch, range(0, count, size)):
        leaves, layout = jax.tree.flatten(part)
        whole = whole or [np.empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        for array, leaf in zip(whole, leaves, strict=True):
            array[start : start + size] = leaf
    return jax.tree.unflatten(layout, whole)


def sum_units(
    function: Callable[..., Tree],
    rows: Any,
    weights: Array,
    used: Scalar,
    *shared: Any,
    entries: int,
) -> Tree:
    """The sum of `function(rows, weights, *shared)` over blocks of the units at hand.

    Only the first `used` have any weight. It is for routines, which add up any shards by `total`.
    """
    if not is_hosted(weights):
        size = block_rows(length(weights), entries)
        count = round_up(length(weights), size)
        return _sum_batch(function, size, pad(rows, count), pad(weights, count, 0.0), used, shared)
    size = _batch_size(len(weights))
    block = _block_size(size, entries)

    def of_batch(start: int) -> Tree:
        batch, part = _batch(rows, start, size, block), _batch(weights, start, size, block, 0.0)
        rest = min(size, int(used) - start)
        return _sum_batch(function, block, batch, part, rest, shared)

    if used <= size:
        return of_batch(0)
    parts = (part for _, part in _in_parallel(of_batch, range(0, int(used), size)))
    return jax.tree.map(lambda *leaves: np.sum(leaves, axis=0), *parts)


def placed(rows: Tree, value: float | None = None) -> Tree:
    """Arrays of units, ready for routines. On a GPU, where those are compiled, they are padded."""
    leaves = jax.tree.leaves(rows)
    if (
        not devices.current().resident
        or is_traced(leaves)
        or shards.sharded_leaf(leaves) is not None
    ):
        return rows
    return jax.device_put(pad(rows, size_class(length(rows), SMALL_BATCH // 4), value))


def padded(rows: Tree, value: float | None = None, fine: bool = False) -> Tree:
    """Arrays of units, for a kernel that takes them all at once. A trace needs no padding.

    A kernel that runs for long may ask for `fine` classes of sizes, which waste less.
    """
    if is_traced(rows):
        return rows
    size = max(128, (fine_size_class if fine else size_class)(length(rows)))
    return pad(whole(rows, share=False), size, value)


def whole(rows: Tree, share: bool = True) -> Tree:
    """Arrays of units, with any shards joined. Unless `share`, one process must hold them all."""
    if shards.sharded_leaf(jax.tree.leaves(rows)) is None or is_traced(rows):
        return rows
    return _gather(rows)[1] if share else read(rows)


@routine(per_unit=True)
def _gather(rows: Tree) -> tuple[None, Tree]:
    return None, jax.tree.map(lambda leaf: shards.gathered(leaf) if leaf.ndim else leaf, rows)


@routine("function", "entries", per_unit=True)
def _map_whole(rows: Any, function: Callable[..., Tree], entries: int, shared: Any) -> tuple[Tree]:
    return (map_rows(lambda row: function(row, *shared), rows, entries),)


@kernel("function", "size", quick=True)
def _map_batch(
    function: Callable[..., Tree], size: int, rows: Any, used: Scalar, shared: Any
) -> Tree:
    return map_blocks(jax.vmap(lambda row: function(row, *shared)), rows, size, used)


@kernel("function", "size")
def _sum_batch(
    function: Callable[..., Tree], size: int, rows: Any, weights: Array, used: Scalar, shared: Any
) -> Tree:
    return sum_blocks(lambda part: function(*part, *shared), (rows, weights), size, used)


def _batch(rows: Tree, start: int, size: int, block: int, value: float | None = None) -> Tree:
    part = take(rows, slice(start, start + size))
    return pad(part, size, value, read=round_up(length(part), block))


def _batch_size(count: int) -> int:
    return SMALL_BATCH if count <= SMALL_BATCH else LARGE_BATCH


def _block_size(batch: int, entries: int) -> int:
    """Few rows in a large batch must not pay for a long block."""
    return block_rows(min(batch, max(256, batch // 16)), entries)


def _in_parallel(function: Callable[[int], Tree], starts: range) -> Iterator[tuple[int, Tree]]:
    """In order, so that sums are the same every time. The first batch compiles the program."""

    def on_thread(context: contextvars.Context, start: int) -> Tree:
        with scope():
            return context.run(function, start)

    yield 0, function(0)
    rest = () if REHEARSING.get() else starts[1:]
    waiting = deque(compiler.submit(on_thread, contextvars.copy_context(), at) for at in rest)
    try:
        for start in rest:
            yield start, waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
