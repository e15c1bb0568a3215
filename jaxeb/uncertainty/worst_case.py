"""The tails of noise plus a bias, at their worst over all biases of a given kurtosis."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtr, ndtri

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, clipped, larger
from jaxeb.priors.base import Distribution, safe_sqrt

# The table's columns are distances in sds of the error. Its rows are angles, whose sine and cosine
# are the sds of the bias and of the noise.
DISTANCES = np.append(np.linspace(0, 4, 81)[:-1], np.geomspace(4, 4000, 112))
ANGLES = np.linspace(0, np.pi / 2, 49)
TRIALS = np.linspace(-4, 6, 41)  # of the worst bias, in sds of the noise beyond the distance


class Symmetric(Distribution):
    """`scores` are the normal scores of the cdf at `DISTANCES` above the mean."""

    mean: Array
    sd: Array
    scores: Array

    def cdf(self, value: Array) -> Array:
        distance = (value - self.mean) / self.sd
        return ndtr(jnp.sign(distance) * jnp.interp(abs(distance), DISTANCES, self.scores))

    def quantile(self, level: Array) -> Array:
        score = ndtri(level)
        distance = jnp.interp(abs(score), self.scores, DISTANCES, right=jnp.inf)
        return self.mean + jnp.sign(score) * self.sd * distance

    def lfsr(self) -> Array:
        return ndtr(-jnp.interp(xp.abs(self.mean) / self.sd, DISTANCES, self.scores))

    def sample(self, key: Array, draws: int) -> Array:
        return self.quantile(jax.random.uniform(key, (draws,), minval=1e-12, maxval=1 - 1e-12))

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean + self.sd)


@runner.inspects
def known_scores(kurtosis: Scalar) -> np.ndarray:
    """`worst_scores`, worked out once for each kurtosis."""
    return _cached_scores(float(kurtosis))


@functools.cache
def _cached_scores(kurtosis: float) -> np.ndarray:
    return np.asarray(worst_scores(kurtosis))


@runner.kernel()
def worst_scores(kurtosis: Scalar) -> Array:
    """For each angle and distance, the normal score of half the greatest chance of a larger error.

    The worst bias takes two sizes. Given the larger, the kurtosis says how near 0 the other can be.
    """
    distance, variance = DISTANCES[:, None], np.sin(ANGLES)[:, None, None] ** 2 + 1e-30
    noise = np.cos(ANGLES)[:, None, None] + 1e-6
    corner = jnp.broadcast_to(kurtosis * variance, (len(ANGLES), len(DISTANCES), 1))
    trials = jnp.concatenate(
        [np.maximum(distance + noise * TRIALS, 0) ** 2, corner, 0 * corner], -1
    )
    large = larger(trials, variance * (1 + 1e-12))
    small = larger(variance - (kurtosis - 1) * variance**2 / (large - variance), 0.0)
    chance = (variance - small) / (large - small)

    def beyond(square: Array) -> Array | float:
        bias = safe_sqrt(square)
        return sum(erfc((distance + sign * bias) / (noise * 2**0.5)) for sign in (1, -1)) / 2

    worst = ((1 - chance) * beyond(small) + chance * beyond(large)).max(axis=-1)
    return jax.lax.cummax(-ndtri(clipped(worst / 2, 1e-300, 0.5)), axis=1)
