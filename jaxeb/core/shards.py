"""Units that are spread over several devices, which may belong to several processes.

`on_shards` runs a function on each device's own units. Within it, the reductions below span the
devices; anywhere else they do nothing, so that one function serves both cases.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxeb.core.pytree import Array, Tree

AXIS = "jaxeb_units"
_BY_UNIT, _WHOLE = PartitionSpec(AXIS), PartitionSpec()


def is_sharded(leaf: Any) -> bool:
    """Whether this is a concrete array whose first axis is split among devices."""
    if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
        return False
    sharding = leaf.sharding
    return sharding.num_devices > 1 and sharding.shard_shape(leaf.shape)[:1] != leaf.shape[:1]


def off_the_mesh(values: Any) -> Any:
    """An array that is whole on each device of a mesh becomes a plain one, which mixes with any."""
    concrete = isinstance(values, jax.Array) and not isinstance(values, jax.core.Tracer)
    if concrete and isinstance(values.sharding, NamedSharding) and values.is_fully_replicated:
        return values.addressable_data(0)
    return values


def sharded_leaf(tree: Any) -> Array | None:
    if jax.device_count() == 1:
        return None
    return next(filter(is_sharded, jax.tree.leaves(tree)), None)


def spans_processes(tree: Any) -> bool:
    return (leaf := sharded_leaf(tree)) is not None and not leaf.is_fully_addressable


def require_one_process(tree: Any) -> None:
    if spans_processes(tree):
        raise TypeError(
            "this needs all the units in one process. Across processes there are npmle, sure, "
            "ebml and ebmm, and their posterior, calibrated and interval"
        )


def collected(tree: Tree) -> Tree:
    """With the sharded arrays brought to the host, for what runs on one device."""
    if sharded_leaf(tree) is None:
        return tree
    require_one_process(tree)
    return jax.tree.map(lambda leaf: np.asarray(leaf) if is_sharded(leaf) else leaf, tree)


def placed_like(tree: Tree, model: Array) -> Tree:
    """Arrays of units, each split as `model` is. Single numbers pass through."""

    def place(leaf: Array) -> Array:
        if np.ndim(leaf) == 0:
            return leaf
        wanted = _like(model)
        if is_sharded(leaf):
            return (
                leaf
                if leaf.sharding.is_equivalent_to(wanted, leaf.ndim)
                else jax.device_put(leaf, wanted)
            )
        return jax.make_array_from_callback(leaf.shape, wanted, np.asarray(leaf).__getitem__)

    return jax.tree.map(place, tree)


def on_shards(
    function: Callable[..., tuple[Any, Any]], static: tuple[Any, ...], *arguments: Any
) -> tuple[Any, Any]:
    """`function(*static, *arguments)` on each device's rows of the arguments that are sharded.

    It returns arrays of units, which stay on their devices, and small results that all the devices
    agree on, which come back as NumPy.
    """
    model = sharded_leaf(arguments)
    mesh, (leaves, layout) = _mesh_of(model), jax.tree.flatten(arguments)
    split = tuple(map(is_sharded, leaves))
    leaves = [
        _relabelled(leaf, NamedSharding(mesh, _BY_UNIT)) if each else _uncommitted(leaf)
        for leaf, each in zip(leaves, split, strict=True)
    ]
    with jax.set_mesh(mesh):
        units, shared = _mapped(function, static, mesh, layout, split)(*leaves)
    units = jax.tree.map(lambda leaf: _relabelled(leaf, _like(model)), units)
    return units, jax.tree.map(np.asarray, shared)


def inside() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().manual_axes


def count() -> int:
    return lax.axis_size(AXIS) if inside() else 1


def total(tree: Tree) -> Tree:
    return lax.psum(tree, AXIS) if inside() else tree


def gathered(values: Array) -> Array:
    """Every device's values, end to end."""
    return lax.all_gather(values, AXIS, tiled=True) if inside() else values


def every(stride: int, values: Array) -> Array:
    """Every so many of all the devices' values, and perhaps some NaN."""
    if not inside():
        return values[::stride]
    first = -lax.axis_index(AXIS) * len(values) % stride
    rows = first + np.arange(0, len(values), stride)
    return gathered(values.at[rows].get(mode="fill", fill_value=np.nan))


def highest(values: Array) -> Array:
    # Unlike pmax, this keeps a NaN, and takes booleans.
    return gathered(values[None]).max(axis=0) if inside() else values


def lowest(values: Array) -> Array:
    return gathered(values[None]).min(axis=0) if inside() else values


def row_of_least(scores: Array, tree: Tree) -> Tree:
    """The first row, on any device, that has the least score."""
    # XLA vectorises two minima, but not an argmin.
    rows = jnp.arange(len(scores), dtype=float)
    index = jnp.where(scores == scores.min(), rows, rows[-1]).min().astype(int)
    scores, row = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], (scores, tree))
    if not inside():
        return row
    device = jnp.argmin(gathered(scores[None]))
    return jax.tree.map(lambda leaf: gathered(leaf[None])[device], row)


def true_rows(mask: Array) -> np.ndarray:
    """The positions at which `mask` holds, among the rows that this process has."""
    if not spans_processes(mask):
        return np.flatnonzero(np.asarray(mask))
    parts = {shard.index[0].start or 0: shard.data for shard in mask.addressable_shards}
    return np.concatenate([start + np.flatnonzero(parts[start]) for start in sorted(parts)])


def _like(model: Array) -> NamedSharding:
    return NamedSharding(model.sharding.mesh, PartitionSpec(model.sharding.spec[0]))


def _mesh_of(model: Array) -> Mesh:
    """A row of devices for each run of units. Those in a row hold copies."""
    runs: dict[int, list[Any]] = {}
    for device, index in model.sharding.devices_indices_map(model.shape).items():
        runs.setdefault(index[0].start or 0, []).append(device)
    return Mesh(np.array([runs[start] for start in sorted(runs)]), (AXIS, "jaxeb_copies"))


def _uncommitted(leaf: Array) -> Array:
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return leaf if is_key else np.asarray(leaf)


def _relabelled(array: Array, sharding: NamedSharding) -> Array:
    """The same buffers, on another mesh."""
    parts = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)


@functools.lru_cache(256)
def _mapped(function: Any, static: Any, mesh: Mesh, layout: Any, split: tuple[bool, ...]) -> Any:
    def local(*leaves: Array) -> Any:
        return function(*static, *jax.tree.unflatten(layout, leaves))

    inputs = tuple(_BY_UNIT if each else _WHOLE for each in split)
    return jax.jit(
        jax.shard_map(
            local, mesh=mesh, in_specs=inputs, out_specs=(_BY_UNIT, _WHOLE), check_vma=False
        )
    )
