"""The programs of eager calls on a CPU: kept in memory, loaded from disk, or compiled on threads."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from jaxeb.core.runner import store

# Each takes dozens of memory maps, of which Linux allows a process 65,530.
MAX_PROGRAMS = 400


class Program(NamedTuple):
    shapes: Any  # of its results, which are known before it is compiled
    executable: Future[Any]


_PROGRAMS: OrderedDict[Any, Program] = OrderedDict()
_LOCK = threading.RLock()


def program(name: str, function: Callable[..., Any], form: Any, leaves: list[Any]) -> Program:
    """That of `function(form, *leaves)`, which may still be compiling."""
    key = name, form, tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
    with _LOCK:
        if (found := _PROGRAMS.get(key)) is not None:
            _PROGRAMS.move_to_end(key)
            return found
    found = _start(key, function, form, leaves)
    with _LOCK:
        _PROGRAMS[key] = found
        if len(_PROGRAMS) > MAX_PROGRAMS:
            _PROGRAMS.popitem(last=False)
    return found


def forget() -> None:
    """Free the programs in memory, as `jax.clear_caches` does its own."""
    with _LOCK:
        _PROGRAMS.clear()


@functools.cache
def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(2, store.cores()), "jaxeb")


def _start(key: Any, function: Callable[..., Any], form: Any, leaves: list[Any]) -> Program:
    path = store.path_for(key)
    if path is not None and (loaded := store.load(path)) is not None:
        (ready := Future[Any]()).set_result(loaded)
        return Program(loaded.out_info, ready)

    def named(*values: Any) -> Any:
        return function(form, *values)

    named.__name__ = function.__name__ + (store.unused_suffix() if path else "")
    types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    lowered = jax.jit(named).lower(*types)

    def build() -> Any:
        compiled = lowered.compile(_options())
        if path is not None:
            store.save(path, compiled)
        return compiled

    return Program(lowered.out_info, threads().submit(build))


def _options() -> dict[str, Any]:
    """They save a third of the compiler's time, and cost none of the programs'."""
    if not store.is_tested():
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version__.startswith("0.10."):
        options["xla_cpu_use_fusion_emitters"] = False
    return {name: each for name, each in options.items() if name not in os.getenv("XLA_FLAGS", "")}
