"""Truncated normal distributions, with their digits kept in narrow ranges and far tails."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, ndtri

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar, clipped, larger, smaller
from jaxeb.core.pytree import Pytree
from jaxeb.core.steps import bisect

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
NEGLIGIBLE_LOG = 30.0
NARROW = 1e-2
BISECTIONS = 60


class Truncated(Pytree):
    """N(`centre`, `scale`²) within [`low`, `high`]. Equal ends make a point mass.

    `area` is the integral of the density over its value at the mode, in units of `scale`.
    """

    centre: Array
    scale: Array
    low: Array
    high: Array
    area: Array

    @classmethod
    def of(cls, centre: Array, scale: Array, low: Array, high: Array) -> "Truncated":
        partial = cls.unchecked(centre=centre, scale=scale, low=low, high=high, area=None)
        return cls(centre, scale, low, high, partial._area())

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))

    @property
    def mode(self) -> Array:
        return clipped(self.centre, self.low, self.high)

    @property
    def mean(self) -> Array:
        return self.mode + self.scale * self._moments()[0]

    @property
    def var(self) -> Array:
        return self.scale**2 * self._moments()[1]

    def point_masses(self) -> tuple[Array, Array]:
        return self.low == self.high, self.mode

    def moved(self, shift: Array) -> "Truncated":
        return self.replace(
            centre=self.centre + shift, low=self.low + shift, high=self.high + shift
        )

    def _area(self) -> Array:
        slope, left, right = self._about_mode()
        width, straddles = left + right, (self.centre >= self.low) & (self.centre <= self.high)
        first, second = (
            jnp.where(straddles, left, xp.abs(slope)),
            jnp.where(straddles, right, xp.abs(slope) + width),
        )
        fall = jnp.exp(-jnp.where(straddles, right**2, width * (first + second)) / 2)
        near = _mills(first)
        start = jnp.where(straddles, math.sqrt(2 * math.pi) - near * jnp.exp(-(left**2) / 2), near)
        # Over a narrow range those terms cancel, and the density is nearly a parabola.
        narrow = width * (xp.abs(slope) + 1) < NARROW
        short = jnp.where(narrow, width, 0.0)
        middle = jnp.where(narrow, right, 0.0) - short / 2
        series = short * jnp.exp(-middle * (slope + middle / 2))
        series *= 1 + short**2 * ((slope + middle) ** 2 - 1) / 24
        return jnp.where(narrow, series, start - fall * _mills(second))

    def tail(self, value: Array, side: Scalar) -> Array:
        """P(theta <= value) if `side` is 1, and P(theta >= value) if it is -1."""
        cut, point = clipped(value, self.low, self.high), self.low == self.high
        low, high = jnp.where(side > 0, self.low, cut), jnp.where(side > 0, cut, self.high)
        part = self.replace(low=low, high=high)
        share = self._height(part.mode) * part._area() / jnp.where(point, 1.0, self.area)
        return jnp.where(point, side * (value - self.low) >= 0, jnp.where(low == high, 0.0, share))

    def pdf(self, value: Array) -> Array:
        inside = (value >= self.low) & (value <= self.high) & (self.low < self.high)
        return jnp.where(inside, self._height(value) / (self.scale * self.area), 0.0)

    def bracket(self, level: Array) -> tuple[Array, Array]:
        """Values between which the quantile lies. No tail is heavier than a half normal's."""
        low = larger(self.mode + self.scale * ndtri(level / 2), self.low)
        return low, smaller(self.mode - self.scale * ndtri((1 - level) / 2), self.high)

    def inverse_cdf(self, level: Array) -> Array:
        return bisect(lambda at: ~(self.tail(at, 1.0) < level), self.bracket(level), BISECTIONS)[1]

    def _height(self, value: Array) -> Array:
        """The density over its value at the mode."""
        step = (value - self.mode) / self.scale
        return jnp.exp(-step * (self._about_mode()[0] + step / 2))

    def _about_mode(self) -> tuple[Array, Array, Array]:
        """In units of `scale`: the mode's distance above the centre, and from each end."""
        mode = self.mode
        # A finite reach keeps infinities out of the arithmetic, and changes no digit.
        left, right = (smaller(d, 50 * self.scale) for d in (mode - self.low, self.high - mode))
        return (mode - self.centre) / self.scale, left / self.scale, right / self.scale

    def _moments(self) -> tuple[Array, Array]:
        """By Gauss-Legendre quadrature over the part that matters: closed forms would cancel."""
        slope, left, right = (each[..., None] for each in self._about_mode())
        reach = 2 * NEGLIGIBLE_LOG / (xp.abs(slope) + jnp.sqrt(slope**2 + 2 * NEGLIGIBLE_LOG))
        left, right = smaller(left, reach), smaller(right, reach)
        steps = (right - left) / 2 + (right + left) / 2 * _NODES
        weights = _WEIGHTS * jnp.exp(-steps * (slope + steps / 2))
        total, first, second = (jnp.sum(weights * steps**power, axis=-1) for power in range(3))
        # The mean lies within two sds of the mode, so this difference loses under one digit.
        return first / total, second / total - (first / total) ** 2


def _mills(z: Array) -> Array:
    """The normal's upper tail over its density, for z >= 0."""
    near, inverse = smaller(z, 30.0), 1 / larger(z, 30.0) ** 2
    exact = math.sqrt(math.pi / 2) * erfc(near / math.sqrt(2)) * jnp.exp(near**2 / 2)
    series = 1 - inverse * (
        1 - 3 * inverse * (1 - 5 * inverse * (1 - 7 * inverse * (1 - 9 * inverse)))
    )
    return jnp.where(z < 30, exact, series * jnp.sqrt(inverse))
