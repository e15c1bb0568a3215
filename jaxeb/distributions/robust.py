"""The error of a linear shrinkage estimate, at its worst over all priors with given moments.

This is the construction of Armstrong, Kolesár and Plagborg-Møller (2022). The error is normal noise
plus a bias, of which only the variance and the kurtosis across units are known.
"""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, log_ndtr, ndtr, ndtri

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, pad, padded_size
from jaxeb.core.extremes import clipped, larger, smaller
from jaxeb.core.kernels import kernel
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.normal import NormalData
from jaxeb.distributions.base import Distribution, safe_sqrt
from jaxeb.distributions.normal import Normal

# The table's columns are distances in sds of the error. Its rows are angles, whose sine and cosine
# are the sds of the bias and of the noise.
DISTANCES = np.append(np.linspace(0, 4, 81)[:-1], np.geomspace(4, 4000, 112))
ANGLES = np.linspace(0, np.pi / 2, 49)
TRIALS = np.linspace(-4, 6, 41)  # of the worst bias, in sds of the noise beyond the distance
RUNG = 1.2
BANDS, CLEAR = 4, 2.5  # and by how many standard errors one must stand out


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
        return ndtr(-jnp.interp(abs(self.mean) / self.sd, DISTANCES, self.scores))

    def sample(self, key: Array, draws: int) -> Array:
        return self.quantile(jax.random.uniform(key, (draws,), minval=1e-12, maxval=1 - 1e-12))

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean + self.sd)


class Robust(Distribution):
    """Shrinkage by `prior`, whose variance falls short of the effects' by `excess`: one value
    for each band of sampling variances between `cuts`.

    `mean_doubt` and `variance_doubt` are the sampling variances of its mean and of its variance.
    """

    prior: Normal
    mean_doubt: Array
    cuts: Array
    excess: Array
    variance_doubt: Array
    table: Array

    @staticmethod
    @in_float64
    def of(data: NormalData, prior: Normal, counts: Array) -> "Robust":
        """The moments come from the units' residuals, of which each counts `counts` times."""
        rows = data, prior, counts
        if shards.is_sharded(data.estimate):
            rows = shards.placed_like(rows, data.estimate)
            *moments, kurtosis = shards.on_shards(_shard_moments, (), *rows)[1]
        else:
            size = padded_size(len(data), rows)
            rows = jax.tree.map(lambda a: pad(a, size, np.nan) if np.ndim(a) else a, rows)
            *moments, kurtosis = _moments(*rows)
        table = worst_scores(kurtosis) if is_traced(kurtosis) else _known_scores(float(kurtosis))
        return Robust(prior, 0.0, *moments, table)  # type: ignore[call-arg]

    def split(self) -> tuple[Self, Self]:
        shared, own = self.prior.split()
        doubts = (None, self.mean_doubt) if np.ndim(self.mean_doubt) else (self.mean_doubt, None)
        blank = self.replace(cuts=None, excess=None, variance_doubt=None, table=None)
        return self.replace(prior=shared, mean_doubt=doubts[0]), blank.replace(
            prior=own, mean_doubt=doubts[1]
        )

    def of_new_units(self, data: NormalData) -> Self:
        return self

    def is_nan(self) -> Array:
        return self.prior.is_nan()

    def condition(self, unit: NormalData) -> Any:
        missing, noise = unit.missing(), unit.harmless().se ** 2
        variance = noise + self.prior.var
        shrunk = jnp.where(missing, 1.0, noise / variance)
        # Errors in the hyperparameters add to the noise, as in Prasad and Rao (1990).
        of_share = jnp.where(missing, 0.0, smaller(self.variance_doubt / variance, variance))
        noise = (1 - shrunk) ** 2 * noise + shrunk**2 * (self.mean_doubt + 2 * of_share)
        bias = shrunk**2 * (self.prior.var + jnp.asarray(self.excess)[_band(self.cuts, unit.se**2)])
        row = jnp.arctan2(safe_sqrt(bias), safe_sqrt(noise)) / ANGLES[1]
        index = clipped(row.astype(int), 0, len(ANGLES) - 2)
        scores = self.table[index] + (row - index) * (self.table[index + 1] - self.table[index])
        return Symmetric(self.prior.condition(unit).mean, jnp.sqrt(bias + noise), scores)


