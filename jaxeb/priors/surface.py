"""A location and a scale as smooth additive functions of covariates."""

import numpy as np

from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Pytree
from jaxeb.priors.base import Distribution
from jaxeb.priors.located import Located

WAVES, KNOTS = 8, 33


class Basis(Pytree):
    """For each covariate, a straight line and some cosines of its rank, which shrink as they grow
    faster. Both are flat beyond the fitted range. `knots` are values, and `ranks` are theirs."""

    knots: tuple[Array, ...]
    ranks: tuple[Array, ...]

    @classmethod
    def of(cls, columns: list[Array]) -> "Basis":
        levels = np.linspace(0, 1, KNOTS)
        knots = tuple(np.unique(np.quantile(c, levels, method="nearest")) for c in columns)
        ranks = tuple(
            (np.searchsorted(ordered, at, "left") + np.searchsorted(ordered, at, "right"))
            / (2 * len(ordered))
            for ordered, at in zip(map(np.sort, columns), knots, strict=True)
        )
        return cls(knots, ranks)

    def groups(self) -> np.ndarray:
        """The penalty that each column shares. The intercept's is 0."""
        sizes = [size for knots in self.knots for size in (len(knots) > 1, self._waves(knots))]
        return np.repeat(np.arange(len(sizes) + 1), [1, *sizes])

    def design(self, columns: list[Array], rows: int) -> np.ndarray:
        """Terms by units. A NaN counts as the median."""
        terms = [np.ones(rows)]
        for values, knots, ranks in zip(columns, self.knots, self.ranks, strict=True):
            middle = np.interp(0.5, ranks, knots)
            values = np.clip(np.where(np.isnan(values), middle, values), knots[0], knots[-1])
            if len(knots) > 1:
                terms.append((values - middle) / np.std(knots))
            angles = np.pi * np.interp(values, knots, ranks)
            terms += [np.cos(k * angles) / k**1.5 for k in range(1, 1 + self._waves(knots))]
        return np.array(terms)

    @staticmethod
    def _waves(knots: Array) -> int:
        return min(WAVES, len(knots) - 1) * (len(knots) > 2)


class Surface(Pytree):
    """The location is `origin + unit * mean @ design`, with the `covariance` of `mean`. The
    scale is `unit * exp(log_variance @ design / 2)`."""

    basis: Basis
    origin: Array
    unit: Array
    mean: Array
    covariance: Array
    log_variance: Array

    def prior(self, standard: Distribution | None, columns: list[Array], rows: int) -> Located:
        """Its `location_variance` is that of each location about the shape's own."""
        design = self.basis.design(columns, rows)
        scale = self.unit * np.exp(self.log_variance @ design / 2)
        variance = self.unit**2 * np.maximum((self.covariance @ design * design).sum(axis=0), 0.0)
        return Located(standard, self.origin + self.unit * self.mean @ design, scale, variance)
