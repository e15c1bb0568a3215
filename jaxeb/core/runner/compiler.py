"""The programs of eager calls on a CPU: kept in memory, loaded, or compiled on threads."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import devices
from jaxeb.core.pytree import Static
from jaxeb.core.runner import store

# Each takes dozens of memory maps, of which Linux allows a process 65,530.
MAX_PROGRAMS = 400
# Each array that leaves a program costs microseconds, so results up to this size leave together.
SMALL_RESULT = 2**10


class Program(NamedTuple):
    """`shapes` are those of the arrays that it returns, and are known before it is compiled."""

    shapes: Any
    executable: Future[Any]

    def run(self, leaves: list[Any]) -> Any:
        return self._unpacked(devices.fetch(self.executable.result()(*leaves)[0]))

    def zeros(self) -> Any:
        return self._unpacked([np.zeros(each.shape, each.dtype) for each in self.shapes[0]])

    def _unpacked(self, arrays: list[np.ndarray]) -> Any:
        layout, places = self.shapes[1].value
        return layout.unflatten(
            [
                arrays[at]
                if start is None
                else arrays[at][start:stop].reshape(shape)
                if shape
                else arrays[at][start]
                for at, start, stop, shape in places
            ]
        )


_PROGRAMS: OrderedDict[Any, Program] = OrderedDict()
_LOCK = threading.RLock()


def program(
    name: str, function: Callable[..., Any], form: Any, leaves: list[Any], quick: bool
) -> Program:
    """That of `function(form, *leaves)`, which may still be compiling."""
    key = name, form, tuple([(leaf.shape, leaf.dtype) for leaf in leaves])
    with _LOCK:
        found = _PROGRAMS.get(key)
        if found is not None and not (found.executable.done() and found.executable.exception()):
            _PROGRAMS.move_to_end(key)
            return found
    found = _start(key, function, form, leaves, quick)
    with _LOCK:
        _PROGRAMS[key] = found
        if len(_PROGRAMS) > MAX_PROGRAMS:
            _PROGRAMS.popitem(last=False)
    return found


def forget() -> None:
    """Free the programs in memory, as `jax.clear_caches` does its own."""
    with _LOCK:
        _PROGRAMS.clear()


def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Run on another thread, or on this one if the main thread has ended and closed the pool."""
    try:
        return _threads().submit(function, *arguments)
    except RuntimeError:
        return _finished(function(*arguments))


@functools.cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(2, store.cores()), "jaxeb")


def _finished(result: Any) -> Future[Any]:
    (future := Future[Any]()).set_result(result)
    return future


def _start(
    key: Any, function: Callable[..., Any], form: Any, leaves: list[Any], quick: bool
) -> Program:
    path = store.path_for(key)
    if path is not None and (loaded := store.load(path)) is not None:
        return Program(loaded.out_info, _finished(loaded))

    def named(*values: Any) -> Any:
        return _packed(*function(form, *values))

    named.__name__ = function.__name__ + (store.unused_suffix() if path else "")
    types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    lowered = jax.jit(named).lower(*types)

    def build() -> Any:
        compiled = lowered.compile(_quick_options() if quick else {})
        if path is not None:
            store.save(path, compiled)
        return compiled

    return Program(lowered.out_info, submit(build))


def _packed(results: list[jax.Array], layout: Static) -> tuple[list[jax.Array], Static]:
    """The results, with the small ones of each type joined; and where each one lies in those."""
    groups: dict[Any, list[jax.Array]] = {}
    places = []
    for index, result in enumerate(map(jnp.asarray, results)):
        small = result.size <= SMALL_RESULT
        group = groups.setdefault(name := result.dtype.name if small else index, [])
        start = sum(each.size for each in group)
        group.append(result.ravel() if small else result)
        places.append(
            (list(groups).index(name), start if small else None, start + result.size, result.shape)
        )
    joined = [jnp.concatenate(group) if len(group) > 1 else group[0] for group in groups.values()]
    return joined, Static((layout.value, tuple(places)))


def _quick_options() -> dict[str, Any]:
    """They save up to a third of the compiler's time, but can slow a program of large steps."""
    if not store.is_tested():
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version__.startswith("0.10."):
        options["xla_cpu_use_fusion_emitters"] = False
    return {name: each for name, each in options.items() if name not in os.getenv("XLA_FLAGS", "")}
