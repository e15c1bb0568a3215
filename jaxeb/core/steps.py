"""How far to step: the searches along a line that the solvers share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxeb.core.arrays import Array, Scalar, Tree, select


def bisect(
    is_beyond: Callable[[Array], Array],
    ends: tuple[Array, Array],
    steps: int,
    middle: Callable[[Array, Array], Array] = lambda low, high: (low + high) / 2,
) -> tuple[Array, Array]:
    """Narrow the brackets around the points at which `is_beyond` turns true."""

    def narrow(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        beyond = is_beyond(trial := middle(*ends))
        return jnp.where(beyond, ends[0], trial), jnp.where(beyond, trial, ends[1])

    return lax.fori_loop(0, steps, narrow, ends)


def backtrack(
    better: Scalar, there: Tree, here: Tree, onward: Scalar, tried: Scalar, shrink: float = 0.25
) -> tuple[Tree, Any]:
    """The point `there` and the next step length `onward` or, unless that point is `better`, the
    point `here` and a shorter length than was `tried`."""
    return select(better, (there, onward), (here, shrink * tried))


def within_bounds(fastest_fall: Array, share: Scalar = 1.0) -> Array:
    """The longest step, up to 1, in which no positive variable loses over a `share` of itself."""
    return 1 / jnp.maximum(fastest_fall / share, 1.0)
