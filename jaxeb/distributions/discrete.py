"""A distribution on finitely many atoms: the NPMLE's prior, and each unit's posterior under it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, pad
from jaxeb.core.checks import as_columns, as_count, as_floats, as_weights, valid_weights
from jaxeb.core.derivatives import held
from jaxeb.core.findings import enforce
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.distributions.base import (
    Distribution,
    as_key,
    as_levels,
    log_kernels_of,
    require_units,
    reweighted,
    safe_sqrt,
)


class Discrete(Distribution):
    """Probability `weights` on `atoms`. A matrix of weights gives each unit its own row.

    The constructor scales the weights to sum to 1.
    """

    atoms: Array
    weights: Array

    def __post_init__(self) -> None:
        if np.ndim(self.atoms) > 1:
            raise ValueError("all units share one list of atoms; only the weights may be a matrix")
        weights = as_floats("weights", self.weights)
        first = weights[0] if weights.ndim == 2 else self.weights
        atoms, first = as_columns({"atoms": self.atoms, "weights": first}).values()
        enforce({"atoms must be finite": abs(atoms) < np.inf})
        if weights.ndim == 2:
            rule = "each unit's weights must be finite and at least 0, and not all 0"
            enforce({rule: valid_weights(weights).all(axis=1) & weights.any(axis=1)})
        else:
            weights = as_weights(first, len(atoms))
        vars(self).update(atoms=atoms, weights=weights / weights.sum(axis=-1, keepdims=True))

    @property
    @in_float64
    def mean(self) -> Array:
        return namespace(self.weights, self.atoms).vecdot(self.weights, self.atoms)

    @property
    @in_float64
    def sd(self) -> Array:
        # Squares of very large or small units would leave the range of float64.
        xp = namespace(self.weights, self.atoms)
        unit = held(xp.ptp(self.atoms, axis=-1))
        unit = xp.where(unit > 0, unit, 1.0)
        variance = xp.vecdot(
            self.weights, ((self.atoms - self.mean[..., None]) / unit[..., None]) ** 2
        )
        return unit * safe_sqrt(variance)

    @in_float64
    def cdf(self, value: Any) -> Array:
        """P(theta <= value)."""
        value = as_floats("value", value)
        below = self._probability(self.atoms <= value[..., None])
        return jnp.where(jnp.isnan(value), jnp.nan, below)

    @in_float64
    def quantile(self, level: Any) -> Array:
        """The smallest atom at which the cdf reaches `level`."""
        level = as_levels(level)
        if np.ndim(self.atoms) != 1:
            raise ValueError("this is a batch of priors: use it inside jax.vmap")
        if np.ndim(self.weights) == 2:
            return jax.vmap(lambda own: self.replace(weights=own).quantile(level), 0, -1)(
                self.weights
            )
        order = jnp.argsort(self.atoms)
        weights = jnp.asarray(self.weights)[order]
        cumulative = jnp.cumsum(weights)
        reached = jnp.searchsorted(
            cumulative, level * cumulative[-1] * (1 - 1e-14), method="scan_unrolled"
        )
        some = weights > 0
        first, last = jnp.argmax(some), len(some) - 1 - jnp.argmax(some[::-1])
        index = jnp.where(level == 1, last, jnp.clip(reached, first, last))
        sound = (level >= 0) & (level <= 1) & (cumulative[-1] > 0)
        return jnp.asarray(self.atoms)[order][index] * jnp.where(sound, 1.0, jnp.nan)

    @in_float64
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return jnp.minimum(self._probability(self.atoms <= 0), self._probability(self.atoms >= 0))

    @in_float64
    def sample(self, key: Any, draws: int) -> Array:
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

    def log_marginal(self, unit: Data) -> Array:
        joint, log_scale = reweighted(self.weights, log_kernels_of(unit, self.atoms))
        constant = jnp.where(unit.missing(), 0.0, unit.harmless().log_constant())
        return (jnp.log(joint.sum()) + log_scale + constant) * jnp.where(unit.valid(), 1.0, jnp.nan)

    def condition(self, unit: Data) -> "Discrete":
        joint = reweighted(self.weights, log_kernels_of(unit, self.atoms))[0]
        return self.replace(weights=joint * (jnp.where(unit.valid(), 1.0, jnp.nan) / joint.sum()))

    def compact(self) -> "Discrete":
        """The same distribution on its support alone, padded to a size bucket."""
        if is_traced(self):
            return self
        some = np.asarray(self.weights) != 0
        atoms, weights = take(on_host((self.atoms, self.weights)), some)
        size = bucket(len(weights), smallest=16)
        return self.replace(atoms=pad(atoms, size), weights=pad(weights, size, 0.0))

    def _probability(self, event: Array) -> Array:
        return jnp.minimum(jnp.sum(self.weights * event, axis=-1), 1.0)

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.weights) != 1:
            return f"Discrete(shape {np.shape(self.weights)})"
        count = np.count_nonzero(np.asarray(self.weights))
        atoms = f"{count:,} atom{'' if count == 1 else 's'}"
        plain = on_host(self)
        return f"Discrete({atoms}, mean {plain.mean:.4g}, sd {plain.sd:.4g})"


def numpyro_atoms(weights: Array, atoms: Array, event_dim: int = 0) -> Any:
    from numpyro import distributions

    points = distributions.Delta(jnp.asarray(atoms), event_dim=event_dim)
    return distributions.MixtureSameFamily(distributions.Categorical(jnp.asarray(weights)), points)
