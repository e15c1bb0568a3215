"""The error of a linear shrinkage estimate, at its worst over all priors with given moments.

This is the construction of Armstrong, Kolesár and Plagborg-Møller (2022). The error is normal noise
plus a bias, of which only the variance and the kurtosis across units are known.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, pad, padded_size
from jaxeb.core.extremes import clipped, larger, smaller
from jaxeb.core.kernels import kernel
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.normal import NormalData
from jaxeb.distributions.base import Distribution, safe_sqrt
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.worst_case import ANGLES, Symmetric, known_scores, worst_scores

RUNG = 1.2
BANDS, CLEAR = 4, 2.5  # and by how many standard errors one must stand out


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
        table = worst_scores(kurtosis) if is_traced(kurtosis) else known_scores(float(kurtosis))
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
