"""The maximum over all priors: Frank-Wolfe rounds whose atoms are free to lie anywhere.

A round solves for masses on the current atoms and the peaks of D; merges pairs
that straddle one peak; polishes by Newton's method; and scans D again.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.blocks import first_true, pad
from jaxeb.core.fast_exp import capped_exp
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, Pytree, select, take
from jaxeb.solvers.curve import Curve
from jaxeb.solvers.interior_point import interior_point
from jaxeb.solvers.matrix import Stored
from jaxeb.solvers.newton import polish
from jaxeb.solvers.progress import Limits, Progress
from jaxeb.solvers.scan import Scan, cover, first_panels, scan, slopes_at_nodes
from jaxeb.solvers.units import Mixture, Units, log_kernels

# In widths of the likelihoods that an atom serves.
MERGE_DISTANCE = 1.2
PATIENCE = 6


class AtomSearch(Pytree):
    """The state of the search, with the atoms both as theta and as `locations` on the units' axis.

    Every array has room for the largest working set, and a round touches only its first entries.
    """

    atoms: Array
    locations: Array
    masses: Array
    peaks: Array
    peak_count: Array
    edges: Array
    panel_count: Array
    progress: Progress

    @staticmethod
    @kernel("room")
    def start(units: Units, room: int) -> "AtomSearch":
        points, count = cover(units, room)
        edges, panel_count = first_panels(units, *units.span(), room)
        filled = jnp.arange(room) < count
        locations = jnp.where(filled, points, points[0])
        progress = Progress.initial(jnp.maximum(count, panel_count))
        masses = filled / filled.sum(dtype=float)
        # Before there are peaks, points between the atoms fill whatever room the first round has.
        slots, gaps = jnp.arange(room), jnp.maximum(count - 1, 1)
        fraction = jnp.array([0.5, 0.25, 0.75])[slots // gaps]
        between = locations[slots % gaps] + fraction * jnp.diff(locations)[slots % gaps]
        atoms = units.rows.theta_at(locations)
        return AtomSearch(
            atoms, locations, masses, between, 3 * (count - 1), edges, panel_count, progress
        )

    def no_correction(self, size: int) -> Curve:
        return Curve.zero(size)

    @kernel("size")
    def improve(
        self, units: Units, correction: Curve | None, limits: Limits, size: int
    ) -> "AtomSearch":
        """Run rounds until the search is done or outgrows a working set of `size`."""
        return lax.while_loop(
            lambda search: search.progress.can_run(size),
            lambda search: search._round(units, correction, limits, size),
            self,
        )

    @kernel("size")
    def certify(
        self, units: Units, stand_ins: Units | None, limits: Limits, size: int
    ) -> tuple["AtomSearch", Curve | None]:
        """Measure the gap on `units`, and how far the stand-ins' D falls short of theirs."""
        search = self.replace(masses=self.masses / self.masses.sum())
        exact, found = search._scanned(units, None, limits, size)
        if stand_ins is None:
            return exact, None
        mixture = search._mixture(size)
        approximate = slopes_at_nodes(stand_ins, mixture, found.edges, found.count)[0]
        return exact, Curve.through(found.edges, found.count, found.values - approximate)

    def _mixture(self, size: int) -> Mixture:
        return Mixture.of(self.atoms[:size], self.masses[:size])

    def _scanned(
        self, units: Units, correction: Curve | None, limits: Limits, size: int
    ) -> tuple["AtomSearch", Scan]:
        mixture, room = self._mixture(size), len(self.masses)
        edges = self.edges[: size + 1]
        found = scan(units, mixture, edges, self.panel_count, correction, limits.tolerance)
        progress = self.progress.replace(
            mean_log_density=found.mean_log_density,
            excess=found.excess,
        ).needing(jnp.maximum(mixture.count + found.peak_count, found.needed()))
        search = self.replace(
            peaks=pad(found.peaks, room),
            peak_count=found.peak_count,
            edges=pad(found.edges, room + 1),
            panel_count=found.count,
            progress=progress,
        )
        return search, found

    def _round(
        self, units: Units, correction: Curve | None, limits: Limits, size: int
    ) -> "AtomSearch":
        def cost(locations: Array) -> Array:
            if correction is None:
                return jnp.ones_like(locations)
            return 1 - jnp.minimum(correction(locations), 0.5)

        def log_columns(locations: Array) -> Array:
            theta = units.rows.theta_at(locations)
            return log_kernels(units.rows, theta) - jnp.log(cost(locations))[:, None]

        candidates, start, filled = self._candidates(size)
        atoms, masses, steps, merged_count = _solve_and_polish(
            units, log_columns, candidates, start, filled, self.progress, limits
        )
        room = len(self.masses)
        search = self.replace(
            atoms=pad(units.rows.theta_at(atoms), room),
            locations=pad(atoms, room),
            masses=pad(masses / cost(atoms), room, 0.0),
        )
        search, found = search._scanned(units, correction, limits, size)
        settled = (found.peak_count == 0) & (found.needed() <= size) & (2 * merged_count <= size)
        progress = search.progress.after_round(steps, settled, limits, PATIENCE)
        return search.replace(progress=progress.needing(2 * merged_count))

    def _candidates(self, size: int) -> tuple[Array, Array, Array]:
        """The sorted working set, its starting masses, and which of its slots are filled."""
        masses = self.masses[:size]
        points = jnp.concatenate([self.locations[:size], self.peaks[:size]])
        wanted = jnp.concatenate([masses > 0, jnp.arange(size) < self.peak_count])
        index, filled = first_true(wanted, size)
        order = jnp.argsort(points[index])
        index, filled = index[order], filled[order]
        return points[index], pad(masses, 2 * size, 0.0)[index] * filled, filled


