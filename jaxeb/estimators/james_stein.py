"""The rule of James and Stein (1961)."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import head, pad, padded_size
from jaxeb.core.checks import as_number
from jaxeb.core.kernels import kernel
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, is_traced
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.data.normal import NormalData, require_normal
from jaxeb.estimators.review import review_missing
from jaxeb.results.rule import Rule


class JamesStein(Rule):
    """The estimate is `center + factor * (x - center)`."""

    center: Array
    factor: Array

    @in_float64
    def predict(self, new_data: Data) -> Array:
        require_normal(new_data, "james_stein")
        padded = pad(new_data, padded_size(len(new_data), self, new_data))
        return head(_shrink(padded, self.center, self.factor), len(new_data))

    def _lines(self) -> dict[str, str]:
        return {"center": f"{float(self.center):.6g}", "factor": f"{float(self.factor):.6g}"}


def james_stein(data: NormalData, center: Any = None, positive_part: bool = True) -> JamesStein:
    """Shrink every estimate by one factor, 1 - m / sum(((x - center) / se)²).

    Args:
        data: Normal observations. With unequal standard errors, the rule beats the raw estimates
            under the precision-weighted loss.
        center: A value to shrink toward, with m = n - 2. None uses the precision-weighted mean,
            with m = n - 3.
        positive_part: Whether to keep the factor from falling below 0.
    """
    require_normal(data, "james_stein")
    center = None if center is None else as_number("center", center)
    missing, needed = data.missing(), 4 if center is None else 3
    count = len(data) if is_traced(missing) else np.count_nonzero(~on_host(missing))
    if count < needed:
        toward = "the mean" if center is None else "a given center"
        raise ValueError(f"james_stein needs {needed} units to shrink toward {toward}; got {count}")
    review_missing(data, "the center as their estimate")
    return JamesStein(data, *_fit(data, center, bool(positive_part)))


@in_float64
def _fit(data: NormalData, center: Array | None, positive_part: bool) -> tuple[Array, ...]:
    padded = pad(data, padded_size(len(data), data, center), np.nan)
    estimate, center, factor = _learn(padded, center, positive_part)
    return head(estimate, len(data)), center, factor


@kernel("positive_part")
def _learn(data: NormalData, center: Array | None, positive_part: bool) -> tuple[Array, ...]:
    counted = ~data.missing()
    estimate, se = jnp.where(counted, data.estimate, 0.0), jnp.where(counted, data.se, jnp.inf)
    degrees = counted.sum() - 2
    if center is None:
        best = jnp.argmin(se)
        weights = (se[best] / se) ** 2
        center = estimate[best] + weights @ (estimate - estimate[best]) / weights.sum()
        degrees -= 1
    squares = jnp.sum(((estimate - center) / se) ** 2)
    # If every unit is at the center, any factor leaves it there.
    factor = jnp.where(squares == 0, 0.0, 1 - degrees / jnp.where(squares == 0, 1.0, squares))
    factor = jnp.maximum(factor, 0.0) if positive_part else factor
    poison = jnp.where(data.valid().all() & (degrees > 0), 1.0, jnp.nan)
    center, factor = center * poison, factor * poison
    return _shrink(data, center, factor), center, factor


@kernel()
def _shrink(data: NormalData, center: Array, factor: Array) -> Array:
    error = jnp.where(data.missing(), 0.0, data.estimate - center)
    return (center + factor * error) * jnp.where(data.valid(), 1.0, jnp.nan)
