"""Reading matrices and data frames of covariates."""

from typing import Any

import numpy as np

from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_floats, row_labels, shared_labels
from jaxeb.core.findings import enforce
from jaxeb.core.frames import TEXTS, TIMES, Names, holds


def column_label(argument: str, names: Names, index: Any) -> str:
    return f"column {repr(names[index]) if names else index} of {argument}"


def require_same_columns(argument: str, fitted: Names, new: Names) -> None:
    if fitted and new and fitted != new:
        raise ValueError(f"{argument} must have the columns {fitted}; got {new}")


def as_covariates(name: str, values: Any, rows: int) -> tuple[Array, ...]:
    if values is None:
        return ()
    if holds(values, TIMES):
        raise ValueError(f"{name} holds dates or times; make them numbers first, such as years")
    if holds(values, TEXTS):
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
    return (matrix,) if matrix.ndim == 1 else tuple(matrix[:, j] for j in range(matrix.shape[1]))


def as_features(values: Any, missing: Array, labels: Any, fill: float = 0.0) -> Array | None:
    """Covariates in their own shape. Where a missing unit's are not finite, they become `fill`."""
    if values is None:
        return None
    shared_labels({"the data": labels, "covariates": row_labels(values)})
    table = np.column_stack(as_covariates("covariates", values, len(missing)))
    finite = np.isfinite(table)
    enforce({"covariates must be finite": finite.all(axis=1)}, unless=lambda: missing)
    return np.where(finite, table, fill).reshape(np.shape(values))
