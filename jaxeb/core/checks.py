"""Turning what users pass into float64 arrays, with errors that name the cause."""

import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array
from jaxeb.core.devices import is_sharded, is_traced
from jaxeb.core.findings import enforce, require
from jaxeb.core.frames import TIMES, holds

MAX_ROWS = 50_000_000


def require_concrete(user: str, *inputs: Any) -> None:
    require_static(
        f"{user} reads its values as it goes: call it outside jit, vmap and grad", inputs
    )


def require_static(message: str, *inputs: Any) -> None:
    if is_traced(inputs):
        raise TypeError(message)


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    require_static(f"{name} sets an array's size, so it must be static under jit", value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"{name} must be an integer, at least {minimum}; got {value!r}")
    return operator.index(value)


def is_weighted(loss: object) -> bool:
    if loss not in ("weighted", "unweighted"):
        raise ValueError(f"loss must be 'weighted' or 'unweighted'; got {loss!r}")
    return loss == "weighted"


def as_floats(name: str, values: Any, copy: bool = True) -> Array:
    """A float64 array: JAX arrays stay where they are, and all else is NumPy."""
    _require_few_enough(name, values)
    if type(values) is float or (type(values) is np.ndarray and values.dtype == float):
        return np.array(values, copy=copy or None)
    kind = getattr(getattr(values, "dtype", None), "kind", None)
    if kind in ("c", "m", "M"):
        raise ValueError(f"{name} must be real numbers, not {values.dtype}")
    if isinstance(values, jax.Array) or _holds_tracers(values):
        return jnp.asarray(values, dtype=float)
    if holds(values, TIMES):
        raise ValueError(f"{name} must be real numbers, not dates or times")
    try:
        if row_labels(values) is not None:
            return values.to_numpy(dtype=float, na_value=np.nan, copy=copy)
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.array(values, dtype=float) if copy else np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        cells = np.asarray(values, dtype=object)
        if cells.ndim == 1:
            enforce({f"{name} must be numbers": np.array([_is_number(cell) for cell in cells])})
        raise ValueError(f"{name} must be numbers: {error}") from None


def as_number(name: str, value: Any) -> Array:
    number = as_floats(name, value)
    rule = f"{name} must be one finite number; got"
    require(number.ndim == 0, f"{rule} shape {number.shape}")
    require(xp.isfinite(number), lambda: f"{rule} {value}", of=number)
    return number


def as_level(level: Any, name: str = "level") -> Array:
    level = as_number(name, level)
    require(
        (level > 0) & (level < 1),
        lambda: f"{name} must lie strictly between 0 and 1; got {level}",
        of=level,
    )
    return level


def as_columns(columns: Mapping[str, Any]) -> dict[str, Array]:
    """One value per unit from each argument, with single numbers repeated for every unit."""
    arrays = {name: as_floats(name, values) for name, values in columns.items()}
    for name, array in arrays.items():
        if array.ndim > 1:
            raise ValueError(
                f"{name} must have one value per unit, but has shape {array.shape}; "
                "use jax.vmap to fit many data sets"
            )
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in lengths.items())
        raise ValueError(f"lengths must be equal: {found}")
    size = max(lengths.values(), default=1)
    if size == 0:
        raise ValueError(f"no observations: {next(iter(lengths))} is empty")
    like = next((a for a in arrays.values() if isinstance(a, jax.Array) and a.ndim), None)
    # A list, because JAX would sort the names, and callers rely on their order.
    spread = [a if a.ndim else _repeated(a, size, like) for a in arrays.values()]
    return dict(zip(arrays, runner.aligned(spread), strict=True))


def as_weights(weights: Any, size: int, labels: Any = None) -> Array:
    """Frequency weights for `size` units. None means one of each."""
    if weights is None:
        return np.broadcast_to(1.0, size)
    shared_labels({"the data": labels, "weights": row_labels(weights)})
    weights = as_columns({"the data": np.empty(size), "weights": weights})["weights"]
    enforce({"weights must be finite and at least 0": valid_weights(weights)})
    require((weights != 0).any(), "no observations: every weight is 0")
    return weights


def valid_weights(weights: Array) -> Array:
    return (weights >= 0) & (weights < np.inf)


def row_labels(values: Any) -> Any:
    """The index of a pandas object, or None."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def shared_labels(indexes: Mapping[str, Any]) -> Any:
    """The one pandas index among the arguments. Pairing misaligned rows would be silently wrong."""
    present = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in present[1:]:
        first_name, first = present[0]
        if len(index) == len(first) and not index.equals(first):
            rule = f"{name} and {first_name} must have the same index, in the same order"
            enforce({rule: np.asarray(index, dtype=object) == np.asarray(first, dtype=object)})
    return present[0][1] if present else None


def _require_few_enough(name: str, values: Any) -> None:
    """Before anything is copied."""
    rows = len(values) if hasattr(values, "__len__") and getattr(values, "ndim", None) != 0 else 1
    if is_sharded(values):
        rows = values.sharding.shard_shape(values.shape)[0]
    if rows > MAX_ROWS:
        raise ValueError(
            f"{name} has {rows:,} rows, and the limit is {MAX_ROWS:,}; fit a random sample, and "
            "pass the units to fit.to_frame(new_data) in parts"
        )


def _holds_tracers(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, values)))
    return isinstance(values, jax.core.Tracer)


def _is_number(cell: Any) -> bool:
    try:
        return np.array(cell, dtype=float).ndim == 0
    except (TypeError, ValueError):
        return False


def _repeated(number: Array, size: int, like: jax.Array | None) -> Array:
    """Made beside a column that is on a GPU, to spare the transfer."""
    on_device = like is not None and not is_traced(like) and not is_sharded(like)
    return (jnp if on_device else xp).full(size, number)
