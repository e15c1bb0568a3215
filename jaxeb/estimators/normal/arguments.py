"""Checks on hyperparameters, and on values given for each unit."""

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_columns, as_floats, as_number, row_labels, shared_labels
from jaxeb.core.findings import enforce, require
from jaxeb.families.base import Data
from jaxeb.priors.terms import Terms


def as_unit_values(name: str, values: ArrayLike, data: Data) -> Array:
    shared_labels({"the data": data.labels, name: row_labels(values)})
    values = as_columns({"the data": np.empty(len(data)), name: values})[name]
    enforce({f"{name} must be finite": xp.abs(values) < np.inf}, unless=data.missing)
    return values


def as_delta(delta: ArrayLike, terms: Terms) -> Array:
    """One value for each variance term. A single number applies to all."""
    count, delta = len(terms.variance), as_floats("delta", delta)
    require(
        delta != np.inf,
        "delta must be finite. To evaluate a fit whose lam is 0, pass "
        "components=fit.components; to fit without a base, make a term the base_variance",
    )
    if count == 0:
        require(delta == 0, "delta multiplies variance_terms, and none were given")
    if delta.ndim == 0:
        _require_non_negative("delta", delta)
        return xp.full(count, delta)
    return _require_non_negative("delta", _as_vector("delta", delta, count, "variance_terms"))


def as_hyperparameters(
    terms: Terms,
    mu: ArrayLike,
    coef: ArrayLike | None,
    lam: ArrayLike | None,
    delta: ArrayLike | None,
    components: ArrayLike | None,
) -> tuple[Array, Array, Array]:
    """mu, coef and the components."""
    coef = _as_vector("coef", () if coef is None else coef, len(terms.mean), "mean_terms")
    if (lam is None) == (components is None) or not (delta is None or components is None):
        raise ValueError("give either lam (with delta, if there are variance_terms) or components")
    if components is None:
        lam = _require_non_negative("lam", as_number("lam", lam))
        delta = as_delta(() if delta is None else delta, terms)
        components = xp.append(lam, lam * delta)
    else:
        count, terms_name = 1 + len(terms.variance), "base_variance and variance_terms"
        components = _as_vector("components", components, count, terms_name)
    return as_number("mu", mu), coef, _require_non_negative("components", components)


def _as_vector(name: str, values: ArrayLike, count: int, terms_name: str) -> Array:
    values = as_floats(name, values)
    if count and not values.size:
        raise ValueError(f"{terms_name} needs {name}=, with one value for each column")
    if values.ndim > 1 or values.size != count:
        raise ValueError(
            f"{name} must have one value for each column of {terms_name}, which is {count}; "
            f"got {values.size if values.ndim < 2 else values.shape}"
        )
    require(xp.abs(values) < np.inf, lambda: f"{name} must be finite; got {values}", of=values)
    return values.reshape(count)


def _require_non_negative(name: str, values: Array) -> Array:
    require(values >= 0, lambda: f"{name} must be at least 0; got {values}", of=values)
    return values
