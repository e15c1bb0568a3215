"""From the user's units to ones in which the solver keeps its digits, and back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.sums import Requests, sums, weighted_sum
from jaxeb.families.normal import NormalData
from jaxeb.priors.terms import Terms
from jaxeb.solvers.small import invert
from jaxeb.solvers.variance.profile import Objective

# The share of a term's sum of squares that the earlier terms must leave unexplained.
INDEPENDENT_MEAN, INDEPENDENT_VARIANCE, ROUNDED_AWAY = 1e-14, 1e-12, 1e-28


class StandardForm(NamedTuple):
    """`units` have a response of scale 1, orthogonal mean terms, and no weight if they are missing.

    (mu, *coef) is the solver's `coef @ to_mean`, with `centre` added to mu, and the components
    are the solver's `@ to_components`.
    """

    units: Objective
    centre: Array
    scale: Array
    to_mean: Array
    to_components: Array
    collinear_mean: Array

    def mean(self, coef: Array) -> Array:
        return jnp.matmul(coef, self.to_mean).at[0].add(self.centre)


def standardise(
    data: NormalData,
    terms: Terms,
    mu: Array | None,
    delta: Array | None,
    used: Array | np.int64 | None = None,
) -> StandardForm:
    counted = ~data.missing()
    ones = counted.astype(float)

    def kept(values: Array, otherwise: Scalar = 0.0) -> Array:
        return jnp.where(counted, values, otherwise)

    # Measuring from one of the units takes off a large offset exactly.
    best, its_terms = runner.row_of_least(kept(data.se, jnp.inf), (data, terms.mean))
    centre = lax.stop_gradient(best.estimate) if mu is None else mu
    response = kept(data.estimate - centre)

    def totals(units: NormalData) -> Requests:
        return [
            (jnp.where(units.missing(), 0.0, each),)
            for each in ((units.estimate - centre) ** 2, 1.0)
        ]

    squares, count = sums(totals, data, used)
    scale = lax.stop_gradient(jnp.sqrt(squares / count + best.se**2))
    noise = (kept(data.se, scale) / scale) ** 2

    origins = jnp.array([value if mu is None else 0.0 for value in its_terms])
    free = slice(0 if mu is None else 1, None)
    to_mean = jnp.eye(1 + len(origins)).at[1:, 0].set(-origins)[free]
    basis: Any = (1.0,) if mu is None else ()
    collinear = jnp.zeros(0, bool)
    if terms.mean:
        columns = jnp.nan_to_num(jnp.stack(terms.mean) - origins[:, None], posinf=0.0, neginf=0.0)
        with_intercept = jnp.vstack([jnp.ones_like(ones), columns])
        basis, to_mean = _orthogonalise(with_intercept[free], to_mean, ones / noise)
        left, whole = runner.total((basis**2 @ ones, columns**2 @ ones))
        smallest = INDEPENDENT_MEAN * whole + ROUNDED_AWAY * count * origins**2
        collinear = ~(left[-len(origins) :] > smallest)
        sizes = jnp.sqrt(left / count)[:, None]
        basis, to_mean = basis / sizes, to_mean / sizes

    variance = [kept(column) if column.ndim else column for column in (terms.base, *terms.variance)]
    to_components = jnp.eye(len(variance))
    if delta is not None:
        to_components = jnp.append(1.0, delta)[None]
        variance = [weighted_sum(to_components[0], variance)]

    units = Objective(response / scale, noise, ones, basis, tuple(variance), used)
    return StandardForm(units, centre, scale, scale * to_mean, scale**2 * to_components, collinear)


def collinear_variance(units: Objective) -> Array:
    """Which variance terms the earlier ones explain."""
    (sizes,) = units.sums(lambda u: [(u.weights, u.variance_terms)])

    # One unit with huge terms would otherwise make them all look alike.
    def balanced(block: Objective) -> Requests:
        terms, total = block.variance_terms, block.spread(jnp.where(sizes > 0, 1 / sizes, 0.0))
        return [(block.weights / jnp.where(total > 0, total, 1.0) ** 2, terms, terms)]

    (matrix,) = units.sums(balanced)
    return ~(invert(matrix)[1] > INDEPENDENT_VARIANCE * jnp.diag(matrix))


def _orthogonalise(
    columns: jax.Array, companions: jax.Array, weights: Array
) -> tuple[jax.Array, jax.Array]:
    """Weighted Gram-Schmidt on the rows of `columns`, with the same steps on `companions`.

    Under precision weights, it keeps the normal equations sound when a few units dominate them.
    """

    def remove(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        products = runner.total(state[0] @ (weights * state[0][index]))
        shares = jnp.where(jnp.arange(len(columns)) > index, products / products[index], 0.0)
        return tuple(rows - shares[:, None] * rows[index] for rows in state)

    if len(columns) <= 1:
        return columns, companions
    return lax.fori_loop(0, len(columns) - 1, remove, (columns, companions))
