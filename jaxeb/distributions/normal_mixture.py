"""A finite mixture of normal distributions."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr, ndtri

from jaxeb.core.pytree import Array
from jaxeb.distributions.base import Distribution
from jaxeb.distributions.discrete import Discrete

BISECTIONS = 56


class NormalMixture(Distribution):
    """`centres` holds the components' means and weights."""

    centres: Discrete
    sds: Array

    @property
    def mean(self) -> Array:
        return self.centres.mean

    @property
    def sd(self) -> Array:
        return jnp.sqrt(self.centres.sd**2 + self.centres.weights @ self.sds**2)

    def cdf(self, value: Array) -> Array:
        return ndtr((value[..., None] - self.centres.atoms) / self.sds) @ self.centres.weights

    def quantile(self, level: Array) -> Array:
        # The mixture's quantile lies among those of its components.
        own = self.centres.atoms + self.sds * ndtri(level)[..., None]

        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            below = self.cdf(middle) < level
            return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

        ends = lax.fori_loop(0, BISECTIONS, bisect, (own.min(axis=-1), own.max(axis=-1)))
        return ends[1] + 0 * self.mean

    def lfsr(self) -> Array:
        signs = jnp.array([[-1.0], [1.0]])
        return (ndtr(signs * self.centres.atoms / self.sds) @ self.centres.weights).min()

    def sample(self, key: Array, draws: int) -> Array:
        pick, noise = jax.random.split(key)
        index = jax.random.choice(pick, len(self.sds), (draws,), p=self.centres.weights)
        values = self.centres.atoms[index] + self.sds[index] * jax.random.normal(noise, (draws,))
        return values + 0 * self.mean

    def is_nan(self) -> Array:
        return self.centres.is_nan()
