"""The more cautious answer of two priors, question by question."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxeb.core.arrays import Array, Scalar
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution


class Envelope(Distribution):
    """Each tail is the heavier of those of `first`, with its null moved that way by any `slack`,
    and of `second`. The mean is that of `first`, and a draw comes from either, at even odds."""

    first: Any
    second: Any
    slack: Scalar | None

    @property
    def mean(self) -> Array:
        return self.first.mean

    @property
    def sd(self) -> Array:
        return jnp.maximum(self.first.sd, self.second.sd)

    def cdf(self, value: Array) -> Array:
        other = self.second.cdf(value)
        least, most = (self._toward(side).cdf(value) for side in (1.0, -1.0))
        return jnp.clip(0.5, jnp.minimum(least, other), jnp.maximum(most, other))

    def quantile(self, level: Array) -> Array:
        def at(level: Array) -> Array:
            side = jnp.where(level <= 0.5, -1.0, 1.0)
            return side * jnp.maximum(
                side * self._toward(side).quantile(level), side * self.second.quantile(level)
            )

        return jnp.vectorize(at)(level)

    def lfsr(self) -> Array:
        if self.slack is None:
            return jnp.maximum(self.first.lfsr(), self.second.lfsr())
        tails = (self._toward(-side).tail(jnp.zeros(()), side) for side in (1.0, -1.0))
        return jnp.maximum(jnp.minimum(*tails), self.second.lfsr())

    def _toward(self, side: Scalar) -> Any:
        if self.slack is None:
            return self.first
        parts = self.first.components
        return self.first.replace(
            components=parts.moved(side * self.slack * parts.point_masses()[0])
        )

    def sample(self, key: Array, draws: int) -> Array:
        pick, *keys = jax.random.split(key, 3)
        first, second = [
            part.sample(key, draws)
            for part, key in zip((self.first, self.second), keys, strict=True)
        ]
        return jnp.where(jax.random.bernoulli(pick, shape=(draws,)), first, second)

    def of_new_units(self, data: Data) -> Self:
        return self.replace(second=self.second.of_new_units(data))

    def split(self) -> tuple[Self, Self | None]:
        shared, own = self.first.split()
        return self.replace(first=shared), own and self.replace(first=own, second=None, slack=None)

    def condition(self, unit: Data) -> Self:
        return self.replace(first=self.first.condition(unit), second=self.second.condition(unit))

    def is_nan(self) -> Array:
        return self.first.is_nan() | self.second.is_nan()
