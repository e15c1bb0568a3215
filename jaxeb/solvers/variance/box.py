"""The region of the components that is worth searching, and starts that cover it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core import shards
from jaxeb.core.pytree import Array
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
        floor = 1 / shards.highest((terms / objective.noise).max(axis=1))
        ceiling = jnp.where(terms > 0, objective.response**2 / terms, 0.0).max(axis=1)
        return cls(floor, jnp.maximum(shards.highest(ceiling), 3 * floor))

    def limit(self, objective: Objective, value: Array) -> Array:
        """For each component, a size past which the objective exceeds `value`, or infinity."""

        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sqrt(ends[0] * ends[1])
            beyond = jax.vmap(lower_bound, (None, 0))(objective, jnp.diag(middle)) > value
            return jnp.where(beyond, ends[0], middle), jnp.where(beyond, middle, ends[1])

        limit = lax.fori_loop(0, BISECTIONS, bisect, (self.floor, self.ceiling))[1]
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
