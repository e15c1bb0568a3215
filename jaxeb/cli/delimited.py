"""Delimited text, whose separator and header are known from the columns asked for."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from jaxeb.cli.tables import HEADER_WITHIN, Table, has_columns, no_header

CELLS_AT_ONCE = 20_000  # so that their Python strings stay in cache
# A lone column takes the first, so that its decimal commas stay inside their cells.
SEPARATORS = "\t;,|"


def read_text(path: Path, names: list[str]) -> Table:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            opening = list(itertools.islice(file, HEADER_WITHIN))
            skipped, separator = _find_header(opening, names)
            cells, starts = _cells(itertools.chain(opening[skipped:], file), separator, skipped)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from None
    width = len(cells) // len(starts)
    blank = (cells.str.strip_chars() == "").to_numpy().reshape(-1, width).all(axis=1)
    rows = np.flatnonzero(~blank)[1:]
    columns = [cells.gather(rows * width + at).replace("", None) for at in range(width)]
    return Table(cells[:width].to_list(), columns, starts[rows], separator=separator)


def _cells(lines: Iterator[str], separator: str, skipped: int) -> tuple[pl.Series, np.ndarray]:
    """Those of the header and then of each row, and the line on which each starts."""
    reader, line, width = csv.reader(lines, delimiter=separator, strict=True), skipped + 1, 0
    parts, cells, starts = [], [], []
    try:
        for row in reader:
            if len(row) != (width := width or len(row)):
                row = _evened(row, width, line)
            if row:
                cells += row
                starts.append(line)
            line = skipped + reader.line_num + 1
            if len(cells) > CELLS_AT_ONCE:
                parts.append(pl.Series(cells, dtype=pl.String))
                cells.clear()
    except csv.Error as error:
        raise ValueError(f"line {line} is not valid CSV ({error}); check its quotes") from None
    return pl.concat([*parts, pl.Series(cells, dtype=pl.String)], rechunk=True), np.array(starts)


def _evened(row: list[str], width: int, line: int) -> list[str]:
    """A row of another width than the header's must be empty, or end in empty cells."""
    if not "".join(row).strip():
        return []
    if len(row) < width or "".join(row[width:]).strip():
        raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}")
    return row[:width]


def _find_header(lines: list[str], names: list[str]) -> tuple[int, str]:
    """The index of the header line and its separator, known from the columns asked for."""
    candidates = []
    for index, line in enumerate(lines):
        splits = {mark: _split(line, mark) for mark in SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda item: -len(item[1])):
            if has_columns(cells, names):
                return index, separator
            candidates.append(cells)
    raise no_header(candidates, names)


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error:
        return []
