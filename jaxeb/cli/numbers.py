"""Reading the numbers in a table's cells, without guessing where they are ambiguous."""

import contextlib
import re
from collections.abc import Mapping

import numpy as np

from jaxeb.core.checks import RowError

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", ".", "-"}
THOUSANDS_MARKS = {".": ", '", ",": ". '"}
_PLAIN_FORMS = str.maketrans({"\N{MINUS SIGN}": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})


def is_number(text: str) -> bool:
    return _parse(text, ".") is not None and text.casefold() not in MISSING


def parse_columns(columns: Mapping[str, list[str]], decimal: str | None) -> dict[str, np.ndarray]:
    """Floats, with NaN for missing cells. One decimal mark holds for all the columns."""
    decimal = decimal or _decimal_mark(columns)
    return {name: _parse_column(name, cells, decimal) for name, cells in columns.items()}


def _decimal_mark(columns: Mapping[str, list[str]]) -> str:
    """The mark that some cell proves. Only 1,234 and its like can be read both ways."""
    if not any("," in cell for cells in columns.values() for cell in cells):
        return "."
    ambiguous = None
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            with_point, with_comma = _parse(cell, "."), _parse(cell, ",")
            if (with_point is None) != (with_comma is None):
                return "," if with_point is None else "."
            if "," in cell and with_point is not None and ambiguous is None:
                fix = "say which mark is decimal with --decimal . or --decimal ,"
                ambiguous = {f"{cell!r} in column {name!r} is ambiguous ({fix})": np.array([row])}
    if ambiguous:
        raise RowError(ambiguous)
    return "."


def _parse_column(name: str, cells: list[str], decimal: str) -> np.ndarray:
    if decimal == "." and "_" not in "".join(cells):
        with contextlib.suppress(ValueError):
            return np.array(cells, dtype=float)
    values = [_parse(cell, decimal) for cell in cells]
    bad = np.flatnonzero([value is None for value in values])
    if len(bad):
        rule = f"column {name!r} must hold numbers with the decimal mark {decimal!r}"
        raise RowError({f"{rule}, but has {cells[bad[0]]!r}": bad})
    return np.array(values, dtype=float)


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
