"""Priors as full Bayes knows them: one for each draw of the hyperparameters.

The draws have seen the fitted units, so such a unit's posterior is the plain average of its
posteriors under them. A new unit has yet to weigh the draws.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data, require_normal
from jaxeb.families.panel import PanelData
from jaxeb.priors.base import Distribution, Key
from jaxeb.priors.components import log_kernels_of, reweighted
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.joint import WithNextRow, next_row
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.priors.terms import Terms
from jaxeb.solvers.panel.priors import Grid


class Draws(Distribution):
    """Units are `seen` if they were among those from which the draws were made."""

    seen: Static

    def of_new_units(self, data: Data | None = None) -> Self:
        return self.replace(seen=Static(False))

    def split(self) -> tuple[Self, Self | None]:
        return self, None

    def is_nan(self) -> Array | bool:
        return False


class NormalDraws(Draws):
    """The draws lie along the last axis of `mu`, `coef` and `components`."""

    mu: Array
    coef: Array
    components: Array
    terms: Terms

    @runner.entry
    def mixture(self) -> Mixture:
        """The prior, averaged over the draws. With terms, each unit has its own."""
        terms = jax.tree.map(lambda column: column[..., None], self.terms)
        each = terms.prior(self.mu, self.coef, self.components)
        return Mixture.unchecked(weights=jnp.full(len(self.mu), 1 / len(self.mu)), components=each)

    @property
    def mean(self) -> Array:
        return self.mixture().mean

    @property
    def sd(self) -> Array:
        return self.mixture().sd

    def cdf(self, value: ArrayLike) -> Array:
        return self.mixture().cdf(value)

    def quantile(self, level: ArrayLike) -> Array:
        return self.mixture().quantile(level)

    def lfsr(self) -> Array:
        return self.mixture().lfsr()

    def sample(self, key: Key, draws: int) -> Array:
        return self.mixture().sample(key, draws)

    def to_numpyro(self) -> Any:
        return self.mixture().to_numpyro()

    def check(self, data: Data) -> None:
        require_normal(data, "a Normal prior")
        Normal.unchecked(mean=sum(jax.tree.leaves(self.terms)), var=0.0).check(data)

    def split(self) -> tuple[Self, Self]:
        shared = self.replace(terms=jax.tree.map(lambda c: None if c.ndim else c, self.terms))
        terms = jax.tree.map(lambda column: column if column.ndim else None, self.terms)
        return shared, self.replace(mu=None, coef=None, components=None, terms=terms)

    def is_nan(self) -> Array:
        return ~self.terms.valid()

    def log_marginal(self, unit: Data) -> Array:
        return self.mixture().log_marginal(unit)

    def condition(self, unit: Data) -> Mixture:
        prior = self.mixture()
        if self.seen.value:
            return prior.replace(components=prior.components.condition(unit))
        return prior.condition(unit)

    def __repr__(self) -> str:
        return f"a normal prior averaged over {len(self.mu):,} draws"


class DiscreteDraws(Draws):
    """`weights` has a row for each draw."""

    atoms: Array
    weights: Array

    def condition(self, unit: Data) -> Discrete:
        average = self.weights.mean(axis=0)
        if self.seen.value:
            likelihoods = reweighted(1.0, log_kernels_of(unit, self.atoms))[0]
            average = (1 / (self.weights @ likelihoods)) @ self.weights
        return Discrete.unchecked(atoms=self.atoms, weights=average).condition(unit)

    def log_marginal(self, unit: Data) -> Array:
        return Discrete.unchecked(atoms=self.atoms, weights=self.weights.mean(0)).log_marginal(unit)

    def __repr__(self) -> str:
        return f"a discrete prior averaged over {len(self.weights):,} draws"


class PanelDraws(Draws):
    """For each draw, a table of variances by means, and coefficients. The means of `grid` apply
    where the covariates equal `centre`. `view` is "mean", "variance" or "next row"."""

    grid: Grid
    tables: Array
    coef: Array
    centre: Array
    view: Static

    def condition(self, unit: Any) -> Discrete | Mixture:
        view, (means, variances) = self.view.value, self.grid
        panel = unit.past if isinstance(unit, WithNextRow) else unit

        def logs_at(coef: Array) -> Array:
            return log_kernels_of(panel.adjusted(coef, self.centre), self.grid.atoms())

        logs = jax.vmap(logs_at)(self.coef if len(self.centre) else self.coef[:1])
        tables = self.tables.reshape(len(self.tables), -1)
        joint = reweighted(tables, logs)[0]
        joint /= joint.sum(axis=1, keepdims=True) if self.seen.value else 1.0
        joint = (joint / joint.sum()).reshape(self.tables.shape)
        if view == "variance":
            return Discrete.unchecked(atoms=variances, weights=joint.sum(axis=(0, 2)))
        # Without covariates the draws share their atoms.
        joint = joint if len(self.centre) else joint.sum(axis=0, keepdims=True)
        coef = self.coef[: len(joint)]
        means = means - (coef @ self.centre)[:, None]
        if view == "mean":
            return Discrete.unchecked(atoms=means.ravel(), weights=joint.sum(axis=1).ravel())
        means = means + (coef @ unit.covariates)[:, None]
        pairs = jnp.broadcast_arrays(joint, means[:, None], variances[:, None])
        weights, means, variances = (each.ravel() for each in pairs)
        return next_row(weights, means, variances, unit.precision)

    def log_marginal(self, unit: PanelData) -> Array:
        def of_draw(table: Array, coef: Array) -> Array:
            pairs = Discrete.unchecked(atoms=self.grid.atoms(), weights=table.ravel())
            return pairs.log_marginal(unit.adjusted(coef, self.centre))

        each = jax.vmap(of_draw)(self.tables, self.coef)
        return jax.nn.logsumexp(each) - jnp.log(len(each))

    def __repr__(self) -> str:
        return f"a joint prior averaged over {len(self.tables):,} draws"
