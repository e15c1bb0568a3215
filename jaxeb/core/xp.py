"""One array namespace, for code that runs both inside compiled programs and between them.

`xp.where` is NumPy's for values on the host, where a JAX operation would compile once for every
new shape, and `jax.numpy`'s for all others. The functions below are those that the two libraries
spell differently. NumPy raises for an index out of range and JAX does not, so clip your indices.
"""

import builtins
import functools
import importlib
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.devices import belongs_on_host

_PLAIN = frozenset({np.ndarray, np.float64, np.int64, np.bool_, float, int, bool, type(None)})
ALIGNMENT = 64  # bytes. XLA reads host memory in place if it starts at a multiple of this


def _jax_arrays(values: Iterable[Any]) -> list[jax.Array]:
    found = []
    for value in values:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, list | tuple):
            found += _jax_arrays(value)
        elif isinstance(value, jax.Array):
            found.append(value)
    return found


def _either(on_host: Callable[..., Any], in_jax: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        if not named and _PLAIN.issuperset(map(type, arguments)):
            return on_host(*arguments)
        if found := _jax_arrays((*arguments, *named.values())):
            if not builtins.all(map(belongs_on_host, found)):
                return in_jax(*arguments, **named)
            # A user's family may answer with JAX arrays.
            arguments, named = jax.device_get((arguments, named))
        return on_host(*arguments, **named)

    return call


def __getattr__(name: str) -> Callable[..., Any]:
    globals()[name] = _either(getattr(np, name), getattr(jnp, name))
    return globals()[name]


def _special(name: str) -> Callable[..., Any]:
    """SciPy is imported on first use, because it loads slowly."""

    def from_module(module: str, *arguments: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*arguments)

    return _either(*(functools.partial(from_module, f"{m}scipy.special") for m in ("", "jax.")))


def _put_on_host(array: np.ndarray, index: int, value: Any) -> np.ndarray:
    array = array.copy()
    if index < len(array):
        array[index] = value
    return array


def _unsorted_on_host(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    restored = np.empty_like(values)
    restored[order] = values
    return restored


def _extended_on_host(
    array: np.ndarray, size: int, value: Any, read: int | None = None
) -> np.ndarray:
    shape, rows = (size, *array.shape[1:]), len(array)
    if size < 2**13:
        longer = np.empty(shape, array.dtype)
    else:
        memory = np.empty((used := array[:1].nbytes * size) + ALIGNMENT, np.uint8)
        longer = memory[-memory.ctypes.data % ALIGNMENT :][:used].view(array.dtype).reshape(shape)
    longer[:rows], longer[rows:read] = array, array[-1] if value is None else value
    return longer


def _extended_in_jax(array: jax.Array, size: int, value: Any, read: int | None = None) -> jax.Array:
    shape = (size - len(array), *array.shape[1:])
    rest = jnp.full(shape, array[-1] if value is None else value, array.dtype)
    return jnp.concatenate([array, rest])


def _first_true_on_host(mask: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    found = mask.nonzero()[0][:size]
    positions = _extended_on_host(found, size, found[0]) if len(found) else np.full(size, -1)
    return positions, np.arange(size) < len(found)


def _first_true_in_jax(mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    slots = jnp.where(mask, jnp.cumsum(mask) - 1, size)
    positions = jnp.full(size, -1).at[slots].set(jnp.arange(len(mask)), mode="drop")
    return jnp.where(positions < 0, positions[0], positions), positions >= 0


def _runs_on_host(
    combine: np.ufunc, columns: Iterable[np.ndarray], runs: np.ndarray, size: int
) -> np.ndarray:
    bounds = np.searchsorted(runs, np.arange(size + 1, dtype=runs.dtype))
    some = bounds[1:] > bounds[:-1]
    parts = np.array([combine.reduceat(each[: bounds[-1]], bounds[:-1][some]) for each in columns])
    found = np.zeros((len(parts), size), parts.dtype)
    found[:, some] = parts
    return found


def _runs_in_jax(
    combine: Callable[..., jax.Array], columns: Iterable[jax.Array], runs: jax.Array, size: int
) -> jax.Array:
    return combine(jnp.stack(list(columns), axis=1), runs, size, indices_are_sorted=True).T


def _count_below_in_jax(edges: jax.Array, points: jax.Array) -> jax.Array:
    few = edges.size * points.size <= 2**14
    return jnp.searchsorted(edges, points, method="compare_all" if few else "scan")


def _maxima_on_host(values: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    found = np.zeros(size, values.dtype)
    np.maximum.at(found, groups, values)
    return found


# put(array, index, value): a copy with one entry changed, or none if the index is past the end.
put = _either(
    _put_on_host, lambda a, index, value: jnp.asarray(a).at[index].set(value, mode="drop")
)
# unsorted(values, order): the inverse of indexing by the permutation `order`.
unsorted = _either(_unsorted_on_host, lambda a, order: jnp.empty_like(a).at[order].set(a))
# extended(array, size, value, read): a longer copy, filled with the value or, for None, the last
# row. If only the first `read` rows will be read, the rest may be left unwritten.
extended = _either(_extended_on_host, _extended_in_jax)
# first_true(mask, size): the first positions at which it holds, and which slots those fill.
first_true = _either(_first_true_on_host, _first_true_in_jax)
# run_sums(columns, runs, size): a row for each column, of its sums over the sorted labels `runs`.
# Labels past `size` are dropped. The minimum of an empty run is not to be read.
run_sums, run_minima = (
    _either(functools.partial(_runs_on_host, ufunc), functools.partial(_runs_in_jax, combine))
    for ufunc, combine in ((np.add, jax.ops.segment_sum), (np.minimum, jax.ops.segment_min))
)
# group_sums(values, groups, size), for labels in any order; and the maxima, or 0 if that is more.
group_sums = _either(lambda a, groups, size: np.bincount(groups, a, size), jax.ops.segment_sum)
group_maxima = _either(_maxima_on_host, lambda a, at, size: jnp.zeros(size, a.dtype).at[at].max(a))
# `searchsorted`, without a loop to compile where the arrays are short.
count_below = _either(np.searchsorted, _count_below_in_jax)
cummax = _either(np.maximum.accumulate, lax.cummax)
# NumPy's own clip spends several microseconds on its checks.
clip = _either(lambda values, low, high: np.minimum(np.maximum(values, low), high), jnp.clip)
# For keys that are all distinct, XLA's unstable sort is the faster.
sort_distinct = _either(np.sort, functools.partial(lax.sort, is_stable=False))
# The positions 0, 1, 2, … of an array, made where it lies.
positions = _either(lambda array: np.arange(len(array)), lambda array: lax.iota(int, len(array)))
# An index may be traced when the array is not.
index = _either(lambda array, at: array[at], lambda array, at: jnp.asarray(array)[at])
erfc, gammaln, log_ndtr, ndtri = map(_special, ("erfc", "gammaln", "log_ndtr", "ndtri"))
linalg = types.SimpleNamespace(
    **{
        name: _either(getattr(np.linalg, name), getattr(jnp.linalg, name))
        for name in ("cholesky", "eigh", "eigvalsh", "inv", "pinv", "solve")
    }
)
