"""Reading the numbers in a table's cells, without guessing where they are ambiguous."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from jaxeb.cli.tables import Table
from jaxeb.core.findings import RowError

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", ".", "-"}
THOUSANDS_MARKS = {".": ", '", ",": ". '"}
_PLAIN_FORMS = str.maketrans({"\N{MINUS SIGN}": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})


def is_number(text: str) -> bool:
    return _parse(text, ".") is not None and text.casefold() not in MISSING


def parse_columns(table: Table, names: list[str], decimal: str | None) -> dict[str, np.ndarray]:
    """Floats, with NaN for missing cells. One decimal mark holds for all the columns."""
    found, texts = {}, {}
    for name in names:
        column = table.columns[at := table.position(name)]
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            found[name] = column.cast(pl.Float64).to_numpy()
        elif column.dtype.base_type() in (pl.String, pl.Categorical, pl.Enum):
            found[name] = table.numbers.get(at, np.full(len(column), np.nan))
            texts[name] = (
                column.cast(pl.String).fill_null("").set(pl.Series(found[name]).is_not_nan(), "")
            )
        else:
            raise ValueError(f"column {name!r} must hold numbers, but is {column.dtype}")
    # Semicolons are the separator where the comma is decimal, so there 1.089 may be a thousand.
    decimal = decimal or _decimal_mark(texts, "[.,]" if table.separator == ";" else ",")
    return found | {n: np.fmax(found[n], _parse_column(n, c, decimal)) for n, c in texts.items()}


def _decimal_mark(columns: Mapping[str, pl.Series], marks: str) -> str:
    """The mark that some cell proves. Only 1,234 and its like can be read both ways."""
    if not any(cells.str.contains(marks).any() for cells in columns.values()):
        return "."
    ambiguous = None
    for name, cells in columns.items():
        marked = cells.str.contains("[.,]").arg_true()
        for row, cell in zip(marked, cells.gather(marked), strict=True):
            with_point, with_comma = _parse(cell, "."), _parse(cell, ",")
            if (with_point is None) != (with_comma is None):
                return "," if with_point is None else "."
            if ambiguous is None and with_point is not None and not np.isnan(with_point):
                fix = "say which mark is decimal with --decimal . or --decimal ,"
                ambiguous = {f"{cell!r} in column {name!r} is ambiguous ({fix})": np.array([row])}
    if ambiguous:
        raise RowError(ambiguous)
    return "."


def _parse_column(name: str, cells: pl.Series, decimal: str) -> np.ndarray:
    plain = cells.str.strip_chars()
    if decimal == ",":
        plain = plain.str.replace_many([".", ","], [",", "."])
    numbers = plain.cast(pl.Float64, strict=False)
    values, rest = numbers.to_numpy(writable=True), (numbers.is_null() & (cells != "")).arg_true()
    others = [_parse(cell, decimal) for cell in cells.gather(rest)]
    if len(bad := rest.to_numpy()[[value is None for value in others]]):
        rule = f"column {name!r} must hold numbers with the decimal mark {decimal!r}"
        raise RowError({f"{rule}, but has {cells[int(bad[0])]!r}": bad})
    values[rest.to_numpy()] = others
    return values


def _parse(cell: str, decimal: str) -> float | None:
    text = cell.translate(_PLAIN_FORMS).strip()
    if text.casefold() in MISSING:
        return np.nan
    marks = THOUSANDS_MARKS[decimal]
    if any(mark in text for mark in marks + "_"):
        if not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?", text):
            return None
        text = re.sub(f"[{marks}]", "", text)
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None
