"""The larger and the smaller of two values, with derivatives that rounding cannot switch off.

JAX differentiates `maximum` by testing which input equals the result. XLA may compute that input
twice, once with a fused multiply-add, and then neither does.
"""

from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array


def larger(value: Array, floor: Array) -> Array:
    return namespace(value, floor).where(value < floor, floor, value)


def smaller(value: Array, ceiling: Array) -> Array:
    return namespace(value, ceiling).where(value > ceiling, ceiling, value)


def clipped(value: Array, floor: Array, ceiling: Array) -> Array:
    return smaller(larger(value, floor), ceiling)
