"""Successes in a known number of trials."""

from typing import Self

import jax.numpy as jnp

from jaxeb.core.places import holds_everywhere
from jaxeb.core.pytree import Array
from jaxeb.data.base import Data
from jaxeb.data.counts import is_count, log_poisson_peak, log_poisson_ratio


class BinomialData(Data):
    """`successes` ~ Binomial(trials, theta)."""

    successes: Array
    trials: Array

    support = (0.0, 1.0)
    smooth = True
    whole = ("successes", "trials")

    def rules(self) -> dict[str, Array]:
        return {
            "successes must be whole numbers, at least 0": is_count(self.successes),
            "trials must be whole numbers, at least 0": is_count(self.trials),
            "successes must be at most trials": self.successes <= self.trials,
        }

    def missing(self) -> Array:
        return super().missing() | ((self.trials == 0) & (self.successes == 0))

    def caveat(self, used: Array) -> str | None:
        if not holds_everywhere(~used | (self.trials <= 1)):
            return None
        return "with one trial per unit only the prior's mean is identified, not its shape"

    def raw(self) -> Array:
        return self.successes / self.trials

    def log_prob(self, theta: Array) -> Array:
        return self.log_kernel(theta) + self.log_constant()

    def log_kernel(self, theta: Array) -> Array:
        # A binomial is a pair of Poisson counts, given their sum.
        return log_poisson_ratio(self.successes, self.trials, theta) + log_poisson_ratio(
            self.trials - self.successes, self.trials, 1 - theta
        )

    def log_constant(self) -> Array:
        return (
            log_poisson_peak(self.successes)
            + log_poisson_peak(self.trials - self.successes)
            - log_poisson_peak(self.trials)
        )

    def peak(self) -> tuple[Array, Array]:
        return self.location_at(self.raw()), 0.5 / jnp.sqrt(self.trials)

    @staticmethod
    def theta_at(location: Array) -> Array:
        return jnp.sin(location) ** 2

    @staticmethod
    def location_at(theta: Array) -> Array:
        return jnp.arctan2(jnp.sqrt(theta), jnp.sqrt(1 - theta))

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        trials = 0.25 / width**2
        return cls.unchecked(successes=trials * cls.theta_at(location), trials=trials)
