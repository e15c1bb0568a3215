"""The NPMLE and a matrix's mixing weights, rebuilt from their supports as smooth functions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.checks import namespace
from jaxeb.core.derivatives import held
from jaxeb.core.pytree import Array, Static
from jaxeb.core.transforms import at_size, on_host
from jaxeb.data.base import Data
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.posterior import Posterior
from jaxeb.results.fit import Fit, MixtureFit
from jaxeb.results.procedure import Procedure
from jaxeb.solvers import implicit
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.mixture_conditions import (
    TRACED_SUPPORT,
    OnColumns,
    OnFreeAtoms,
    OnGrid,
    OnLogColumns,
    OnSupport,
    support,
    support_sizes,
)

# An atom that sits on a kink of the likelihood is not stationary, but it comes close.
SLACK_WITH_KINKS = 1e-10


class NpmleProcedure(Procedure):
    """`points` is a user's grid, and `count` the size of one that spans the data."""

    weights: Array
    points: Array
    count: Static
    max_atoms: Static

    def grid(self, data: Data) -> Array:
        if self.count.value is None:
            return self.points
        return spanning_grid(data, self.weights, self.count.value)

    def frequencies(self) -> Array:
        return self.weights

    def feedback(self, fit: Fit) -> Array:
        return _on_support(_feedback, fit.prior.weights, self.max_atoms, fit.data, self, fit.prior)


def spanning_grid(data: Data, weights: Array, count: int) -> Array:
    counted = ~data.missing() & (weights > 0)
    raw = jax.vmap(type(data).raw)(data.harmless())
    low, high = jnp.where(counted, raw, jnp.inf).min(), jnp.where(counted, raw, -jnp.inf).max()
    return jnp.clip(jnp.linspace(low, high, count), *data.support)


def rebuild_npmle(inputs: tuple[Data, NpmleProcedure], fit: Fit) -> dict[str, Any]:
    return _on_support(_npmle_fields, fit.prior.weights, inputs[1].max_atoms, *inputs, fit.prior)


def rebuild_mixture(inputs: tuple[Any, ...], fit: MixtureFit) -> dict[str, Any]:
    *problem, max_atoms = inputs
    return _on_support(_mixture_fields, fit.weights, max_atoms, *problem, fit.weights)


def _on_support(function: Any, masses: Array, max_atoms: Static, *inputs: Any) -> Any:
    masses = on_host(held(masses))
    count = namespace(masses).count_nonzero(masses)
    most = min(len(masses), max(TRACED_SUPPORT, 2 * (max_atoms.value or 0)))
    return at_size(function, count, support_sizes(count, most), *inputs)


def _solve(conditions: OnSupport, free: Array, slack: Array = None) -> tuple[Array, Array]:
    """The point and the log-likelihood."""
    slack = gap_tolerance(conditions.weights.sum()) if slack is None else slack
    point = implicit.solution(conditions, jnp.zeros(len(free)), free, slack)
    return point, -implicit.minimum(conditions, point)


def _follow(
    size: int, data: Data, procedure: NpmleProcedure, prior: Discrete
) -> tuple[Array, Discrete, Array]:
    """Where the support lies in `prior`, the prior on it, and the log-likelihood."""
    index, masses = support(prior.weights, size)
    problem = data.harmless(), jnp.where(data.missing(), 0.0, procedure.weights), masses
    conditions: OnGrid
    if (grid := procedure.grid(data)) is not None:
        conditions = OnGrid(*problem, grid[index])
        point, log_likelihood = _solve(conditions, masses > 0)
    else:
        atoms = jax.lax.stop_gradient(prior.atoms)[index]
        conditions = OnFreeAtoms(*problem, atoms)
        inside = (masses > 0) & (atoms > data.support[0]) & (atoms < data.support[1])
        slack = None if data.smooth else SLACK_WITH_KINKS
        point, log_likelihood = _solve(conditions, jnp.append(masses > 0, inside), slack)
        # On a kink even the log-likelihood's slope is wrong, so it shares the point's NaN.
        log_likelihood += 0.0 if data.smooth else 0 * point.sum()
    moved = prior.replace(atoms=conditions.atoms_at(point), weights=conditions.masses_at(point))
    return index, moved, log_likelihood


@functools.partial(jax.jit, static_argnums=0)
def _npmle_fields(
    size: int, data: Data, procedure: NpmleProcedure, prior: Discrete
) -> dict[str, Any]:
    index, moved, log_likelihood = _follow(size, data, procedure, prior)
    blank, atoms = jnp.zeros_like(prior.weights), procedure.grid(data)
    if atoms is None:
        atoms = blank.at[index].add(jnp.where(moved.weights > 0, moved.atoms, 0.0))
    return {
        "prior": prior.replace(atoms=atoms, weights=blank.at[index].add(moved.weights)),
        "log_likelihood": log_likelihood,
        "estimate": Posterior.unchecked(prior=moved, data=data).mean,
    }


@functools.partial(jax.jit, static_argnums=0)
def _feedback(size: int, data: Data, procedure: NpmleProcedure, prior: Discrete) -> Array:
    def parameters(x: Array) -> Array:
        moved = _follow(size, data.replace(estimate=x), procedure, prior)[1]
        return jnp.append(moved.atoms, moved.weights)

    def estimates(parameters: Array) -> Array:
        moved = prior.replace(atoms=parameters[:size], weights=parameters[size:])
        return Posterior.unchecked(prior=moved, data=data).mean

    return implicit.own_slopes(parameters, estimates, data.estimate)  # type: ignore[attr-defined]


@functools.partial(jax.jit, static_argnums=0)
def _mixture_fields(
    size: int, matrix: Array, weights: Array, log: Static, solved: Array
) -> dict[str, Any]:
    index, masses = support(solved, size)
    conditions = (OnLogColumns if log.value else OnColumns)(matrix[:, index], weights, masses)
    point, log_likelihood = _solve(conditions, masses > 0)
    masses = jnp.zeros_like(solved).at[index].add(conditions.masses_at(point))
    return {"weights": masses, "log_likelihood": log_likelihood}
