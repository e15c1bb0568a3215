"""Units that are spread over several devices, which may belong to several processes.

`on_shards` runs a function on each device's own units. Within it, the reductions below span the
devices; anywhere else they do nothing, so that one function serves both cases.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxeb.core import devices, xp
from jaxeb.core.arrays import Array, Scalar, Tree, take
from jaxeb.core.devices import is_sharded
from jaxeb.core.pytree import Static

AXIS = "jaxeb_units"
_BY_UNIT, _WHOLE = PartitionSpec(AXIS), PartitionSpec()


class SeveralProcessesError(TypeError):
    """The work needs units that other processes hold."""


def total(tree: Tree) -> Tree:
    """From sums over the units at hand, those over all the units."""
    return lax.psum(tree, AXIS) if _inside() else tree


def gathered(values: Array) -> Array:
    """Every device's values, end to end."""
    return lax.all_gather(values, AXIS, tiled=True) if _inside() else values


def highest(values: Scalar) -> Array:
    # Unlike pmax, this keeps a NaN, and takes booleans.
    return gathered(xp.asarray(values)[None]).max(axis=0) if _inside() else cast(Array, values)


def lowest(values: Scalar) -> Array:
    return gathered(xp.asarray(values)[None]).min(axis=0) if _inside() else cast(Array, values)


def about(count: int, values: Array) -> Array:
    """At most `count` of all the units' values, at even steps, and perhaps some NaN."""
    parts = lax.axis_size(AXIS) if _inside() else 1
    stride = 1 << ((parts * len(values) - 1) // count).bit_length()
    if not _inside():
        return values[::stride]
    first = -lax.axis_index(AXIS) * len(values) % stride
    rows = first + np.arange(0, len(values), stride)
    return gathered(xp.where(rows < len(values), values[rows], np.nan))


def row_of_least(scores: Array, tree: Tree) -> Tree:
    """The first row, among all the units, that has the least score."""
    # XLA vectorises two minima, but not an argmin.
    rows = xp.positions(scores).astype(float)
    index = xp.where(scores == scores.min(), rows, len(scores) - 1.0).min().astype(int)
    scores, row = take((scores, tree), index)
    if not _inside():
        return row
    device = gathered(scores[None]).argmin()
    return jax.tree.map(lambda leaf: gathered(leaf[None])[device], row)


def sharded_leaf(leaves: list[Any]) -> jax.Array | None:
    return next(filter(is_sharded, leaves), None)


def spans_processes(leaves: list[Any]) -> bool:
    return (leaf := sharded_leaf(leaves)) is not None and not leaf.is_fully_addressable


def require_one_process(leaves: list[Any]) -> None:
    if spans_processes(leaves):
        raise SeveralProcessesError(
            "this needs all the units in one process. Across processes there are npmle, sure, "
            "ebml and ebmm, and their posterior, calibrated and interval"
        )


def off_the_mesh(array: jax.Array) -> jax.Array:
    """An array that is whole on each device of a mesh becomes a plain one, which mixes with any."""
    replicated = isinstance(array.sharding, NamedSharding) and array.is_fully_replicated
    return array.addressable_data(0) if replicated else array


def aligned(rows: Tree) -> Tree:
    """Arrays of units, all split as the sharded ones among them are."""
    leaves, layout = jax.tree.flatten(rows)
    if (model := sharded_leaf(leaves)) is None or devices.is_traced(leaves):
        return rows
    wanted = _like(model)

    def place(leaf: Any) -> Any:
        if np.ndim(leaf) == 0:
            return leaf
        if not is_sharded(leaf):
            return jax.make_array_from_callback(leaf.shape, wanted, np.asarray(leaf).__getitem__)
        same = leaf.sharding.is_equivalent_to(wanted, leaf.ndim)
        return leaf if same else jax.device_put(leaf, wanted)

    return jax.tree.unflatten(layout, map(place, leaves))


def on_shards(
    function: Callable[..., Any], model: jax.Array, per_unit: bool, *arguments: Any
) -> Any:
    """`function` on each device's rows of the arguments that are sharded as `model` is.

    The devices must agree on its results, which come back as NumPy. If `per_unit`, the arrays in
    its first result are of units instead, and stay on their devices.
    """
    mesh, (leaves, layout) = _mesh_of(model), jax.tree.flatten(arguments)
    split = tuple(map(is_sharded, leaves))
    leaves = [
        _relabelled(leaf, NamedSharding(mesh, _BY_UNIT)) if each else _uncommitted(leaf)
        for leaf, each in zip(leaves, split, strict=True)
    ]
    with jax.set_mesh(mesh):
        own, shared, form = _mapped(function, per_unit, mesh, layout, split)(*leaves)
    layout, split = form.value
    own, shared = (_relabelled(a, _like(model)) for a in own), iter(devices.fetch(shared))
    return layout.unflatten([next(own if each else shared) for each in split])


def _inside() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().manual_axes


def _like(model: Any) -> NamedSharding:
    return NamedSharding(model.sharding.mesh, PartitionSpec(model.sharding.spec[0]))


def _mesh_of(model: jax.Array) -> Mesh:
    """A row of devices for each run of units. Those in a row hold copies."""
    runs: dict[int, list[Any]] = {}
    for device, index in model.sharding.devices_indices_map(model.shape).items():
        runs.setdefault(index[0].start or 0, []).append(device)
    return Mesh(np.array([runs[start] for start in sorted(runs)]), (AXIS, "jaxeb_copies"))


def _uncommitted(leaf: Any) -> Any:
    return np.asarray(leaf) if devices.is_jax_array(leaf) else leaf


def _relabelled(array: jax.Array, sharding: NamedSharding) -> jax.Array:
    """The same buffers, on another mesh."""
    parts = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)


@functools.lru_cache(256)
def _mapped(
    function: Callable[..., Any], per_unit: bool, mesh: Mesh, layout: Any, split: tuple[bool, ...]
) -> Callable[..., Any]:
    def local(*inputs: Array) -> tuple[list[Array], list[Array], Static]:
        results = function(*layout.unflatten(inputs))
        leaves, form = jax.tree.flatten(results)
        first = len(jax.tree.leaves(results[0])) if per_unit else 0
        own = tuple(at < first and np.ndim(leaf) > 0 for at, leaf in enumerate(leaves))
        parts = (
            [a for a, each in zip(leaves, own, strict=True) if each is side]
            for side in (True, False)
        )
        return next(parts), next(parts), Static((form, own))

    inputs, outputs = (
        tuple(_BY_UNIT if each else _WHOLE for each in split),
        (_BY_UNIT, _WHOLE, _WHOLE),
    )
    return jax.jit(
        jax.shard_map(local, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    )
