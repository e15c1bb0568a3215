"""The one boundary at which arguments take their working form, and results the user's.

Inside it everything is float64, without a change to any global setting.
"""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jaxeb.core import devices
from jaxeb.core.arrays import Tree
from jaxeb.core.devices import holds_jax_arrays, is_jax_array, is_sharded, is_traced
from jaxeb.core.pytree import Pytree
from jaxeb.core.runner import shards

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# For each working copy, by its id: the copy, which keeps that id in use, and its original.
Originals = dict[int, tuple[Any, Any]]

ENABLE_X64 = 'Start your program with jax.config.update("jax_enable_x64", True).'
_SETTINGS: dict[Any, Any] = {
    jax.enable_x64: True,
    jax.numpy_rank_promotion: "allow",
    jax.numpy_dtype_promotion: "standard",
}
_INSIDE = contextvars.ContextVar("inside", default=False)


def entry(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A public function. With x64 off it returns NumPy arrays, which stay float64 afterwards."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if _INSIDE.get():
            return function(*arguments, **named)
        x64, originals = _x64(), Originals()
        arguments, named = _working((arguments, named), x64, originals)
        with scope():
            return _published(function(*arguments, **named), x64, originals)

    return wrapper


def host_entry(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """An entry whose concrete arguments come whole to the host, for work that NumPy directs."""

    @entry
    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        arguments, named = read((arguments, named))
        with host_directed():
            return function(*arguments, **named)

    return wrapper


def constructor(initialise: Callable[..., None]) -> Callable[..., None]:
    """An entry that sets an object's fields. They are JAX arrays if any argument was one."""

    @functools.wraps(initialise)
    def wrapper(self: Pytree, *arguments: Any, **named: Any) -> None:
        if _INSIDE.get():
            return initialise(self, *arguments, **named)
        x64, given = _x64(), (dict(vars(self)), arguments, named)
        fields, arguments, named = working = _working(given, x64, {})
        vars(self).update(fields)
        with scope():
            initialise(self, *arguments, **named)
            if x64 and working is not given and not is_traced(given):
                fields = {name: getattr(self, name) for name in self.field_names()}
                vars(self).update(_published(fields, x64, {}))
        return None

    return wrapper


def inspects(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """A function that looks at values to warn, raise or describe. A trace skips it, with None."""

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result | None:
        if is_traced(arguments, named):
            return None
        if _INSIDE.get():
            return function(*arguments, **named)
        arguments, named = _working((arguments, named), True, {})
        with scope():
            return function(*arguments, **named)

    return wrapper


class scope(contextlib.ContextDecorator):
    """The arithmetic that this package is written for, whatever the caller's settings."""

    def __enter__(self) -> None:
        self._token, self._entered = _INSIDE.set(True), [np.errstate(all="ignore")]
        for setting, wanted in _SETTINGS.items():
            if setting.value != wanted:
                self._entered.append(setting(wanted))
        for each in self._entered:
            each.__enter__()

    def __exit__(self, *_: object) -> None:
        for each in reversed(self._entered):
            each.__exit__(None, None, None)
        _INSIDE.reset(self._token)

    def _recreate_cm(self) -> "scope":
        return scope()


def host_directed() -> contextlib.AbstractContextManager[None]:
    """Within this, programs hand their results back to the host."""
    device = devices.current()
    return (
        devices.using(device._replace(resident=False))
        if device.resident
        else contextlib.nullcontext()
    )


def read(tree: Tree) -> Tree:
    """The concrete values as NumPy, in one wait for the device. Sharded ones are gathered."""
    leaves = jax.tree.leaves(tree)
    if not holds_jax_arrays(leaves):
        return tree
    shards.require_one_process(leaves)
    arrays = [a for a in leaves if is_jax_array(a) and not isinstance(a, jax.core.Tracer)]
    values = dict(zip(map(id, arrays), devices.fetch(arrays) if arrays else (), strict=True))
    return _mapped(lambda leaf: values.get(id(leaf), leaf), tree, {})


def _x64() -> bool:
    return jax.config.jax_enable_x64  # type: ignore[attr-defined]


def _require_x64(leaf: Any, x64: bool) -> None:
    """A scoped x64 breaks under an outer transform."""
    if not x64 and isinstance(leaf, jax.core.Tracer):
        raise RuntimeError(f"jaxeb needs float64 under jit, vmap and grad. {ENABLE_X64}")


def _working(tree: Tree, x64: bool, originals: Originals) -> Tree:
    def convert(leaf: Any) -> Any:
        _require_x64(leaf, x64)
        if not is_jax_array(leaf) or isinstance(leaf, jax.core.Tracer):
            return leaf
        if x64 and is_sharded(leaf):
            return leaf
        if shards.spans_processes([leaf]):
            raise RuntimeError(f"arrays on several processes need float64. {ENABLE_X64}")
        if x64 and devices.current().resident:
            return shards.off_the_mesh(leaf)
        return np.asarray(leaf)

    return _mapped(convert, tree, originals) if holds_jax_arrays(_leaves(tree)) else tree


def _leaves(tree: Any) -> list[Any]:
    # A user's dictionary may have keys that JAX cannot sort.
    with contextlib.suppress(TypeError, ValueError):
        return jax.tree.leaves(tree)
    return []


def _published(result: Tree, x64: bool, originals: Originals) -> Tree:
    def in_numpy(leaf: Any) -> Any:
        _require_x64(leaf, x64)
        if type(leaf) is np.ndarray:
            return leaf[()] if not leaf.ndim else leaf if leaf.flags.writeable else leaf.copy()
        return np.array(leaf)[()] if is_jax_array(leaf) else leaf

    if not x64:
        return _mapped(in_numpy, result, originals, outward=True)
    # One transfer of all the arrays is several times faster than one for each.
    arrays: list[Any] = []
    _mapped(lambda leaf: arrays.append(leaf) or leaf, result, originals, outward=True)  # type: ignore[func-returns-value]
    arrays = [leaf for leaf in arrays if isinstance(leaf, np.ndarray | np.generic)]
    moved = dict(zip(map(id, arrays), jax.device_put(arrays) if arrays else (), strict=True))
    return _mapped(lambda leaf: moved.get(id(leaf), leaf), result, originals, outward=True)


def _mapped(
    convert: Callable[[Any], Any], node: Any, originals: Originals, outward: bool = False
) -> Any:
    """`jax.tree.map`, but keeping labels and memos, and the identity of whatever does not change.

    On the way in it records the `originals` of its copies, and on the way out it restores them.
    """

    def visit(node: Any) -> Any:
        if type(node) is np.ndarray:
            return convert(node)
        if node is None or type(node) in (str, bool, int, float):
            return node
        if outward and id(node) in originals:
            return originals[id(node)][1]
        if isinstance(node, Pytree):
            return node if outward and node._is_input else visit_fields(node)
        if type(node) is dict:
            values = visit_all(list(node.values()))
            return node if values is None else dict(zip(node, values, strict=True))
        if isinstance(node, list | tuple):
            items = visit_all(node)
            return node if items is None else getattr(node, "_make", type(node))(items)
        if isinstance(node, np.generic | jax.Array):
            return convert(node)
        leaves, layout = jax.tree.flatten(node)
        items = None if len(leaves) == 1 and leaves[0] is node else visit_all(leaves)
        return node if items is None else jax.tree.unflatten(layout, items)

    def visit_all(nodes: Sequence[Any]) -> list[Any] | None:
        """None if none of them changes."""
        items = list(map(visit, nodes))
        return None if all(map(operator.is_, items, nodes)) else items

    def visit_fields(node: Pytree) -> Pytree:
        names = node.field_names()
        if (values := visit_all([getattr(node, name) for name in names])) is None:
            return node
        copy = node.replace(**dict(zip(names, values, strict=True)))
        if not outward:
            vars(copy)["_memo"], originals[id(copy)] = node._memos(), (copy, node)
        return copy

    return visit(node)
