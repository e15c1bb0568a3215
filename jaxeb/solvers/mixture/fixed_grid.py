"""Mixing weights on a fixed grid: Frank-Wolfe outside, an interior point inside.

Each round solves exactly on a small working set: the support, the peaks of D and their neighbours.
Whatever mass lies outside the set enters as one more column, so no round can lose likelihood.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, length, pad
from jaxeb.core.pytree import Pytree
from jaxeb.reduce.protocols import Atoms
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.curve import NODES, Curve, nodes
from jaxeb.solvers.mixture.interior_point import COMPLEMENTARITY, interior_point
from jaxeb.solvers.mixture.matrix import grid_slopes, matrix_of
from jaxeb.solvers.mixture.passes import Support, log_excess, slopes
from jaxeb.solvers.mixture.progress import Count, Limits, Progress
from jaxeb.solvers.mixture.scan import cover, first_panels

SETTLED = 1e-11
PATIENCE = 20  # a fine grid needs many rounds to find the exact support, on which derivatives rest
SAFETY_MASS = 1e-30
NEAR = 0.01
SHORTFALL_PANEL = 6.0  # a small difference needs fewer digits than D, so its panels are longer


class GridSearch(Pytree):
    """The state of the search. Its methods are those of `AtomSearch`, which frees the atoms."""

    grid: Atoms
    masses: Array
    active: Array
    slopes: Array
    may_interpolate: Array
    progress: Progress

    @staticmethod
    @runner.kernel()
    def start(units: Units, grid: Atoms) -> "GridSearch":
        """Each unit votes for its best point, so that every unit starts with some density."""
        size, votes = length(grid), matrix_of(units, grid).votes()
        masses = votes / votes.sum()
        needed: Count = np.int64(0)
        if units.location is not None:
            # Starting near the final size of working set spares compiling the smaller ones.
            needed = jnp.minimum(jnp.sum(masses > 0), cover(units, size)[1] * 2 // 3)
        return GridSearch(
            grid, masses, masses > 0, jnp.zeros(size), jnp.asarray(True), Progress.initial(needed)
        )

    @staticmethod
    @runner.kernel()
    def resume(units: Units, grid: Atoms, masses: Array) -> "GridSearch":
        """Start from the masses that fitted a nearby problem."""
        active = masses > 0
        # A stored likelihood can underflow on the whole of the old support.
        masses += 0.0 if units.matrix is None else SAFETY_MASS
        search = GridSearch(grid, masses, active, masses, jnp.asarray(False), Progress.initial(0))
        search = search._surveyed(units, 1.0)
        # A start far from the optimum may be mere votes, which a small working set thins out.
        needed = jnp.where(search.progress.excess < NEAR, active.sum() + 5, 0)
        return search.replace(progress=search.progress.needing(needed))

    def atoms(self, units: Units) -> Atoms:
        return self.grid

    def no_correction(self, size: int) -> Array:
        return np.zeros(len(self.masses))

    def improve(
        self, units: Units, correction: Array | None, limits: Limits, size: int
    ) -> "GridSearch":
        """Run rounds until the search is done or outgrows a working set of `size`."""
        return self._rounds(
            units,
            1 - (self.no_correction(size) if correction is None else correction),
            limits,
            size,
        )

    @runner.kernel("size", quick=True)
    def _rounds(self, units: Units, cost: Array, limits: Limits, size: int) -> "GridSearch":
        return lax.while_loop(
            lambda search: search.progress.can_run(size),
            lambda search: search._round(units, cost, limits, size),
            self,
        )

    @runner.routine("size")
    def certify(
        self, units: Units, stand_ins: Units | None, limits: Limits, size: int
    ) -> tuple["GridSearch", Array | None]:
        """Measure the gap on `units`, and how far the stand-ins' D falls short of theirs."""
        search = self.replace(masses=self.masses / self.masses.sum())
        if stand_ins is None:
            return search._surveyed(units, 1.0), None
        approximate = grid_slopes(stand_ins, self.grid, search.masses)[0]
        shortfall, error, mean_log_density = search._shortfall(units, stand_ins, approximate)
        bounds = approximate + shortfall + error
        too_rough = xp.any((error > limits.tolerance / 2) & (bounds > 1))
        search = search.replace(may_interpolate=self.may_interpolate & ~too_rough)
        return search._with_slopes(bounds, mean_log_density), xp.minimum(shortfall, 0.5)

    def _shortfall(self, units: Units, stand_ins: Units, approximate: Array) -> tuple[Array, ...]:
        """How far the stand-ins' D falls short on the grid, to what error, and the real mean log g.

        The shortfall is small and smooth. Where it takes fewer nodes than the grid has points, the
        real units are evaluated only at those nodes.
        """
        grid, support = self.grid, Support.of(self.grid, self.masses)
        if units.location is None:
            exact, mean_log_density = runner.total(slopes(units, support, grid, length(grid)))
            return exact - approximate, xp.zeros_like(exact), mean_log_density
        assert not isinstance(grid, dict | Pytree)  # units with peaks have one parameter
        size, panels = len(grid), max(1, len(grid) // NODES)
        locations = units.rows.location_at(grid)
        edges, count = first_panels(
            stand_ins, locations.min(), locations.max(), panels, SHORTFALL_PANEL
        )
        interpolate = self.may_interpolate & (count * NODES < size)
        points = pad(units.rows.theta_at(nodes(edges)).ravel(), max(size, NODES))
        points = xp.where(interpolate, points, pad(grid, len(points)))
        wanted = xp.where(interpolate, count * NODES, size)

        exact, mean_log_density = runner.total(slopes(units, support, points, wanted))
        shortfall = exact - slopes(stand_ins, support, points, wanted * interpolate)[0]
        curve = Curve.through(
            edges, count, shortfall[: panels * NODES].reshape(panels, NODES), units.rows.smooth
        )
        return (
            xp.where(interpolate, curve(locations), exact[:size] - approximate),
            xp.where(interpolate, xp.index(curve.errors, curve.panel_of(locations)), 0.0),
            mean_log_density,
        )

    def _surveyed(self, units: Units, cost: Array | float) -> "GridSearch":
        values, mean_log_density = grid_slopes(units, self.grid, self.masses)
        return self._with_slopes(values / cost, mean_log_density)

    def _with_slopes(self, values: Array, mean_log_density: Array) -> "GridSearch":
        excess = log_excess(values.max())
        progress = self.progress.replace(mean_log_density=mean_log_density, excess=excess)
        return self.replace(slopes=values, progress=progress)

    def _round(self, units: Units, cost: Array, limits: Limits, size: int) -> "GridSearch":
        points = len(self.masses)
        chosen = jnp.sort(jnp.argsort(-self._priority(size))[: size - 1])
        outside = jnp.asarray(self.masses).at[chosen].set(0.0)
        outside_cost = outside @ cost
        lump = outside / jnp.where(outside_cost > 0, outside_cost, 1.0)
        columns = matrix_of(units, self.grid).columns(chosen, lump)
        solved, steps = interior_point(
            columns / jnp.append(cost[chosen], 1.0)[:, None],
            units.weights,
            units.used,
            jnp.append((self.masses * cost)[chosen], outside_cost),
            self.progress.distance(),
            limits.max_steps - self.progress.steps,
            # A working set that is about to be replaced is not worth the last digits.
            jnp.maximum(1e-9 * self.progress.distance(), COMPLEMENTARITY),
        )
        masses = (solved[-1] * lump).at[chosen].set(solved[:-1] / cost[chosen])
        active = jnp.zeros(points, bool).at[chosen].set(solved[:-1] > 0)
        search = self.replace(masses=masses, active=active)._surveyed(units, cost)
        settled = search.progress.excess <= SETTLED
        progress = search.progress.after_round(steps, settled, limits, PATIENCE)
        needed = jnp.minimum(active.sum() * 9 // 8 + 5, points + 1)
        return search.replace(progress=progress.needing(needed))

    def _priority(self, size: int) -> Array:
        """The support first, then the peaks of D above 1, then the points nearest to either."""
        # The first support is the votes, which are thinned evenly if they do not fit.
        slots, count = size - 2, self.active.sum()
        group = (jnp.cumsum(self.active) - 1) * slots // jnp.maximum(count - 1, slots)
        active = self.active & (jnp.diff(group, prepend=-1) > 0)
        rising = self.slopes > 1 + SETTLED / 2
        walled = jnp.pad(self.slopes, 1)
        peak = rising & (self.slopes > walled[:-2]) & (self.slopes >= walled[2:])
        index, marked = jnp.arange(len(peak), dtype=float), peak | active
        before = lax.cummax(jnp.where(marked, index, -jnp.inf))
        after = lax.cummin(jnp.where(marked, index, jnp.inf), reverse=True)
        distance = jnp.minimum(index - before, after - index)
        height = self.slopes / (1 + self.slopes)
        return jnp.where(active, 2.0, height - distance * jnp.where(rising, 1.0, 1.5))
