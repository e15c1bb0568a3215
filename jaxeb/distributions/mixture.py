"""A finite mixture of continuous distributions and point masses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.checks import as_count, as_floats, as_weights
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.data.base import Data
from jaxeb.data.student import StudentData, require_estimates
from jaxeb.distributions.base import Distribution, as_key, as_levels, reweighted, safe_sqrt
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.quantiles import mixture_quantile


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
        return self.average(self.components.mean)

    @property
    @in_float64
    def sd(self) -> Array:
        parts = self.components
        return safe_sqrt(self.average(parts.var + (parts.mean - self.mean[..., None]) ** 2))

    @in_float64
    def cdf(self, value: Any) -> Array:
        """P(theta <= value)."""
        return self.tail(as_floats("value", value), 1.0)

    @in_float64
    def quantile(self, level: Any) -> Array:
        """The smallest value at which the cdf reaches `level`. Several levels give one row each."""
        level = as_levels(level)
        return mixture_quantile(self, level.reshape(level.shape + (1,) * len(self.shape)))

    @in_float64
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return jnp.minimum(self.tail(jnp.zeros(()), 1.0), self.tail(jnp.zeros(()), -1.0))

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
        require_estimates(data, "a Mixture prior")

    def split(self) -> tuple["Mixture", None]:
        return self, None

    def is_nan(self) -> Array:
        return jnp.isnan(self.mean)

    def log_marginal(self, unit: Data) -> Array:
        joint, log_scale = reweighted(self.weights, self._each(unit, "log_marginal"))
        return jnp.log(joint.sum()) + log_scale

    def component_marginals(self, unit: Data) -> Array:
        logs = self._each(unit, "log_marginal")
        return logs if logs.ndim == 1 else jax.nn.logsumexp(logs, axis=0)

    def condition(self, unit: Data) -> "Mixture":
        joint, _ = reweighted(self.weights, self._each(unit, "log_marginal"))
        parts = jax.tree.map(
            lambda leaf: leaf if joint.ndim == 1 else jnp.broadcast_to(leaf, joint.shape).ravel(),
            self._each(unit, "condition"),
        )
        return self.replace(weights=joint.ravel() / joint.sum(), components=parts)

    def lfdr(self) -> Array:
        """The probability of the point masses."""
        return self.average(self.components.point_masses()[0])

    def _each(self, unit: Data, method: str) -> Any:
        """The components' `method`. A Student unit is a mixture of normal ones, with a row each."""
        if not isinstance(unit, StudentData):
            return getattr(self.components, method)(unit)
        places = jnp.atleast_1d(self.components.point_masses()[1])
        units, log_weights = unit.as_normals(places[abs(places - unit.estimate).argmax()])
        each = getattr(self.components, method)(jax.tree.map(lambda leaf: leaf[:, None], units))
        return each + log_weights[:, None] if method == "log_marginal" else each

    def average(self, values: Array) -> Array:
        return (self.weights * values).sum(axis=-1)

    def tail(self, value: Array, side: Array) -> Array:
        """P(theta <= value) if `side` is 1, and P(theta >= value) if it is -1."""
        tails = self.components.tail(value[..., None], jnp.asarray(side)[..., None])
        return jnp.minimum(self.average(tails), 1.0)

    def __repr__(self) -> str:
        if is_traced(self) or self.shape:
            return f"Mixture(shape {self.shape})"
        count = np.count_nonzero(np.asarray(self.weights))
        return f"Mixture({count:,} components, mean {self.mean:.4g}, sd {self.sd:.4g})"
