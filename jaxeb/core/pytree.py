"""Frozen dataclasses that JAX can trace through."""

import dataclasses
import inspect
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import jax

# NumPy or JAX, as the precision setting decides, so no one class describes it.
Array: TypeAlias = Any
Tree = TypeVar("Tree")


@dataclass_transform(frozen_default=True, eq_default=False)
class Pytree:
    """Subclasses become frozen dataclasses whose fields are their pytree children."""

    def __init_subclass__(cls) -> None:
        # A subclass that adds no fields keeps its parent's constructor.
        init = bool(inspect.get_annotations(cls))
        dataclasses.dataclass(
            init=init, frozen=True, eq=False, repr=cls.__repr__ is object.__repr__
        )(cls)
        names = cls.field_names()
        keys = [jax.tree_util.GetAttrKey(name) for name in names]
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda tree: ([(key, getattr(tree, key.name)) for key in keys], None),
            lambda _, children: cls.unchecked(**dict(zip(names, children, strict=True))),
            lambda tree: ([getattr(tree, name) for name in names], None),
        )

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """Build an instance without the constructor, as JAX must for placeholders and batches."""
        tree = object.__new__(cls)
        vars(tree).update(fields)
        return tree

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed and none checked."""
        return self.unchecked(**{**vars(self), **changes})


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """A hashable value that rides in a pytree without being traced."""

    value: Any


def is_traced(*trees: Any) -> bool:
    """Whether any value is hidden by a transform such as jit, vmap or grad."""
    kinds = set(map(type, jax.tree_util.tree_leaves(trees)))
    return any(issubclass(kind, jax.core.Tracer) for kind in kinds)


def take(tree: Tree, index: Any) -> Tree:
    """Index the first axis of every array."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def length(tree: Any) -> int:
    """The size of the first axis, which all the arrays share."""
    return len(jax.tree.leaves(tree)[0])


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """`where`, for every array of two trees."""
    return jax.tree.map(lambda a, b: jax.numpy.where(condition, a, b), if_true, if_false)