@kernel()
def _moments(data: NormalData, prior: Normal, counts: Array) -> tuple[Array, ...]:
    """The cuts, the excess, the doubt about it, and the kurtosis."""
    residuals, noise, spread, counts = _known(data, prior, counts)
    weights = counts / (noise + spread)
    excess, doubt = _shortfall(residuals, noise, spread, weights, counts)
    # The mean of a variance that is known to be positive, under a flat prior.
    score = (excess + jnp.divide(*shards.total((weights @ spread, weights.sum())))) / jnp.sqrt(
        doubt
    )
    excess += jnp.sqrt(doubt) * jnp.exp(jax.scipy.stats.norm.logpdf(score) - log_ndtr(score))
    excess = larger(excess, 0.0)

    # A band of precision whose effects clearly vary more than the rest has its own excess.
    stride = max(1, bucket(shards.count() * len(noise)) // 4096)
    some = shards.every(stride, jnp.where(counts > 0, jax.lax.stop_gradient(noise), jnp.nan))
    cuts = jnp.nanquantile(some, np.arange(1, BANDS) / BANDS)
    band = _band(cuts, noise)
    own, doubts = jax.lax.map(
        lambda index: _shortfall(residuals, noise, spread, weights * (band == index), counts),
        jnp.arange(2 * BANDS - 1),
    )
    excess = jnp.where(own - CLEAR * jnp.sqrt(doubts) > excess, own + jnp.sqrt(doubts), excess)
    spread += excess[band]
    kurtosis = fourth_moment_ratio(residuals, noise, spread, weights, counts)
    # Rounded up to a ladder, the kurtosis seldom needs a new table.
    return (
        cuts,
        excess,
        doubt,
        3 * RUNG ** jnp.ceil(jnp.log(clipped(kurtosis / 3, 1, 1e9)) / np.log(RUNG)),
    )


def _shard_moments(*rows: Any) -> Any:
    return None, _moments(*rows)


@functools.cache
def _known_scores(kurtosis: float) -> np.ndarray:
    return np.asarray(worst_scores(kurtosis))


def fourth_moment_ratio(
    residuals: Array, noise: Array, spread: Array, weights: Array, counts: Array
) -> Array:
    """The effects' kurtosis, with the paper's floor, which rises as the data tell less."""
    fourth, doubt, noisy, squares = shards.total(
        (
            weights @ (residuals**4 - 6 * noise * residuals**2 + 3 * noise**2),
            jnp.sum((weights * noise**2) ** 2 / jnp.where(counts > 0, counts, 1.0)),
            weights @ noise**2,
            jnp.sum(weights * spread**2),
        )
    )
    return larger(fourth, squares + 32 * doubt / noisy) / squares


@kernel()
def worst_scores(kurtosis: Array) -> Array:
    """For each angle and distance, the normal score of half the greatest chance of a larger error.

    The worst bias takes two sizes. Given the larger, the kurtosis says how near 0 the other can be.
    """
    distance, variance = DISTANCES[:, None], np.sin(ANGLES)[:, None, None] ** 2 + 1e-30
    noise = np.cos(ANGLES)[:, None, None] + 1e-6
    corner = jnp.broadcast_to(kurtosis * variance, (len(ANGLES), len(DISTANCES), 1))
    large = jnp.concatenate([np.maximum(distance + noise * TRIALS, 0) ** 2, corner, 0 * corner], -1)
    large = larger(large, variance * (1 + 1e-12))
    small = larger(variance - (kurtosis - 1) * variance**2 / (large - variance), 0.0)
    chance = (variance - small) / (large - small)

    def beyond(square: Array) -> Array:
        bias = safe_sqrt(square)
        return sum(erfc((distance + sign * bias) / (noise * 2**0.5)) for sign in (1, -1)) / 2

    worst = ((1 - chance) * beyond(small) + chance * beyond(large)).max(axis=-1)
    return jax.lax.cummax(-ndtri(clipped(worst / 2, 1e-300, 0.5)), axis=1)


def _band(cuts: Array, noise: Array) -> Array:
    """Units that equal a cut have a band of their own."""
    return jnp.sum(1 * (noise[..., None] > cuts) + (noise[..., None] >= cuts), axis=-1)


def _shortfall(
    residuals: Array, noise: Array, spread: Array, weights: Array, counts: Array
) -> tuple[Array, Array]:
    """The mean variance that the prior leaves unexplained, and the variance of that mean."""
    weights /= jnp.where((whole := shards.total(weights.sum())) != 0, whole, 1.0)
    doubt = 2 * jnp.sum((weights * (noise + spread)) ** 2 / jnp.where(counts > 0, counts, 1.0))
    excess, doubt = shards.total((weights @ (residuals**2 - noise - spread), doubt))
    return excess, larger(doubt, 1e-300)


def _known(data: NormalData, prior: Normal, counts: Array) -> tuple[Array, ...]:
    """Residuals, noise, spread and counts, with harmless values for the units that do not count."""
    counts = jnp.where(data.missing(), 0.0, counts)
    values = data.estimate - prior.mean, data.se**2, prior.var
    known = (
        jnp.where(counts > 0, v, other) for v, other in zip(values, (0.0, 1.0, 0.0), strict=True)
    )
    return *known, counts
