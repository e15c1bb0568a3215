"""The posteriors of many units, summarised a block at a time and never stored whole."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_count, as_floats
from jaxeb.core.findings import warn_of
from jaxeb.core.pytree import Pytree, Static
from jaxeb.families.base import Data, require_data
from jaxeb.priors.base import Distribution, Key, as_key, as_levels, joined
from jaxeb.priors.mixture import Mixture

# Of one unit's posterior, that unit's own argument, and an argument that all units share.
# A name is that of a method of the prior, which takes the unit and needs no posterior.
Summary = Callable[[Any, Any, Any], Array] | str

MAX_DRAWN = 2**29
NO_NULL = (
    "this prior has no null, so there is no false discovery rate; use lfsr() and svalue(), or fit "
    "eb.point_normal, eb.point_laplace or eb.unimodal"
)


class Posterior(Pytree):
    """Each unit's exact posterior under `prior`. Units lie along the last axis of every result."""

    prior: Distribution
    data: Data

    @runner.entry
    def __post_init__(self) -> None:
        require_data(self.data)
        if not isinstance(self.prior, Distribution):
            raise TypeError(
                "prior must be a Discrete, a Normal or a Mixture, such as fit.prior; "
                f"got {type(self.prior).__name__}"
            )
        self.prior.check(self.data)

    @property
    @runner.entry
    def mean(self) -> Array:
        return self._summarise(_mean)

    @property
    @runner.entry
    def sd(self) -> Array:
        return self._summarise(_sd)

    @runner.entry
    def cdf(self, value: ArrayLike) -> Array:
        """P(theta <= value). `value` broadcasts against the units: one number, or one per unit."""
        value = as_floats("value", value)
        units = len(self.data)
        if value.shape[-1:] not in ((), (1,), (units,)):
            raise ValueError(
                f"value must be one number or one for each of the {units:,} units, but has shape "
                f"{value.shape}; for several values at every unit, pass value[:, None]"
            )
        per_unit = xp.moveaxis(xp.broadcast_to(value, (*value.shape[:-1], units)), -1, 0)
        return self._summarise(_cdf, each=per_unit)

    @runner.entry
    def quantile(self, level: ArrayLike) -> Array:
        """The smallest value at which the cdf reaches `level`. Several levels give one row each."""
        return self._summarise(_quantile, shared=as_levels(level))

    @runner.entry
    def lfsr(self) -> Array:
        """The local false sign rate: the smaller of P(theta <= 0) and P(theta >= 0)."""
        return self._summarise(_lfsr)

    @runner.entry
    def lfdr(self) -> Array:
        """The local false discovery rate: the probability of the prior's point mass, or null."""
        if not isinstance(self.prior, Mixture) or runner.known(
            ~xp.any(self.prior.components.point_masses()[0])
        ):
            raise TypeError(NO_NULL)
        return self._summarise(_lfdr)

    @runner.entry
    def sample(self, key: Key, draws: int) -> Array:
        """An array of draws by units. `key` is a JAX random key or an integer seed."""
        draws = as_count("draws", draws)
        if draws * len(self.data) > MAX_DRAWN:
            raise ValueError(
                f"{draws:,} draws of {len(self.data):,} units is over the limit of {MAX_DRAWN:,} "
                "values; take fewer draws at a time, each time with a new key"
            )
        slots = np.empty(draws, bool)
        return self._summarise(_sample, np.arange(len(self.data)), (as_key(key), slots))

    @runner.entry
    def log_marginal(self) -> Array:
        """The log density of each unit's observation under the prior, or 0 if it is missing."""
        return self._summarise("log_marginal")

    @runner.entry
    def component_marginals(self) -> Array:
        """For a `Mixture` prior, `log_marginal` under each component, in a row each."""
        return self._summarise("component_marginals")

    def _summarise(self, summary: Summary, each: Array | None = None, shared: Any = None) -> Array:
        require_data(self.data)
        common, own = self.prior.split()
        entries = max((np.size(leaf) for leaf in jax.tree.leaves(common)), default=1)
        values, impossible = runner.map_units(
            _of_unit,
            (self.data.guarded(), own, each),
            Static(summary),
            common,
            shared,
            entries=entries * max(1, self.data.normal_nodes),
            outputs=max((leaf.size for leaf in jax.tree.leaves(shared)), default=1),
        )
        warn_of(impossible, "the posterior is NaN for units that are impossible under the prior")
        return values if values.ndim == 1 else xp.moveaxis(values, 0, -1)

    def __repr__(self) -> str:
        return f"Posterior({self.data!r} under {self.prior!r})"


def _of_unit(
    row: tuple[Data, Distribution | None, Array | None],
    summary: Static,
    common: Distribution | None,
    shared: Any,
) -> tuple[Array, Scalar]:
    """The summary, and whether the unit is impossible under a sound prior."""
    unit, own, argument = row
    prior = joined(common, own)
    if isinstance(summary.value, str):
        return getattr(prior, summary.value)(unit), False
    posterior = prior.condition(unit)
    return summary.value(posterior, argument, shared), posterior.is_nan() & jnp.logical_not(
        prior.is_nan()
    )


def _mean(posterior: Distribution, *_: None) -> Array:
    return posterior.mean


def _sd(posterior: Distribution, *_: None) -> Array:
    return posterior.sd


def _lfsr(posterior: Distribution, *_: None) -> Array:
    return posterior.lfsr()


def _lfdr(posterior: Mixture, *_: None) -> Array:
    return posterior.lfdr()


def _cdf(posterior: Distribution, value: Array, _: None) -> Array:
    return posterior.cdf(value)


def _quantile(posterior: Distribution, _: None, level: Array) -> Array:
    return posterior.quantile(level)


def _sample(posterior: Distribution, index: Array, shared: tuple[Array, Array]) -> Array:
    key, slots = shared
    return posterior.sample(jax.random.fold_in(key, index), len(slots))
