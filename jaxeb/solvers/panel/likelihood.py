"""The log-likelihood of a panel, maximised over the prior, as a function of the coefficients."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, length, pad, select, size_class, take
from jaxeb.core.blocks import block_rows, map_blocks
from jaxeb.reduce.protocols import Likelihoods
from jaxeb.reduce.rows import even_sample
from jaxeb.reduce.units import Units
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.mixture.passes import Support
from jaxeb.solvers.mixture.progress import Count, Limits
from jaxeb.solvers.panel.coefficients import Point
from jaxeb.solvers.panel.priors import Grid, Weights, fit_independent, fit_joint, votes

MAX_STEPS = 100_000
SAMPLE = 2**12
ROUGH = 100.0  # times the tolerance, to which starts are compared


class Panel(Likelihoods, Protocol):
    """Each unit's repeated observations, summarised with their covariates."""

    @property
    def covariate_mean(self) -> Array: ...

    def log_constant(self) -> Array: ...

    def __len__(self) -> int: ...

    def missing(self) -> Array: ...

    def filled(self) -> Self: ...

    def adjusted(self, coef: Array, centre: Array, /) -> Self: ...


class Profile(NamedTuple):
    """`grid.mean` holds the units' means where the covariates equal `centre`."""

    panel: Panel
    grid: Grid
    centre: Array
    independent: bool

    def at(self, coef: Array, near: Point) -> Point:
        """Fit the prior, starting from that of `near`."""
        return self._point(coef, self._solve(self.units(coef), near.fit.table))

    def afresh(self, coef: Array, known: Array | None = None) -> Point:
        """Fit the prior from cold starts, and from the variances of the table `known`."""
        units = self.units(coef)
        few = _thinned(units)
        table = votes(few, self.grid)
        steps: Count = 0
        if self.independent:
            table, _, _, steps = _best_start(lambda at: self._solve(few, at, ROUGH), table, known)
        elif few is not units:
            table, _, _, steps = self._solve(few, table)
        fit = self._solve(units, table)
        return self._point(coef, fit._replace(steps=steps + fit.steps))

    def units(self, coef: Array) -> Units:
        panel = self.panel.adjusted(coef, self.centre)
        counted, size = ~panel.missing(), size_class(len(panel))
        weights = pad(counted / counted.sum(), size, 0.0)
        return Units(pad(panel, size), weights, np.int64(len(panel)))

    def size(self) -> Array:
        return (~self.panel.missing()).sum()

    def scores(self, coef: Array, table: Array) -> tuple[Array, Array]:
        """With the prior fixed, each unit's score in its own mean, and the part of its score in the
        coefficients that comes from within it."""
        units, count = self.units(coef), len(self.panel)
        in_mean, in_squares = _slopes(units, self.grid, table)[:, :count]
        return in_mean, -2 * in_squares[:, None] * units.rows.cross[:count]

    def _solve(self, units: Units, table: Array, slack: float = 1.0) -> Weights:
        limits = Limits(slack * gap_tolerance(self.size()) / self.size(), MAX_STEPS)
        solve = fit_independent if self.independent else fit_joint
        return solve(units, self.grid, table, limits)

    def _point(self, coef: Array, fit: Weights) -> Point:
        gradient = coef
        if len(coef):
            # At the best prior, the score with that prior fixed is the profile's slope.
            in_mean, within = self.scores(coef, fit.table)
            gradient = within.sum(axis=0) - in_mean @ (self.panel.covariate_mean - self.centre)
        value = self.size() * fit.mean_log_density + self.panel.log_constant().sum()
        return Point(coef, value, gradient, fit)


def _thinned(units: Units) -> Units:
    """Evenly spaced units, on which a cold start is cheap."""
    stride = length(units.weights) // SAMPLE
    if stride <= 2:
        return units
    rows = take(units.rows, even_sample(units.weights, SAMPLE))
    return Units(rows, np.full(SAMPLE, 1 / SAMPLE), np.int64(SAMPLE))


def _best_start(solve: Callable[[Array], Weights], voted: Array, known: Array | None) -> Weights:
    """The starts differ in their variances: as voted, and at the votes' quartiles and top."""
    means, variances = voted.sum(axis=0), voted.sum(axis=1)
    levels = xp.searchsorted(xp.cumsum(variances), xp.array([0.25, 0.5, 0.75, 0.99]))
    starts = xp.vstack([variances, xp.index(np.eye(len(variances)), levels)])
    if known is not None:
        starts = xp.vstack([starts, known.sum(axis=1)])

    def try_next(state: tuple[Weights, Count]) -> tuple[Weights, Count]:
        best, index = state
        fit = solve(starts[index][:, None] * means)
        better = ~(fit.mean_log_density <= best.mean_log_density)
        return select(better, fit, best)._replace(steps=best.steps + fit.steps), index + 1

    nothing = Weights(voted, np.float64(-np.inf), np.float64(np.inf), np.int64(0))
    first: tuple[Weights, Count] = nothing, np.int64(0)
    return runner.loop(lambda state: state[1] < len(starts), try_next, first)[0]


@runner.kernel()
def _slopes(units: Units, grid: Grid, table: Array) -> Array:
    """The derivatives of each unit's log marginal in its `mean` and in its `squares`."""
    prior = Support.of(grid.atoms(), table.ravel())
    size = block_rows(len(units.weights), 32)

    def of_block(rows: Panel) -> Array:
        log_scale, factor = prior.density(rows)

        def add_atom(slot: Array, total: Array) -> Array:
            atom = take(prior.atoms, slot)
            logs, slopes = jax.vmap(jax.value_and_grad(lambda row: row.log_kernel(atom)))(rows)
            shares = prior.masses[slot] * jnp.exp(logs - log_scale) / factor
            return total + shares[:, None] * jnp.stack([slopes.mean, slopes.squares], axis=1)

        return jax.lax.fori_loop(0, prior.count, add_atom, jnp.zeros((size, 2)))

    return map_blocks(of_block, units.rows, size, units.used).T
