"""The EM iteration for mixing weights: the slow baseline."""

import jax.numpy as jnp
from jax import lax

from jaxeb.core.pytree import Array


def em(
    likelihood: Array, weights: Array, start: Array, target: Array, max_steps: Array
) -> tuple[Array, Array]:
    """Masses for `likelihood` (atoms by units) and the steps taken, stopping at D <= 1 + target."""

    def slopes(masses: Array) -> Array:
        return likelihood @ jnp.where(weights > 0, weights / (masses @ likelihood), 0.0)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        masses, slope, steps = state
        return masses * slope, slopes(masses * slope), steps + 1

    masses, _, steps = lax.while_loop(
        lambda state: (state[1].max() > 1 + target) & (state[2] < max_steps),
        step,
        (start, slopes(start), jnp.asarray(0)),
    )
    return masses / masses.sum(), steps
