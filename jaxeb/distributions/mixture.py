"""A finite mixture of continuous distributions and point masses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.checks import as_count, as_floats, as_weights
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.base import Data
from jaxeb.distributions.base import Distribution, as_key, as_levels, reweighted, safe_sqrt
from jaxeb.distributions.normal import Normal

MAX_STEPS = 100
PRECISION = 1e-7  # of a Newton step, in sds. The error after that step is about its square


class Mixture(Distribution):
    """Probability `weights` on `components`, a `Normal` with one mean or variance for each.

    The constructor scales the weights to sum to 1.
    """

    weights: Array
    components: Any

    def __post_init__(self) -> None:
        weights = as_floats("weights", self.weights)
        if not isinstance(self.components, Normal):
            raise TypeError(f"components must be eb.Normal; got {type(self.components).__name__}")
        if weights.ndim != 1 or self.components.shape != weights.shape:
            raise ValueError(
                f"there must be one weight for each component; got shapes {weights.shape} and "
                f"{self.components.shape}"
            )
        weights = as_weights(weights, len(weights))
        vars(self).update(weights=weights / weights.sum())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.weights.shape, self.components.shape)[:-1]

    @property
    @in_float64
    def mean(self) -> Array:
        return self._average(self.components.mean)

    @property
    @in_float64
    def sd(self) -> Array:
        parts = self.components
        return safe_sqrt(self._average(parts.var + (parts.mean - self.mean[..., None]) ** 2))

    @in_float64
    def cdf(self, value: Any) -> Array:
        """P(theta <= value)."""
        return self._tail(as_floats("value", value), 1.0)

    @in_float64
    def quantile(self, level: Any) -> Array:
        """The smallest value at which the cdf reaches `level`. Several levels give one row each."""
        level = as_levels(level)
        return _quantile(self, level.reshape(level.shape + (1,) * len(self.shape)))

    @in_float64
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return jnp.minimum(self._tail(jnp.zeros(()), 1.0), self._tail(jnp.zeros(()), -1.0))

    @in_float64
    def sample(self, key: Any, draws: int) -> Array:
        """Independent draws. `key` is a JAX random key or an integer seed."""
        shape = (as_count("draws", draws), *self.shape)
        pick, level = jax.random.uniform(as_key(key), (2, *shape), minval=1e-300)
        below = jnp.cumsum(self.weights, axis=-1)
        index = jnp.sum(below < pick[..., None] * below[..., -1:], axis=-1, keepdims=True)

        def chosen(leaf: Array) -> Array:
            leaf = jnp.broadcast_to(leaf, (*shape, below.shape[-1]))
            return jnp.take_along_axis(leaf, index, axis=-1)[..., 0]

        return jax.tree.map(chosen, self.components).inverse_cdf(level) + 0 * below[..., -1]

    def to_numpyro(self) -> Any:
        from numpyro import distributions

        pick = distributions.Categorical(jnp.asarray(self.weights))
        return distributions.MixtureSameFamily(pick, self.components.to_numpyro())

    def check(self, data: Data) -> None:
        self.components.check_family(data)

    def split(self) -> tuple["Mixture", None]:
        return self, None

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean)

    def log_marginal(self, unit: Data) -> Array:
        joint, log_scale = reweighted(self.weights, self.components.log_marginal(unit))
        return jnp.log(joint.sum()) + log_scale

    def condition(self, unit: Data) -> "Mixture":
        joint, _ = reweighted(self.weights, self.components.log_marginal(unit))
        return self.replace(weights=joint / joint.sum(), components=self.components.condition(unit))

    def _average(self, values: Array) -> Array:
        return jnp.sum(self.weights * values, axis=-1)

    def _tail(self, value: Array, side: Array) -> Array:
        tails = self.components.tail(value[..., None], jnp.asarray(side)[..., None])
        return jnp.minimum(self._average(tails), 1.0)

    def __repr__(self) -> str:
        if is_traced(self) or self.shape:
            return f"Mixture(shape {self.shape})"
        count = np.count_nonzero(np.asarray(self.weights))
        return f"Mixture({count:,} components, mean {self.mean:.4g}, sd {self.sd:.4g})"


@jax.jit
def _quantile(mixture: Mixture, level: Array) -> Array:
    # Each level is measured in its own tail, which keeps its digits.
    side, share = jnp.where(level > 0.5, -1.0, 1.0), jnp.minimum(level, 1 - level)
    found, atom = _search(*lax.stop_gradient((mixture, level, side, share)))
    on_atom = atom.any(axis=-1)
    place = jnp.sum(atom * mixture.components.mean, axis=-1) / jnp.maximum(atom.sum(axis=-1), 1)

    def misfit(value: Array) -> Array:
        return jnp.where(on_atom, value - place, mixture._tail(value, side) - share)

    found = lax.custom_root(misfit, found, lambda _, x: x, lambda g, y: y / g(jnp.ones_like(y)))
    return found + 0 * mixture.mean


def _search(mixture: Mixture, level: Array, side: Array, share: Array) -> tuple[Array, Array]:
    """Newton's method on the log of the tail, within a bracket. Also the point masses reached."""
    parts, used, sd = mixture.components, mixture.weights > 0, mixture.sd
    # The mixture's quantile lies among those of its components.
    own = parts.inverse_cdf(level[..., None])
    low, high = jnp.where(used, own, jnp.inf).min(-1), jnp.where(used, own, -jnp.inf).max(-1)
    masses, places = jnp.broadcast_arrays(mixture.weights * (parts.var == 0), parts.mean)
    heaviest = jnp.take_along_axis(places, masses.argmax(-1, keepdims=True), -1)[..., 0]
    guess = jnp.clip(Normal.unchecked(mean=mixture.mean, var=sd**2).inverse_cdf(level), low, high)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        value, low, high, done, count = state
        tail, density = mixture._tail(value, side), mixture._average(parts.pdf(value[..., None]))
        mass = jnp.sum(masses * (places == value[..., None]), axis=-1)
        below = jnp.where(side > 0, tail < share, tail - mass > share)
        on_atom = (mass > 0) & (tail - mass < share) & (share <= tail)
        low = jnp.where(below, jnp.maximum(value, low), low)
        high = jnp.where(below, high, jnp.minimum(value, high))
        step = side * jnp.log(share / tail) * tail / density
        trial = jnp.where((count == 0) & (mass > 0), guess, value + step)
        inside = (trial >= low) & (trial <= high) & ((count < 12) | (count % 2 == 0))
        close = inside & (abs(step) * density < PRECISION * tail) & (mass == 0)
        moved = jnp.where(done | on_atom, value, jnp.where(inside, trial, (low + high) / 2))
        return moved, low, high, done | on_atom | close | ~(high - low > 1e-15 * sd), count + 1

    extreme = ~((level > 0) & (level < 1))
    start = jnp.where(masses.max(-1) > 0, heaviest, guess)
    start = jnp.where(extreme | (low == high), jnp.where(level == 0, low, high), start)
    state = start, low, high, extreme | ~(low < high), 0
    value = lax.while_loop(lambda s: ~s[3].all() & (s[4] < MAX_STEPS), advance, state)[0]
    atom = (masses > 0) & (abs(places - value[..., None]) <= 2e-15 * sd[..., None])
    return jnp.where(atom.any(-1), jnp.where(atom, places, -jnp.inf).max(-1), value), atom
