"""The log-likelihood of a panel, maximised over the prior, as a function of the coefficients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import block_rows, bucket, pad, sum_blocks
from jaxeb.core.checks import namespace
from jaxeb.core.pytree import Array, length, take
from jaxeb.core.transforms import choose, loop, on_host
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.panel.coefficients import Point
from jaxeb.solvers.panel.priors import Grid, Weights, fit_independent, fit_joint, votes
from jaxeb.solvers.progress import Limits
from jaxeb.solvers.units import Mixture, Units

MAX_STEPS = 100_000
SAMPLE = 2**12
STARTS = 5


class Profile(NamedTuple):
    """`grid.mean` holds the units' means where the covariates equal `centre`."""

    panel: Any
    grid: Grid
    centre: Array
    independent: bool

    def at(self, coef: Array, near: Point) -> Point:
        """Fit the prior, starting from that of `near`."""
        return self._point(coef, self._solve(self.units(coef), near.fit.table))

    def afresh(self, coef: Array, known: Array = None) -> Point:
        """Fit the prior from cold starts, and from the variances of the table `known`."""
        units = self.units(coef)
        few = _thinned(units)
        table = on_host(votes(few, self.grid))
        if self.independent:
            fit = _best_start(lambda start: self._solve(few, start), table, known)
        else:
            fit = self._solve(few, table)
        return self._point(coef, fit if few is units else self._solve(units, fit.table))

    def units(self, coef: Array) -> Units:
        panel = self.panel.adjusted(coef, self.centre)
        counted, size = ~panel.missing(), bucket(len(panel))
        weights = pad(counted / counted.sum(), size, 0.0)
        return Units(pad(panel, size), weights, np.int64(len(panel)))

    def count(self) -> Array:  # type: ignore[override]
        return (~self.panel.missing()).sum()

    def _solve(self, units: Units, table: Array) -> Weights:
        limits = Limits(gap_tolerance(self.count()) / self.count(), MAX_STEPS)
        solve = fit_independent if self.independent else fit_joint
        return solve(units, self.grid, table, on_host(limits))

    def _point(self, coef: Array, fit: Weights) -> Point:
        gradient = coef
        if len(coef):
            gradient = on_host(_gradient(self.units(coef), self.grid, fit.table, self.centre))
        value = self.count() * fit.mean_log_density + self.panel.log_constant().sum()
        return Point(coef, value, self.count() * gradient, fit)


def _thinned(units: Units) -> Units:
    """Evenly spaced units, on which a cold start is cheap."""
    stride = length(units.weights) // SAMPLE
    if stride <= 2:
        return units
    rows, weights = take(
        (units.rows, units.weights), np.linspace(0, units.used - 1, SAMPLE, dtype=int)
    )
    return Units(rows, weights / weights.sum(), np.int64(SAMPLE))


def _best_start(solve: Callable[[Array], Weights], voted: Array, known: Array) -> Weights:
    """The starts differ in their variances: as voted, and at the votes' quartiles and top."""
    xp, means, variances = namespace(voted), voted.sum(axis=0), voted.sum(axis=1)
    levels = xp.searchsorted(xp.cumsum(variances), xp.array([0.25, 0.5, 0.75, 0.99]))
    starts = xp.vstack([variances, xp.eye(len(variances))[levels]])
    if known is not None:
        starts = xp.vstack([starts, known.sum(axis=1)])

    def try_next(state: tuple[Weights, Array]) -> tuple[Weights, Array]:
        best, index = state
        fit = solve(starts[index][:, None] * means)
        better = ~(fit.mean_log_density <= best.mean_log_density)
        return choose(better, fit, best)._replace(steps=best.steps + fit.steps), index + 1

    nothing = Weights(voted, np.float64(-np.inf), np.float64(np.inf), np.int64(0))
    return loop(lambda state: state[1] < len(starts), try_next, (nothing, np.int64(0)))[0]


@jax.jit
def _gradient(units: Units, grid: Grid, table: Array, centre: Array) -> Array:
    """The mean score with the prior held, which at the best prior is the profile's slope."""
    prior = Mixture.of(grid.atoms(), table.ravel())
    size = block_rows(len(units.weights), 32)

    def scores(part: tuple[Any, Array]) -> Array:
        rows, weights = part
        log_scale, factor = prior.density(rows)

        def add_atom(index: Array, total: Array) -> Array:
            def log_kernels(change: Array) -> Array:
                moved = rows.adjusted(change, centre)
                return jax.vmap(lambda row: row.log_kernel(take(prior.atoms, index)))(moved)

            logs, pull_back = jax.vjp(log_kernels, jnp.zeros_like(centre))
            shares = prior.masses[index] * jnp.exp(logs - log_scale) / factor
            return total + pull_back(weights * shares)[0]

        return jax.lax.fori_loop(0, prior.count, add_atom, jnp.zeros_like(centre))

    return sum_blocks(scores, (units.rows, units.weights), size, units.used)
