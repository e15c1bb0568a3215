"""From a family's units, or from a matrix of likelihoods, to the mixture solver's problem."""

from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, clipped, select, take
from jaxeb.core.blocks import block_rows, map_blocks
from jaxeb.core.checks import valid_weights
from jaxeb.core.pytree import Pytree, Static
from jaxeb.reduce.protocols import AnyFamily, Atoms, Family, Likelihoods
from jaxeb.reduce.rows import even_sample
from jaxeb.reduce.units import Units
from jaxeb.solvers.convergence import Flag, gap_tolerance
from jaxeb.solvers.mixture.kiefer_wolfowitz import is_reduced
from jaxeb.solvers.mixture.matrix import Stored

SPARES = 15


class Problem(Pytree):
    """Units and their grid (None for free atoms), with what turns a mean log density into nats."""

    units: Units
    grid: Atoms | None
    total_weight: Array
    mean_constant: Array
    tolerance: Array
    valid: Array
    rounding: Scalar = 0.0  # what storing the answer in the user's units may lose, per unit

    @classmethod
    def of(
        cls,
        rows: Likelihoods | None,
        weights: Array,
        constants: Scalar,
        valid: Flag | bool,
        grid: Atoms | None,
        peaks: Sequence[Array] = (),
    ) -> "Problem":
        """`constants` are the terms of each log-likelihood that its kernel leaves out."""
        total, counted = runner.total(weights.sum()), weights > 0
        units = Units.of(rows, weights / total, *peaks)
        # Weights that were scaled to sum to little should not buy a sloppier fit.
        size = xp.maximum(total, runner.total(xp.count_nonzero(counted)))
        valid = runner.lowest(valid & valid_weights(weights).all()) & (total > 0)
        mean_constant = runner.total(xp.where(counted, units.weights * constants, 0.0).sum())
        return cls(units, grid, total, mean_constant, gap_tolerance(size) / size, valid)


def problem_of(
    data: Family, weights: Scalar, points: Array | None = None, count: int | None = None
) -> tuple[Problem, Array | None, Scalar]:
    """The problem, the grid in the user's terms, and the centre that was taken off both."""
    # On a grid, peaks serve only the reduction and the choice of a first working set.
    with_peaks = (
        (points is None and count is None) or data.can_compress() or is_reduced(data, len(data))
    )
    if np.ndim(weights) == 0:
        weights = xp.where(data.missing(), 0.0, weights)
    rows = runner.placed(data), runner.placed(cast(Array, weights), 0.0)
    units, problem, points, centre = _prepare(rows, points, count, with_peaks)
    return problem.replace(units=units), points, centre


@runner.kernel("log")
def problem_of_matrix(matrix: Array, weights: Array, valid: Flag | bool, log: bool) -> Problem:
    problem = Problem.of(None, weights, 0.0, valid, jnp.arange(matrix.shape[1]))
    of_columns = Stored.of if log else Stored.of_plain
    # A large matrix is transposed far faster in blocks that fit the cache.
    stored = map_blocks(
        lambda part: of_columns(part[0].T, part[1]),
        (matrix, problem.units.weights),
        block_rows(*matrix.shape),
        len(matrix),
        axis=-1,
    )
    return problem.replace(units=problem.units.replace(matrix=stored))


def in_support(points: Array, family: Family) -> Array:
    return (xp.abs(points) < np.inf) & (points >= family.support[0]) & (points <= family.support[1])


def spanning_grid(data: Family, weights: Scalar, count: int) -> Array:
    """So many points, equally spaced over the raw estimates."""
    counted, raw = ~data.missing() & (weights > 0), runner.map_units(_raw, data)
    low, high = xp.where(counted, raw, np.inf).min(), xp.where(counted, raw, -np.inf).max()
    return clipped(xp.linspace(runner.lowest(low), runner.highest(high), count), *data.support)


@runner.routine("count", "with_peaks", per_unit=True)
def _prepare(
    rows: tuple[Family, Array], points: Array | None, count: int | None, with_peaks: bool
) -> tuple[Units, Problem, Array | None, Scalar]:
    data, weights = rows
    points = points if count is None else spanning_grid(data, weights, count)
    valid = xp.all(data.valid()) & valid_weights(weights).all()
    weights = xp.where(data.missing() | ~valid, 0.0, weights)
    data, centre = _with_spares(data, weights > 0).centred()
    constants, peaks = runner.map_units(_describe, data, Static(with_peaks))
    if points is not None:
        valid &= in_support(points, data).all()
    if points is None or data.knows_peak():
        valid &= xp.isfinite(peaks[0]).all() if peaks else True
    elif peaks:
        # Such a family may have no peak at all. Any cell will do for a unit without one.
        sound = xp.isfinite(peaks[0]) & (peaks[1] > 0) & (peaks[1] < np.inf)
        peaks = xp.where(sound, peaks[0], 0.0), xp.where(sound, peaks[1], 1.0)
    grid = None if points is None else xp.sort(points - centre)
    problem = Problem.of(data, weights, constants, valid, grid, peaks)
    if points is None:
        # Adding the centre back rounds the atoms, which costs likelihood to second order.
        assert problem.units.width is not None
        error = xp.spacing(xp.asarray(centre, float)) / 2 / problem.units.width
        problem = problem.replace(
            rounding=runner.total((problem.units.weights * error**2).sum()) / 2
        )
    return problem.units, problem.replace(units=None), points, centre


def _with_spares(data: AnyFamily, counted: Array) -> AnyFamily:
    """Rows without weight become copies of a few that have it, so that they can affect nothing."""
    if runner.known(counted.all()):
        return data
    spares = take(data, even_sample(counted, SPARES)[None])
    spares = runner.row_of_least(~xp.any(counted)[None], spares)
    return select(counted, data, take(spares, xp.positions(counted) % SPARES))


def _describe(unit: Family, with_peak: Static) -> tuple[Scalar, tuple[Array, ...]]:
    return unit.log_constant(), unit.peak() if with_peak.value else ()


def _raw(unit: Family) -> Array:
    return unit.filled().raw()
