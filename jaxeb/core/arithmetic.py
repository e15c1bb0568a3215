"""Sums and products in the forms that XLA compiles well."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxeb.core.pytree import Array

FEW_PRODUCTS = 36


def weighted_sum(weights: Array, arrays: Any) -> Array:
    """`weights @ arrays` for a few arrays, as arithmetic that fuses with what follows."""
    return sum((weights[index] * array for index, array in enumerate(arrays)), start=0.0)


def gram(left: Array, right: Array, weights: Array) -> Array:
    """The weighted sum, over the last axis, of each row of `left` times each row of `right`."""
    if len(left) * len(right) > FEW_PRODUCTS:
        return (left * weights) @ right.T
    # A batch of weights then shares the products.
    products = (left[:, None] * right).reshape(-1, len(weights))
    return (products @ weights).reshape(len(left), len(right))


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, whose derivatives of every order cost no further division."""
    return 1 / x


@jax.custom_jvp
def log(x: Array) -> Array:
    """A logarithm whose derivatives share the division in `reciprocal`."""
    return jnp.log(x)


reciprocal.defjvps(lambda tangent, value, x: -tangent * reciprocal(x) ** 2)
log.defjvps(lambda tangent, value, x: tangent * reciprocal(x))
