"""The maximum over all priors: Frank-Wolfe rounds whose atoms are free to lie anywhere.

A round solves for masses on the current atoms and the peaks of D; merges pairs
that straddle one peak; polishes by Newton's method; and scans D again.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, pad, select
from jaxeb.core.fast_exp import capped_exp
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.curve import Curve
from jaxeb.solvers.mixture.interior_point import interior_point
from jaxeb.solvers.mixture.matrix import Stored
from jaxeb.solvers.mixture.newton import polish
from jaxeb.solvers.mixture.passes import Support, log_kernels
from jaxeb.solvers.mixture.progress import Limits, Progress
from jaxeb.solvers.mixture.scan import Scan, cost_of, cover, first_panels, scan, slopes_at_nodes

# In widths of the likelihoods that an atom serves.
MERGE_DISTANCE = 1.2
PATIENCE = 6
# Up to so many units by atoms, passing a round's parts through the host would take as long as the
# round. Past it, parts are better, because they compile sooner and share more.
SHORT_ROUND = 2**15


class AtomSearch(Pytree):
    """The state of the search, with the atoms as `locations` on the units' axis.

    Every array has slots for the largest working set, and a round touches only its first entries.
    """

    locations: Array
    masses: Array
    peaks: Array
    peak_count: Array
    edges: Array
    panel_count: Array
    progress: Progress

    @staticmethod
    @runner.routine("slots")
    def start(units: Units, slots: int) -> "AtomSearch":
        points, count = cover(units, slots)
        assert units.span is not None
        edges, panel_count = first_panels(units, *units.span, slots)
        filled = np.arange(slots) < count
        locations = xp.where(filled, points, points[0])
        # Before there are peaks, points between the atoms fill the spare slots of the first round.
        gaps = locations[1:] - locations[:-1]
        trials = locations[:-1] + np.array([[0.5], [0.25], [0.75]]) * gaps
        between = trials.ravel()[xp.first_true(xp.concatenate([filled[1:]] * 3), slots)[0]]
        progress = Progress.initial(xp.maximum(count, panel_count))
        masses = filled / filled.sum(dtype=float)
        return AtomSearch(locations, masses, between, 3 * (count - 1), edges, panel_count, progress)

    def atoms(self, units: Units) -> Array:
        return units.rows.theta_at(self.locations)

    def no_correction(self, size: int) -> Curve:
        return Curve.zero(size)

    def improve(
        self, units: Units, correction: Curve | None, limits: Limits, size: int
    ) -> "AtomSearch":
        """Run rounds until the search is done or outgrows a working set of `size`."""
        # With a correction of zero, direct and reduced problems share their programs.
        problem = _Corrected(units, (correction or Curve.zero(size)).lengthened(size))
        short = len(units.weights) * size <= SHORT_ROUND
        return (_as_one_program if short else _in_parts)(self, problem, limits, size)

    @runner.routine("size")
    def certify(
        self, units: Units, stand_ins: Units | None, limits: Limits, size: int
    ) -> tuple["AtomSearch", Curve | None]:
        """Measure the gap on `units`, and how far the stand-ins' D falls short of theirs."""
        search = self.replace(masses=self.masses / self.masses.sum())
        exact, found = search._scanned(units, None, limits, size)
        if stand_ins is None:
            return exact, None
        approximate = slopes_at_nodes(
            stand_ins, search._support(units, size), found.edges, found.count
        )[0]
        return exact, Curve.through(found.edges, found.count, found.values - approximate)

    def _support(self, units: Units, size: int) -> Support:
        return Support.of(units.rows.theta_at(self.locations[:size]), self.masses[:size])

    def _scanned(
        self, units: Units, correction: Curve | None, limits: Limits, size: int
    ) -> tuple["AtomSearch", Scan]:
        support, slots = self._support(units, size), len(self.masses)
        found = scan(
            units, support, self.edges[: size + 1], self.panel_count, correction, limits.tolerance
        )
        progress = self.progress.replace(
            mean_log_density=found.mean_log_density, excess=found.excess
        )
        search = self.replace(
            peaks=pad(found.peaks, slots),
            peak_count=found.peak_count,
            edges=pad(found.edges, slots + 1),
            panel_count=found.count,
            progress=progress.needing(xp.maximum(support.count + found.peak_count, found.needed())),
        )
        return search, found

    def _rounds(self, problem: "_Corrected", limits: Limits, size: int) -> "AtomSearch":
        return runner.loop(
            lambda search: search.progress.can_run(size),
            lambda search: search._round(problem, limits, size),
            self,
        )

    def _round(self, problem: "_Corrected", limits: Limits, size: int) -> "AtomSearch":
        units, correction = problem
        steps_left = limits.max_steps - self.progress.steps
        solved = _solve(problem, *self._candidates(size), self.progress.distance(), steps_left)
        merged = _merge(solved.atoms, solved.masses, solved.widths, solved.between)
        merged_count = xp.count_nonzero(merged[1] > 0)
        atoms, masses, widths = (each[: size // 2] for each in merged)
        *polished, objective, steps = _polish(
            problem, atoms, masses, widths, steps_left - solved.steps
        )
        better = (merged_count <= size // 2) & (objective >= solved.objective - 1e-12)
        atoms, masses = select(
            better, (pad(polished[0], size), pad(polished[1], size, 0.0)), solved[:2]
        )
        order, slots = (
            xp.argsort(xp.where(masses > 0, atoms, np.inf), stable=True),
            len(self.masses),
        )
        atoms, masses = atoms[order], masses[order]
        masses = masses / cost_of(correction, atoms)

        search = self.replace(locations=pad(atoms, slots), masses=pad(masses, slots, 0.0))
        search, found = search._scanned(units, correction, limits, size)
        settled = (found.peak_count == 0) & (found.needed() <= size) & (2 * merged_count <= size)
        progress = search.progress.after_round(solved.steps + steps, settled, limits, PATIENCE)
        return search.replace(progress=progress.needing(2 * merged_count))

    def _candidates(self, size: int) -> tuple[Array, Array, Array]:
        """The sorted working set, its starting masses, and which of its slots are filled."""
        masses = self.masses[:size]
        points = xp.concatenate([self.locations[:size], self.peaks[:size]])
        wanted = xp.concatenate([masses > 0, np.arange(size) < self.peak_count])
        index, filled = xp.first_true(wanted, size)
        order = xp.argsort(points[index], stable=True)
        index, filled = index[order], filled[order]
        return points[index], pad(masses, 2 * size, 0.0)[index] * filled, filled


_as_one_program = runner.kernel("size", quick=True)(AtomSearch._rounds)
_in_parts = runner.routine("size")(AtomSearch._rounds)


class _Corrected(NamedTuple):
    units: Units
    correction: Curve

    def log_columns(self, locations: Array) -> Array:
        """The log-likelihoods of a unit's worth of mass at each location, atoms by units."""
        rows, costs = self.units.rows, cost_of(self.correction, locations)
        return log_kernels(rows, rows.theta_at(locations)) - jnp.log(costs)[:, None]


class _Solved(NamedTuple):
    """Sorted atoms with the support first. `between` is D halfway to each one's neighbour."""

    atoms: Array
    masses: Array
    widths: Array
    between: Array
    objective: Array
    steps: Array


@runner.kernel(quick=True)
def _solve(
    problem: _Corrected,
    candidates: Array,
    start: Array,
    filled: Array,
    distance: Array,
    max_steps: Scalar,
) -> _Solved:
    units = problem.units
    matrix = Stored.of(
        jnp.where(filled[:, None], problem.log_columns(candidates), -jnp.inf), units.weights
    )
    likelihood = matrix.likelihood * filled[:, None]
    masses, steps = interior_point(
        likelihood, units.weights, units.used, start, distance, max_steps
    )
    masses = masses * filled / (masses @ filled)
    density = jnp.where(units.weights > 0, masses @ likelihood, 1.0)
    log_density = matrix.log_scale + jnp.log(density)

    index, kept = xp.first_true(masses > 0, len(start))
    atoms, widths = candidates[index], _widths(units, likelihood / density)[index]
    between = (
        capped_exp(problem.log_columns((atoms[1:] + atoms[:-1]) / 2) - log_density) @ units.weights
    )
    return _Solved(atoms, masses[index] * kept, widths, between, units.weights @ log_density, steps)


@runner.kernel(quick=True)
def _polish(
    problem: _Corrected, atoms: Array, masses: Array, widths: Array, max_steps: Scalar
) -> tuple[Array, Array, Array, Array]:
    return polish(problem.log_columns, problem.units, atoms, masses, widths, max_steps)


def _widths(units: Units, relevance: Array) -> Array:
    """For each atom, the typical width of the likelihoods that `relevance` ties to it."""
    assert units.width is not None
    narrowest = units.width.min()
    relevance = jnp.where(units.weights > 0, relevance, 0.0) + 1e-100
    precision = relevance @ (units.weights * (narrowest / units.width) ** 2)
    return narrowest * jnp.sqrt((relevance @ units.weights) / precision)


def _merge(atoms: Array, masses: Array, widths: Array, between: Array) -> tuple[Array, ...]:
    """Join close neighbours with D at least 1 `between` them: they stand for one atom there."""
    gaps = (atoms[1:] - atoms[:-1]) / xp.minimum(widths[1:], widths[:-1]) / MERGE_DISTANCE
    joined = (gaps < 1) & (between > 1 - 1e-9)
    # Where D is flat the joins form long chains, which are cut into pieces of the same length.
    along = xp.cumsum(xp.where(joined, gaps, 0.0))
    piece = xp.concatenate([np.zeros(1), xp.floor(along - xp.cummax(xp.where(joined, 0.0, along)))])
    leads = xp.concatenate([np.ones(1, bool), ~joined | (piece[1:] != piece[:-1])]) & (masses > 0)
    group, first = xp.maximum(xp.cumsum(leads) - 1, 0), xp.first_true(leads, len(atoms))[0]
    total = xp.group_sums(masses, group, len(atoms))
    moment = xp.group_sums(masses * (atoms - atoms[first][group]), group, len(atoms))
    return atoms[first] + moment / xp.where(total > 0, total, 1.0), total, widths[first]
