"""Array types, and small operations on arrays and on trees of them."""

from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

from jaxeb.core import xp

# NumPy on the host, and JAX under a trace or on a device.
Array: TypeAlias = jax.Array | np.ndarray
# One number, or an array where one broadcasts.
Scalar: TypeAlias = Array | np.number | np.bool_ | float
Tree = TypeVar("Tree")

LARGEST_STEP = 2**20
LOWEST_LOG = -1e300  # stands in for log 0 wherever a difference is taken


def size_class(size: int, smallest: int = 64) -> int:
    """The padded size for `size` items: a power of two, or a multiple of the largest step."""
    if size > LARGEST_STEP:
        return round_up(size, LARGEST_STEP)
    return max(smallest, 1 << (size - 1).bit_length())


def fine_size_class(size: int) -> int:
    """A size with at most a quarter of padding, for work that is repeated thousands of times."""
    return round_up(size, max(64, size_class(size) // 8))


def round_up(size: int, step: int) -> int:
    return size + -size % step


def length(tree: Any) -> int:
    """The size of the first axis, which all the arrays share. Single numbers are passed over."""
    return next(len(leaf) for leaf in jax.tree.leaves(tree) if getattr(leaf, "ndim", 0))


def take(tree: Tree, index: Any) -> Tree:
    """Index the first axis of every array. Single numbers pass through, here and in `pad`."""
    if isinstance(index, slice):
        return jax.tree.map(lambda leaf: leaf[index] if getattr(leaf, "ndim", 0) else leaf, tree)
    return jax.tree.map(lambda a: xp.index(a, index) if getattr(a, "ndim", 0) else a, tree)


def pad(tree: Tree, size: int, value: float | None = None) -> Tree:
    """Lengthen the first axis to `size`, with `value` or else with copies of the last row."""

    def pad_leaf(leaf: Array) -> Array:
        short = getattr(leaf, "ndim", 0) and len(leaf) < size
        return xp.extended(leaf, size, value) if short else leaf

    return pad_leaf(tree) if type(tree) is np.ndarray else jax.tree.map(pad_leaf, tree)  # type: ignore[return-value]


def head(tree: Tree, size: int) -> Tree:
    """The first `size` rows: the inverse of `pad`."""
    return tree if length(tree) == size else take(tree, slice(size))


def select(condition: Scalar, if_true: Tree, if_false: Tree) -> Tree:
    """`where`, for every array of two trees."""
    if type(condition) in (bool, np.bool_):
        return if_true if condition else if_false
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), if_true, if_false)


def nan_unless(valid: Scalar) -> Array:
    """A factor that spoils invalid results. `where(valid, x, nan)` would have a gradient of 0."""
    return xp.where(valid, 1.0, np.nan)


def median_where(mask: Array, values: Array, otherwise: Scalar) -> Array:
    middle = xp.index(xp.sort(xp.where(mask, values, np.inf)), mask.sum() // 2)
    return xp.where(mask.any(), middle, otherwise)


def larger(value: Scalar, floor: Scalar) -> Array:
    """`maximum`, with a derivative that rounding cannot switch off.

    JAX differentiates `maximum` by testing which input equals the result. XLA may compute that
    input twice, once with a fused multiply-add, and then neither does.
    """
    return xp.where(value < floor, floor, value)


def smaller(value: Scalar, ceiling: Scalar) -> Array:
    return xp.where(value > ceiling, ceiling, value)


def clipped(value: Scalar, floor: Scalar, ceiling: Scalar) -> Array:
    return smaller(larger(value, floor), ceiling)
