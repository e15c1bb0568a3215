"""Finding the location and width of a likelihood's peak from its values alone, in any units."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxeb.core.pytree import Array

DROP = 0.5  # a normal log-likelihood falls by this much over one standard error
LARGEST_EXPONENT = 900.0
OPEN_SIDE = 2.0**20  # how far to follow a side that never falls, in lengths of the other side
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
    left, right = _distances_to_drop(height, start)
    mode = _climb(height, start, jnp.maximum(start - left, low), jnp.minimum(start + right, high))
    left, right = _distances_to_drop(height, mode)
    unbounded = jnp.maximum(height(mode - left), height(mode + right)) > height(mode) + DROP
    mode = jnp.where(unbounded, jnp.nan, mode)
    # A side that never falls has no length, and the edge of the support can cut one short.
    open_side = jnp.maximum(left, right) >= OPEN_SIDE * jnp.minimum(left, right)
    at_edge = (mode - left <= low) | (mode + right >= high)
    return mode, jnp.where(open_side & ~at_edge, jnp.minimum(left, right), (left + right) / 2)


def _distances_to_drop(height: Callable[[Array], Array], origin: Array) -> tuple[Array, Array]:
    """How far left and right the height first falls by DROP, by bisection on the exponent."""
    sides = jnp.array([-1.0, 1.0])
    level = height(origin) - DROP

    def bisect(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        near, far = bounds
        middle = (near + far) / 2
        fallen = jax.vmap(height)(origin + sides * jnp.exp2(middle)) < level
        return jnp.where(fallen, near, middle), jnp.where(fallen, middle, far)

    widest = jnp.full(2, LARGEST_EXPONENT)
    exponent = lax.fori_loop(0, 14, bisect, (-widest, widest))[1]
    distance = jnp.exp2(exponent)
    distance = jnp.where(exponent == LARGEST_EXPONENT, OPEN_SIDE * distance.min(), distance)
    return distance[0], distance[1]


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
