"""Between a fit and the nodes of its JSON description."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxeb.core.pytree import Static
from jaxeb.results.saving.labels import labels_from, labels_node
from jaxeb.results.saving.schema import SYMBOLS, kind_of, kinds, resolved, symbol_of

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
        if callable(value) and (symbol := symbol_of(value)):
            return {"symbol": symbol}
        return self._instance(value)

    def _instance(self, value: Any) -> dict[str, Any]:
        kind, node = type(value), dict[str, Any]()
        if name := kind_of(value):
            layout, node["kind"] = kinds()[name].layout(), name
        elif dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            layout, node["own"] = _own_layout(kind), kind.__name__
        else:
            raise TypeError(
                f"a {kind.__name__} cannot be saved: use arrays, numbers, text, dicts, lists, "
                "tuples and dataclasses"
            )
        node["fields"] = {
            field: self._setting(getattr(value, attribute))
            if setting
            else self.node(getattr(value, attribute))
            for field, attribute, setting in layout
        }
        for name in EXTRAS:
            if (extra := getattr(value, f"_{name}", None)) is not None:
                node[name] = labels_node(extra, self.node) if name == "labels" else self.node(extra)
        return node

    def _setting(self, setting: Static) -> dict[str, Any]:
        return {"kind": "static", "fields": {"value": self.node(setting.value)}}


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
                return resolved(SYMBOLS[name])
            case {"own": name} if name not in self.own:
                raise UnknownClassError(
                    f"holds a class of your own: open it with eb.load(path, classes=[{name}])"
                )
            case {"own": name}:
                return self._instance(self.own[name], _own_layout(self.own[name]), node)
            case {"kind": "static", "fields": {"value": setting}}:
                return Static(self.value(setting))
        kind = kinds()[node["kind"]]
        return self._instance(resolved(kind.place), kind.layout(), node)

    def _instance(
        self, kind: Any, layout: list[tuple[str, str, bool]], node: dict[str, Any]
    ) -> Any:
        if set(node["fields"]) != {field for field, *_ in layout}:
            problem = f"holds a {kind.__name__} with other fields: {', '.join(node['fields'])}"
            raise UnknownClassError(problem) if "own" in node else ValueError(f"it {problem}")
        fields = {attribute: self.value(node["fields"][field]) for field, attribute, _ in layout}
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


def _own_layout(kind: Any) -> list[tuple[str, str, bool]]:
    """A user's class is saved as it stands."""
    dataclass = dataclasses.is_dataclass(kind)
    names = [field.name for field in dataclasses.fields(kind)] if dataclass else kind._fields
    return [(name, name, False) for name in names]
