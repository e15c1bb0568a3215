"""Counts of events over a known exposure."""

from typing import Self

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.families.base import Data, Interface
from jaxeb.families.counts import is_count, log_poisson_peak, log_poisson_ratio


class PoissonData(Data):
    """`counts` ~ Poisson(theta × exposure), so theta is a rate per unit of exposure."""

    counts: Array
    exposure: Array = 1.0  # type: ignore[assignment]  # the constructor makes it a column

    support = (0.0, np.inf)
    smooth = True
    whole = ("counts",)
    interface = Interface(
        saved_as="poisson data",
        saved_fields=("counts", "exposure"),
        options=({"counts"},),
        more_options=frozenset({"exposure"}),
        precision=("exposure", "Exposure"),
    )

    def rules(self) -> dict[str, Array]:
        return {
            "counts must be whole numbers, at least 0": is_count(self.counts),
            "exposure must be finite and positive (or 0 with a count of 0)": (
                (self.exposure > 0) & (self.exposure < np.inf)
            ),
        }

    def missing(self) -> Array:
        return super().missing() | ((self.exposure == 0) & (self.counts == 0))

    def raw(self) -> Array:
        return self.counts / self.exposure

    def log_prob(self, theta: Array) -> Array:
        return self.log_kernel(theta) + self.log_constant()

    def log_kernel(self, theta: Array) -> Array:
        return log_poisson_ratio(self.counts, self.exposure, theta)

    def log_constant(self) -> Array:
        return log_poisson_peak(self.counts)

    def sampling_variance(self, theta: Array) -> Array:
        return theta / self.exposure

    def count_divisor(self) -> Array:
        return self.exposure

    def peak(self) -> tuple[Array, Array]:
        return self.location_at(self.raw()), 0.5 / xp.sqrt(self.exposure)

    @staticmethod
    def theta_at(location: Array) -> Array:
        return location**2

    @staticmethod
    def location_at(theta: Array) -> Array:
        return xp.sqrt(theta)

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        return cls.unchecked(counts=(0.5 * location / width) ** 2, exposure=0.25 / width**2)
