"""From a panel's rows to its units' sufficient statistics."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, median_where, take
from jaxeb.core.checks import require_static
from jaxeb.core.frames import as_labels, column_names, columns_of

PILOT_ROUNDS = 4


def factorize(unit: Any) -> tuple[np.ndarray, Any]:
    """Each row's unit as a number, or -1 for a missing label, and the labels."""
    import pandas as pd

    require_static("unit sets the number of units, so it must be concrete under jit and vmap", unit)
    names = column_names(unit)
    if names is not None or getattr(unit, "ndim", 1) == 2:
        columns = [as_labels(column) for column in (columns_of(unit) if names else unit.T)]
        labels = pd.MultiIndex.from_arrays(columns, names=names)
        missing = np.any([column.isna() for column in columns], axis=0)
    elif hasattr(unit, "__len__") and not isinstance(unit, str) and getattr(unit, "ndim", 1) == 1:
        labels = as_labels(unit)
        missing = unit.mask if isinstance(unit, np.ma.MaskedArray) else np.False_
    else:
        raise ValueError("unit must have one label for each row")
    missing = np.broadcast_to(missing, len(labels))
    codes = np.full(len(labels), -1)
    codes[~missing], distinct = labels[~missing].factorize()
    return codes, distinct.set_names(labels.names)


def summarise(table: Array, precision: Array, codes: np.ndarray, units: int) -> dict[str, Array]:
    """`table` has y and then the covariates as its rows. Rows left out have a precision of 0."""
    kept = precision != 0

    def total(values: Array) -> Array:
        return xp.group_sums(values, codes, units)

    def totals(rows: Iterable[Array]) -> Array:
        return xp.array([total(row) for row in rows]).reshape(-1, units).T

    # Measuring from one of a unit's own rows makes a constant unit exactly constant.
    own_row = xp.group_maxima(kept * np.arange(len(codes)), codes, units)
    origins, weight = take(table.T, own_row).T, total(precision)
    offsets = table - origins[:, codes]
    means = totals(precision * offsets).T / xp.where(weight == 0, 1.0, weight)
    y, x = xp.split(offsets - means[:, codes], [1])
    size = len(x)

    x_squares = totals(precision * a * b for a in x for b in x).reshape(units, size, size)
    count, emphasis, pilot = total(kept * 1.0), xp.ones(units), xp.zeros(size)
    # Reweighting the units by their residual variances keeps one wild row from setting the pilot.
    for _ in range(PILOT_ROUNDS if size else 0):
        cross = totals(precision * (y[0] - pilot @ x) * x)
        pilot = pilot + _least_squares(xp.tensordot(emphasis, x_squares, 1), emphasis @ cross)
        variances = total(precision * (y[0] - pilot @ x) ** 2) / xp.maximum(count - 1, 1)
        typical = median_where(variances > 0, variances, otherwise=1.0)
        emphasis = typical / (typical + variances)
    residual = y[0] - pilot @ x
    return {
        "count": count,
        "precision": weight,
        "log_precision": total(xp.log(xp.where(kept, precision, 1.0))),
        "mean": origins[0] + means[0],
        "squares": total(precision * residual**2),
        "covariate_mean": (origins[1:] + means[1:]).T,
        "covariate_squares": x_squares,
        "cross": totals(precision * residual * x),
        "pilot": xp.tile(pilot, (units, 1)),
    }


def _least_squares(squares: Array, cross: Array) -> Array:
    """A covariate that does not vary within units gets 0."""
    scale = xp.sqrt(xp.where(xp.diag(squares) > 0, xp.diag(squares), 1.0))
    inverse = xp.linalg.pinv(squares / scale / scale[:, None], rtol=1e-12, hermitian=True)
    return inverse @ (cross / scale) / scale
