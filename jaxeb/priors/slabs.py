"""Uniform and exponential components of a prior. With normal data, each has a truncated normal
posterior. A scale of 0 makes a point mass."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxeb.core.arrays import Array, Scalar, clipped, larger, nan_unless
from jaxeb.families.normal import NormalData
from jaxeb.priors.components import Component
from jaxeb.priors.truncated import Truncated

# A missing unit is given an error so many times the component's scale that it tells nothing.
UNINFORMATIVE = 1e9


class Slab(Component):
    centre: Array
    scale: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(np.shape(self.centre), np.shape(self.scale))

    def ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def decay(self) -> Array | float:
        """Minus the slope of the log density."""
        raise NotImplementedError

    def length(self) -> Array:
        """One over the largest density."""
        raise NotImplementedError

    def inverse_cdf(self, level: Array) -> Array:
        raise NotImplementedError

    def point_masses(self) -> tuple[Array, Array]:
        return self.scale == 0, self.centre

    def bracket(self, level: Array) -> tuple[Array, Array]:
        return (self.inverse_cdf(level),) * 2

    def pdf(self, value: Array) -> Array:
        low, high = self.ends()
        inside = (value >= low) & (value <= high) & (self.scale != 0)
        return jnp.where(
            inside, jnp.exp(-self.decay() * (value - self.centre)) / self.length(), 0.0
        )

    def moved(self, shift: Array) -> Self:
        return self.replace(centre=self.centre + shift)

    def condition(self, unit: NormalData) -> Truncated:
        missing, known = unit.missing(), unit.filled()
        estimate = jnp.where(missing, self.centre, known.estimate)
        se = jnp.where(missing, UNINFORMATIVE * self.length(), known.se)
        se *= nan_unless(unit.valid())
        return Truncated.of(estimate - self.decay() * se**2, se, *self.ends())

    def log_marginal(self, unit: NormalData) -> Array:
        known, point = unit.filled(), self.scale == 0
        posterior = self.condition(known)
        # The integrand at its mode, times its area.
        height = known.log_prob(posterior.mode) - self.decay() * (posterior.mode - self.centre)
        area = jnp.where(point, 1.0, posterior.area * posterior.scale / self.length())
        return jnp.where(unit.missing(), 0.0, height + jnp.log(area))

    def _safe_scale(self) -> Array:
        return jnp.where(self.scale == 0, 1.0, self.scale)

    def _numpyro_scale(self) -> Array:
        """A point mass is too narrow for any draw to leave it."""
        scale = jnp.asarray(self.scale)
        return jnp.where(scale == 0, jnp.finfo(scale.dtype).tiny, scale)


class Uniform(Slab):
    """Flat within `scale` of `centre`."""

    @property
    def mean(self) -> Array:
        return self.centre + 0 * self.scale

    @property
    def var(self) -> Array:
        return self.scale**2 / 3

    def ends(self) -> tuple[Array, Array]:
        return self.centre - self.scale, self.centre + self.scale

    def decay(self) -> Array | float:
        return 0.0

    def length(self) -> Array:
        return 2 * self._safe_scale()

    def tail(self, value: Array, side: Scalar) -> Array:
        distance = side * (value - self.centre)
        return jnp.where(
            self.scale == 0, distance >= 0, clipped(0.5 + distance / self.length(), 0, 1)
        )

    def inverse_cdf(self, level: Array) -> Array:
        return self.centre + self.scale * (2 * level - 1)

    def to_numpyro(self) -> Any:
        from numpyro import distributions

        standard = distributions.Uniform(-jnp.ones(self.shape), 1.0)
        return _placed(standard, self.centre, self._numpyro_scale())


class Exponential(Slab):
    """Falling from `centre`: upward if `scale` is positive, and downward if it is negative."""

    @property
    def mean(self) -> Array:
        return self.centre + self.scale

    @property
    def var(self) -> Array:
        return self.scale**2

    def ends(self) -> tuple[Array, Array]:
        return jnp.where(self.scale < 0, -jnp.inf, self.centre), jnp.where(
            self.scale > 0, jnp.inf, self.centre
        )

    def decay(self) -> Array | float:
        return (self.scale != 0) / self._safe_scale()

    def length(self) -> Array:
        return jnp.abs(self._safe_scale())

    def tail(self, value: Array, side: Scalar) -> Array:
        log_beyond = -larger((value - self.centre) / self._safe_scale(), 0.0)
        share = jnp.where(side * self.scale > 0, -jnp.expm1(log_beyond), jnp.exp(log_beyond))
        return jnp.where(self.scale == 0, side * (value - self.centre) >= 0, share)

    def inverse_cdf(self, level: Array) -> Array:
        log_beyond = jnp.where(self.scale > 0, jnp.log1p(-level), jnp.log(level))
        return self.centre - self.scale * jnp.where(self.scale == 0, 0.0, log_beyond)

    def to_numpyro(self) -> Any:
        from numpyro import distributions

        return _placed(
            distributions.Exponential(jnp.ones(self.shape)), self.centre, self._numpyro_scale()
        )


def _placed(standard: Any, centre: Array, scale: Array) -> Any:
    from jaxeb.priors.numpyro_slab import Placed

    return Placed(standard, centre + 0 * scale, scale)
