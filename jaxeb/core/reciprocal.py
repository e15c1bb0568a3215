"""Functions whose derivatives share one division, the costliest step of a pass over the units."""

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    return 1 / x


@jax.custom_jvp
def log(x: Array) -> Array:
    return jnp.log(x)


reciprocal.defjvps(lambda tangent, value, x: -tangent * reciprocal(x) ** 2)
log.defjvps(lambda tangent, value, x: tangent * reciprocal(x))
