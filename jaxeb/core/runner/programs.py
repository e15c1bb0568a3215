"""Kernels and routines: how a function runs, given where its arguments are."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxeb.core import devices
from jaxeb.core.devices import holds_jax_arrays, is_traced
from jaxeb.core.pytree import Static
from jaxeb.core.runner import compiler, shards
from jaxeb.core.runner.boundary import read, scope

Function = TypeVar("Function", bound=Callable[..., Any])

# The outermost routine that the host is running, with its arguments.
_ROUTINE: contextvars.ContextVar[Callable[[], Any] | None] = contextvars.ContextVar(
    "routine", default=None
)
REHEARSING = contextvars.ContextVar("rehearsing", default=False)


class _Staged:
    """A function as `jax.jit` of a device's settings, the layout of its arguments, and leaves."""

    def __init__(self, function: Callable[..., Any], static: tuple[str, ...]) -> None:
        self.function, self.name = function, f"{function.__module__}.{function.__qualname__}"
        self.static = [name in static for name in inspect.signature(function).parameters]

        def flat(form: tuple[devices.Device, Any], *leaves: Any) -> tuple[list[Any], Static]:
            with scope(), devices.using(form[0]):
                results, layout = jax.tree.flatten(self.unwrapped(*form[1].unflatten(leaves)))
            return results, Static(layout)

        flat.__name__ = function.__name__
        self.flat, self.jitted = flat, jax.jit(flat, static_argnums=0)

    def wrapped(self, arguments: tuple[Any, ...]) -> list[Any]:
        return [Static(a) if fixed else a for a, fixed in zip(arguments, self.static, strict=True)]

    def unwrapped(self, *arguments: Any) -> Any:
        return self.function(
            *(a.value if fixed else a for a, fixed in zip(arguments, self.static, strict=True))
        )

    def by_jit(self, leaves: list[Any], layout: Any) -> Any:
        device = devices.current()
        results, form = self.jitted((device, layout), *leaves)
        if not (device.resident or is_traced(results)):
            results = devices.fetch(results)
        return form.value.unflatten(results)


def kernel(*static: str, quick: bool = False) -> Callable[[Function], Function]:
    """Compile a function of positional arguments, of which these are static.

    A `quick` one is made of small steps, which run no slower for less effort by the compiler.
    """

    def decorate(function: Function) -> Function:
        staged = _Staged(function, static)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            leaves, layout = jax.tree.flatten(staged.wrapped(arguments))
            if holds_jax_arrays(leaves) and shards.sharded_leaf(leaves) is not None:
                leaves = read(leaves)
            if _on_host() and _is_plain_cpu():
                return _run_compiled(staged, leaves, layout, quick)
            return staged.by_jit(leaves, layout)

        return cast(Function, call)

    return decorate


def routine(*static: str, per_unit: bool = False) -> Callable[[Function], Function]:
    """Run a function on the host if its values are there, and else as one program.

    If `per_unit`, the arrays in its first argument and in its first result have a row for each
    unit. All its other results must describe all the units, by way of `total` and its kin.
    """

    def decorate(function: Function) -> Function:
        staged = _Staged(function, static)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            leaves = jax.tree_util.tree_leaves(arguments)
            model = shards.sharded_leaf(leaves) if holds_jax_arrays(leaves) else None
            if model is not None and not is_traced(leaves):
                first, *others = staged.wrapped(arguments)
                first = shards.aligned(first) if per_unit else first
                return shards.on_shards(staged.unwrapped, model, per_unit, first, *others)
            if not _on_host():
                return staged.by_jit(*jax.tree.flatten(staged.wrapped(arguments)))
            token = _ROUTINE.set(_ROUTINE.get() or functools.partial(function, *arguments))
            try:
                return function(*arguments)
            finally:
                _ROUTINE.reset(token)

        return cast(Function, call)

    return decorate


def is_hosted(rows: Any) -> bool:
    """Whether the host directs the work on these units, all of which it can read in place."""
    return _on_host() and shards.sharded_leaf(jax.tree.leaves(rows)) is None


def _on_host() -> bool:
    return not (devices.under_transform() or devices.current().resident)


def _is_plain_cpu() -> bool:
    config: Any = jax.config
    debugging = config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    return not debugging and devices.on_cpu()


def _run_compiled(staged: _Staged, leaves: list[Any], layout: Any, quick: bool) -> Any:
    # Python's numbers have weak types, which would make a second program for the same work.
    leaves = [
        a if type(a) is np.ndarray or isinstance(a, jax.Array) else np.asarray(a) for a in leaves
    ]
    program = compiler.program(staged.name, staged.flat, (devices.current(), layout), leaves, quick)
    if REHEARSING.get():
        return program.zeros()
    if not program.executable.done() and (routine := _ROUTINE.get()):
        _rehearse(routine)
    return program.run(leaves)


def _rehearse(routine: Callable[[], Any]) -> None:
    """Start compiling every kernel that a routine will need, so that they compile side by side.

    A routine can be traced, so its shapes do not depend on its values. It is therefore enough to
    run it with kernels that answer with zeros, and with loops that go round once.
    """
    token = REHEARSING.set(True)
    try:
        # Nothing depends on a rehearsal. A real fault will recur in the real run.
        with contextlib.suppress(Exception):
            routine()
    finally:
        REHEARSING.reset(token)
