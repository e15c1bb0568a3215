"""Mixing weights for a likelihood matrix of the user's own."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_floats, as_weights, row_labels
from jaxeb.core.findings import enforce
from jaxeb.core.pytree import Static
from jaxeb.results.mixture_fit import MixtureFit
from jaxeb.solvers.mixture.conditions import OnColumns, OnLogColumns, capacity_for, support
from jaxeb.solvers.mixture.solve import Options, fit_columns

SMALLEST_LIKELIHOOD = 1e-300


@runner.entry
def solve_mixture(
    L: ArrayLike,
    log: bool = False,
    weights: ArrayLike | None = None,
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
    return runner.differentiable(
        functools.partial(_fit, options),
        (*options.guarded((matrix, weights)), Static(bool(log))),
        _rebuild,
        lambda fit: capacity_for(fit.weights, options.max_atoms),
    )


def _fit(options: Options, matrix: Array, weights: Array, log: Static) -> MixtureFit:
    rules = _rules(matrix, weights, log.value)
    enforce(rules)
    valid = functools.reduce(operator.and_, rules.values()).all()
    _, masses, log_likelihood, convergence = fit_columns(matrix, weights, log.value, valid, options)
    convergence.announce()
    return MixtureFit(masses, log_likelihood, convergence)


def _rebuild(
    inputs: tuple[Array, Array, Static, runner.Capacity], fit: MixtureFit
) -> dict[str, Any]:
    matrix, weights, log, capacity = inputs

    def fields(size: int, matrix: Array, weights: Array, solved: Array) -> dict[str, Any]:
        index, masses = support(solved, size)
        conditions = (OnLogColumns if log.value else OnColumns)(matrix[:, index], weights, masses)
        point, log_likelihood = conditions.follow()
        masses = jnp.zeros_like(solved).at[index].add(conditions.masses_at(point))
        return {"weights": masses, "log_likelihood": log_likelihood}

    return capacity.run(fields, matrix, weights, fit.weights)


def _rules(matrix: Array, weights: Array, log: bool) -> dict[str, Array]:
    best = matrix.max(axis=1)
    # XLA rounds subnormal numbers to zero, so rows near that limit have lost their other columns.
    impossible = (best == -np.inf) if log else (best >= 0) & (best < SMALLEST_LIKELIHOOD)
    rule = "L must give every unit a positive likelihood in some column"
    hint = "" if log else f" (below {SMALLEST_LIKELIHOOD:g}, pass logarithms and log=True)"
    rules = {rule + hint: ~impossible | (weights == 0)}
    if log:
        return {"L must not be NaN or +inf": best < np.inf} | rules
    plain = (best < np.inf) & (matrix.min(axis=1) >= 0)
    return {"unless log=True, L must be finite and at least 0": plain} | rules
