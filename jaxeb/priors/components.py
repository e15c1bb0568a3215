"""What a prior is made of: weights, and components that each know Bayes' rule for one unit."""

from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp

from jaxeb.core.arrays import LOWEST_LOG, Array, Scalar, nan_unless
from jaxeb.core.fast_exp import HIGHEST_LOG
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data
from jaxeb.priors.base import Distribution


class Component(Pytree):
    """Distributions along the last axis of every field, which answer for one unit at a time."""

    def log_marginal(self, unit: Any) -> Array:
        """The log density of the unit's observation under each. It is 0 for a missing unit."""
        raise NotImplementedError

    def condition(self, unit: Any) -> Any:
        """The unit's posterior under each."""
        raise NotImplementedError

    def log_kernel(self, unit: Data) -> Array:
        """`log_marginal`, less any costly terms that all the components share."""
        return self.log_marginal(unit)

    def log_constant(self, unit: Data) -> Scalar:
        """The terms that `log_kernel` leaves out."""
        return 0.0


class Points(Component):
    """A point mass at each of `atoms`, which have the family's shape of theta."""

    atoms: Array | dict[str, Array]

    def log_marginal(self, unit: Data) -> Array:
        return self.log_kernel(unit) + self.log_constant(unit)

    def condition(self, unit: Data) -> Self:
        return self

    def log_kernel(self, unit: Data) -> Array:
        return log_kernels_of(unit, self.atoms) * nan_unless(unit.valid())

    def log_constant(self, unit: Data) -> Array:
        return jnp.where(unit.missing(), 0.0, unit.filled().log_constant())


class Weighted(Distribution):
    """A prior that has `weights` on `components`. Its posterior is another."""

    if TYPE_CHECKING:

        @property
        def weights(self) -> Array: ...

        @property
        def components(self) -> Any: ...

    def log_marginal(self, unit: Data) -> Array:
        joint, log_scale = reweighted(self.weights, self._log_kernels(unit))
        return jnp.log(joint.sum()) + log_scale + self.components.log_constant(unit)

    def component_marginals(self, unit: Data) -> Array:
        logs = self._log_kernels(unit) + self.components.log_constant(unit)
        return logs if logs.ndim == 1 else jax.nn.logsumexp(logs, axis=0)

    def condition(self, unit: Data) -> Self:
        joint = reweighted(self.weights, self._log_kernels(unit))[0]
        return self._given(unit, joint / joint.sum())

    def _log_kernels(self, unit: Data) -> Array:
        return self.components.log_kernel(unit)

    def _given(self, unit: Data, weights: Array) -> Self:
        """The posterior, from its weights."""
        raise NotImplementedError


def log_kernels_of(unit: Data, atoms: Array | dict[str, Array]) -> Array:
    """One unit's log-likelihood at each atom, less its constant. It is 0 for a missing unit."""
    return jnp.where(unit.missing(), 0.0, jax.vmap(unit.filled().log_kernel)(atoms))


def reweighted(weights: Scalar, logs: Array) -> tuple[Array, Array]:
    """The weights times the likelihoods, and the log of a scale that was divided out of them."""
    top = jax.lax.stop_gradient(jnp.where(weights > 0, logs, LOWEST_LOG).max(initial=LOWEST_LOG))
    # A component without weight keeps its likelihood, which is the slope in that weight.
    return weights * jnp.exp(jnp.where(logs - top > HIGHEST_LOG, HIGHEST_LOG, logs - top)), top
