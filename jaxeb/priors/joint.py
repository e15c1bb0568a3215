"""Priors on a unit's mean and variance together, and what follows from them for one quantity."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data
from jaxeb.families.panel import PanelData
from jaxeb.priors.base import Distribution
from jaxeb.priors.discrete import Discrete, numpyro_atoms
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.solvers.panel.priors import Grid


class Joint(Pytree):
    """`weights` on the pairs in `atoms`: each of `variances` with each of `means` in turn."""

    means: Array
    variances: Array
    weights: Array

    @property
    @runner.entry
    def atoms(self) -> dict[str, Array]:
        return Grid(self.means, self.variances).atoms()

    @property
    @runner.entry
    def table(self) -> Array:
        """The weights, with a row for each variance and a column for each mean."""
        return self.weights.reshape(*self.variances.shape, -1)

    @runner.entry
    def __getitem__(self, name: str) -> Discrete:
        """The marginal distribution of the "mean" or of the "variance"."""
        atoms, axis = {"mean": (self.means, -2), "variance": (self.variances, -1)}[name]
        return Discrete.unchecked(atoms=atoms, weights=self.table.sum(axis=axis))

    def pairs(self) -> Discrete:
        return Discrete.unchecked(atoms=self.atoms, weights=self.weights)

    def to_numpyro(self) -> Any:
        """A NumPyro distribution on the vector (mean, variance)."""
        return numpyro_atoms(self.weights, jnp.column_stack(list(self.atoms.values())), event_dim=1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._margins() or f'shape {np.shape(self.weights)}'})"

    @runner.inspects
    def _margins(self) -> str | None:
        if np.ndim(self.weights) != 1:
            return None
        return f"means {self['mean']!r}, variances {self['variance']!r}"


class Independent(Joint):
    """A joint prior that is the product of its marginals."""


class _View(Distribution):
    """One quantity under a prior on `pairs` of mean and variance."""

    pairs: Discrete

    def split(self) -> tuple[Self, None]:
        return self.replace(pairs=self.pairs.compact()), None

    def is_nan(self) -> Array:
        return self.pairs.is_nan()

    def log_marginal(self, unit: Data) -> Array:
        return self.pairs.log_marginal(unit)

    def __repr__(self) -> str:
        return "a joint prior"


class UnitMean(_View):
    def condition(self, unit: Data) -> Discrete:
        return self.pairs.condition(unit).replace(atoms=self.pairs.atoms["mean"])


class UnitVariance(_View):
    def condition(self, unit: Data) -> Discrete:
        return self.pairs.condition(unit).replace(atoms=self.pairs.atoms["variance"])


class WithNextRow(Data):
    """A panel, with the covariates and the precision of each unit's next row."""

    precision: Array
    covariates: Array
    past: PanelData


class NextRow(_View):
    coef: Array

    def condition(self, unit: WithNextRow) -> Mixture:
        atoms, weights = self.pairs.atoms, self.pairs.condition(unit.past).weights
        means = atoms["mean"] + self.coef @ unit.covariates
        return next_row(weights, means, atoms["variance"], unit.precision)


def next_row(weights: Array, means: Array, variances: Array, precision: Array) -> Mixture:
    components = Normal.unchecked(mean=means, var=variances / precision)
    return Mixture.unchecked(weights=weights, components=components)
