"""The arithmetic that Poisson and binomial likelihoods share."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxeb.core.arrays import Array

SERIES_BELOW = 2e-3


def is_count(values: Array) -> Array:
    return (values >= 0) & (values < np.inf) & (values == values.round())


def log_poisson_ratio(count: Array, exposure: Array, rate: Array) -> Array:
    """The Poisson log-likelihood at `rate`, less its maximum. Exact at zero and for huge counts."""
    some = count > 0
    best = jnp.where(some, count / exposure, 1.0)
    # The logarithms are of one unit or one rate, never of a pair: they would dominate a pass.
    log_rate = jnp.where(rate > 0, jnp.log(jnp.where(rate > 0, rate, 1.0)), -jnp.inf)
    excess = (rate - best) / best
    direct = jnp.where(some, log_rate, 0.0) - jnp.log(best) - excess
    # Near the peak those logarithms cancel, and a large count multiplies their rounding.
    series = excess**2 * (-1 / 2 + excess * (1 / 3 + excess * (-1 / 4 + excess / 5)))
    per_count = jnp.where(abs(excess) < SERIES_BELOW, series, direct)
    return jnp.where(some, count * per_count, -exposure * rate)


def log_poisson_peak(count: Array) -> Array:
    """The Poisson log-probability of `count` when its mean is `count`."""
    safe = jnp.maximum(count, 1.0)
    stirling = -0.5 * jnp.log(2 * jnp.pi * safe) - 1 / (12 * safe) + 1 / (360 * safe**3)
    return jnp.where(count > 500, stirling, count * jnp.log(safe) - count - gammaln(count + 1))
