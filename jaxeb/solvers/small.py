"""Linear algebra on a few unknowns, by Jordan exchanges, which batch better than LAPACK calls."""

from typing import TypeAlias

import jax.numpy as jnp
from jax import lax

from jaxeb.core.arrays import Array

# A pivot below this share of its diagonal entry is rounding error.
SINGULAR = 1e-15

# The tableau, the free unknowns, the next row to exchange, and the exchanges so far.
_Pivoting: TypeAlias = tuple[Array, Array, Array, Array | int]


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a positive definite matrix, and the pivots, whose product is its determinant.

    A matrix that is singular to rounding gets a finite inverse all the same.
    """
    size = len(matrix)
    if size <= 1:
        return 1 / matrix, jnp.diag(matrix)

    def step(tableau: Array, index: Array) -> tuple[Array, Array]:
        return _exchange(tableau, index), tableau[index, index]

    return lax.scan(step, lifted(matrix), jnp.arange(size))


def bounded_step(metric: Array, gradient: Array, start: Array) -> Array:
    """The step d that minimises gradient·d + d·metric·d / 2 with start + d >= 0, exactly."""
    size = len(start)
    if size == 1:
        return jnp.maximum(-gradient / metric[0], -start)

    # A row holds the step of a free unknown, or the slope at one that sits on its bound.
    def rows(tableau: Array, free: Array) -> Array:
        return tableau[:, -1] - sum(tableau[:, j] * (start * ~free)[j] for j in range(size))

    def first_infeasible(tableau: Array, free: Array) -> Array:
        return jnp.where(rows(tableau, free) < -start * free, jnp.arange(size), size).min()

    # Exchanging the first infeasible row ends after finitely many steps (Murty, 1974).
    def exchange(state: _Pivoting) -> _Pivoting:
        tableau, free, index, count = state
        tableau, free = _exchange(tableau, index), free ^ (jnp.arange(size) == index)
        return tableau, free, first_infeasible(tableau, free), count + 1

    tableau: Array
    free: Array
    tableau, free = jnp.column_stack([lifted(metric), gradient]), jnp.zeros(size, bool)
    first: _Pivoting = tableau, free, first_infeasible(tableau, free), 0
    tableau, free, *_ = lax.while_loop(
        lambda state: (state[2] < size) & (state[3] < 4 * size**2), exchange, first
    )
    return jnp.where(free, jnp.maximum(rows(tableau, free), -start), -start)


def lifted(matrix: Array) -> Array:
    return matrix * (1 + SINGULAR * jnp.eye(len(matrix)))


def _exchange(tableau: Array, index: Array) -> Array:
    """Rewrite y = tableau @ x so that x[index] and y[index] change places."""
    in_row = (jnp.arange(tableau.shape[0]) == index)[:, None]
    in_column = jnp.arange(tableau.shape[1]) == index
    row = jnp.where(in_column, 1.0, -tableau[index]) / tableau[index, index]
    return jnp.where(in_row, row, tableau * ~in_column + tableau[:, index, None] * row)
