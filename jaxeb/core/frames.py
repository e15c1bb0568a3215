"""What pandas, Polars and Arrow columns have in common, read without importing any of them."""

from typing import Any

import numpy as np

# The column names of a data frame, or None for an array.
Names = tuple[str, ...] | None

TIMES = ("date", "time", "duration", "period")
TEXTS = ("categor", "enum", "str", "large_str", "dictionary")


def column_names(values: Any) -> Names:
    if hasattr(type(values), "collect"):
        raise TypeError("a lazy frame has no values yet: pass frame.collect()")
    for attribute in "column_names", "columns":
        # On the class, because a pandas object's attributes include its labels.
        if hasattr(type(values), attribute):
            return tuple(map(str, getattr(values, attribute)))
    return None


def columns_of(frame: Any) -> list[Any]:
    if hasattr(type(frame), "iloc"):
        return [column for _, column in frame.items()]
    return [frame[name] for name in column_names(frame) or ()]


def holds(values: Any, types: tuple[str, ...]) -> bool:
    """Whether the name of some column's type starts with one of `types`."""
    if isinstance(values, np.ndarray):
        return False
    if column_names(values) is not None:
        return any(holds(column, types) for column in columns_of(values))
    kind = values.dtype if hasattr(values, "dtype") else getattr(values, "type", "")
    return str(kind).lower().startswith(types)


def as_labels(column: Any) -> Any:
    """A pandas index of the column's values."""
    import pandas as pd

    if not isinstance(column, list | tuple | pd.Series | pd.Index):
        values = np.asarray(column)
        # A null turns integers into floats, in which long ids run together.
        if values.dtype.kind == "f" and holds(column, ("int", "uint")):
            values = pd.array(
                column.to_list() if hasattr(column, "to_list") else column.to_pylist()
            )
        return pd.Index(values, name=getattr(column, "name", None))
    return pd.Index(column)
