"""The one boundary at which float64 is arranged, without touching a global setting."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxeb.core.pytree import is_traced

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
ENABLE_X64 = 'Start your program with jax.config.update("jax_enable_x64", True).'


def require_float64(*trees: Any) -> None:
    """Refuse tracers with x64 off: a scoped x64 breaks under an outer transform."""
    if not jax.config.jax_enable_x64 and is_traced(trees):  # type: ignore[attr-defined]
        raise RuntimeError(f"jaxeb needs float64 under jit, vmap and grad. {ENABLE_X64}")


def in_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compute in float64. With x64 off, return NumPy arrays, which stay float64 afterwards."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            return function(*args, **kwargs)
        require_float64(args, list(kwargs.values()))
        with jax.enable_x64(True):
            result = function(*args, **kwargs)
        leaves, layout = jax.tree.flatten(result)
        require_float64(leaves)
        return jax.tree.unflatten(layout, map(_to_numpy, leaves))

    return wrapper


def _to_numpy(leaf: Any) -> Any:
    return np.array(leaf)[()] if isinstance(leaf, jax.Array) else leaf
