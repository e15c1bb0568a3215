"""The NPMLE, rebuilt from its support as a smooth function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, head
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.priors.discrete import Discrete
from jaxeb.results.fit import Fit
from jaxeb.results.procedure import Smoothing
from jaxeb.solvers import implicit
from jaxeb.solvers.mixture.conditions import OnFreeAtoms, OnGrid, capacity_for, support
from jaxeb.solvers.mixture.problem import spanning_grid

# An atom that sits on a kink of the likelihood is not stationary, but it comes close.
SLACK_WITH_KINKS = 1e-10


class NpmleProcedure(Smoothing):
    """`points` is a user's grid, and `count` the size of one that spans the data."""

    points: Array | None
    count: Static
    max_atoms: Static
    method: Static

    def grid(self, data: Data) -> Array | None:
        if self.count.value is None:
            return self.points
        return spanning_grid(data, self.weights, self.count.value)

    def feedback(self, fit: Fit) -> Array:
        # Padded atoms and units have no weight, and change nothing.
        data, weights = runner.padded((fit.data, self.weights), np.nan, fine=True)
        prior = fit.prior if self.points is not None or self.count.value else fit.prior.compact()
        capacity = capacity_for(prior.weights, self.max_atoms.value)
        return head(
            capacity.run(_feedback, data, self.replace(weights=weights), prior), len(fit.data)
        )


def rebuild_npmle(inputs: tuple[Data, NpmleProcedure, runner.Capacity], fit: Fit) -> dict[str, Any]:
    data, procedure, capacity = inputs
    return capacity.run(_npmle_fields, data, procedure, fit.prior)


def _follow(
    size: int, data: Data, procedure: NpmleProcedure, prior: Discrete
) -> tuple[Array, OnGrid, Array, Array]:
    """Where the support lies in `prior`, the conditions, their point, and the log-likelihood."""
    index, masses = support(prior.weights, size)
    problem = data.filled(), jnp.where(data.missing(), 0.0, procedure.weights), masses
    if (grid := procedure.grid(data)) is not None:
        conditions = OnGrid(*problem, grid[index])
    else:
        conditions = OnFreeAtoms(*problem, jax.lax.stop_gradient(prior.atoms)[index])
    kinked = grid is None and not data.smooth
    point, log_likelihood = conditions.follow(SLACK_WITH_KINKS if kinked else None)
    # On a kink even the log-likelihood's slope is wrong, so it shares the point's NaN.
    return index, conditions, point, log_likelihood + (0 * point.sum() if kinked else 0.0)


def _npmle_fields(
    size: int, data: Data, procedure: NpmleProcedure, prior: Discrete
) -> dict[str, Any]:
    index, conditions, point, log_likelihood = _follow(size, data, procedure, prior)
    atoms, masses = conditions.atoms_at(point), conditions.masses_at(point)
    blank, grid = jnp.zeros_like(prior.weights), procedure.grid(data)
    if grid is None:
        grid = blank.at[index].add(jnp.where(masses > 0, atoms, 0.0))
    return {
        "prior": prior.replace(atoms=grid, weights=blank.at[index].add(masses)),
        "log_likelihood": log_likelihood,
        "estimate": conditions.posterior_means(point, atoms, data.missing()),
    }


@runner.kernel("size")
def _feedback(size: int, data: NormalData, procedure: NpmleProcedure, prior: Discrete) -> Array:
    def parameters(x: Array) -> Array:
        _, conditions, point, _ = _follow(size, data.replace(estimate=x), procedure, prior)
        return jnp.append(conditions.masses_at(point), conditions.atoms_at(point))

    def estimates(parameters: Array) -> Array:
        masses, atoms = jnp.split(parameters, 2)
        fixed_prior = OnGrid(data.filled(), jnp.zeros(0), masses, atoms)
        return fixed_prior.posterior_means(jnp.zeros(size), atoms, data.missing())

    return implicit.own_slopes(parameters, estimates, data.estimate)
