"""Array types, and small operations on arrays and on trees of them."""

from collections.abc import Callable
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
    for leaf in jax.tree_util.tree_leaves(tree):
        if getattr(leaf, "ndim", 0):
            return len(leaf)
    raise TypeError("there is no axis of units")


def take(tree: Tree, index: Any) -> Tree:
    """Index the first axis of every array. Single numbers pass through, here and in `pad`."""
    return _each_array(lambda a: a[index] if type(index) is slice else xp.index(a, index), tree)


def pad(tree: Tree, size: int, value: float | None = None, read: int | None = None) -> Tree:
    """Lengthen the first axis to `size`, with `value` or else with copies of the last row.

    Rows past the first `read` may hold anything.
    """
    return _each_array(lambda a: xp.extended(a, size, value, read) if len(a) < size else a, tree)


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


def _each_array(function: Callable[[Array], Array], tree: Any) -> Any:
    if type(tree) is np.ndarray and tree.ndim:
        return function(tree)
    leaves, layout = jax.tree_util.tree_flatten(tree)
    return jax.tree.unflatten(layout, [function(a) if getattr(a, "ndim", 0) else a for a in leaves])
