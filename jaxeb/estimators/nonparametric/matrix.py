"""Mixing weights for a likelihood matrix of the user's own."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.blocks import FEWEST_TO_SOLVE, block, block_rows, bucket, pad
from jaxeb.core.checks import as_floats, as_weights, row_labels
from jaxeb.core.derivatives import held, with_derivatives
from jaxeb.core.findings import enforce
from jaxeb.core.kernels import kernel
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Static, is_traced
from jaxeb.core.transforms import Room
from jaxeb.results.mixture_fit import MixtureFit
from jaxeb.solvers.matrix import Stored
from jaxeb.solvers.mixture import Options, Problem, maximise
from jaxeb.solvers.mixture_conditions import OnColumns, OnLogColumns, room_for, support

SMALLEST_LIKELIHOOD = 1e-300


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
    inputs = options.guarded((matrix, weights))
    fit = _fit(*held(inputs), bool(log), options)
    room = room_for(fit.weights, options.max_atoms)
    return with_derivatives(fit, _rebuild, (*inputs, Static(bool(log)), room))


def _fit(matrix: Array, weights: Array, log: bool, options: Options) -> MixtureFit:
    rules = _rules(matrix, weights, log)
    enforce(rules)
    valid = functools.reduce(operator.and_, rules.values()).all()
    size = bucket(len(matrix), FEWEST_TO_SOLVE)
    problem = _prepare(pad(matrix, size), pad(weights, size, 0.0), valid, log)
    _, masses, log_likelihood, convergence = maximise(problem, options)
    if not is_traced(convergence):
        convergence.announce()
    return MixtureFit(masses, log_likelihood, convergence)


def _rebuild(inputs: tuple[Array, Array, Static, Room], fit: MixtureFit) -> dict[str, Any]:
    matrix, weights, log, room = inputs

    def fields(size: int, matrix: Array, weights: Array, solved: Array) -> dict[str, Any]:
        index, masses = support(solved, size)
        conditions = (OnLogColumns if log.value else OnColumns)(matrix[:, index], weights, masses)
        point, log_likelihood = conditions.follow()
        masses = jnp.zeros_like(solved).at[index].add(conditions.masses_at(point))
        return {"weights": masses, "log_likelihood": log_likelihood}

    return room.run(fields, matrix, weights, fit.weights)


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


@kernel("log")
def _prepare(matrix: Array, weights: Array, valid: Array, log: bool) -> Problem:
    problem = Problem.of(None, weights, 0.0, valid, jnp.arange(matrix.shape[1]))
    weights, size = problem.units.weights, block_rows(*matrix.shape)

    # A large matrix is transposed far faster in blocks that fit the cache.
    def add_block(index: Array, whole: Stored) -> Stored:
        rows, row_weights = block((matrix, weights), index, size)
        part = (Stored.of if log else Stored.of_plain)(rows.T, row_weights)
        return jax.tree.map(
            lambda a, b: lax.dynamic_update_slice_in_dim(a, b, index * size, axis=-1), whole, part
        )

    blank = Stored(jnp.zeros(matrix.shape[::-1]), weights, weights)
    stored = lax.fori_loop(0, len(matrix) // size, add_block, blank)
    return problem.replace(units=problem.units.replace(matrix=stored))
