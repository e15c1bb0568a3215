"""What every prior can do. The same class, conditioned on one unit, is that unit's posterior."""

from typing import Any, Self

import jax
import numpy as np

from jaxeb.core.checks import as_floats, namespace
from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.data.base import Data


class Distribution(Pytree):
    """Subclasses have `mean`, `sd`, `cdf`, `quantile`, `lfsr` and `sample`, and the below."""

    def check(self, data: Data) -> None:
        """Raise unless this can be the prior of these units."""
        raise NotImplementedError

    def split(self) -> tuple[Self | None, Self | None]:
        """This prior as either (one that all units share, None) or (None, one for each unit)."""
        raise NotImplementedError

    def condition(self, unit: Any) -> Self:
        """Bayes' rule for one unit. A missing unit keeps the prior; an invalid one gets NaN."""
        raise NotImplementedError

    def is_nan(self) -> Array:
        raise NotImplementedError


def safe_sqrt(variance: Array) -> Array:
    """The square root, with a slope of 0 at the point mass where it would have none."""
    xp = namespace(variance)
    return xp.sqrt(xp.where(variance == 0, 1.0, variance)) * (variance != 0)


def as_levels(level: Any) -> Array:
    level = as_floats("level", level)
    if not is_traced(level):
        values = np.asarray(level)
        outside = values[~((values >= 0) & (values <= 1))]
        if outside.size:
            raise ValueError(f"level must lie between 0 and 1; got {outside[0]}")
    return level


def as_key(key: Any) -> Array:
    if isinstance(key, int | np.integer):
        return jax.random.key(key)
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(
            f"key must be a JAX random key or an integer seed; got {type(key).__name__}"
        )
    return key
