"""A distribution on finitely many atoms: the NPMLE's prior, and each unit's posterior under it."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, nan_unless, pad, size_class, take
from jaxeb.core.checks import as_columns, as_count, as_floats, as_weights, valid_weights
from jaxeb.core.findings import enforce
from jaxeb.families.base import Data
from jaxeb.priors.base import Key, as_key, as_levels, require_units, safe_sqrt
from jaxeb.priors.components import Points, Weighted


class Discrete(Weighted):
    """Probability `weights` on `atoms`. A matrix of weights gives each unit its own row.

    The constructor scales the weights to sum to 1.
    """

    atoms: Array
    weights: Array

    @runner.constructor
    def __post_init__(self) -> None:
        if np.ndim(self.atoms) > 1:
            raise ValueError("all units share one list of atoms; only the weights may be a matrix")
        weights = as_floats("weights", self.weights)
        first = weights[0] if weights.ndim == 2 else self.weights
        atoms, first = as_columns({"atoms": self.atoms, "weights": first}).values()
        enforce({"atoms must be finite": xp.abs(atoms) < np.inf})
        if weights.ndim == 2:
            rule = "each unit's weights must be finite and at least 0, and not all 0"
            enforce({rule: valid_weights(weights).all(axis=1) & weights.any(axis=1)})
        else:
            weights = as_weights(first, len(atoms))
        vars(self).update(atoms=atoms, weights=weights / weights.sum(axis=-1, keepdims=True))

    @property
    def components(self) -> Points:
        return Points(self.atoms)

    @property
    @runner.entry
    def mean(self) -> Array:
        return xp.vecdot(self.weights, self.atoms)

    @property
    @runner.entry
    def sd(self) -> Array:
        # Squares of very large or small units would leave the range of float64.
        unit = runner.values_of(xp.ptp(self.atoms, axis=-1))
        unit = xp.where(unit > 0, unit, 1.0)
        variance = xp.vecdot(
            self.weights, ((self.atoms - self.mean[..., None]) / unit[..., None]) ** 2
        )
        return unit * safe_sqrt(variance)

    @runner.entry
    def cdf(self, value: ArrayLike) -> Array:
        """P(theta <= value)."""
        value = as_floats("value", value)
        below = self._probability(self.atoms <= value[..., None])
        return xp.where(xp.isnan(value), np.nan, below)

    @runner.entry
    def quantile(self, level: ArrayLike) -> Array:
        """The smallest atom at which the cdf reaches `level`."""
        level = as_levels(level)
        if np.ndim(self.atoms) != 1:
            raise ValueError("this is a batch of priors: use it inside jax.vmap")
        if np.ndim(self.weights) == 2:
            return jax.vmap(lambda own: self.replace(weights=own).quantile(level), 0, -1)(
                self.weights
            )
        order = xp.argsort(self.atoms, stable=True)
        atoms, weights = take((self.atoms, self.weights), order)
        cumulative, some = xp.cumsum(weights), weights > 0
        reached = xp.count_below(cumulative, level * cumulative[-1] * (1 - 1e-14))
        first, last = xp.argmax(some), len(some) - 1 - xp.argmax(some[::-1])
        index = xp.where(level == 1, last, xp.clip(reached, first, last))
        return take(atoms, index) * nan_unless((level >= 0) & (level <= 1) & (cumulative[-1] > 0))

    @runner.entry
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return xp.minimum(self._probability(self.atoms <= 0), self._probability(self.atoms >= 0))

    @runner.entry
    def sample(self, key: Key, draws: int) -> Array:
        """Independent draws. `key` is a JAX random key or an integer seed."""
        if np.ndim(self.weights) > np.ndim(self.atoms):
            keys = jax.random.split(as_key(key), len(self.weights))
            return jax.vmap(lambda own, key: self.replace(weights=own).sample(key, draws), 0, -1)(
                self.weights, keys
            )
        return self.quantile(jax.random.uniform(as_key(key), (as_count("draws", draws),)))

    def to_numpyro(self) -> Any:
        return numpyro_atoms(self.weights, self.atoms)

    def check(self, data: Data) -> None:
        require_units(np.shape(self.weights)[:-1], data)
        low, high = data.support
        rule = f"atoms must lie in [{low:g}, {high:g}] for {type(data).__name__}"
        enforce({rule: ~((self.atoms < low) | (self.atoms > high))})

    def split(self) -> tuple["Discrete", "Discrete | None"]:
        if np.ndim(self.weights) == 2:
            return self.replace(weights=None), self.replace(atoms=None)
        return self.compact(), None

    def is_nan(self) -> Array:
        return jnp.isnan(self.weights[0])

    def compact(self) -> "Discrete":
        """The same distribution on its support alone, padded to a class of sizes."""
        atoms, weights = runner.kept(self.weights != 0, (self.atoms, self.weights))
        size = runner.budget(self, eager=size_class(len(weights), 16), traced=len(weights))
        return self.replace(atoms=pad(atoms, size), weights=pad(weights, size, 0.0))

    def _given(self, unit: Data, weights: Array) -> Self:
        return self.replace(weights=weights)

    def _probability(self, event: Array) -> Array:
        return xp.minimum(xp.sum(self.weights * event, axis=-1), 1.0)

    @runner.inspects
    def _describe(self) -> str | None:
        if np.ndim(self.weights) != 1:
            return None
        count = np.count_nonzero(np.asarray(self.weights))
        atoms = f"{count:,} atom{'' if count == 1 else 's'}"
        return f"Discrete({atoms}, mean {self.mean:.4g}, sd {self.sd:.4g})"

    def _outline(self) -> str:
        return f"shape {np.shape(self.weights)}"


def numpyro_atoms(weights: Array, atoms: Array, event_dim: int = 0) -> Any:
    from numpyro import distributions

    points = distributions.Delta(jnp.asarray(atoms), event_dim=event_dim)
    return distributions.MixtureSameFamily(distributions.Categorical(jnp.asarray(weights)), points)
