"""The entry to the mixture solvers: weighted rows in, a certified maximum out."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, Tree, nan_unless, pad, size_class
from jaxeb.core.checks import as_count
from jaxeb.core.findings import enforce
from jaxeb.reduce.protocols import Atoms, Family
from jaxeb.reduce.units import FEWEST_ROWS, Units
from jaxeb.solvers.convergence import Convergence, Flag, Status, gap_tolerance
from jaxeb.solvers.mixture import kiefer_wolfowitz
from jaxeb.solvers.mixture.problem import Problem, problem_of, problem_of_matrix
from jaxeb.solvers.mixture.progress import Limits, Progress


class Options(NamedTuple):
    method: str
    max_steps: int
    max_atoms: int | None

    @classmethod
    def checked(cls, method: str, max_steps: int, max_atoms: int | None) -> "Options":
        if method not in kiefer_wolfowitz.METHODS:
            names = ", ".join(map(repr, kiefer_wolfowitz.METHODS))
            raise ValueError(f"method must be one of {names}; got {method!r}")
        max_atoms = None if max_atoms is None else as_count("max_atoms", max_atoms)
        return cls(method, as_count("max_steps", max_steps), max_atoms)

    def guarded(self, inputs: Tree) -> Tree:
        if self.method != "em":
            return inputs
        reason = "EM never reaches the optimum's support, so it has no derivative; use 'auto'"
        return runner.without_derivatives(inputs, reason)


DEFAULTS = Options("auto", 100_000, None)


class Solution(NamedTuple):
    atoms: Any  # of the grid's kind, or an array if they were free
    masses: Array
    log_likelihood: Array
    convergence: Convergence


def maximise(problem: Problem, options: Options, stand_ins: Units | None = None) -> Solution:
    """The maximum likelihood mixture. It is NaN if the input is invalid or no round could run.

    Many units with peaks are reduced. Units without peaks may bring their own `stand_ins`.
    """
    limits = Limits(runner.read(problem.tolerance), options.max_steps)
    sizes = kiefer_wolfowitz.working_set_sizes(problem.units, problem.grid, options.max_atoms)

    def solve(units: Units, grid: Atoms | None, limits: Limits) -> tuple[Atoms, Array, Progress]:
        search = kiefer_wolfowitz.solve(units, grid, options.method, limits, sizes, stand_ins)
        return search.atoms(units), search.masses, search.progress

    found = runner.each_fit(solve, problem.units, problem.grid, limits)
    return _report(problem.replace(units=None, grid=None), *found, limits, sizes[-1])


def fit_atoms(
    data: Family,
    weights: Scalar,
    points: Array | None = None,
    count: int | None = None,
    options: Options = DEFAULTS,
) -> Solution:
    """The NPMLE of a family's units: on `points`, on `count` of them, or with free atoms."""
    problem, grid, centre = problem_of(data, weights, points, count)
    atoms, masses, log_likelihood, convergence = maximise(problem, options)
    _explain_bad_input(convergence, data, weights, grid)
    if grid is None:
        atoms, masses = runner.kept(masses != 0, (atoms + centre, masses))
    else:
        atoms, masses = grid, xp.unsorted(masses, xp.argsort(grid, stable=True))
    return Solution(atoms, masses, log_likelihood, convergence)


def fit_columns(
    matrix: Array,
    weights: Array,
    log: bool,
    valid: Flag | bool = np.True_,
    options: Options = DEFAULTS,
) -> Solution:
    """The best weights for the columns of a matrix of likelihoods, or of their logarithms."""
    size = size_class(len(matrix), FEWEST_ROWS)
    matrix, weights = runner.whole((matrix, weights), share=False)
    return maximise(
        problem_of_matrix(pad(matrix, size), pad(weights, size, 0.0), valid, log), options
    )


@runner.routine()
def _report(
    problem: Problem,
    atoms: Atoms,
    masses: Array,
    progress: Progress,
    limits: Limits,
    largest_set: int,
) -> Solution:
    log_likelihood = problem.total_weight * (progress.mean_log_density + problem.mean_constant)
    crowded = progress.needed > largest_set
    started = ~(crowded & (progress.steps == 0))
    valid = problem.valid & (xp.isfinite(log_likelihood) | ~started)
    gap = problem.total_weight * xp.where(started, progress.excess + problem.rounding, np.inf)
    gap = gap * nan_unless(valid)
    causes = {
        Status.BAD_INPUT: ~valid,
        Status.STEP_LIMIT: progress.steps >= limits.max_steps,
        Status.TOO_FEW_ATOMS: crowded,
    }
    convergence = Convergence.judged(
        gap <= gap_tolerance(problem.total_weight), gap, progress.steps, causes
    )
    unless_failed = nan_unless(valid & started)
    return Solution(
        atoms, masses / masses.sum() * unless_failed, log_likelihood * unless_failed, convergence
    )


@runner.inspects
def _explain_bad_input(
    convergence: Convergence, data: Family, weights: Scalar, grid: Array | None
) -> None:
    """Find out why valid units have no finite log-likelihood. Only failed fits pay for this."""
    if convergence.status != Status.BAD_INPUT:
        return
    finite = xp.isfinite(
        runner.map_units(_best_log_prob, data, grid, entries=1 if grid is None else len(grid))
    )
    where = "a finite maximum within the support" if grid is None else "a finite value on the grid"
    enforce({f"the log-likelihood must have {where}": finite | data.missing() | (weights == 0)})
    raise ValueError(
        f"{type(data).__name__}.log_prob gave NaN or no maximum; check its formula and its support"
    )


def _best_log_prob(unit: Family, grid: Array | None) -> Array:
    if grid is None:
        return unit.log_prob(unit.theta_at(unit.peak()[0]))
    return jax.vmap(unit.log_prob)(grid).max()
