"""The normal distribution: a conjugate prior for normal data, and the posterior under it."""

import math
from typing import Any, Never

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless
from jaxeb.core.checks import as_columns, as_count, as_floats
from jaxeb.core.findings import enforce
from jaxeb.core.sums import log, reciprocal
from jaxeb.families.base import Data, require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution, Key, as_key, as_levels, require_units, safe_sqrt
from jaxeb.priors.components import Component


class Normal(Distribution, Component):
    """N(`mean`, `var`), each as one number or one per unit. Give either `sd` or `var`.

    A variance of 0 is a point mass. Units lie along the last axis of every result.
    """

    mean: Array
    var: Array

    @runner.constructor
    def __init__(
        self,
        mean: ArrayLike,
        *unnamed: Never,
        sd: ArrayLike | None = None,
        var: ArrayLike | None = None,
    ) -> None:
        if unnamed or (sd is None) == (var is None):
            raise TypeError("give the mean, and then exactly one of sd= and var=, by name")
        name, given = ("sd", sd) if var is None else ("var", var)
        assert given is not None
        single = np.ndim(mean) == 0, np.ndim(given) == 0
        columns = as_columns({"mean": mean, name: given}).values()
        mean, spread = (c[0] if one else c for c, one in zip(columns, single, strict=True))
        enforce(
            {
                "mean must be finite": xp.abs(mean) < np.inf,
                f"{name} must be finite and at least 0": (spread >= 0) & (spread < np.inf),
            }
        )
        vars(self).update(mean=mean, var=spread * xp.abs(spread) if var is None else spread)

    @property
    def shape(self) -> tuple[int, ...]:
        return max(np.shape(self.mean), np.shape(self.var), key=len)

    @property
    @runner.entry
    def sd(self) -> Array:
        return safe_sqrt(self.var)

    @runner.entry
    def cdf(self, value: ArrayLike) -> Array:
        """P(theta <= value)."""
        return self.tail(as_floats("value", value), 1.0)

    @runner.entry
    def quantile(self, level: ArrayLike) -> Array:
        """The value at which the cdf reaches `level`. Several levels give one row each."""
        level = as_levels(level)
        return self.inverse_cdf(level.reshape(level.shape + (1,) * len(self.shape)))

    @runner.entry
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return self.tail(0.0, xp.where(self.mean < 0, -1.0, 1.0))

    @runner.entry
    def sample(self, key: Key, draws: int) -> Array:
        """Independent draws. `key` is a JAX random key or an integer seed."""
        shape = (as_count("draws", draws), *self.shape)
        return self.mean + self.sd * jax.random.normal(as_key(key), shape)

    def to_numpyro(self) -> Any:
        from numpyro import distributions

        mean, sd = jnp.broadcast_arrays(self.mean, self.sd)
        if runner.known(~sd.any()):
            return distributions.Delta(mean)
        # Among others, a point mass is a normal that is too narrow for any draw to leave it.
        return distributions.Normal(mean, jnp.where(sd == 0, jnp.finfo(sd.dtype).tiny, sd))

    def check(self, data: Data) -> None:
        require_normal(data, "a Normal prior")
        require_units(self.shape, data)

    def split(self) -> tuple["Normal | None", "Normal | None"]:
        if not self.shape:
            return self, None
        return None, jax.tree.map(lambda leaf: xp.broadcast_to(leaf, self.shape), self)

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean + self.var)

    def log_marginal(self, unit: NormalData) -> Array:
        missing, known = unit.missing(), unit.filled()
        error, spread = (jnp.where(missing, 0.0, a) for a in (known.estimate - self.mean, self.var))
        unless_invalid = nan_unless(unit.valid() & ~(spread < 0))
        return jnp.where(missing, 0.0, log_density(error, known.se**2, spread)) * unless_invalid

    def condition(self, unit: NormalData) -> "Normal":
        missing = unit.missing()
        estimate = jnp.where(missing, self.mean, unit.estimate)
        noise = jnp.where(missing, 1.0, unit.se) ** 2
        shrunk = jnp.where(missing, 1.0, noise / (noise + self.var))
        kept = jnp.where(missing, 0.0, self.var / (noise + self.var))
        # Starting from the nearer end keeps every digit, and makes a point mass exact.
        error = estimate - self.mean
        mean = jnp.where(shrunk > 0.5, self.mean + kept * error, estimate - shrunk * error)
        unless_invalid = nan_unless(unit.valid() & ~(self.var < 0))
        return self.replace(mean=mean * unless_invalid, var=self.var * shrunk * unless_invalid)

    def tail(self, value: Scalar, side: Scalar) -> Array:
        """P(theta <= value) if `side` is 1, and P(theta >= value) if it is -1."""
        point, distance = self.var == 0, side * (value - self.mean)
        smooth = xp.erfc(-distance / xp.sqrt(2 * xp.where(point, 1.0, self.var))) / 2
        return xp.where(point & ~xp.isnan(distance), distance >= 0, smooth)

    def point_masses(self) -> tuple[Array, Array]:
        """Whether this is a point mass, and where it would lie."""
        return self.var == 0, self.mean

    def bracket(self, level: Array) -> tuple[Array, Array]:
        return (self.inverse_cdf(level),) * 2

    def moved(self, shift: Array) -> "Normal":
        return self.replace(mean=self.mean + shift)

    def pdf(self, value: Array) -> Array:
        """It is 0 for a point mass."""
        var = jnp.where(self.var == 0, 1.0, self.var)
        return (
            (self.var != 0)
            * jnp.exp(-((value - self.mean) ** 2) / (2 * var))
            / jnp.sqrt(2 * jnp.pi * var)
        )

    def inverse_cdf(self, level: Array) -> Array:
        """`quantile`, with `level` broadcast against the parameters."""
        z = xp.ndtri(level)
        return self.mean + self.sd * xp.where((self.var == 0) & xp.isinf(z), 0.0, z)

    @runner.inspects
    def _describe(self) -> str | None:
        if self.shape:
            return None
        return f"Normal(mean {float(self.mean):.4g}, sd {float(self.var) ** 0.5:.4g})"

    def _outline(self) -> str:
        return f"shape {self.shape}"


def log_density(residual: Array, noise: Array, spread: Array) -> Array:
    """That of an estimate, given its distance from the prior mean and the two variances."""
    variance = noise + spread
    return -0.5 * (residual**2 * reciprocal(variance) + log(variance) + math.log(2 * math.pi))
