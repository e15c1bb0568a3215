"""The optimality conditions of a panel's prior and coefficients, and Newton's method on them."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, pad, select, size_class, take
from jaxeb.core.blocks import sum_rows
from jaxeb.core.pytree import Static
from jaxeb.core.steps import backtrack
from jaxeb.solvers.convergence import Flag
from jaxeb.solvers.mixture.conditions import TRACED_SUPPORT, OnGrid, support
from jaxeb.solvers.panel.coefficients import Point
from jaxeb.solvers.panel.likelihood import Panel, Profile
from jaxeb.solvers.panel.priors import Grid

MAX_POLISHES = 10
POLISHED = 1e-11  # nats. The step that gains this leaves an error of about its square
ROUNDING = 1e-10  # nats per unit

# The point, the rate, whether it is polished, and the steps so far.
_Polishing: TypeAlias = tuple[Point, Array | float, Flag, Array | np.int64]


class OnPairs(OnGrid):
    """`rows` is a panel. `places` are the positions of `atoms` in the flattened table.

    A joint prior has one mass for each pair. Independent priors have those of `split` means and
    then those of the variances.
    """

    coef: Array
    centre: Array
    places: Array
    split: Static

    @classmethod
    def of(cls, size: int, profile: Profile, coef: Array, table: Array) -> "OnPairs":
        split = None
        masses: Array
        if profile.independent:
            split = min(size, table.shape[1])
            columns, of_means = support(table.sum(axis=0), split)
            rows, of_variances = support(table.sum(axis=1), min(size // 2, len(table)))
            places = (rows[:, None] * table.shape[1] + columns).ravel()
            masses = jnp.append(of_means, of_variances)
        else:
            places, masses = support(table.ravel(), size)
        panel, atoms = profile.panel, take(profile.grid.atoms(), places)
        problem = panel.filled(), 1.0 * ~panel.missing(), masses, atoms
        return cls(*problem, jax.lax.stop_gradient(coef), profile.centre, places, Static(split))

    def headroom(self) -> Array:
        return jnp.append(super().headroom(), jnp.full(len(self.coef), jnp.inf))

    def coef_at(self, point: Array) -> Array:
        return self.coef + point[len(self.masses) :]

    def masses_at(self, point: Array) -> Array:
        return self._of_pairs(point[: len(self.masses)])

    def table_at(self, point: Array, shape: tuple[int, ...]) -> Array:
        return jnp.zeros(np.prod(shape)).at[self.places].add(self.masses_at(point)).reshape(shape)

    def objective(self, point: Array) -> Array:
        return self._objective(*jnp.split(point, [len(self.masses)]))

    def residual(self, point: Array) -> Array:
        return jax.grad(self.objective)(point)

    def expansion(self, point: Array) -> tuple[Array, Array]:
        # With the masses apart, their many directions share one matrix of likelihoods.
        parts = jnp.split(point, [len(self.masses)])
        slope, in_masses = _with_jacobian(jax.grad(self._objective), *parts)
        if not len(self.coef):
            return slope, in_masses
        slopes = jax.grad(lambda change, growth: self._objective(growth, change), (1, 0))
        slope, in_coef = _with_jacobian(lambda *at: jnp.hstack(slopes(*at)), *parts[::-1])
        return slope, jnp.hstack([jnp.vstack([in_masses, in_coef[: len(in_masses)].T]), in_coef])

    def _of_pairs(self, growth: Array) -> Array:
        masses, split = self.masses * (1 + growth), self.split.value
        return (
            masses
            if split is None
            else jnp.outer(jnp.asarray(masses[split:]), jnp.asarray(masses[:split])).ravel()
        )

    def _objective(self, growth: Array, change: Array) -> Array:
        masses, coef = self._of_pairs(growth), self.coef + change

        def of_block(rows: Panel, weights: Array) -> Array:
            likelihoods, log_scale = self.likelihoods(growth, rows.adjusted(coef, self.centre))
            return -weights @ (log_scale + jnp.log(masses @ likelihoods))

        total = sum_rows(of_block, self.rows, self.weights, len(masses))
        return total + self.weights.sum() * (self.masses @ growth)


def _with_jacobian(function: Callable[..., Array], *arguments: Array) -> tuple[Array, Array]:
    return jax.jacfwd(lambda *at: (function(*at),) * 2, has_aux=True)(*arguments)[::-1]


def capacity_for(table: Array, independent: bool) -> runner.Capacity:
    used = runner.values_of(table) > 0
    needed = used.sum()
    if independent:
        needed = xp.maximum(used.any(axis=0).sum(), 2 * used.any(axis=1).sum())
    return runner.Capacity.of(needed, TRACED_SUPPORT // (1 + independent), smallest=32)


def polish(profile: Profile, top: Point, covariance: Array) -> Point:
    """The last digits, which alternating solves and a secant method would take long to reach."""
    panel = pad(profile.panel, size_class(len(profile.panel)), 0.0)
    problem = panel, profile.grid, profile.centre, Static(profile.independent)

    def advance(state: _Polishing) -> _Polishing:
        here, rate, _, count = state
        table = here.fit.table
        moved = capacity_for(table, profile.independent).run(_newton, problem, here.coef, table)
        concave = moved[2] >= 0
        # Between the profile's ripples it is not concave, and the steps go uphill and grow.
        uphill = here.coef + covariance @ here.gradient, table
        coef, target = select(concave, moved[:2], uphill)
        share = xp.where(concave, xp.minimum(rate, 1.0), rate)
        start = here.fit._replace(table=table + share * (target - table))
        there = profile.at(here.coef + share * (coef - here.coef), here._replace(fit=start))
        there = there._replace(fit=there.fit._replace(steps=here.fit.steps + there.fit.steps))
        better = there.value >= here.value - ROUNDING * profile.size()
        point, rate = backtrack(better, there, here, xp.where(concave, 1.0, 3 * share), share)
        return point, rate, concave & (moved[2] < POLISHED), count + 1

    start: _Polishing = top, np.float64(1), np.False_, np.int64(0)
    return runner.loop(lambda state: ~state[2] & (state[3] < MAX_POLISHES), advance, start)[0]


@runner.kernel("size")
def _newton(
    size: int, problem: tuple[Panel, Grid, Array, Static], coef: Array, table: Array
) -> tuple[Array, Array, Array]:
    """The coefficients and the table after one step, and the predicted gain."""
    panel, grid, centre, independent = problem
    conditions = OnPairs.of(
        size, Profile(panel, Grid(*grid), centre, independent.value), coef, table
    )
    headroom = conditions.headroom()
    step, gain, _ = conditions.newton_step(jnp.zeros_like(headroom), headroom)
    moved = conditions.table_at(step, table.shape)
    return conditions.coef_at(step), moved / moved.sum(), gain
