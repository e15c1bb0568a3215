"""Successes in a known number of trials, and the transform that makes them nearly normal."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_floats
from jaxeb.core.findings import enforce
from jaxeb.families.base import Data, Interface
from jaxeb.families.counts import is_count, log_poisson_peak, log_poisson_ratio


class BinomialData(Data):
    """`successes` ~ Binomial(trials, theta)."""

    successes: Array
    trials: Array

    support = (0.0, 1.0)
    smooth = True
    whole = ("successes", "trials")
    interface = Interface(
        saved_as="binomial data",
        saved_fields=("successes", "trials"),
        options=({"successes", "trials"},),
        precision=("trials", "Trials"),
    )

    def rules(self) -> dict[str, Array]:
        return {
            "successes must be whole numbers, at least 0": is_count(self.successes),
            "trials must be whole numbers, at least 0": is_count(self.trials),
            "successes must be at most trials": self.successes <= self.trials,
        }

    def missing(self) -> Array:
        return super().missing() | ((self.trials == 0) & (self.successes == 0))

    def caveat(self, used: Array) -> str | None:
        if not (~used | (self.trials <= 1)).all():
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

    def sampling_variance(self, theta: Array) -> Array:
        return theta * (1 - theta) / self.trials

    def count_divisor(self) -> Array:
        return self.trials

    def peak(self) -> tuple[Array, Array]:
        return self.location_at(self.raw()), 0.5 / xp.sqrt(self.trials)

    @staticmethod
    def theta_at(location: Array) -> Array:
        return xp.sin(location) ** 2

    @staticmethod
    def location_at(theta: Array) -> Array:
        return xp.arctan2(xp.sqrt(theta), xp.sqrt(1 - theta))

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        trials = 0.25 / width**2
        return cls.unchecked(successes=trials * cls.theta_at(location), trials=trials)


@runner.entry
def arcsine(successes: ArrayLike, trials: ArrayLike) -> Array:
    """arcsin √((successes + 1/4) / (trials + 1/2)), which estimates arcsin √p; NaN for none."""
    counts = BinomialData(successes, trials)  # type: ignore[arg-type]  # it converts them
    share = (counts.successes + 0.25) / (counts.trials + 0.5)
    values = xp.arcsin(xp.sqrt(xp.where(counts.valid() & ~counts.missing(), share, np.nan)))
    return values if np.ndim(successes) or np.ndim(trials) else values[0]


@runner.entry
def inverse_arcsine(values: ArrayLike, trials: ArrayLike | None = None) -> Array:
    """The probability sin²(value), for values clipped to [0, π/2].

    With `trials`, it undoes `arcsine`'s offsets as well, and gives back successes / trials.
    """
    values = as_floats("values", values)
    share = xp.sin(xp.clip(values, 0, np.pi / 2)) ** 2
    if trials is None:
        return share
    trials = as_floats("trials", trials)
    enforce({"trials must not be negative": ~(trials < 0)})
    return share + (share / 2 - 0.25) / xp.where(trials > 0, trials, np.nan)
