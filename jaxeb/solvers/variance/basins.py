"""The search for basins: batches of Fisher scoring runs, until new basins are unlikely."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.steps import backtrack
from jaxeb.solvers.small import bounded_step
from jaxeb.solvers.variance.box import BATCH, MAX_BATCHES, Box
from jaxeb.solvers.variance.descent import relative_size
from jaxeb.solvers.variance.profile import Objective, best_mean, expand, value_at

MAX_BASINS, MAX_STEPS, FACE_STEPS = 8, 30, 3
MAX_WORK = 2**19  # batches times units
# Relative sizes: a step that ends a run, a distance within a basin, a step that shows curvature.
SETTLED, NEAR, LOCAL = 0.03, 0.25, 0.7


class Basins(NamedTuple):
    """A point in each distinct basin, best first. An empty slot has an infinite value."""

    points: Array
    values: Array

    def found(self) -> Array:
        return (self.values < jnp.inf).sum()


class _Run(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    step: Array


def find_basins(objective: Objective, box: Box, least_batches: Array | int) -> Basins:
    size, units = len(box.floor), runner.total((objective.weights > 0).sum())
    # Single units make small basins, so few units, like many components, need more starts.
    least = 2.0 ** max(size - 3, 0) * jnp.clip((90 / units) ** 3, 1, 8)
    most = jnp.clip(MAX_WORK // units, 4, MAX_BATCHES)
    guess = _rough_guess(objective)
    guess_value = value_at(objective, guess)

    def unfinished(state: tuple[Basins, Array]) -> Array:
        found, batches = jnp.maximum(state[0].found(), 1), state[1]
        wanted = jnp.maximum(found * jnp.maximum(least, found), least_batches)
        return batches < jnp.minimum(wanted, most)

    def add_batch(state: tuple[Basins, Array]) -> tuple[Basins, Array]:
        basins, batch = state
        limit = box.limit(objective, jnp.fmin(guess_value, basins.values[0]))
        starts = jnp.asarray(box.starts(batch, limit))
        starts = starts.at[0].set(jnp.where(batch == 0, guess, starts[0]))
        ends = _score(objective, starts, box.floor, limit, FACE_STEPS * (batch % 2))
        return _merge(basins, ends, box.floor), batch + 1

    empty = Basins(jnp.zeros((MAX_BASINS, size)), jnp.full(MAX_BASINS, jnp.inf))
    first: tuple[Basins, Array] = empty, jnp.asarray(0)
    return lax.while_loop(unfinished, add_batch, first)[0]


def _rough_guess(objective: Objective) -> Array:
    """Components that share the excess variance equally."""
    size = len(objective.variance_terms)
    coef = best_mean(objective, jnp.zeros(size)).coef
    excess, sizes = objective.sums(
        lambda u: [(u.weights * (u.residual(coef) ** 2 - u.noise),), (u.weights, u.variance_terms)]
    )
    return jnp.maximum(excess, 0.0) / size / sizes


def _score(
    objective: Objective, starts: Array, floor: Array, limit: Array, face_steps: Array
) -> Basins:
    """Run from every start. For `face_steps`, each stays on its face, where basins can hide."""

    def advance(run: _Run, pinned: Array) -> _Run:
        trial = run.point + run.step
        local = expand(objective, trial, exact=False)
        # After a short step, the change in the gradient corrects the information's scale.
        ratio = run.step @ (local.gradient - run.gradient) / (run.step @ local.curvature @ run.step)
        known = (relative_size(run.step, trial, floor) < LOCAL) & ~jnp.isnan(ratio)
        metric = local.curvature * jnp.where(known, jnp.clip(ratio, 0.5, 4.0), 1.0)
        metric = jnp.where(pinned | pinned[:, None], metric * jnp.eye(len(trial)), metric)
        step = bounded_step(metric, local.gradient * ~pinned, trial)
        there = trial, local.value, local.gradient
        state, step = backtrack(local.value <= run.value, there, run[:3], step, run.step, 0.3)
        return _Run(*state, step)

    def hopeless(runs: _Run) -> Array:
        return (runs.point > limit).any(axis=1) & (runs.value > runs.value.min())

    def advance_all(state: tuple[_Run, Array, Array]) -> tuple[_Run, Array, Array]:
        runs, _, count = state
        runs = jax.vmap(advance)(runs, (starts == 0) & (count < face_steps))
        ends = runs.point + runs.step
        settled = relative_size(runs.step, runs.point, floor) < SETTLED
        joined = _near(ends, ends[jnp.argmin(runs.value)], floor)
        done = (settled | joined | hopeless(runs)).all() & (count >= face_steps)
        return runs, done, count + 1

    zeros = jnp.zeros_like(starts)
    first: tuple[_Run, Array, Array] = (
        _Run(starts, jnp.full(BATCH, jnp.inf), zeros, zeros),
        jnp.asarray(False),
        jnp.asarray(0),
    )
    runs = lax.while_loop(lambda state: ~state[1] & (state[2] < MAX_STEPS), advance_all, first)[0]
    return Basins(runs.point + runs.step, jnp.where(hopeless(runs), jnp.inf, runs.value))


def _merge(first: Basins, second: Basins, floor: Array) -> Basins:
    """The best points of both that are near no better one."""
    points, values = jax.tree.map(lambda *parts: jnp.concatenate(parts), first, second)
    index = jnp.arange(len(values))
    better = (values < values[:, None]) | ((values == values[:, None]) & (index < index[:, None]))
    beaten = (better & _near(points[:, None], points, floor)).any(axis=1)
    values = jnp.where(beaten, jnp.inf, values)
    order = jnp.argsort(values)[:MAX_BASINS]
    return Basins(points[order], values[order])


def _near(points: Array, others: Array, floor: Array) -> Array:
    return relative_size(points - others, jnp.maximum(points, others), floor) < NEAR
