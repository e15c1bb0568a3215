"""What every prior can do. The same class, conditioned on one unit, is that unit's posterior."""

from typing import TYPE_CHECKING, Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_floats
from jaxeb.core.findings import require
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data

# A JAX random key, or an integer seed.
Key: TypeAlias = Array | int | np.integer


class Distribution(Pytree):
    """Subclasses have `mean`, `sd`, `cdf`, `quantile`, `lfsr` and `sample`, and the below."""

    if TYPE_CHECKING:

        @property
        def mean(self) -> Array: ...

        @property
        def sd(self) -> Array: ...

        def cdf(self, value: Array) -> Array: ...

        def quantile(self, level: Array) -> Array: ...

        def lfsr(self) -> Array: ...

        def sample(self, key: Array, draws: int) -> Array: ...

    def check(self, data: Data) -> None:
        """Raise unless this can be the prior of these units."""
        raise NotImplementedError

    def split(self) -> tuple[Self | None, Self | None]:
        """The arrays that units share, and those with a unit axis. The rest of each is None."""
        raise NotImplementedError

    def log_marginal(self, unit: Any) -> Array:
        """The log density of one unit's observation. It is 0 for a missing unit."""
        raise NotImplementedError

    def condition(self, unit: Any) -> Any:
        """Bayes' rule for one unit. A missing unit keeps the prior; an invalid one gets NaN."""
        raise NotImplementedError

    def is_nan(self) -> Array | bool:
        raise NotImplementedError

    def to_numpyro(self) -> Any:
        """The same distribution as a NumPyro one."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._describe() or f"{type(self).__name__}({self._outline()})"

    def _describe(self) -> str | None:
        """The distribution in figures, if it is a single one whose values can be read."""
        return None

    def _outline(self) -> str:
        return "traced"


def require_units(shape: tuple[int, ...], data: Data) -> None:
    if shape not in ((), (len(data),)):
        raise ValueError(f"the prior has shape {shape}, but there are {len(data):,} units")


def joined(shared: Any, own: Any) -> Any:
    """The inverse of `split`."""
    if shared is None or own is None:
        return own if shared is None else shared
    return jax.tree.map(joined, shared, own, is_leaf=lambda child: child is not shared)


def safe_sqrt(variance: Array) -> Array:
    """The square root, with a slope of 0 at the point mass where it would have none."""
    return xp.sqrt(xp.where(variance == 0, 1.0, variance)) * (variance != 0)


def as_levels(level: ArrayLike) -> Array:
    level = as_floats("level", level)
    inside = (level >= 0) & (level <= 1)
    require(
        inside,
        lambda: f"level must lie between 0 and 1; got {np.asarray(level)[~inside][0]}",
        of=level,
    )
    return level


def as_key(key: Key) -> Array:
    if isinstance(key, int | np.integer):
        return jax.random.key(key)
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(
            f"key must be a JAX random key or an integer seed; got {type(key).__name__}"
        )
    return key


def numpy_generator(key: Key) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.bits(as_key(key), (2,), jnp.uint32)))
