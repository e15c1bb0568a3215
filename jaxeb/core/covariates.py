"""Reading matrices and data frames of covariates."""

from typing import Any

import numpy as np

from jaxeb.core.checks import as_floats, enforce, row_labels, shared_labels
from jaxeb.core.pytree import Array

# The column names of a data frame, or None for an array.
Names = tuple[str, ...] | None


def column_names(values: Any) -> Names:
    columns = getattr(values, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def column_label(argument: str, names: Names, index: Any) -> str:
    return f"column {repr(names[index]) if names else index} of {argument}"


def require_same_columns(argument: str, fitted: Names, new: Names) -> None:
    if fitted and new and fitted != new:
        raise ValueError(f"{argument} must have the columns {fitted}; got {new}")


def _holds(values: Any, prefixes: tuple[str, ...]) -> bool:
    """Whether a pandas or Polars column has a type that would pass for numbers wrongly."""
    if isinstance(values, np.ndarray):
        return False
    kinds = values.dtypes if hasattr(values, "columns") else [getattr(values, "dtype", "")]
    return any(str(kind).lower().startswith(prefixes) for kind in kinds)


def as_covariates(name: str, values: Any, rows: int) -> tuple[Array, ...]:
    if values is None:
        return ()
    if _holds(values, ("date", "time", "duration")):
        raise ValueError(f"{name} holds dates or times; make them numbers first, such as years")
    if _holds(values, ("categor", "enum", "str")):
        raise ValueError(
            f"{name} holds categories or text; make indicator columns of them first, as with "
            "pandas.get_dummies(..., drop_first=True)"
        )
    matrix = as_floats(name, values, copy=False)
    if matrix.ndim not in (1, 2) or len(matrix) != rows:
        raise ValueError(
            f"{name} must have one row for each of the {rows:,} observations and one column "
            f"for each term, but has shape {matrix.shape}"
        )
    return (matrix,) if matrix.ndim == 1 else tuple(matrix.T)


def as_features(values: Any, missing: Array, labels: Any, fill: float = 0.0) -> Array:
    """Covariates in their own shape. Where a missing unit's are not finite, they become `fill`."""
    if values is None:
        return None
    shared_labels({"the data": labels, "covariates": row_labels(values)})
    table = np.column_stack(as_covariates("covariates", values, len(missing)))
    finite = np.isfinite(table)
    enforce({"covariates must be finite": finite.all(axis=1)}, unless=lambda: missing)
    return np.where(finite, table, fill).reshape(np.shape(values))
