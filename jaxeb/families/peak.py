"""Finding the location and width of a likelihood's peak from its values alone, in any units."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array
from jaxeb.core.steps import bisect

DROP = 0.5  # a normal log-likelihood falls by this much over one standard error
LARGEST_EXPONENT = 900.0
OPEN_SIDE = 2.0**20  # how far to follow a side that never falls, in lengths of the other side
SIDES = np.array([-1.0, 1.0])
GOLDEN = (3 - 5**0.5) / 2


def find_peak(
    log_prob: Callable[[Array], Array], start: Array, low: float, high: float
) -> tuple[Array, Array]:
    """The maximiser of a single-peaked `log_prob` within [low, high], and the peak's half-width.

    The maximiser is NaN if `log_prob` rises without bound.
    """

    def height(theta: Array) -> Array:
        value = log_prob(theta)
        return jnp.where((theta < low) | (theta > high) | jnp.isnan(value), -jnp.inf, value)

    start = jnp.clip(start, low, high)
    _, far = _bracket_drops(height, start)
    far = jnp.where(far < jnp.inf, far, OPEN_SIDE * far.min())
    mode = _climb(
        height, start, jnp.maximum(start - far[0], low), jnp.minimum(start + far[1], high)
    )

    near, far = _bracket_drops(height, mode)
    top = height(mode)
    unbounded = jnp.any(jax.vmap(height)(mode + SIDES * near) > top + DROP)
    # The width is the shorter side, unless that side was only cut off by the edge of the support.
    edges = jnp.array([low, high])
    cut_off = (abs(edges - mode) <= far) & (jax.vmap(height)(edges) >= top - DROP)
    width = jnp.minimum(jnp.where(cut_off, jnp.inf, near).min(), near.max())
    return jnp.where(unbounded, jnp.nan, mode), width


def _bracket_drops(height: Callable[[Array], Array], origin: Array) -> tuple[Array, Array]:
    """Distances left and right that bracket a fall by DROP. The outer ones may be infinite."""
    level = height(origin) - DROP

    def has_fallen(exponents: Array) -> Array:
        return jax.vmap(height)(origin + SIDES * jnp.exp2(exponents)) < level

    widest = jnp.full(2, LARGEST_EXPONENT)
    near, far = bisect(has_fallen, (-widest, widest), 14)
    return jnp.exp2(near), jnp.where(far == LARGEST_EXPONENT, jnp.inf, jnp.exp2(far))


def _climb(height: Callable[[Array], Array], start: Array, left: Array, right: Array) -> Array:
    """Golden-section search that leaves `start` only for a higher point."""

    def narrow(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        left, best, right, top = state
        trial = best + GOLDEN * (jnp.where(right - best > best - left, right, left) - best)
        value = height(trial)
        higher = value > top
        best, loser = jnp.where(higher, trial, best), jnp.where(higher, best, trial)
        left, right = jnp.where(loser < best, loser, left), jnp.where(loser > best, loser, right)
        return left, best, right, jnp.maximum(top, value)

    return lax.fori_loop(0, 48, narrow, (left, start, right, height(start)))[1]
