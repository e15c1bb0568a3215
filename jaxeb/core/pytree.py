"""Frozen dataclasses that JAX can trace through."""

import dataclasses
import inspect
from typing import Any, ClassVar, Self, dataclass_transform

import jax


@dataclass_transform(frozen_default=True, eq_default=False)
class Pytree:
    """Subclasses become frozen dataclasses whose fields are their pytree children.

    Attributes that start with an underscore, such as row labels, stay outside the pytree.
    """

    # A result that holds one of the caller's inputs gives it back as it came.
    _is_input: ClassVar[bool] = False
    _field_names: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # A subclass that adds no fields keeps its parent's constructor.
        init = bool(inspect.get_annotations(cls))
        dataclasses.dataclass(
            init=init, frozen=True, eq=False, repr=cls.__repr__ is object.__repr__
        )(cls)
        names = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        cls._field_names, keys = names, [jax.tree_util.GetAttrKey(name) for name in names]

        def unflatten(_: None, children: Any) -> Pytree:
            tree = object.__new__(cls)
            vars(tree).update(zip(names, children, strict=True))
            return tree

        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda tree: ([(key, getattr(tree, key.name)) for key in keys], None),
            unflatten,
            lambda tree: (list(map(tree.__getattribute__, names)), None),
        )

    @classmethod
    def field_names(cls) -> tuple[str, ...]:
        return cls._field_names

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """Build an instance without the constructor, as JAX must for placeholders and batches."""
        tree = object.__new__(cls)
        vars(tree).update(fields)
        return tree

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed and none checked."""
        tree = object.__new__(type(self))
        vars(tree).update(vars(self), **changes)
        vars(tree).pop("_memo", None)
        return tree

    def _memos(self) -> dict[str, Any]:
        """Results worked out from these fields, which are shared by their copies on any device."""
        return vars(self).setdefault("_memo", {})


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """A hashable value that rides in a pytree without being traced."""

    value: Any
