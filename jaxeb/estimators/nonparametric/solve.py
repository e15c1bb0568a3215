"""The mixture solver's answer for some observations, as a prior."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import head, map_rows
from jaxeb.core.findings import enforce
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.base import Data
from jaxeb.distributions.discrete import Discrete
from jaxeb.estimators.nonparametric.problem import problem_of
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.mixture import DEFAULTS, Options, Solution, maximise


def best_prior(
    data: Data,
    weights: Array,
    points: Array = None,
    count: int | None = None,
    options: Options = DEFAULTS,
) -> tuple[Discrete, Array, Convergence]:
    """The NPMLE and its log-likelihood: on `points`, on `count` of them, or with free atoms."""
    problem, atoms, centre = problem_of(data, weights, points, count, options.method)
    solution = maximise(problem, options, compress=data.can_compress())
    prior = _prior(solution, atoms, centre)
    if not is_traced(solution):
        if np.asarray(solution.convergence.status) == Status.BAD_INPUT:
            _name_impossible_units(data, weights, atoms)
        if atoms is None:
            prior = head(prior, int(np.count_nonzero(np.asarray(prior.weights))))
    return prior, solution.log_likelihood, solution.convergence


@kernel()
def _prior(solution: Solution, grid: Array | None, centre: Array) -> Discrete:
    if grid is not None:
        weights = jnp.zeros_like(grid).at[jnp.argsort(grid)].set(solution.masses)
        return Discrete.unchecked(atoms=grid, weights=weights)
    return Discrete.unchecked(atoms=solution.atoms + centre, weights=solution.masses)


def _name_impossible_units(data: Data, weights: Array, grid: Array | None) -> None:
    """Find out why valid units have no finite log-likelihood. Only failed fits pay for this."""

    def best(unit: Data) -> Array:
        if grid is None:
            return unit.log_prob(unit.theta_at(unit.peak()[0]))
        return jax.vmap(unit.log_prob)(grid).max()

    finite = jnp.isfinite(map_rows(best, data, 1 if grid is None else len(grid)))
    where = "a finite maximum within the support" if grid is None else "a finite value on the grid"
    enforce({f"the log-likelihood must have {where}": finite | data.missing() | (weights == 0)})
    raise ValueError(
        f"{type(data).__name__}.log_prob gave NaN or no maximum; check its formula and its support"
    )
