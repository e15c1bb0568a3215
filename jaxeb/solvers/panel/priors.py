"""The best joint or independent weights on a grid of means by variances.

The rows have a unit axis, and `log_kernel({"mean": …, "variance": …})` for one unit.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import runner, xp
from jaxeb.core.arrays import LOWEST_LOG, Array, Scalar, length
from jaxeb.core.blocks import block_rows, map_blocks
from jaxeb.core.fast_exp import capped_exp
from jaxeb.reduce.protocols import Likelihoods
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.fixed_grid import SAFETY_MASS
from jaxeb.solvers.mixture.kiefer_wolfowitz import solve_from
from jaxeb.solvers.mixture.matrix import Stored, matrix_of, with_small_matrix
from jaxeb.solvers.mixture.passes import log_excess, log_kernels
from jaxeb.solvers.mixture.progress import Count, Limits, Progress

MAX_SWEEPS = 300


class Grid(NamedTuple):
    mean: Array
    variance: Array

    def atoms(self) -> dict[str, Array]:
        """Every pair, with the means running fastest."""
        return {
            "mean": xp.tile(self.mean, len(self.variance)),
            "variance": xp.repeat(self.variance, len(self.mean)),
        }


class Weights(NamedTuple):
    """`table` is variances by means. `excess` is per unit, as in `Progress`."""

    table: Array
    mean_log_density: Array | float
    excess: Array | float
    steps: Count


def votes(units: Units, grid: Grid) -> Array:
    """The table in which each unit votes for its own best pair."""
    return _votes(units, grid.atoms()).reshape(len(grid.variance), -1)


def fit_joint(units: Units, grid: Grid, table: Array, limits: Limits) -> Weights:
    """The maximum over all tables, which is a convex problem."""
    atoms = grid.atoms()
    search, _ = solve_from(table.ravel(), with_small_matrix(units, atoms), atoms, limits)
    masses, progress = search.masses, search.progress
    table = _cleaned(masses).reshape(table.shape)
    return Weights(table, progress.mean_log_density, progress.excess, progress.steps)


def fit_independent(units: Units, grid: Grid, table: Array, limits: Limits) -> Weights:
    """A stationary point among product tables, by exact solves for one margin at a time.

    `excess` adds up what the margins could gain before their last solves.
    """

    def solve(free: str, masses: Array, fixed: Array) -> tuple[Array, Progress, Array | float]:
        search, before = solve_from(
            masses, _given(units, grid, fixed, free), getattr(grid, free), limits
        )
        return _cleaned(search.masses), search.progress, before

    def sweep(state: tuple[Weights, Count]) -> tuple[Weights, Count]:
        (table, _, _, steps), count = state
        means, first, before = solve("mean", table.sum(axis=0), table.sum(axis=1))
        variances, second, between = solve("variance", table.sum(axis=1), means)
        excess = before + between
        steps = steps + first.steps + second.steps
        return Weights(
            variances[:, None] * means, second.mean_log_density, excess, steps
        ), count + 1

    def unfinished(state: tuple[Weights, Count]) -> Scalar:
        return (state[1] == 0) | (
            (state[0].excess > limits.tolerance / 2) & (state[1] < MAX_SWEEPS)
        )

    start: tuple[Weights, Count] = Weights(table, np.float64(0), np.float64(0), np.int64(0)), 0
    return runner.loop(unfinished, sweep, start)[0]


@runner.kernel()
def stationarity(units: Units, grid: Grid, table: Array) -> Array:
    """The excess of a product table: what the two margins could gain, one at a time."""
    means, variances = table.sum(axis=0), table.sum(axis=1)
    of_means, of_variances = (
        log_excess(_given(units, grid, fixed, free).matrix.slopes(masses)[0].max())
        for free, masses, fixed in (("mean", means, variances), ("variance", variances, means))
    )
    return of_means + of_variances


def _cleaned(masses: Array) -> Array:
    """Without what is left of the safety mass with which a warm start begins."""
    return masses * (masses > SAFETY_MASS * 1e10) / masses.sum()


@runner.kernel()
def _votes(units: Units, atoms: dict[str, Array]) -> Array:
    return matrix_of(units, atoms).votes()


@runner.kernel("free")
def _given(units: Units, grid: Grid, fixed: Array, free: str) -> Units:
    """The units with their likelihoods on one margin's grid, and the other margin summed out."""
    other = "variance" if free == "mean" else "mean"
    points, (support, filled) = getattr(grid, free), xp.first_true(fixed > 0, len(fixed))
    size = block_rows(length(units.weights), len(points) // 4 + 1)

    def of_block(rows: Likelihoods) -> tuple[Array, Array]:
        def logs(slot: Array) -> Array:
            value = jnp.full_like(points, getattr(grid, other)[support[slot]])
            return log_kernels(rows, {free: points, other: value})

        def highest(slot: Array, top: Array) -> Array:
            return jnp.maximum(top, logs(slot))

        top = lax.fori_loop(0, filled.sum(), highest, jnp.full((len(points), size), LOWEST_LOG))
        top = top.max(axis=0)
        likelihood = lax.fori_loop(
            0,
            filled.sum(),
            lambda slot, total: total + fixed[support[slot]] * capped_exp(logs(slot) - top),
            jnp.zeros((len(points), size)),
        )
        return likelihood, top

    matrix = Stored(*map_blocks(of_block, units.rows, size, units.used, axis=-1), units.weights)
    return units.replace(rows=None, matrix=matrix)
