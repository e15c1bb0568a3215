"""The Kiefer-Wolfowitz problem from end to end: compress, search, correct and certify.

The same fixed-shape kernels serve eager and traced calls. An eager call reads the sizes that they
need and picks the smallest that fit; a traced call has a fixed ladder of sizes and a fixed budget.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxeb.core import shards
from jaxeb.core.blocks import FEWEST_TO_SOLVE, bucket
from jaxeb.core.pytree import Array, is_traced, length
from jaxeb.core.transforms import loop, on_host
from jaxeb.solvers import sharded
from jaxeb.solvers.compression import coarsened_to_fit, delegates, sort_into_cells, stand_ins
from jaxeb.solvers.dense import DENSE_METHODS, check_dense_size, solve_dense
from jaxeb.solvers.fixed_grid import GridSearch
from jaxeb.solvers.free_atoms import AtomSearch
from jaxeb.solvers.matrix import with_small_matrix
from jaxeb.solvers.progress import Limits
from jaxeb.solvers.units import Units

Search: TypeAlias = GridSearch | AtomSearch

METHODS = ("auto", "frank_wolfe", *DENSE_METHODS)
SMALLEST_SET = 32
EAGER_ATOMS = 2048
COMPRESS_ABOVE = 1024
DELEGATE_ABOVE, DELEGATE_CELLS = 2**17, 0.5  # they match no moments, so their cells are smaller
CHEAP_PASS = 4096
TRACED_ROWS = 2048
TRACED_ROWS_PER_SLOT = 16
MAX_PASSES = 12
MAX_WORKING_ENTRIES = 2**27


class Passes(NamedTuple):
    search: Any
    correction: Any
    count: Array
    previous_excess: Array


def solve(
    units: Units,
    grid: Any,
    method: str,
    limits: Limits,
    sizes: list[int],
    compress: bool,
    few: Units | None,
) -> Search:
    """The finished search, on `grid` or with free atoms if it is None, certified on `units`."""

    dense = method in DENSE_METHODS
    if dense:
        check_dense_size(method, length(units.weights), sizes[0] if grid is None else length(grid))
    if dense and grid is not None:
        search = _start(units, grid, sizes)
    elif few is not None:
        few = with_small_matrix(few, grid)
        search = _correct(_start(few, grid, sizes), units, few, limits, sizes)
        if search.progress.excess > limits.tolerance:
            search = _solve_directly(search, units, grid, limits, sizes)
    elif compress and length(units.weights) > COMPRESS_ABOVE:
        search = _solve_compressed(units, grid, limits, sizes)
    elif grid is None and length(units.weights) > DELEGATE_ABOVE and not is_traced(units):
        search = _solve_compressed(units, grid, limits, sizes, by_moments=False)
    else:
        search = _solve_directly(None, units, grid, limits, sizes)
    if not dense:
        return search
    size = _size_for(search, sizes)
    if grid is None:
        check_dense_size(method, length(units.weights), size)
    search = solve_dense(search, units, limits, method, size if grid is None else None)
    return search.certify(units, None, limits, size)[0]


def _start(units: Units, grid: Any, sizes: list[int]) -> Search:
    return AtomSearch.start(units, sizes[-1]) if grid is None else GridSearch.start(units, grid)


def _solve_directly(
    search: Search | None, units: Units, grid: Any, limits: Limits, sizes: list[int]
) -> Search:
    units = with_small_matrix(units, grid)
    return _improve(search or _start(units, grid, sizes), units, None, limits, sizes)


def solve_from(masses: Array, units: Units, grid: Any, limits: Limits) -> tuple[GridSearch, Array]:
    """The finished search on a grid from a warm start, and the excess at that start."""
    search = GridSearch.resume(units, grid, masses)
    sizes = working_set_sizes(units, grid, None)
    return _improve(search, units, None, limits, sizes), search.progress.excess  # type: ignore


def working_set_sizes(units: Units, grid: Any, max_atoms: int | None) -> list[int]:
    """The ladder of working sets. Each has two slots for every atom that it can hold."""
    traced = is_traced(units)
    if max_atoms is None:
        traced_atoms = 64 if length(units.weights) <= COMPRESS_ABOVE else 128
        max_atoms = traced_atoms if traced else EAGER_ATOMS
    slots = 2 * max_atoms if grid is None else min(2 * max_atoms, length(grid) + 1)
    largest = bucket(slots, SMALLEST_SET)
    every = [SMALLEST_SET << rung for rung in range((largest // SMALLEST_SET).bit_length())]
    return sorted({SMALLEST_SET, largest}) if traced else every


def _size_for(search: Search, sizes: list[int]) -> int:
    if is_traced(search):
        return sizes[-1]
    needed = int(search.progress.needed)
    return next((size for size in sizes if size >= needed), sizes[-1])


def _fits_in_memory(units: Units, size: int) -> bool:
    entries = len(units.weights) * size
    return is_traced(units) or units.matrix is not None or entries <= MAX_WORKING_ENTRIES


def _improve(
    search: Any, units: Units, correction: Any, limits: Limits, sizes: list[int]
) -> Search:
    """Climb the ladder. Under a trace, a rung that is not needed runs no rounds."""
    traced = is_traced(search)
    for size in sizes:
        if traced or size == _size_for(search, sizes):
            if not _fits_in_memory(units, size):
                raise ValueError(
                    f"the fit needs a working set of {size:,} atoms by {len(units.weights):,} "
                    "rows, which is too large; pass a grid with fewer points"
                )
            search = search.improve(units, correction, limits, size)
            if not traced and search.progress.done:
                break
    return search


def _solve_compressed(
    units: Units, grid: Any, limits: Limits, sizes: list[int], by_moments: bool = True
) -> Search:
    rows = length(units.weights)
    if is_traced(units):
        budget = min(rows, max(TRACED_ROWS, min(rows // 8, TRACED_ROWS_PER_SLOT * sizes[-1])))
        units, cells, _, coarsened = coarsened_to_fit(units, _coarseness(rows), budget)
        few = with_small_matrix(stand_ins(units, cells, budget), grid)
        fitted = _correct(_start(few, grid, sizes), units, few, limits, sizes)
        # If coarse cells spoil the fit, a larger budget is the remedy, and the status must say so.
        return fitted.replace(progress=fitted.progress.needing(coarsened * (sizes[-1] + 1)))

    search, spread = None, shards.is_sharded(units.weights)
    for refinement in (1.0, 0.4):
        coarseness = refinement * _coarseness(rows) * (1.0 if by_moments else DELEGATE_CELLS)
        if spread:
            units, few = sharded.compressed(units, coarseness, FEWEST_TO_SOLVE)
        else:
            units, cells, points = sort_into_cells(units, coarseness)
            if (size := bucket(int(points), FEWEST_TO_SOLVE)) >= rows:
                break
            few = (stand_ins if by_moments else delegates)(units, cells, size)
        few = with_small_matrix(few, grid)
        search = _correct(search or _start(few, grid, sizes), units, few, limits, sizes)
        progress = on_host(search.progress)
        out_of_budget = progress.needed > sizes[-1] or progress.steps >= limits.max_steps
        if progress.excess <= float(limits.tolerance) or out_of_budget:
            return search
    if search is not None and (spread or not _fits_in_memory(units, _size_for(search, sizes))):
        return search
    return _solve_directly(search, units, grid, limits, sizes)


def _coarseness(rows: int) -> float:
    """Finer cells save passes, which cost more the more rows there are."""
    return (2**15 / rows) ** 0.125


def _correct(search: Search, units: Units, few: Units, limits: Limits, sizes: list[int]) -> Search:
    """Fit the stand-ins, add what they miss of the real D as a linear term, and fit them again."""

    # Where passes are cheap they go on for more digits, which make the fit a smooth function.
    aim = 1e-4 if length(units.weights) <= CHEAP_PASS else 1.0
    certify: Any = sharded.certify if shards.is_sharded(units.weights) else type(search).certify

    def one_pass(state: Passes) -> Passes:
        search = _improve(state.search, few, state.correction, limits, sizes)
        search, correction = certify(search, units, few, limits, _size_for(search, sizes))
        search = search.replace(progress=search.progress.reopened())
        return Passes(search, correction, state.count + 1, state.search.progress.excess)

    def worth_another(state: Passes) -> Array:
        progress, limit = on_host((state.search.progress, limits))
        gaining = (state.count < 3) | (progress.excess < on_host(state.previous_excess))
        affordable = (state.count < MAX_PASSES) & (progress.steps < limit.max_steps)
        fits = progress.needed <= sizes[-1]
        quick = progress.excess < on_host(state.previous_excess) / 10
        wanted = (progress.excess > limit.tolerance) | quick & (
            progress.excess > aim * limit.tolerance
        )
        return wanted & gaining & affordable & fits

    state = Passes(search, search.no_correction(_size_for(search, sizes)), 0, np.inf)
    return loop(worth_another, one_pass, state).search
