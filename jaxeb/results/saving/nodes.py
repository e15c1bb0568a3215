"""Between a fit and the nodes of its JSON description."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxeb.results.saving.kinds import name_of, named
from jaxeb.results.saving.labels import labels_from, labels_node

# What rides beside the fields, under a name that starts with an underscore.
EXTRAS = ("labels", "names", "rows", "notes")


class UnknownClassError(Exception):
    pass


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def node(self, value: Any) -> Any:
        if isinstance(value, str | None) or type(value) in (bool, int):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, int | float | np.generic | np.ndarray | jax.Array):
            self.arrays[name := f"{len(self.arrays)}.npy"] = np.asarray(value)
            return {"array": name}
        if type(value) in (list, tuple):
            return {type(value).__name__: [self.node(item) for item in value]}
        if isinstance(value, Mapping):
            return {"dict": [[self.node(key), self.node(item)] for key, item in value.items()]}
        if callable(value) and (symbol := name_of(value)):
            return {"symbol": symbol}
        return self._instance(value)

    def _instance(self, value: Any) -> dict[str, Any]:
        kind = type(value)
        if not dataclasses.is_dataclass(kind) and not hasattr(kind, "_fields"):
            raise TypeError(
                f"a {kind.__name__} cannot be saved: use arrays, numbers, text, dicts, lists, "
                "tuples and dataclasses"
            )
        node: dict[str, Any] = {"kind": name} if (name := name_of(kind)) else {"own": kind.__name__}
        node["fields"] = {name: self.node(getattr(value, name)) for name in _fields(kind)}
        for name in EXTRAS:
            if (extra := getattr(value, f"_{name}", None)) is not None:
                node[name] = labels_node(extra, self.node) if name == "labels" else self.node(extra)
        return node


@dataclasses.dataclass
class Decoder:
    array: Callable[[str], Any]
    own: dict[str, type]

    def value(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"array": name}:
                return self.array(name)
            case {"list": items}:
                return [self.value(item) for item in items]
            case {"tuple": items}:
                return tuple(self.value(item) for item in items)
            case {"dict": pairs}:
                return {self.value(key): self.value(item) for key, item in pairs}
            case {"symbol": name}:
                return named(name)
            case {"own": name} if name not in self.own:
                raise UnknownClassError(
                    f"holds a class of your own: open it with eb.load(path, classes=[{name}])"
                )
            case {"own": name}:
                return self._instance(self.own[name], node)
        return self._instance(named(node["kind"]), node)

    def _instance(self, kind: Any, node: dict[str, Any]) -> Any:
        if set(node["fields"]) != set(_fields(kind)):
            problem = f"holds a {kind.__name__} with other fields: {', '.join(node['fields'])}"
            raise UnknownClassError(problem) if "own" in node else ValueError(f"it {problem}")
        fields = {name: self.value(each) for name, each in node["fields"].items()}
        if hasattr(kind, "_fields"):
            return kind(**fields)
        for name in node.keys() & EXTRAS:
            each = node[name]
            fields[f"_{name}"] = (
                labels_from(each, self.value) if name == "labels" else self.value(each)
            )
        # A constructor would rescale what it is given, and so change the last digits.
        instance = object.__new__(kind)
        for name, each in fields.items():
            object.__setattr__(instance, name, each)
        return instance


def _fields(kind: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return kind._fields
