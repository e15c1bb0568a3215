"""Mixing weights for a likelihood matrix of the user's own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, pad
from jaxeb.core.checks import as_floats, as_weights, enforce, namespace, row_labels
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.results.fit import MixtureFit
from jaxeb.solvers.mixture import Options, Problem, maximise, without_derivatives


class MatrixRows(Pytree):
    """Rows of a log-likelihood matrix, as units whose parameter is a column number."""

    log_likelihood: Array

    def log_kernel(self, column: Array) -> Array:
        return self.log_likelihood[column]


@in_float64
def solve_mixture(
    L: Any,
    log: bool = False,
    weights: Any = None,
    method: str = "auto",
    *,
    max_steps: int = 100_000,
    max_atoms: int | None = None,
) -> MixtureFit:
    """Maximise sum_i weights_i log(sum_j L_ij p_j) over probability vectors p.

    Args:
        L: The likelihood of each unit (row) under each component (column).
        log: Whether L holds logarithms, which may then be -inf.
        weights: How many units each row stands for.
        method, max_steps, max_atoms: As for `npmle`.
    """
    options = Options.checked(method, max_steps, max_atoms)
    matrix = as_floats("L", L, copy=False)
    if matrix.ndim != 2:
        raise ValueError(f"L must be a matrix of units by components, but has shape {matrix.shape}")
    if matrix.size == 0:
        raise ValueError(f"no observations: L has shape {matrix.shape}")
    weights = as_weights(weights, len(matrix), row_labels(L))
    matrix, weights = without_derivatives((matrix, weights))

    with np.errstate(divide="ignore", invalid="ignore"):
        matrix = matrix if log else namespace(matrix).log(matrix)
    best = matrix.max(axis=1)
    rules = {
        "L must not be NaN or +inf" if log else "L must be finite and at least 0": best < np.inf,
        "L must give every unit a positive likelihood in some column": (
            (best != -np.inf) | (weights == 0)
        ),
    }
    enforce(rules)

    size = bucket(len(matrix))
    problem = _prepare(pad(matrix, size), pad(best, size), pad(weights, size, 0.0))
    _, masses, log_likelihood, convergence = maximise(problem, options)
    if not is_traced(convergence):
        convergence.announce()
    return MixtureFit(masses, log_likelihood, convergence)


@jax.jit
def _prepare(log_likelihood: Array, best: Array, weights: Array) -> Problem:
    rows = MatrixRows(jnp.where(weights[:, None] > 0, log_likelihood - best[:, None], 0.0))
    valid = jnp.all((best < jnp.inf) & ((best > -jnp.inf) | (weights == 0)))
    return Problem.of(rows, weights, best, valid, jnp.arange(log_likelihood.shape[1]))
