"""A finite mixture of continuous distributions and point masses."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_count, as_floats, as_weights
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data, require_estimates
from jaxeb.priors.base import Key, as_key, as_levels, safe_sqrt
from jaxeb.priors.components import Weighted
from jaxeb.priors.normal import Normal
from jaxeb.priors.slabs import Slab


class Mixture(Weighted):
    """Probability `weights` on `components`, a `Normal` with one mean or variance for each.

    The constructor scales the weights to sum to 1.
    """

    weights: Array
    components: Any  # a Normal, a Slab or a Truncated

    @runner.constructor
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
    @runner.entry
    def mean(self) -> Array:
        return self.average(self.components.mean)

    @property
    @runner.entry
    def sd(self) -> Array:
        parts = self.components
        return safe_sqrt(self.average(parts.var + (parts.mean - self.mean[..., None]) ** 2))

    @runner.entry
    def cdf(self, value: ArrayLike) -> Array:
        """P(theta <= value)."""
        return self.tail(as_floats("value", value), 1.0)

    @runner.entry
    def quantile(self, level: ArrayLike) -> Array:
        """The smallest value at which the cdf reaches `level`. Several levels give one row each."""
        level = as_levels(level)
        return mixture_quantile(self, level.reshape(level.shape + (1,) * len(self.shape)))

    @runner.entry
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return xp.minimum(self.tail(np.zeros(()), 1.0), self.tail(np.zeros(()), -1.0))

    @runner.entry
    def sample(self, key: Key, draws: int) -> Array:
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
        require_estimates(data, "a Mixture prior")

    def split(self) -> tuple["Mixture", None]:
        return self, None

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean)

    def lfdr(self) -> Array:
        """The probability of the point masses."""
        return self.average(self.components.point_masses()[0])

    def _log_kernels(self, unit: Data) -> Array:
        """A unit whose error is a mixture of normal ones has a row for each."""
        if unit.normal_nodes == 1:
            return self.components.log_marginal(unit)
        units, log_weights = self._as_normals(unit)
        return self.components.log_marginal(units) + log_weights[:, None]

    def _given(self, unit: Data, weights: Array) -> Self:
        if unit.normal_nodes == 1:
            return self.replace(weights=weights, components=self.components.condition(unit))
        parts = self.components.condition(self._as_normals(unit)[0])
        parts = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, weights.shape).ravel(), parts)
        return self.replace(weights=weights.ravel(), components=parts)

    def _as_normals(self, unit: Data) -> tuple[Data, Array]:
        places = jnp.atleast_1d(self.components.point_masses()[1])
        units, log_weights = unit.as_normals(places[abs(places - unit.raw()).argmax()])
        return jax.tree.map(lambda leaf: leaf[:, None], units), log_weights

    def average(self, values: Array) -> Array:
        return (self.weights * values).sum(axis=-1)

    def tail(self, value: Array, side: Scalar) -> Array:
        """P(theta <= value) if `side` is 1, and P(theta >= value) if it is -1."""
        tails = self.components.tail(value[..., None], xp.asarray(side)[..., None])
        return xp.minimum(self.average(tails), 1.0)

    @runner.inspects
    def _describe(self) -> str | None:
        if self.shape:
            return None
        count = np.count_nonzero(np.asarray(self.weights))
        return f"Mixture({count:,} components, mean {self.mean:.4g}, sd {self.sd:.4g})"

    def _outline(self) -> str:
        return f"shape {self.shape}"


class UnderComponents(Pytree):
    """Units as the mixture solver sees them when its grid is a batch of components.

    Those marked `null` are made up, and can come only from a point mass.
    """

    data: Data
    null: Array

    def log_kernel(self, component: Normal | Slab) -> Array:
        one = jax.tree.map(lambda leaf: leaf[None], component)
        density = Mixture.unchecked(weights=jnp.ones(1), components=one).log_marginal(self.data)
        return jnp.where(self.null, jnp.where(component.point_masses()[0], 0.0, -jnp.inf), density)


MAX_STEPS = 100
PRECISION = 1e-7  # of a Newton step, in the log of the tail. It leaves about its square

# The value, its bracket, whether it is done, the number of steps, and the last two step sizes.
_State = tuple[Array, Array, Array, Array, Array | int, Array, Array]


@runner.kernel()
def mixture_quantile(mixture: "Mixture", level: Array) -> Array:
    # Each level is measured in its own tail, which keeps its digits.
    side, share = jnp.where(level > 0.5, -1.0, 1.0), jnp.minimum(level, 1 - level)
    found, atom = _search(*lax.stop_gradient((mixture, level, side, share)))
    on_atom = atom.any(axis=-1)
    place = jnp.sum(atom * mixture.components.point_masses()[1], axis=-1) / jnp.maximum(
        atom.sum(axis=-1), 1
    )

    def misfit(value: Array) -> Array:
        return jnp.where(on_atom, value - place, mixture.tail(value, side) - share)

    found = lax.custom_root(misfit, found, lambda _, x: x, lambda g, y: y / g(jnp.ones_like(y)))
    return found + 0 * mixture.mean


def _search(mixture: "Mixture", level: Array, side: Array, share: Array) -> tuple[Array, Array]:
    """Newton's method on the log of the tail, within a bracket. Also the point masses reached."""
    parts, used, sd = mixture.components, mixture.weights > 0, mixture.sd
    # The mixture's quantile lies among those of its components.
    lows, highs = parts.bracket(level[..., None])
    low, high = jnp.where(used, lows, jnp.inf).min(-1), jnp.where(used, highs, -jnp.inf).max(-1)
    points, places = parts.point_masses()
    masses, places = jnp.broadcast_arrays(mixture.weights * points, places)
    heaviest = jnp.take_along_axis(places, masses.argmax(-1, keepdims=True), -1)[..., 0]
    guess = jnp.clip(Normal.unchecked(mean=mixture.mean, var=sd**2).inverse_cdf(level), low, high)

    def advance(state: _State) -> _State:
        value, low, high, done, count, last, before = state
        tail, density = mixture.tail(value, side), mixture.average(parts.pdf(value[..., None]))
        mass = jnp.sum(masses * (places == value[..., None]), axis=-1)
        below = jnp.where(side > 0, tail < share, tail - mass > share)
        on_atom = (mass > 0) & (tail - mass < share) & (share <= tail)
        low = jnp.where(below, jnp.maximum(value, low), low)
        high = jnp.where(below, high, jnp.minimum(value, high))
        step = side * jnp.log(share / tail) * tail / density
        trial = jnp.where((count == 0) & (mass > 0), guess, value + step)
        # Steps that do not shrink fast enough give way to bisection.
        inside = (trial >= low) & (trial <= high) & (abs(step) <= before / 2)
        close = inside & (abs(step) * density < PRECISION * tail) & (mass == 0)
        moved = jnp.where(done | on_atom, value, jnp.where(inside, trial, (low + high) / 2))
        done |= on_atom | close | ~(high - low > 1e-15 * sd)
        return moved, low, high, done, count + 1, abs(moved - value), last

    extreme = ~((level > 0) & (level < 1))
    start = jnp.where(masses.max(-1) > 0, heaviest, guess)
    start = jnp.where(extreme | (low == high), jnp.where(level == 0, low, high), start)
    unlimited = jnp.full_like(start, jnp.inf)
    state: _State = start, low, high, extreme | ~(low < high), 0, unlimited, unlimited
    value = lax.while_loop(lambda s: ~s[3].all() & (s[4] < MAX_STEPS), advance, state)[0]
    atom = (masses > 0) & (abs(places - value[..., None]) <= 2e-15 * sd[..., None])
    return jnp.where(atom.any(-1), jnp.where(atom, places, -jnp.inf).max(-1), value), atom
