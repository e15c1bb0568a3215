"""A finite mixture of continuous distributions and point masses."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_count, as_floats, as_weights
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data, require_estimates
from jaxeb.priors.base import Key, as_key, as_levels, safe_sqrt
from jaxeb.priors.components import Weighted
from jaxeb.priors.normal import Normal
from jaxeb.priors.quantiles import mixture_quantile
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
