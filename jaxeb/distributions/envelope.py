"""The more cautious answer of two priors, question by question."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array
from jaxeb.data.base import Data
from jaxeb.distributions.base import Distribution


class Envelope(Distribution):
    """Each tail is the heavier of those of `first` and `second`, once `first` has been moved
    outward by `slack`. The mean is that of `first`, and a draw comes from either, at even odds."""

    first: Any
    second: Any
    slack: Array

    @property
    def mean(self) -> Array:
        return self.first.mean

    @property
    def sd(self) -> Array:
        return jnp.maximum(self.first.sd, self.second.sd)

    def cdf(self, value: Array) -> Array:
        other = self.second.cdf(value)
        most = jnp.maximum(self.first.cdf(value + self.slack), other)
        return jnp.clip(0.5, jnp.minimum(self.first.cdf(value - self.slack), other), most)

    def quantile(self, level: Array) -> Array:
        first, second = self.first.quantile(level), self.second.quantile(level)
        lower, upper = (
            jnp.minimum(first - self.slack, second),
            jnp.maximum(first + self.slack, second),
        )
        return jnp.where(level <= 0.5, lower, upper)

    def lfsr(self) -> Array:
        if not hasattr(self.first, "tail"):
            return jnp.maximum(self.first.lfsr(), self.second.lfsr())
        sides = jnp.array([1.0, -1.0])
        return jnp.maximum(self.first.tail(sides * self.slack, sides).min(), self.second.lfsr())

    def sample(self, key: Array, draws: int) -> Array:
        pick, *keys = jax.random.split(key, 3)
        each = [
            part.sample(key, draws)
            for part, key in zip((self.first, self.second), keys, strict=True)
        ]
        return jnp.where(jax.random.bernoulli(pick, shape=(draws,)), *each)

    def of_new_units(self, data: Data) -> Self:
        return self.replace(second=self.second.of_new_units(data))

    def split(self) -> tuple[Self, Self | None]:
        shared, own = self.first.split()
        return self.replace(first=shared), own and self.replace(first=own, second=None, slack=None)

    def condition(self, unit: Data) -> Self:
        return self.replace(first=self.first.condition(unit), second=self.second.condition(unit))

    def is_nan(self) -> Array:
        return self.first.is_nan() | self.second.is_nan()
