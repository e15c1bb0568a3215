"""The normal distribution: a conjugate prior for normal data, and the posterior under it."""

import math
from typing import Any, Never

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtri

from jaxeb.core.checks import as_columns, as_count, as_floats
from jaxeb.core.findings import enforce
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.reciprocal import log, reciprocal
from jaxeb.data.base import Data
from jaxeb.data.normal import NormalData, require_normal
from jaxeb.distributions.base import Distribution, as_key, as_levels, require_units, safe_sqrt


class Normal(Distribution):
    """N(`mean`, `var`), each as one number or one per unit. Give either `sd` or `var`.

    A variance of 0 is a point mass. Units lie along the last axis of every result.
    """

    mean: Array
    var: Array

    def __init__(self, mean: Any, *unnamed: Never, sd: Any = None, var: Any = None) -> None:
        if unnamed or (sd is None) == (var is None):
            raise TypeError("give the mean, and then exactly one of sd= and var=, by name")
        name, spread = ("sd", sd) if var is None else ("var", var)
        single = np.ndim(mean) == 0, np.ndim(spread) == 0
        columns = as_columns({"mean": mean, name: spread}).values()
        mean, spread = (c[0] if one else c for c, one in zip(columns, single, strict=True))
        enforce(
            {
                "mean must be finite": abs(mean) < np.inf,
                f"{name} must be finite and at least 0": (spread >= 0) & (spread < np.inf),
            }
        )
        vars(self).update(mean=mean, var=spread * abs(spread) if var is None else spread)

    @property
    def shape(self) -> tuple[int, ...]:
        return max(np.shape(self.mean), np.shape(self.var), key=len)

    @property
    @in_float64
    def sd(self) -> Array:
        return safe_sqrt(self.var)

    @in_float64
    def cdf(self, value: Any) -> Array:
        """P(theta <= value)."""
        return self.tail(as_floats("value", value), 1.0)

    @in_float64
    def quantile(self, level: Any) -> Array:
        """The value at which the cdf reaches `level`. Several levels give one row each."""
        level = as_levels(level)
        return self.inverse_cdf(level.reshape(level.shape + (1,) * len(self.shape)))

    @in_float64
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return self.tail(0.0, jnp.where(self.mean < 0, -1.0, 1.0))

    @in_float64
    def sample(self, key: Any, draws: int) -> Array:
        """Independent draws. `key` is a JAX random key or an integer seed."""
        shape = (as_count("draws", draws), *self.shape)
        return self.mean + self.sd * jax.random.normal(as_key(key), shape)

    def to_numpyro(self) -> Any:
        from numpyro import distributions

        mean, sd = jnp.broadcast_arrays(self.mean, self.sd)
        if not is_traced(sd) and not sd.any():
            return distributions.Delta(mean)
        # Among others, a point mass is a normal that is too narrow for any draw to leave it.
        return distributions.Normal(mean, jnp.where(sd == 0, jnp.finfo(sd.dtype).tiny, sd))

    def check(self, data: Data) -> None:
        require_normal(data, "a Normal prior")
        require_units(self.shape, data)

    def split(self) -> tuple["Normal | None", "Normal | None"]:
        if not self.shape:
            return self, None
        return None, jax.tree.map(lambda leaf: namespace(leaf).broadcast_to(leaf, self.shape), self)

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean + self.var)

    def log_marginal(self, unit: NormalData) -> Array:
        missing, known = unit.missing(), unit.harmless()
        error, spread = (jnp.where(missing, 0.0, a) for a in (known.estimate - self.mean, self.var))
        poison = jnp.where(unit.valid() & ~(spread < 0), 1.0, jnp.nan)
        return jnp.where(missing, 0.0, log_density(error, known.se**2, spread)) * poison

    def condition(self, unit: NormalData) -> "Normal":
        missing = unit.missing()
        estimate = jnp.where(missing, self.mean, unit.estimate)
        noise = jnp.where(missing, 1.0, unit.se) ** 2
        shrunk = jnp.where(missing, 1.0, noise / (noise + self.var))
        kept = jnp.where(missing, 0.0, self.var / (noise + self.var))
        # Starting from the nearer end keeps every digit, and makes a point mass exact.
        error = estimate - self.mean
        mean = jnp.where(shrunk > 0.5, self.mean + kept * error, estimate - shrunk * error)
        poison = jnp.where(unit.valid() & ~(self.var < 0), 1.0, jnp.nan)
        return self.replace(mean=mean * poison, var=self.var * shrunk * poison)

    def tail(self, value: Array, side: Array) -> Array:
        """P(theta <= value) if `side` is 1, and P(theta >= value) if it is -1."""
        point, distance = self.var == 0, side * (value - self.mean)
        smooth = erfc(-distance / jnp.sqrt(2 * jnp.where(point, 1.0, self.var))) / 2
        return jnp.where(point & ~jnp.isnan(distance), distance >= 0, smooth)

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
        z = ndtri(level)
        return self.mean + self.sd * jnp.where((self.var == 0) & jnp.isinf(z), 0.0, z)

    def __repr__(self) -> str:
        if is_traced(self) or self.shape:
            return f"Normal(shape {self.shape})"
        return f"Normal(mean {float(self.mean):.4g}, sd {float(self.var) ** 0.5:.4g})"


def log_density(residual: Array, noise: Array, spread: Array) -> Array:
    """That of an estimate, given its distance from the prior mean and the two variances."""
    variance = noise + spread
    return -0.5 * (residual**2 * reciprocal(variance) + log(variance) + math.log(2 * math.pi))
