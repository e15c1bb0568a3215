"""`jax.jit`, with eager calls served from programs that earlier processes compiled."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxeb.core import store

Function = Callable[..., Any]

with jax.core.eval_context():
    _NO_TRANSFORM = get_opaque_trace_state()
_KEPT: list[dict[Any, Any]] = []


def kernel(*static: str) -> Callable[[Function], Function]:
    """Compile a function, with these arguments static. Tracing costs as much as compiling, and
    JAX's own persistent cache spares only the second."""

    def decorate(function: Function) -> Function:
        jitted, programs = jax.jit(function, static_argnames=static), {}  # type: ignore[var-annotated]
        signature = inspect.signature(function)
        fixed = [name in static for name in signature.parameters]
        _KEPT.append(programs)

        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            if not _is_plain_call():
                return jitted(*arguments, **named)
            if named or len(arguments) < len(fixed):
                (bound := signature.bind(*arguments, **named)).apply_defaults()
                arguments = bound.args
            values = [each for each, held in zip(arguments, fixed, strict=True) if not held]
            statics = tuple(each for each, held in zip(arguments, fixed, strict=True) if held)
            leaves, layout = jax.tree.flatten(values)
            key = statics, layout, tuple(map(_type_of, leaves))
            if (program := programs.get(key)) is None:
                program = programs[key] = store.program(
                    (function.__module__, function.__qualname__, key),
                    lambda: _compile_afresh(function, static, arguments),
                )
            return program(*values) if program else jitted(*arguments)

        return call

    return decorate


def forget() -> None:
    """Free the programs in memory, as `jax.clear_caches` does its own."""
    for programs in _KEPT:
        programs.clear()


def _compile_afresh(function: Callable[..., Any], static: tuple[str, ...], arguments: Any) -> Any:
    """A program that came from JAX's persistent cache is written out without its machine code.
    A name that has never been used keeps it from coming from there."""

    @functools.wraps(function)
    def renamed(*values: Any) -> Any:
        return function(*values)

    renamed.__name__ += f"_{os.urandom(6).hex()}"
    return jax.jit(renamed, static_argnames=static).lower(*arguments).compile()


def _is_plain_call() -> bool:
    """Outside any transform or debugging mode, on the one device of a CPU."""
    config: Any = jax.config
    return (
        get_opaque_trace_state() == _NO_TRANSFORM
        and config.jax_enable_x64
        and not (config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs)
        and _has_one_cpu()
    )


@functools.cache
def _has_one_cpu() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def _type_of(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape, leaf.dtype, False
    if isinstance(leaf, int | float):
        return (), np.dtype(type(leaf)), not isinstance(leaf, bool)
    return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
