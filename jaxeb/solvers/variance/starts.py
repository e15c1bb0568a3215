"""The search for basins: batches of Fisher scoring runs, until new ones are unlikely."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.pytree import Array, select
from jaxeb.solvers.small import bounded_step
from jaxeb.solvers.variance.descent import relative_size
from jaxeb.solvers.variance.profile import Objective, expand

BATCH, MAX_STARTS, MAX_BASINS, MAX_STEPS = 16, 1024, 8, 30
# Relative sizes: of a step that ends a run, and of a distance within one basin.
SETTLED, NEAR = 0.03, 0.25
ZERO_SHARE = 0.35
HELD_STEPS = 3


class Box(NamedTuple):
    """Under `floor`, a component adds less than its noise to every unit's variance. Over
    `ceiling`, it adds more than the squared response."""

    floor: Array
    ceiling: Array

    @classmethod
    def of(cls, objective: Objective) -> "Box":
        terms = objective.variance_terms
        floor = 1 / (terms / objective.noise).max(axis=1)
        ceiling = jnp.where(terms > 0, objective.response**2 / terms, 0.0).max(axis=1)
        return cls(floor, jnp.maximum(ceiling, 3 * floor))


class Basins(NamedTuple):
    """A point in each distinct basin, best first. An empty slot has an infinite value."""

    points: Array
    values: Array

    def count(self) -> Array:
        return (self.values < jnp.inf).sum()


class _Run(NamedTuple):
    point: Array
    value: Array
    step: Array
    rate: Array


def find_basins(objective: Objective, box: Box, units: Array) -> Basins:
    size = len(box.floor)
    # Small basins are made by single units, so few units and many components need more starts.
    least = BATCH * 2.0 ** max(size - 3, 0) * jnp.clip((90 / units) ** 3, 1, 8 if size > 1 else 2)

    def unfinished(state: tuple[Basins, Array]) -> Array:
        basins, batches = state
        wanted = jnp.maximum(least, BATCH * jnp.maximum(basins.count(), 1)) * basins.count()
        return (batches == 0) | (batches * BATCH < jnp.minimum(wanted, MAX_STARTS))

    def add_batch(state: tuple[Basins, Array]) -> tuple[Basins, Array]:
        basins, batches = state
        runs = _score(objective, _starts(box, batches), box.floor, HELD_STEPS * (batches % 2))
        return _merge(basins, runs, box.floor), batches + 1

    empty = Basins(jnp.zeros((MAX_BASINS, size)), jnp.full(MAX_BASINS, jnp.inf))
    return lax.while_loop(unfinished, add_batch, (empty, 0))[0]


def _starts(box: Box, batch: Array) -> Array:
    """Points spread evenly over the logarithms of the box, and over its faces at zero."""
    size = len(box.floor)
    zeros = ZERO_SHARE if size > 1 else 1 / BATCH
    height = (jnp.asarray(_even_points(size))[batch] - zeros) / (1 - zeros)
    low = box.floor / 3
    return jnp.where(height < 0, 0.0, low * (box.ceiling / low) ** height)


def _even_points(size: int) -> np.ndarray:
    """Latin hypercubes in the unit cube, one for each batch."""
    generator = np.random.default_rng(0)
    shape = (MAX_STARTS // BATCH, BATCH, size)
    return (generator.random(shape).argsort(axis=1) + generator.random(shape)) / BATCH


def _score(objective: Objective, starts: Array, floor: Array, held_steps: Array) -> Basins:
    """Run from every start. For `held_steps`, each stays on its face, where basins can hide."""

    def advance(run: _Run, held: Array) -> _Run:
        trial = run.point + run.rate * run.step
        local = expand(objective, trial)
        apart = local.information * jnp.eye(len(trial))
        metric = jnp.where(held | held[:, None], apart, local.information)
        step = bounded_step(metric, local.gradient * ~held, trial)
        taken = _Run(trial, local.value, step, jnp.minimum(1.0, 2 * run.rate))
        return select(local.value <= run.value, taken, run._replace(rate=0.3 * run.rate))

    def advance_all(state: tuple[_Run, Basins, Array, Array]) -> tuple[_Run, Basins, Array, Array]:
        runs, _, _, count = state
        runs = jax.vmap(advance)(runs, (starts == 0) & (count < held_steps))
        step = runs.rate[:, None] * runs.step
        ends, best = runs.point + step, jnp.argmin(runs.value)
        settled = relative_size(step, runs.point, floor) < SETTLED
        joined = _near(ends, ends[best], floor) & (runs.value > runs.value[best])
        done = (settled | joined | (runs.value == jnp.inf)).all() & (count >= held_steps)
        return runs, Basins(ends, runs.value), done, count + 1

    runs = _Run(starts, jnp.full(BATCH, jnp.inf), jnp.zeros_like(starts), jnp.ones(BATCH))
    return lax.while_loop(
        lambda state: ~state[2] & (state[3] < MAX_STEPS),
        advance_all,
        (runs, Basins(starts, runs.value), False, 0),
    )[1]


def _merge(first: Basins, second: Basins, floor: Array) -> Basins:
    """The best points of both that are near no better one."""
    points, values = jax.tree.map(lambda *parts: jnp.concatenate(parts), first, second)
    index = jnp.arange(len(values))
    better = (values < values[:, None]) | ((values == values[:, None]) & (index < index[:, None]))
    values = jnp.where(
        (better & _near(points[:, None], points, floor)).any(axis=1), jnp.inf, values
    )
    order = jnp.argsort(values)[:MAX_BASINS]
    return Basins(points[order], values[order])


def _near(points: Array, others: Array, floor: Array) -> Array:
    return relative_size(points - others, jnp.maximum(points, others), floor) < NEAR
