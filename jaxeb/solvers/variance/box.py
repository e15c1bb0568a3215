"""The region of the components that is worth searching, and starts that cover it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.steps import bisect
from jaxeb.solvers.variance.profile import Objective, lower_bound

BATCH, MAX_BATCHES = 16, 64
BISECTIONS = 4
ZERO_SHARE = 0.35


class Box(NamedTuple):
    """Under `floor`, a component adds less than its noise to every unit's variance. Over
    `ceiling`, it adds more than the squared response."""

    floor: Array
    ceiling: Array

    @classmethod
    def of(cls, objective: Objective) -> "Box":
        terms = jnp.stack([row * (objective.weights > 0) for row in objective.variance_terms])
        floor = 1 / runner.highest((terms / objective.noise).max(axis=1))
        ceiling = jnp.where(terms > 0, objective.response**2 / terms, 0.0).max(axis=1)
        return cls(floor, jnp.maximum(runner.highest(ceiling), 3 * floor))

    def limit(self, objective: Objective, value: Array) -> Array:
        """For each component, a size past which the objective exceeds `value`, or infinity."""

        def is_beyond(sizes: Array) -> Array:
            return jax.vmap(lower_bound, (None, 0))(objective, jnp.diag(sizes)) > value

        limit = bisect(
            is_beyond, (self.floor, self.ceiling), BISECTIONS, lambda a, b: jnp.sqrt(a * b)
        )[1]
        return jnp.where(limit < self.ceiling, limit, jnp.inf)

    def starts(self, batch: Array, limit: Array) -> Array:
        """Points spread evenly over the logarithms of the box, and over its faces at zero."""
        shares = jnp.asarray(_latin_hypercubes(len(self.floor)))[batch]
        height = (shares - ZERO_SHARE) / (1 - ZERO_SHARE)
        low, high = self.floor / 3, jnp.minimum(self.ceiling, limit)
        return jnp.where(height < 0, 0.0, low * (high / low) ** height)


def _latin_hypercubes(size: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    shape = (MAX_BATCHES, BATCH, size)
    return (generator.random(shape).argsort(axis=1) + generator.random(shape)) / BATCH
