"""The error of a linear shrinkage estimate, at its worst over all priors with given moments.

This is the construction of Armstrong, Kolesár and Plagborg-Møller (2022). The error is normal noise
plus a bias, of which only the variance and the kurtosis across units are known.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, clipped, larger, smaller
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution, safe_sqrt
from jaxeb.priors.normal import Normal
from jaxeb.uncertainty.worst_case import ANGLES, Symmetric, known_scores, worst_scores

RUNG = 1.2
BANDS, CLEAR = 4, 2.5  # and by how many standard errors one must stand out


class Robust(Distribution):
    """Shrinkage by `prior`, whose variance falls short of the effects' by `excess`: one value
    for each band of sampling variances between `cuts`.

    `mean_variance` and `spread_variance` are the sampling variances of its two parameters.
    """

    prior: Normal
    mean_variance: Scalar
    cuts: Array
    excess: Array
    spread_variance: Array | float
    table: Array

    @staticmethod
    def of(data: NormalData, prior: Normal, counts: Scalar) -> "Robust":
        """The moments come from the units' residuals, of which each counts `counts` times."""
        rows = runner.placed((data, prior, counts), np.nan)
        cuts, excess, spread_variance, kurtosis = _moments(rows)[1]
        known = known_scores(kurtosis)
        table = worst_scores(kurtosis) if known is None else known
        return Robust(prior, 0.0, cuts, excess, spread_variance, table)

    def split(self) -> tuple[Self, Self]:
        shared, own = self.prior.split()
        variances = (
            (None, self.mean_variance)
            if np.ndim(self.mean_variance)
            else (self.mean_variance, None)
        )
        blank = self.replace(cuts=None, excess=None, spread_variance=None, table=None)
        return self.replace(prior=shared, mean_variance=variances[0]), blank.replace(
            prior=own, mean_variance=variances[1]
        )

    def of_new_units(self, data: NormalData) -> Self:
        return self

    def is_nan(self) -> Array:
        return self.prior.is_nan()

    def condition(self, unit: NormalData) -> Symmetric:
        missing, noise = unit.missing(), unit.filled().se ** 2
        variance = noise + self.prior.var
        shrunk = jnp.where(missing, 1.0, noise / variance)
        # Errors in the hyperparameters add to the noise, as in Prasad and Rao (1990).
        of_share = jnp.where(missing, 0.0, smaller(self.spread_variance / variance, variance))
        noise = (1 - shrunk) ** 2 * noise + shrunk**2 * (self.mean_variance + 2 * of_share)
        bias = shrunk**2 * (self.prior.var + jnp.asarray(self.excess)[_band(self.cuts, unit.se**2)])
        row = jnp.arctan2(safe_sqrt(bias), safe_sqrt(noise)) / ANGLES[1]
        index = clipped(row.astype(int), 0, len(ANGLES) - 2)
        scores = self.table[index] + (row - index) * (self.table[index + 1] - self.table[index])
        return Symmetric(self.prior.condition(unit).mean, jnp.sqrt(bias + noise), scores)


@runner.routine(per_unit=True)
def _moments(rows: tuple[NormalData, Normal, Scalar]) -> tuple[None, tuple[Array, ...]]:
    """The cuts, the excess, its sampling variance, and the kurtosis."""
    residuals, noise, spread, counts = _known(*rows)
    weights = counts / (noise + spread)
    excess, sampling_variance = _shortfall(residuals, noise, spread, weights, counts)
    # The mean of a variance that is known to be positive, under a flat prior.
    score = (excess + xp.divide(*runner.total((weights @ spread, weights.sum())))) / xp.sqrt(
        sampling_variance
    )
    excess += xp.sqrt(sampling_variance) * xp.exp(
        -(score**2 + np.log(2 * np.pi)) / 2 - xp.log_ndtr(score)
    )
    excess = larger(excess, 0.0)

    # A band of precision whose effects clearly vary more than the rest has its own excess.
    some = runner.about(4096, xp.where(counts > 0, runner.values_of(noise), np.nan))
    cuts = xp.nanquantile(some, np.arange(1, BANDS) / BANDS)
    band = _band(cuts, noise)
    own, variances = xp.array(
        [
            _shortfall(residuals, noise, spread, weights * (band == index), counts)
            for index in range(2 * BANDS - 1)
        ]
    ).T
    excess = xp.where(own - CLEAR * xp.sqrt(variances) > excess, own + xp.sqrt(variances), excess)
    spread = spread + xp.index(excess, band)
    kurtosis = fourth_moment_ratio(residuals, noise, spread, weights, counts)
    # Rounded up to a ladder, the kurtosis seldom needs a new table.
    return None, (
        cuts,
        excess,
        sampling_variance,
        3 * RUNG ** xp.ceil(xp.log(clipped(kurtosis / 3, 1, 1e9)) / np.log(RUNG)),
    )


def fourth_moment_ratio(
    residuals: Array, noise: Array, spread: Array, weights: Array, counts: Array
) -> Array:
    """The effects' kurtosis, with the paper's floor, which rises as the data tell less."""
    fourth, sampling_variance, noisy, squares = runner.total(
        (
            weights @ ((residuals**2 - 6 * noise) * residuals**2 + 3 * noise**2),
            xp.sum((weights * noise**2) ** 2 / xp.where(counts > 0, counts, 1.0)),
            weights @ noise**2,
            xp.sum(weights * spread**2),
        )
    )
    return larger(fourth, squares + 32 * sampling_variance / noisy) / squares


def _band(cuts: Array, noise: Array) -> Array | int:
    """Units that equal a cut have a band of their own."""
    return sum((noise > cut).astype(np.int8) + (noise >= cut) for cut in cuts)


def _shortfall(
    residuals: Array, noise: Array, spread: Array, weights: Array, counts: Array
) -> tuple[Array, Array]:
    """The mean variance that the prior leaves unexplained, and the variance of that mean."""
    weights = weights / xp.where((whole := runner.total(weights.sum())) != 0, whole, 1.0)
    sampling_variance = 2 * xp.sum(
        (weights * (noise + spread)) ** 2 / xp.where(counts > 0, counts, 1.0)
    )
    excess, sampling_variance = runner.total(
        (weights @ (residuals**2 - noise - spread), sampling_variance)
    )
    return excess, larger(sampling_variance, 1e-300)


def _known(data: NormalData, prior: Normal, counts: Scalar) -> tuple[Array, ...]:
    """Residuals, noise, spread and counts, with placeholders for the units that do not count."""
    counts = xp.where(data.missing(), 0.0, counts)
    values = data.estimate - prior.mean, data.se**2, prior.var
    known = (
        xp.where(counts > 0, v, other) for v, other in zip(values, (0.0, 1.0, 0.0), strict=True)
    )
    return *known, counts
