"""The Kiefer-Wolfowitz problem from end to end: reduce, search, correct and certify.

Working sets come in a ladder of sizes. An eager call climbs to the smallest that fits; a trace has
two rungs, of which the larger runs only if it is needed.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, length, size_class
from jaxeb.reduce.cells import reduce
from jaxeb.reduce.protocols import Atoms, Family
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.dense import DENSE_METHODS, Search, check_dense_size, solve_dense
from jaxeb.solvers.mixture.fixed_grid import GridSearch
from jaxeb.solvers.mixture.free_atoms import AtomSearch
from jaxeb.solvers.mixture.matrix import with_small_matrix
from jaxeb.solvers.mixture.progress import Limits

METHODS = ("auto", "frank_wolfe", *DENSE_METHODS)
SMALLEST_SET = 32
EAGER_ATOMS = 2048
# Stand-ins that are real units match no moments, so they take more passes, and pay off later.
REDUCE_ABOVE, REDUCE_ANY_ABOVE = 1024, 4096
CHEAP_PASS = 4096
TRACED_ROWS = 2048
TRACED_ROWS_PER_SLOT = 16
MAX_PASSES = 12
MAX_WORKING_ENTRIES = 2**27


class Passes(NamedTuple):
    search: Search
    correction: Any  # of the kind that `search.no_correction` makes
    count: Scalar  # type: ignore[assignment]
    previous_excess: Scalar


def solve(
    units: Units,
    grid: Atoms | None,
    method: str,
    limits: Limits,
    sizes: list[int],
    stand_ins: Units | None,
) -> Search:
    """The finished search, on `grid` or with free atoms if it is None, certified on `units`."""
    dense, rows = method in DENSE_METHODS, len(units.weights)
    if dense:
        check_dense_size(method, rows, sizes[0] if grid is None else length(grid))
        units = units.in_one_piece()
    if dense and grid is not None:
        search = _start(_with_sure_peaks(units, grid), grid, sizes)
    elif stand_ins is not None:
        search = _correct(None, units, stand_ins, grid, limits, sizes)
        if not _is_final(search, limits, sizes):
            search = _solve_directly(search, units, grid, limits, sizes)
    elif units.location is not None and is_reduced(units.rows, rows):
        search = _solve_reduced(units, grid, limits, sizes)
    else:
        search = _solve_directly(None, units, grid, limits, sizes)
    if not dense:
        return search
    size = _size_for(search, sizes)
    if grid is None:
        check_dense_size(method, rows, size)
    search = solve_dense(search, units, limits, method, size if grid is None else None)
    return search.certify(units, None, limits, size)[0]


def is_reduced(family: Family, rows: int) -> bool:
    return rows > (REDUCE_ABOVE if family.can_compress() else REDUCE_ANY_ABOVE)


def solve_from(
    masses: Array, units: Units, grid: Atoms, limits: Limits
) -> tuple[GridSearch, Array | float]:
    """The finished search on a grid from a warm start, and the excess at that start."""
    search = GridSearch.resume(units, grid, masses)
    sizes = working_set_sizes(units, grid, None)
    return _improve(search, units, None, limits, sizes), search.progress.excess


def working_set_sizes(units: Units, grid: Atoms | None, max_atoms: int | None) -> list[int]:
    """The ladder of working sets. Each has two slots for every atom that it can hold."""
    inputs, few = (units, grid), len(units.weights) <= REDUCE_ABOVE
    max_atoms = max_atoms or runner.budget(inputs, eager=EAGER_ATOMS, traced=64 if few else 128)
    slots = 2 * max_atoms if grid is None else min(2 * max_atoms, length(grid) + 1)
    largest = size_class(slots, SMALLEST_SET)
    every = [SMALLEST_SET << rung for rung in range((largest // SMALLEST_SET).bit_length())]
    return runner.budget(inputs, eager=every, traced=sorted({SMALLEST_SET, largest}))


def _start(units: Units, grid: Atoms | None, sizes: list[int]) -> Search:
    return AtomSearch.start(units, sizes[-1]) if grid is None else GridSearch.start(units, grid)


def _with_sure_peaks(units: Units, grid: Atoms | None) -> Units:
    """On a grid, a likelihood may have several peaks, unless its family says where the one is."""
    sure = grid is None or units.location is None or units.rows.knows_peak()
    return units if sure else units.without_peaks()


def _solve_directly(
    search: Search | None, units: Units, grid: Atoms | None, limits: Limits, sizes: list[int]
) -> Search:
    units = with_small_matrix(_with_sure_peaks(units, grid).in_one_piece(), grid)
    return _improve(search or _start(units, grid, sizes), units, None, limits, sizes)


def _size_for(search: Search, sizes: list[int]) -> int:
    return runner.rungs(sizes, search.progress.needed)[-1]


def _fits_in_memory(units: Units, size: int) -> bool:
    most = runner.budget(units, eager=MAX_WORKING_ENTRIES, traced=np.inf)
    return units.matrix is not None or size_class(len(units.weights)) * size <= most


def _improve(search: Any, units: Units, correction: Any, limits: Limits, sizes: list[int]) -> Any:
    """Climb the ladder. Under a trace, a rung that is not needed runs no rounds."""
    progress = runner.read(search.progress)
    for size in sizes:
        if size not in runner.rungs(sizes, progress.needed):
            continue
        if not _fits_in_memory(units, size):
            raise ValueError(
                f"the fit needs a working set of {size:,} atoms by {len(units.weights):,} "
                "rows, which is too large; pass a grid with fewer points"
            )
        search = search.improve(units, correction, limits, size)
        if runner.known((progress := runner.read(search.progress)).done):
            break
    return search.replace(progress=progress)


def _solve_reduced(units: Units, grid: Atoms | None, limits: Limits, sizes: list[int]) -> Search:
    """If the passes stall, finer cells are tried, and then the real units."""
    rows = size_class(len(units.weights))
    capacity = max(TRACED_ROWS, min(rows // 8, TRACED_ROWS_PER_SLOT * sizes[-1]))
    budget = runner.budget(units, eager=rows, traced=min(rows, capacity))
    search: Search | None = None
    for refinement in runner.budget(units, eager=(1.0, 0.4), traced=(1.0,)):
        # Finer cells save passes, which cost more the more rows there are.
        stand_ins, units, coarsened, _ = reduce(units, budget, refinement * (2**15 / rows) ** 0.125)
        if len(stand_ins.weights) >= rows:
            return _solve_directly(search, units, grid, limits, sizes)
        search = _correct(search, units, stand_ins, grid, limits, sizes)
        if runner.known(_is_final(search, limits, sizes)):
            return search
    # A trace would compile and allocate the last resort every time, which only real units as
    # stand-ins need often enough.
    assert search is not None
    resort = runner.budget(units, eager=True, traced=not units.rows.can_compress())
    if resort and _fits_in_memory(units, _size_for(search, sizes)):
        # A real unit may be impossible under a fit to the others, so such a fit is no start.
        start = search if units.rows.can_compress() else None
        # Nor does it show what the real units need: kinks between its stand-ins use up panels.
        done = _is_final(
            search.replace(progress=search.progress.replace(needed=np.int64(0))), limits, sizes
        )
        return runner.unless(
            done, lambda _: _solve_directly(start, units, grid, limits, sizes), search
        )
    # If coarse cells spoil the fit, a larger budget is the remedy, and the status must say so.
    return search.replace(progress=search.progress.needing(coarsened * (sizes[-1] + 1)))


def _is_final(search: Search, limits: Limits, sizes: list[int]) -> Scalar:
    progress = search.progress
    spent = (progress.needed > sizes[-1]) | (progress.steps >= limits.max_steps)
    return (progress.excess <= limits.tolerance) | spent


def _correct(
    search: Search | None,
    units: Units,
    stand_ins: Units,
    grid: Atoms | None,
    limits: Limits,
    sizes: list[int],
) -> Search:
    """Fit the stand-ins, add what they miss of the real D as a linear term, and fit them again."""
    units, stand_ins = (
        _with_sure_peaks(units, grid),
        with_small_matrix(_with_sure_peaks(stand_ins, grid), grid),
    )
    search = search or _start(stand_ins, grid, sizes)
    # Where passes are cheap they go on for more digits, which make the fit a smooth function.
    aim = limits.tolerance * (1e-4 if len(units.weights) <= CHEAP_PASS else 1.0)

    def one_pass(state: Passes) -> Passes:
        search = _improve(state.search, stand_ins, state.correction, limits, sizes)
        search, correction = search.certify(units, stand_ins, limits, _size_for(search, sizes))
        search = search.replace(progress=runner.read(search.progress).reopened())
        return Passes(search, correction, state.count + 1, state.search.progress.excess)

    def worth_another(state: Passes) -> Scalar:
        progress = state.search.progress
        gaining = (state.count < 3) | (progress.excess < state.previous_excess)
        affordable = (state.count < MAX_PASSES) & (progress.steps < limits.max_steps)
        quick = progress.excess < state.previous_excess / 10
        wanted = (progress.excess > limits.tolerance) | quick & (progress.excess > aim)
        return wanted & gaining & affordable & (progress.needed <= sizes[-1])

    search = search.replace(progress=runner.read(search.progress))
    start = Passes(
        search, search.no_correction(_size_for(search, sizes)), np.int64(0), np.float64(np.inf)
    )
    return runner.loop(worth_another, one_pass, start).search
