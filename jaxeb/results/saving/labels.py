"""Between a pandas index and plain values."""

import datetime
import decimal
import functools
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

Convert = Callable[[Any], Any]


def labels_node(index: Any, node: Convert) -> dict[str, Any]:
    import pandas as pd

    if isinstance(index, pd.MultiIndex):
        levels = (index.get_level_values(level) for level in range(index.nlevels))
        return {"levels": [labels_node(level, node) for level in levels]}
    found: dict[str, Any] = {"name": _label_node(index.name)}
    if isinstance(index, pd.RangeIndex):
        return found | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        zone = getattr(index.tz, "key", getattr(index.tz, "zone", None)) or "UTC"
        return found | {"values": node(index.tz_convert(None).to_numpy()), "zone": zone}
    if isinstance(index.dtype, np.dtype) and index.dtype != object:
        return found | {"values": node(index.to_numpy())}
    return found | {"items": [_label_node(label) for label in index.tolist()]}


def labels_from(node: dict[str, Any], value: Convert) -> Any:
    import pandas as pd

    if "levels" in node:
        return pd.MultiIndex.from_arrays([labels_from(level, value) for level in node["levels"]])
    if "range" in node:
        index = pd.RangeIndex(*node["range"])
    elif "values" in node:
        index = pd.Index(value(node["values"]))
        index = index.tz_localize("UTC").tz_convert(node["zone"]) if "zone" in node else index
    else:
        items = [_label_from(label) for label in node["items"]]
        # Left to infer a type, pandas would round whole numbers that lie among floats or gaps.
        mixed = len(set(map(type, items))) > 1
        index = pd.Index(items, dtype=object if mixed else None, tupleize_cols=False)
    index.name = _label_from(node["name"])
    return index


@functools.cache
def _types() -> dict[str, tuple[type, Callable[..., Any], Callable[[Any], list[Any]]]]:
    """Each type of label, with what builds one, and from which parts."""
    import pandas as pd

    def text(label: Any) -> list[Any]:
        return [str(label)]

    return {
        "float": (float, float, text),
        "tuple": (tuple, lambda *parts: parts, list),
        "bytes": (bytes, bytes.fromhex, lambda label: [label.hex()]),
        "timestamp": (datetime.datetime, pd.Timestamp, text),
        "date": (datetime.date, datetime.date.fromisoformat, text),
        "time": (datetime.time, datetime.time.fromisoformat, text),
        "duration": (datetime.timedelta, pd.Timedelta, text),
        "decimal": (decimal.Decimal, decimal.Decimal, text),
        "uuid": (uuid.UUID, uuid.UUID, text),
        "missing": (type(pd.NA), lambda: pd.NA, lambda _: []),
        "period": (
            pd.Period,
            lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
            lambda label: [label.ordinal, label.freqstr],
        ),
        "interval": (pd.Interval, pd.Interval, lambda each: [each.left, each.right, each.closed]),
    }


def _label_node(label: Any) -> Any:
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    if isinstance(label, str | int | None):
        return label
    for name, (kind, _, parts) in _types().items():
        if isinstance(label, kind):
            return [name, *map(_label_node, parts(label))]
    raise TypeError(f"labels of type {type(label).__name__} cannot be saved; make them text")


def _label_from(node: Any) -> Any:
    return _types()[node[0]][1](*map(_label_from, node[1:])) if isinstance(node, list) else node
