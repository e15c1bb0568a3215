"""A test of the assumption that a unit's effect is unrelated to its precision."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxeb.core.arrays import Array, Scalar
from jaxeb.families.base import Data, is_normal

SIGNIFICANT = 0.01


class Dependence(NamedTuple):
    """Normal scores for a trend with precision in the effects' mean and in their variance, and the
    p-value of the larger. A positive score means that more precise units have more."""

    mean: float
    variance: float
    p_value: float

    @classmethod
    def of(
        cls, residuals: Array, noise: Array, spread: Array, counts: Scalar, normal: bool
    ) -> "Dependence":
        """Score tests against the ranks of the noise, which assume no shape for the effects."""
        columns = np.broadcast_arrays(residuals, noise, spread, counts)
        used: Any = np.isfinite(sum(columns)) & (columns[3] > 0) & (columns[1] > 0)
        used = slice(None) if used.all() else used
        residuals, noise, spread, counts = (column[used] for column in columns)
        if len(noise) < 3 or np.ptp(noise) <= 1e-9 * noise.max():
            return cls(np.nan, np.nan, np.nan)
        variance, ranks = noise + spread, -_mid_ranks(noise) / len(noise)
        weights = variance.min() / variance
        scores = [_trend(residuals, weights, counts, ranks)]
        if normal:
            scores.append(_trend(residuals**2 - variance, weights**2, counts, ranks))
        p_value = min(1.0, len(scores) * math.erfc(max(map(abs, scores)) / math.sqrt(2)))
        return cls(scores[0], scores[1] if normal else np.nan, p_value)

    def describe(self, remedy: str) -> str:
        if np.isnan(self.p_value):
            return "not tested: that needs a built-in family whose units differ in precision"
        if self.p_value >= SIGNIFICANT:
            return f"none found between effects and precision (p = {self.p_value:.2g})"
        return f"effects depend on precision (p = {self.p_value:.2g}), so {remedy}"


def dependence_of(data: Data, prior: Any, counts: Scalar) -> Dependence:
    mean, spread = prior.mean, prior.sd**2
    if (noise := data.sampling_variance(mean)) is None:
        return Dependence(np.nan, np.nan, np.nan)
    return Dependence.of(data.raw() - mean, noise, spread, counts, is_normal(data))


def _mid_ranks(values: Array) -> Array:
    _, group, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[group]


def _trend(values: Array, weights: Array, counts: Array, along: Array) -> float:
    shares = weights * counts / (weights @ counts)
    terms = weights * (values - shares @ values) * (along - shares @ along)
    terms /= abs(terms).max() or 1.0
    return float(counts @ terms / (np.sqrt(counts @ terms**2) or 1.0))
