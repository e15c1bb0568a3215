"""Mixing weights on a fixed grid: Frank-Wolfe outside, an interior point inside.

Each round solves exactly on a small working set: the support, the peaks of D and their neighbours.
Whatever mass lies outside the set enters as one more column, so no round can lose likelihood.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.blocks import pad
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, Pytree, length
from jaxeb.solvers.curve import NODES, Curve, nodes
from jaxeb.solvers.interior_point import COMPLEMENTARITY, interior_point
from jaxeb.solvers.matrix import matrix_of
from jaxeb.solvers.progress import Limits, Progress
from jaxeb.solvers.scan import cover, first_panels
from jaxeb.solvers.units import Mixture, Units, log_excess, slopes

SETTLED = 1e-11
PATIENCE = 20  # a fine grid needs many rounds to find the exact support, on which derivatives rest
SAFETY_MASS = 1e-30
NEAR = 0.01
SHORTFALL_PANEL = 6.0  # a small difference needs fewer digits than D, so its panels are longer


class GridSearch(Pytree):
    """The state of the search. Its methods are those of `AtomSearch`, which frees the atoms."""

    atoms: Any
    masses: Array
    active: Array
    slopes: Array
    may_interpolate: Array
    progress: Progress

    @staticmethod
    @kernel()
    def start(units: Units, grid: Any) -> "GridSearch":
        """Each unit votes for its best point, so that every unit starts with some density."""
        size, votes = length(grid), matrix_of(units, grid).votes()
        masses = votes / votes.sum()
        needed = jnp.asarray(0)
        if units.location is not None:
            # Starting near the final size of working set spares compiling the smaller ones.
            needed = jnp.minimum(jnp.sum(masses > 0), cover(units, size)[1] * 2 // 3)
        return GridSearch(
            grid, masses, masses > 0, jnp.zeros(size), jnp.asarray(True), Progress.initial(needed)
        )

    @staticmethod
    @kernel()
    def resume(units: Units, grid: Any, masses: Array) -> "GridSearch":
        """Start from the masses that fitted a nearby problem."""
        active = masses > 0
        # A stored likelihood can underflow on the whole of the old support.
        masses += 0.0 if units.matrix is None else SAFETY_MASS
        search = GridSearch(grid, masses, active, masses, jnp.asarray(False), Progress.initial(0))
        search = search._surveyed(units, 1.0)
        # A start far from the optimum may be mere votes, which a small working set thins out.
        needed = jnp.where(search.progress.excess < NEAR, active.sum() + 5, 0)
        return search.replace(progress=search.progress.needing(needed))

    def no_correction(self, size: int) -> Array:
        return np.zeros(len(self.masses))

    @kernel("size")
    def improve(
        self, units: Units, correction: Array | None, limits: Limits, size: int
    ) -> "GridSearch":
        """Run rounds until the search is done or outgrows a working set of `size`."""
        cost = jnp.ones_like(self.masses) if correction is None else 1 - correction
        return lax.while_loop(
            lambda search: search.progress.can_run(size),
            lambda search: search._round(units, cost, limits, size),
            self,
        )

    @kernel("size")
    def certify(
        self, units: Units, stand_ins: Units | None, limits: Limits, size: int
    ) -> tuple["GridSearch", Array | None]:
        """Measure the gap on `units`, and how far the stand-ins' D falls short of theirs."""
        search = self.replace(masses=self.masses / self.masses.sum())
        if stand_ins is None:
            return search._surveyed(units, 1.0), None
        approximate = matrix_of(stand_ins, self.atoms).slopes(search.masses)[0]
        shortfall, error, mean_log_density = search._shortfall(units, stand_ins, approximate)
        bounds = approximate + shortfall + error
        too_rough = jnp.any((error > limits.tolerance / 2) & (bounds > 1))
        search = search.replace(may_interpolate=self.may_interpolate & ~too_rough)
        return search._with_slopes(bounds, mean_log_density), jnp.minimum(shortfall, 0.5)

    def _shortfall(self, units: Units, stand_ins: Units, approximate: Array) -> tuple[Array, ...]:
        """How far the stand-ins' D falls short on the grid, to what error, and the real mean log g.

        The shortfall is small and smooth. Where it takes fewer nodes than the grid has points, the
        real units are evaluated only at those nodes.
        """
        grid, mixture = self.atoms, Mixture.of(self.atoms, self.masses)
        if units.location is None:
            exact, mean_log_density = slopes(units, mixture, grid, len(grid))
            return exact - approximate, jnp.zeros_like(exact), mean_log_density
        size, panels = len(grid), max(1, len(grid) // NODES)
        locations = units.rows.location_at(grid)
        edges, count = first_panels(
            stand_ins, locations.min(), locations.max(), panels, SHORTFALL_PANEL
        )
        interpolate = self.may_interpolate & (count * NODES < size)
        points = pad(units.rows.theta_at(nodes(edges)).ravel(), max(size, NODES))
        points = jnp.where(interpolate, points, pad(grid, len(points)))
        wanted = jnp.where(interpolate, count * NODES, size)

        exact, mean_log_density = slopes(units, mixture, points, wanted)
        shortfall = exact - slopes(stand_ins, mixture, points, wanted * interpolate)[0]
        curve = Curve.through(
            edges, count, shortfall[: panels * NODES].reshape(panels, NODES), units.rows.smooth
        )
        return (
            jnp.where(interpolate, curve(locations), exact[:size] - approximate),
            jnp.where(interpolate, curve.errors[curve.panel_of(locations)], 0.0),
            mean_log_density,
        )

    def _surveyed(self, units: Units, cost: Array) -> "GridSearch":
        values, mean_log_density = matrix_of(units, self.atoms).slopes(self.masses)
        return self._with_slopes(values / cost, mean_log_density)

    def _with_slopes(self, values: Array, mean_log_density: Array) -> "GridSearch":
        excess = log_excess(values.max())
        progress = self.progress.replace(mean_log_density=mean_log_density, excess=excess)
        return self.replace(slopes=values, progress=progress)

    def _round(self, units: Units, cost: Array, limits: Limits, size: int) -> "GridSearch":
        points = len(self.masses)
        chosen = jnp.sort(jnp.argsort(-self._priority(size))[: size - 1])
        outside = self.masses.at[chosen].set(0.0)
        outside_cost = outside @ cost
        lump = outside / jnp.where(outside_cost > 0, outside_cost, 1.0)
        columns = matrix_of(units, self.atoms).columns(chosen, lump)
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
