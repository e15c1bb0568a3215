"""The entry to the mixture solvers: weighted rows in, a certified maximum out."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxeb.core import shards
from jaxeb.core.checks import as_count, valid_weights
from jaxeb.core.derivatives import without_derivatives
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, Pytree, Tree
from jaxeb.core.transforms import one_at_a_time
from jaxeb.solvers import kiefer_wolfowitz
from jaxeb.solvers.convergence import Convergence, Status, gap_tolerance
from jaxeb.solvers.progress import Limits
from jaxeb.solvers.units import Units


class Options(NamedTuple):
    method: str
    max_steps: int
    max_atoms: int | None

    @classmethod
    def checked(cls, method: Any, max_steps: Any, max_atoms: Any) -> "Options":
        if method not in kiefer_wolfowitz.METHODS:
            names = ", ".join(map(repr, kiefer_wolfowitz.METHODS))
            raise ValueError(f"method must be one of {names}; got {method!r}")
        max_atoms = None if max_atoms is None else as_count("max_atoms", max_atoms)
        return cls(method, as_count("max_steps", max_steps), max_atoms)

    def guarded(self, inputs: Tree) -> Tree:
        if self.method != "em":
            return inputs
        reason = "EM never reaches the optimum's support, so it has no derivative; use 'auto'"
        return without_derivatives(inputs, reason)


DEFAULTS = Options("auto", 100_000, None)


class Problem(Pytree):
    """Units and their grid (None for free atoms), with what turns a mean log density into nats."""

    units: Units
    grid: Any
    total_weight: Array
    mean_constant: Array
    tolerance: Array
    valid: Array
    rounding: Array = 0.0  # what storing the answer in the user's units may lose, per unit

    @classmethod
    def of(
        cls, rows: Any, weights: Array, constants: Array, valid: Array, grid: Any, peaks: Any = ()
    ) -> "Problem":
        """`constants` are the terms of each log-likelihood that its kernel leaves out."""
        total, counted = shards.total(weights.sum()), weights > 0
        used = jnp.max(jnp.where(counted, jnp.arange(1, len(weights) + 1), 0))
        units = Units(rows, weights / total, used, *peaks)
        # Weights that were scaled to sum to little should not buy a sloppier fit.
        size = jnp.maximum(total, shards.total(counted.sum()))
        valid = shards.lowest(valid & valid_weights(weights).all()) & (total > 0)
        mean_constant = shards.total(jnp.sum(jnp.where(counted, units.weights * constants, 0.0)))
        return cls(units, grid, total, mean_constant, gap_tolerance(size) / size, valid)


class Solution(NamedTuple):
    atoms: Any
    masses: Array
    log_likelihood: Array
    convergence: Convergence


def maximise(
    problem: Problem, options: Options, compress: bool = False, stand_ins: Units | None = None
) -> Solution:
    """The maximum likelihood mixture. It is NaN if the input is invalid or no round could run.

    `compress` makes stand-ins from the units' peaks. Units without peaks may bring their own.
    """
    limits = Limits(problem.tolerance, options.max_steps)
    sizes = kiefer_wolfowitz.working_set_sizes(problem.units, problem.grid, options.max_atoms)

    def solve(units: Units, grid: Any, limits: Limits) -> Any:
        return kiefer_wolfowitz.solve(
            units, grid, options.method, limits, sizes, compress, stand_ins
        )

    search = one_at_a_time(solve, problem.units, problem.grid, limits)
    return _report(problem.replace(units=None, grid=None), search, limits, sizes[-1])


@kernel()
def _report(problem: Problem, search: Any, limits: Limits, largest_set: Array) -> Solution:
    progress = search.progress
    log_likelihood = problem.total_weight * (progress.mean_log_density + problem.mean_constant)
    crowded = progress.needed > largest_set
    started = ~(crowded & (progress.steps == 0))
    valid = problem.valid & (jnp.isfinite(log_likelihood) | ~started)
    poison = jnp.where(valid & started, 1.0, jnp.nan)
    gap = problem.total_weight * jnp.where(started, progress.excess + problem.rounding, jnp.inf)
    gap *= jnp.where(valid, 1.0, jnp.nan)
    converged = gap <= gap_tolerance(problem.total_weight)
    status = jnp.select(
        [converged, ~valid, progress.steps >= limits.max_steps, crowded],
        [Status.CONVERGED, Status.BAD_INPUT, Status.STEP_LIMIT, Status.TOO_FEW_ATOMS],
        Status.STALLED,
    )
    convergence = Convergence(converged, gap, progress.steps, status)
    masses = search.masses / search.masses.sum() * poison
    return Solution(search.atoms, masses, log_likelihood * poison, convergence)