def _solve_and_polish(
    units: Units,
    log_columns: Callable[[Array], Array],
    candidates: Array,
    start: Array,
    filled: Array,
    progress: Progress,
    limits: Limits,
) -> tuple[Array, Array, Array, Array]:
    """Sorted atoms with the support first, their masses, the steps taken, and the merged count."""
    size, steps_left, counted = len(start), limits.max_steps - progress.steps, units.weights > 0
    matrix = Stored.of(jnp.where(filled[:, None], log_columns(candidates), -jnp.inf), units.weights)
    likelihood = matrix.likelihood * filled[:, None]
    masses, steps = interior_point(
        likelihood, units.weights, units.used, start, progress.distance(), steps_left
    )
    masses = masses * filled / (masses @ filled)
    density = jnp.where(counted, masses @ likelihood, 1.0)
    log_density = matrix.log_scale + jnp.log(density)

    index, kept = first_true(masses > 0, size)
    atoms, masses = candidates[index], masses[index] * kept
    widths = _widths(units, likelihood[index] / density)
    between = capped_exp(log_columns((atoms[1:] + atoms[:-1]) / 2) - log_density) @ units.weights
    merged = _merge(atoms, masses, widths, between)
    merged_count = jnp.sum(merged[1] > 0)
    merged_atoms, merged_masses, merged_widths = take(merged, slice(size // 2))
    new_atoms, new_masses, objective, newton_steps = polish(
        log_columns, units, merged_atoms, merged_masses, merged_widths, steps_left - steps
    )
    better = (merged_count <= size // 2) & (objective >= units.weights @ log_density - 1e-12)
    atoms, masses = select(
        better, (pad(new_atoms, size), pad(new_masses, size, 0.0)), (atoms, masses)
    )
    order = jnp.argsort(jnp.where(masses > 0, atoms, jnp.inf))
    return atoms[order], masses[order], steps + newton_steps, merged_count


def _widths(units: Units, relevance: Array) -> Array:
    """For each atom, the typical width of the likelihoods that `relevance` ties to it."""
    narrowest = units.width.min()
    relevance = jnp.where(units.weights > 0, relevance, 0.0) + 1e-100
    precision = relevance @ (units.weights * (narrowest / units.width) ** 2)
    return narrowest * jnp.sqrt((relevance @ units.weights) / precision)


def _merge(atoms: Array, masses: Array, widths: Array, between: Array) -> tuple[Array, ...]:
    """Join close neighbours with D at least 1 `between` them: they stand for one atom there."""
    gaps = jnp.diff(atoms) / jnp.minimum(widths[1:], widths[:-1]) / MERGE_DISTANCE
    joined = (gaps < 1) & (between > 1 - 1e-9)
    # Where D is flat the joins form long chains, which are cut into pieces of the same length.
    along = jnp.cumsum(jnp.where(joined, gaps, 0.0))
    along -= lax.cummax(jnp.where(joined, 0.0, along))
    joined &= jnp.diff(jnp.floor(along), prepend=0.0) == 0
    leads = jnp.append(True, ~joined) & (masses > 0)
    group, first = jnp.cumsum(leads) - 1, first_true(leads, len(atoms))[0]
    offsets = atoms - atoms[first][group]
    total, moment = jax.ops.segment_sum(
        jnp.stack([masses, masses * offsets], 1), group, len(atoms)
    ).T
    return atoms[first] + moment / jnp.where(total > 0, total, 1.0), total, widths[first]
