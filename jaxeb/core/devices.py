"""Where arrays lie, and the settings that suit that kind of device."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state


class Device(NamedTuple):
    """All that differs between a CPU and a GPU. `using` runs either on any hardware."""

    resident: bool  # whether arrays stay on the device between programs
    lockstep: bool  # whether the fits of a batch step together
    block_entries: int  # in a block of rows
    tile: int  # the side of the tiles of a Gram matrix, of which empty ones are skipped


CPU = Device(resident=False, lockstep=False, block_entries=2**15, tile=64)
GPU = Device(resident=True, lockstep=True, block_entries=2**25, tile=2**12)

_CHOSEN: contextvars.ContextVar[Device | None] = contextvars.ContextVar("device", default=None)
_PLAIN = frozenset({np.ndarray, np.float64, np.int64, np.bool_, float, int, bool})
_forked = False
with jax.core.eval_context():
    _NO_TRANSFORM = get_opaque_trace_state()


def current() -> Device:
    return _CHOSEN.get() or (CPU if on_cpu() else GPU)


@contextlib.contextmanager
def using(device: Device) -> Iterator[None]:
    token = _CHOSEN.set(device)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def on_cpu() -> bool:
    """Whether the hardware on which programs run is a CPU."""
    if _forked:
        raise RuntimeError(
            "this process was forked after jaxeb had run, and JAX's threads do not survive a "
            "fork. Start workers with multiprocessing.get_context('spawn'), or pass that as the "
            "mp_context of a ProcessPoolExecutor"
        )
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(chosen, "platform", chosen or _backend()) == "cpu"


@functools.cache
def _backend() -> str:
    def note_fork() -> None:
        global _forked
        _forked = True

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=note_fork)
    return jax.default_backend()


def under_transform() -> bool:
    """Whether jit, vmap or grad is at work, perhaps on other values than ours."""
    return get_opaque_trace_state() != _NO_TRANSFORM


def is_traced(*trees: Any) -> bool:
    """Whether any of these values is hidden by a transform."""
    return under_transform() and any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves(trees))


def holds_jax_arrays(leaves: list[Any]) -> bool:
    return not _PLAIN.issuperset(map(type, leaves)) and any(map(is_jax_array, leaves))


def is_jax_array(leaf: Any) -> bool:
    """Random keys do not count: they have no NumPy form."""
    return isinstance(leaf, jax.Array) and not jax.dtypes.issubdtype(
        leaf.dtype, jax.dtypes.prng_key
    )


def is_sharded(leaf: Any) -> bool:
    """Whether this is a concrete array whose first axis is split among devices."""
    if type(leaf) in _PLAIN or not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
        return False
    sharding = leaf.sharding
    return sharding.num_devices > 1 and sharding.shard_shape(leaf.shape)[:1] != leaf.shape[:1]


def belongs_on_host(array: jax.Array) -> bool:
    return not (isinstance(array, jax.core.Tracer) or current().resident or is_sharded(array))


def fetch(arrays: list[Any]) -> list[np.ndarray]:
    """The host's one way to wait for a device. On a CPU the results are views."""
    return list(map(np.asarray, arrays)) if on_cpu() else jax.device_get(arrays)
