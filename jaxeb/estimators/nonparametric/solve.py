"""From observations to the mixture solver's problem, and from its answer to a prior."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, head, map_rows, pad
from jaxeb.core.checks import enforce, valid_weights
from jaxeb.core.pytree import Array, is_traced, select, take
from jaxeb.data.base import Data
from jaxeb.distributions.discrete import Discrete
from jaxeb.estimators.nonparametric.grid import in_support, spanning_grid
from jaxeb.solvers.convergence import Convergence, Status
from jaxeb.solvers.mixture import DEFAULTS, Options, Problem, Solution, maximise


def best_prior(
    data: Data,
    weights: Array,
    points: Array = None,
    count: int | None = None,
    options: Options = DEFAULTS,
) -> tuple[Discrete, Array, Convergence]:
    """The NPMLE and its log-likelihood: on `points`, on `count` of them, or with free atoms."""
    size = bucket(len(data))
    problem, atoms, centre = _prepare(pad(data, size), pad(weights, size, 0.0), points, count)
    solution = maximise(problem, options, compress=data.can_compress())
    prior = _prior(solution, atoms, centre)
    if not is_traced(solution):
        if np.asarray(solution.convergence.status) == Status.BAD_INPUT:
            _name_impossible_units(data, weights, atoms)
        if atoms is None:
            prior = head(prior, int(np.count_nonzero(np.asarray(prior.weights))))
    return prior, solution.log_likelihood, solution.convergence


@functools.partial(jax.jit, static_argnames="count")
def _prepare(
    data: Data, weights: Array, points: Array, count: int | None
) -> tuple[Problem, Array | None, Array]:
    """The problem for the solver, the grid in the user's terms, and the centre taken off both."""
    points = points if count is None else spanning_grid(data, weights, count)
    valid = data.valid().all() & valid_weights(weights).all()
    weights = jnp.where(data.missing() | ~valid, 0.0, weights)
    # Rows without weight become copies of one that has it, so that they can affect nothing.
    data = select(weights > 0, data, take(data, jnp.argmax(weights > 0)))
    rows, centre = data.centred()
    grid, peaks = None, ()
    if points is not None:
        valid &= in_support(points, data).all()
        grid = jnp.sort(points - centre)
    if points is None or data.can_compress():
        peaks = map_rows(type(rows).peak, rows, 8)
        valid &= jnp.isfinite(peaks[0]).all()
    constants = jax.vmap(type(rows).log_constant)(rows)
    problem = Problem.of(rows, weights, constants, valid, grid, peaks)
    if points is None:
        # Adding the centre back rounds the atoms, which costs likelihood to second order.
        error = jnp.spacing(jnp.asarray(centre, float)) / 2 / problem.units.width
        problem = problem.replace(rounding=problem.units.weights @ error**2 / 2)
    return problem, points, centre


@jax.jit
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
