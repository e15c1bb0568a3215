"""One shape of prior, at a location and a scale that are smooth functions of covariates."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_floats
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data, require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution, Key, require_units
from jaxeb.priors.discrete import Discrete, numpyro_atoms


class Located(Distribution):
    """theta is `location + scale * standard`. Every posterior gains the
    `location_variance`, which allows for the error in a fitted location."""

    standard: Any  # a Discrete, or a prior whose posteriors are mixtures of normals
    location: Array
    scale: Array
    location_variance: Array

    @property
    @runner.entry
    def mean(self) -> Array:
        return self.location + self.scale * self.standard.mean

    @property
    @runner.entry
    def sd(self) -> Array:
        return self.scale * self.standard.sd

    @runner.entry
    def cdf(self, value: ArrayLike) -> Array:
        return self.standard.cdf((as_floats("value", value) - self.location) / self.scale)

    @runner.entry
    def quantile(self, level: ArrayLike) -> Array:
        return self.location + self.scale * self.standard.quantile(level)[..., None]

    @runner.entry
    def lfsr(self) -> Array:
        return self._each().lfsr()

    @runner.entry
    def sample(self, key: Key, draws: int) -> Array:
        standard = self.standard.sample(key, draws * len(self.location))
        return self.location + self.scale * standard.reshape(draws, -1)

    def to_numpyro(self) -> Any:
        each = self._each()
        return numpyro_atoms(jnp.broadcast_to(each.weights, each.atoms.shape), each.atoms)

    def check(self, data: Data) -> None:
        require_normal(data, "a conditional prior")
        require_units(np.shape(self.location), data)

    def split(self) -> tuple[Self, Self]:
        shared = self.replace(
            standard=self.standard.split()[0], location=None, scale=None, location_variance=None
        )
        return shared, self.replace(standard=None)

    def is_nan(self) -> Array | bool:
        return self.standard.is_nan()

    def standardised(self, data: NormalData) -> NormalData:
        estimate = (data.estimate - self.location) / self.scale
        return NormalData.unchecked(estimate=estimate, se=data.se / self.scale)

    def log_marginal(self, unit: NormalData) -> Array:
        density = self.standard.log_marginal(self.standardised(unit))
        return jnp.where(unit.missing(), 0.0, density - jnp.log(self.scale))

    def condition(self, unit: NormalData) -> Any:
        posterior = self.standard.condition(self.standardised(unit))
        if isinstance(posterior, Discrete):
            return posterior.replace(atoms=self.location + self.scale * posterior.atoms)
        parts = posterior.components
        mean, var = (
            self.location + self.scale * parts.mean,
            self.scale**2 * parts.var + self.location_variance,
        )
        return posterior.replace(components=parts.replace(mean=mean, var=var))

    def _each(self) -> Discrete:
        return self.standard.replace(
            atoms=self.location[:, None] + self.scale[:, None] * self.standard.atoms
        )

    @runner.inspects
    def _describe(self) -> str | None:
        return f"{self.standard!r}, at each unit's location and scale"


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
