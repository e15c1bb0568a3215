"""Where an array lies, and reading it without moving or compiling anything."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.pytree import Array


def holds_everywhere(mask: Array) -> bool:
    """Only the answer leaves a device. On one CPU, NumPy reads in place and compiles nothing."""
    return bool((np.asarray(mask) if in_reach(mask) else mask).all())


def holds_anywhere(mask: Array) -> bool:
    return bool((np.asarray(mask) if in_reach(mask) else mask).any())


def in_reach(array: Array) -> bool:
    """Whether NumPy can read it where it lies."""
    if not isinstance(array, jax.Array):
        return True
    return [device.platform for device in array.devices()] == ["cpu"]


def namespace(*arrays: Any) -> Any:
    """NumPy for host arrays, where a JAX operation would compile once for each new shape."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np
