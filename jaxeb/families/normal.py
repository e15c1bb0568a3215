"""Estimates with known standard errors."""

import math
from typing import Never, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array
from jaxeb.core.findings import enforce
from jaxeb.core.sums import central_value
from jaxeb.families.base import Data, Interface


class NormalData(Data):
    """`estimate` ~ N(theta, se²). Give either `se` or `var`, as one number or one per unit."""

    estimate: Array
    se: Array

    smooth, normal_nodes = True, 1
    interface = Interface(
        saved_as="normal data",
        saved_fields=("estimate", "se"),
        options=({"estimate", "se"}, {"estimate", "var"}),
        precision=("se", "Standard error"),
    )

    @runner.constructor
    def __init__(
        self,
        estimate: ArrayLike,
        *unnamed: Never,
        se: ArrayLike | None = None,
        var: ArrayLike | None = None,
    ) -> None:
        if unnamed:
            raise TypeError("name the second argument: se= (standard errors) or var= (variances)")
        if (se is None) == (var is None):
            raise ValueError("give exactly one of se= (standard errors) and var= (variances)")
        name, spread = ("se", se) if var is None else ("var", var)
        self._set_fields({"estimate": estimate, name: spread})
        values = runner.values_of(self)
        enforce(values.rules(name), unless=values.missing)
        if var is not None:
            vars(self)["se"] = xp.copysign(xp.sqrt(abs(self.se)), self.se)

    def rules(self, spread_name: str = "se") -> dict[str, Array]:
        return {
            "estimate must be finite": xp.abs(self.estimate) < np.inf,
            f"{spread_name} must be positive": self.se > 0,
        }

    def missing(self) -> Array:
        return super().missing() | (self.se == np.inf)

    def raw(self) -> Array:
        return self.estimate

    def log_prob(self, theta: Array) -> Array:
        return self.log_kernel(theta) + self.log_constant()

    def log_kernel(self, theta: Array) -> Array:
        return -0.5 * ((self.estimate - theta) / self.se) ** 2

    def log_constant(self) -> Array:
        return -xp.log(self.se) - 0.5 * math.log(2 * math.pi)

    def peak(self) -> tuple[Array, Array]:
        return self.estimate, self.se

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        return cls.unchecked(estimate=location, se=width)

    def centred(self) -> tuple[Self, Array]:
        centre = central_value(self.estimate)
        return self.replace(estimate=self.estimate - centre), centre

    def sampling_variance(self, theta: Array) -> Array:
        return self.se**2
