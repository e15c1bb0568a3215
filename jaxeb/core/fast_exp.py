"""The exponential on which the passes over the data spend their time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array

# 2**f on [-1/2, 1/2], highest power first, good to a few units in the last place.
_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 10, domain=[-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)
_LOWEST_POWER, _HIGHEST_POWER = -1023.0, 300.0
HIGHEST_LOG = _HIGHEST_POWER * math.log(2)


@jax.custom_jvp
def capped_exp(x: Array) -> Array:
    """exp(min(x, HIGHEST_LOG)). With XLA's, a pass on a CPU takes up to twice as long."""
    power = jnp.clip(x * math.log2(math.e), _LOWEST_POWER, _HIGHEST_POWER)
    whole = jnp.round(power)
    value = _COEFFICIENTS[0]
    for coefficient in _COEFFICIENTS[1:]:
        value = value * (power - whole) + coefficient
    # Adding 2**52 leaves the biased exponent in the low bits, from where it is shifted into place.
    exponent = lax.bitcast_convert_type(whole + (2.0**52 + 1023), jnp.int64) << 52
    return value * lax.bitcast_convert_type(exponent, jnp.float64)


# This is the slope of exp, so it is right only below the cap.
capped_exp.defjvps(lambda tangent, value, x: tangent * value)
