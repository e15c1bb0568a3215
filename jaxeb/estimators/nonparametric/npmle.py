"""The nonparametric maximum likelihood estimate of a prior (Kiefer and Wolfowitz, 1956)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, head, map_rows, pad
from jaxeb.core.checks import as_weights, enforce, valid_weights
from jaxeb.core.derivatives import held, with_derivatives
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Static, is_traced, select, take
from jaxeb.data.base import Data, require_data
from jaxeb.data.panel import PanelData
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.nonparametric.derivatives import NpmleProcedure, rebuild_npmle, room_for
from jaxeb.estimators.nonparametric.grid import checked_grid, in_support
from jaxeb.estimators.review import review_units
from jaxeb.results.fit import Fit
from jaxeb.solvers.convergence import Status
from jaxeb.solvers.mixture import Options, Problem, Solution, maximise


def npmle(
    data: Data,
    grid: Any = None,
    weights: Any = None,
    method: str = "auto",
    *,
    max_steps: int = 100_000,
    max_atoms: int | None = None,
) -> Fit:
    """Fit the prior that maximises the marginal likelihood, with no assumption about its shape.

    Args:
        data: The observations, of any family.
        grid: None lets the atoms lie anywhere, and gives the maximum over all priors. An integer
            spaces that many points equally over the raw estimates. An array gives the points.
        weights: How many units each row stands for.
        method: "frank_wolfe" (which "auto" selects), "interior_point" or "em".
        max_steps: The limit on solver steps.
        max_atoms: The budget of atoms, which under jit and vmap must be fixed in advance.

    Returns:
        A fit whose `convergence.gap` bounds, in nats, what any other prior could gain.
    """
    require_data(data)
    if isinstance(data, PanelData):
        raise TypeError("a panel has a mean and a variance for each unit: use eb.panel_npmle")
    options = Options.checked(method, max_steps, max_atoms)
    weights = as_weights(weights, len(data), data.labels)
    grid = checked_grid(grid, data)
    points, count = (None, grid) if isinstance(grid, int) else (grid, None)
    procedure = NpmleProcedure(weights, points, Static(count), Static(options.max_atoms))
    inputs = options.guarded((data.guarded(), procedure))
    fit = _fit(*held(inputs), options)
    if is_traced(inputs):
        room = room_for(fit.prior.weights, options.max_atoms)
        fit = with_derivatives(fit, rebuild_npmle, (*inputs, room))
    return fit.replace(data=data, procedure=procedure)


@in_float64
def _fit(data: Data, procedure: NpmleProcedure, options: Options) -> Fit:
    weights, size = procedure.weights, bucket(len(data))
    review_units(data, weights)
    padded = procedure.replace(weights=pad(weights, size, 0.0), max_atoms=None)
    problem, atoms, centre = _prepare(pad(data, size), padded)
    solution = maximise(problem, options, compress=data.can_compress())
    prior = _prior(solution, atoms, centre)
    if not is_traced(solution):
        _review_solution(solution, data, weights, atoms)
        if atoms is None:
            prior = head(prior, int(np.count_nonzero(np.asarray(prior.weights))))
    estimate = Posterior.unchecked(prior=prior, data=data).mean
    return Fit(None, estimate, prior, solution.log_likelihood, solution.convergence, None)  # type: ignore[arg-type]


@jax.jit
def _prepare(data: Data, procedure: NpmleProcedure) -> tuple[Problem, Array | None, Array]:
    """The problem for the solver, the grid in the user's terms, and the centre taken off both."""
    weights, points = procedure.weights, procedure.grid(data)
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


def _review_solution(solution: Solution, data: Data, weights: Array, grid: Array | None) -> None:
    convergence = solution.convergence
    if np.asarray(convergence.status) == Status.BAD_INPUT:
        _name_impossible_units(data, weights, grid)
    convergence.announce()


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
