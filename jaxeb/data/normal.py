"""Estimates with known standard errors."""

import math
from typing import Any, Never, Self

import jax.numpy as jnp
import numpy as np

from jaxeb.core import shards
from jaxeb.core.derivatives import held
from jaxeb.core.findings import enforce
from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array
from jaxeb.data.base import Data, require_data


class NormalData(Data):
    """`estimate` ~ N(theta, se²). Give either `se` or `var`, as one number or one per unit."""

    estimate: Array
    se: Array

    smooth = True

    def __init__(self, estimate: Any, *unnamed: Never, se: Any = None, var: Any = None) -> None:
        if unnamed:
            raise TypeError("name the second argument: se= (standard errors) or var= (variances)")
        if (se is None) == (var is None):
            raise ValueError("give exactly one of se= (standard errors) and var= (variances)")
        name, spread = ("se", se) if var is None else ("var", var)
        self._set_fields({"estimate": estimate, name: spread})
        values = held(self)
        enforce(values.rules(name), unless=values.missing)
        if var is not None:
            xp = namespace(self.se)
            vars(self)["se"] = xp.copysign(xp.sqrt(abs(self.se)), self.se)

    def rules(self, spread_name: str = "se") -> dict[str, Array]:
        return {
            "estimate must be finite": abs(self.estimate) < np.inf,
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
        return -jnp.log(self.se) - 0.5 * math.log(2 * math.pi)

    def peak(self) -> tuple[Array, Array]:
        return self.estimate, self.se

    @classmethod
    def from_peak(cls, location: Array, width: Array) -> Self:
        return cls.unchecked(estimate=location, se=width)

    def centred(self) -> tuple[Self, Array]:
        # Any central value protects the digits, so the median of a few units will do.
        few = jnp.sort(shards.gathered(self.estimate[:: max(1, len(self) // 32)]))
        centre = few[len(few) // 2]
        return self.replace(estimate=self.estimate - centre), centre


def is_normal(data: Data) -> bool:
    """A subclass with a likelihood of its own is not."""
    return type(data).log_prob is NormalData.log_prob


def require_normal(data: Any, user: str) -> None:
    require_data(data)
    if not is_normal(data):
        raise TypeError(
            f"{user} needs eb.NormalData; got {type(data).__name__}. eb.npmle takes any family"
        )
