"""Estimates whose standard errors were estimated too."""

from typing import Never, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, nan_unless
from jaxeb.families.base import Data, Interface
from jaxeb.families.normal import NormalData

NODES = 40
MOST_FREEDOM = 1e9  # past which a t distribution is a normal one, to rounding


class StudentData(Data):
    """(`estimate` - theta) / `se` has Student's t distribution on `df` degrees of freedom."""

    estimate: Array
    se: Array
    df: Array

    smooth, normal_nodes = True, NODES
    interface = Interface(
        saved_as="student data",
        saved_fields=("estimate", "se", "df"),
        options=({"estimate", "se", "df"},),
        precision=("se", "Standard error"),
    )

    @runner.constructor
    def __init__(self, estimate: ArrayLike, *unnamed: Never, se: ArrayLike, df: ArrayLike) -> None:
        if unnamed:
            raise TypeError("name the other arguments: se= and df=")
        self._set_fields({"estimate": estimate, "se": se, "df": df})
        self._check()

    def rules(self) -> dict[str, Array]:
        return self.as_normal().rules() | {"df must be at least 1": self.df >= 1}

    def missing(self) -> Array:
        return super().missing() | (self.se == np.inf)

    def raw(self) -> Array:
        return self.estimate

    def log_prob(self, theta: Array) -> Array:
        return self.log_kernel(theta) + self.log_constant()

    def log_kernel(self, theta: Array) -> Array:
        df = jnp.minimum(self.df, MOST_FREEDOM)
        return -(df + 1) / 2 * jnp.log1p(((self.estimate - theta) / self.se) ** 2 / df)

    def log_constant(self) -> Array:
        half = jnp.minimum(self.df, 500.0) / 2
        exact = gammaln(half + 0.5) - gammaln(half) - jnp.log(half) / 2
        series = -1 / (4 * self.df) + 1 / (24 * self.df**3)
        return jnp.where(self.df > 500, series, exact) + self.as_normal().log_constant()

    def peak(self) -> tuple[Array, Array]:
        return self.estimate, self.se / jnp.sqrt(1 + 1 / self.df)

    def centred(self) -> tuple[Self, Array]:
        moved, centre = self.as_normal().centred()
        return self.replace(estimate=moved.estimate), centre

    def sampling_variance(self, theta: Array) -> Array:
        return self.se**2

    def as_normal(self) -> NormalData:
        """The same estimates, as if their standard errors were known."""
        return NormalData.unchecked(estimate=self.estimate, se=self.se)

    def as_normals(self, farthest: Array) -> tuple[NormalData, Array]:
        """One unit as a mixture of normal ones, and its log weights, for theta up to `farthest`.

        It is the trapezoid rule in the log of the precision, which converges geometrically.
        """
        known = self.filled()
        half = jnp.minimum(known.df, MOST_FREEDOM) / 2
        squares = jnp.where(self.missing(), 0.0, (known.estimate - farthest) / known.se) ** 2
        high = jnp.log1p(6 / jnp.sqrt(half) + 12 / half)
        low = -jnp.log1p(squares / (2 * half)) - 6 / jnp.sqrt(half) - 10 / half
        logs = high - jnp.arange(NODES) * jnp.minimum(
            (high - low) / (NODES - 1), (half + 0.5) ** -0.5
        )
        log_weights = half * (logs - jnp.expm1(logs))
        unless_invalid = nan_unless(self.valid())
        estimate = jnp.full(NODES, jnp.where(self.missing(), jnp.nan, known.estimate))
        units = NormalData.unchecked(estimate=estimate, se=known.se * jnp.exp(-logs / 2))
        return units, (log_weights - logsumexp(log_weights)) * unless_invalid
