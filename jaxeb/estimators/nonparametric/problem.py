"""From observations, on one device or on several, to the mixture solver's problem."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import shards
from jaxeb.core.blocks import FEWEST_TO_SOLVE, bucket, map_rows, pad
from jaxeb.core.checks import valid_weights
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, is_traced, select, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.estimators.nonparametric.grid import in_support, spanning_grid
from jaxeb.solvers import sharded
from jaxeb.solvers.dense import DENSE_METHODS
from jaxeb.solvers.kiefer_wolfowitz import COMPRESS_ABOVE
from jaxeb.solvers.mixture import Problem

FEW = 15


def problem_of(
    data: Data, weights: Array, points: Array = None, count: int | None = None, method: str = "auto"
) -> tuple[Problem, Array | None, Array]:
    """Sharded units stay on their devices, unless they are no more than their stand-ins."""
    if (model := shards.sharded_leaf(data)) is not None and not is_traced(weights, points):
        data, weights = shards.placed_like((data, weights), model)
        if len(data) <= COMPRESS_ABOVE:
            data, weights = shards.on_shards(_whole, (), data, weights)[1]
        elif data.can_compress() and method not in DENSE_METHODS:
            units, rest = shards.on_shards(_prepare_shard, (count,), data, weights, points)
            problem, used, atoms, centre = rest
            return problem.replace(units=units.replace(used=used)), atoms, centre
        elif shards.spans_processes(data):
            raise TypeError(
                "across processes, npmle takes normal, Poisson and binomial data, by method='auto'"
            )
        else:
            data, weights = on_host((data, weights))
    size = bucket(len(data), FEWEST_TO_SOLVE)
    return _prepare(pad(data, size), pad(weights, size, 0.0), points, count)


def sharded_stand_ins(data: Data, weights: Array) -> tuple[Data, Array]:
    """Rows and their weights, few enough for every process to have them all."""
    problem, _, centre = problem_of(
        data, weights if np.ndim(weights) else np.broadcast_to(weights, len(data))
    )
    units = problem.units
    few = (
        sharded.compressed(units, 1.0, FEWEST_TO_SOLVE)[1]
        if shards.is_sharded(units.weights)
        else on_host(units)
    )
    rows = few.rows.from_peak(few.location + centre, few.width)
    return on_host((rows, few.weights * problem.total_weight))


def _whole(*rows: Any) -> Any:
    return None, jax.tree.map(shards.gathered, rows)


def _prepare_shard(count: int | None, data: Data, weights: Array, points: Array) -> Any:
    size = bucket(len(data))
    problem, atoms, centre = _prepare(pad(data, size), pad(weights, size, 0.0), points, count)
    units, used = sharded.split(problem.units)
    return units, (problem.replace(units=None), used, atoms, centre)


@kernel("count")
def _prepare(
    data: Data, weights: Array, points: Array, count: int | None
) -> tuple[Problem, Array | None, Array]:
    """The problem for the solver, the grid in the user's terms, and the centre taken off both."""
    points = points if count is None else spanning_grid(data, weights, count)
    valid = data.valid().all() & valid_weights(weights).all()
    weights = jnp.where(data.missing() | ~valid, 0.0, weights)
    # Rows without weight become copies of a central one, so that they can affect nothing.
    data = select(weights > 0, data, _central_row(data, weights > 0))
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
        problem = problem.replace(rounding=shards.total(problem.units.weights @ error**2) / 2)
    return problem, points, centre


def _central_row(data: Data, counted: Array) -> Data:
    """The median of a few of the units that count."""
    passed = jnp.cumsum(counted, dtype=jnp.int32)
    wanted = (np.arange(FEW) + 0.5) / FEW * passed[-1]
    few = take(data, jnp.searchsorted(passed, jnp.ceil(wanted).astype(passed.dtype), method="scan"))
    middle = jnp.argsort(jax.vmap(type(data).raw)(few))[FEW // 2][None]
    return shards.row_of_least(~counted.any()[None], take(few, middle))
