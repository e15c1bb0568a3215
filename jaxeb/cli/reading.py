"""Delimited text, spreadsheets and Parquet, read into one kind of table."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jaxeb.cli.tables import Table, has_columns, no_header
from jaxeb.core.checks import MAX_ROWS

SPREADSHEETS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
MAX_TEXT_BYTES, MAX_SHEET_BYTES = 500_000_000, 100_000_000
HEADER_WITHIN = 100  # lines
CELLS_AT_ONCE = 20_000  # so that their Python strings stay in cache
# A lone column takes the first, so that its decimal commas stay inside their cells.
SEPARATORS = "\t;,|"
SUMMARY_WITHIN = 6  # rows of the end, below which there may be footnotes
SUMMARY_LABEL = re.compile(
    r"((grand |sub)?total[est]?|sum|average|mean|overall"
    r"|(ins)?gesamt|summe|mittelwert|somme|moyenne|totaal|summ?a|razem):?",
    re.IGNORECASE,
)


def read_table(path: Path, names: list[str], sheet: str | None = None) -> Table:
    """The rows below the first line that holds all of `names`, less the empty ones."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    if sheet is not None and suffix not in SPREADSHEETS:
        raise ValueError(f"--sheet applies to spreadsheets, and {path} is not one")
    if suffix in PARQUET:
        table = _read_parquet(path, names)
    elif size > (limit := MAX_SHEET_BYTES if suffix in SPREADSHEETS else MAX_TEXT_BYTES):
        raise ValueError(f"{path} is over {limit // 10**6} MB; use Parquet, or fit it from Python")
    else:
        table = (
            _read_sheet(path, names, sheet) if suffix in SPREADSHEETS else _read_text(path, names)
        )
    if not len(table.lines):
        raise ValueError(f"no observations: {path} has no rows below its header")
    if suffix not in PARQUET:
        _refuse_summary_rows(table)
    return table


def _refuse_summary_rows(table: Table) -> None:
    """A word that recurs in its column is a category."""
    for column in (column for column in table.columns if column.dtype == pl.String):
        for row in range(len(column))[-SUMMARY_WITHIN:]:
            label = column[row] or ""
            if SUMMARY_LABEL.fullmatch(label.strip()) and (column == label).sum() == 1:
                raise ValueError(
                    f"{table.noun} {table.lines[row]} ({label!r}) looks like a summary of the "
                    "other rows; remove it, or rename it if it is a unit"
                )


def _read_text(path: Path, names: list[str]) -> Table:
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
    if "".join(row[width:] if len(row) > width else row).strip():
        raise ValueError(f"line {line} has {len(row)} cells, but the header has {width}")
    return (row + [""] * width)[:width]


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


def _read_parquet(path: Path, names: list[str]) -> Table:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        if not has_columns(header := scan.collect_schema().names(), names):
            raise no_header([header], names)
        if (rows := scan.select(pl.len()).collect().item()) > MAX_ROWS:
            raise ValueError(
                f"{path} has {rows:,} rows, and the limit is {MAX_ROWS:,}; fit a random sample "
                "with --save, and use jaxeb apply on parts of the file"
            )
        return Table(header, scan.collect().get_columns(), np.arange(1, rows + 1), "row")
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error})") from None


def _read_sheet(path: Path, names: list[str], sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"no sheet {sheet!r}; the sheets are {_listed(book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet ({error})") from None
    openings = {
        name: [[_text(cell) for cell in row] for row in rows[:HEADER_WITHIN]]
        for name, rows in sheets.items()
    }
    tops = {
        name: found[0]
        for name, rows in openings.items()
        if (found := [at for at, cells in enumerate(rows) if has_columns(cells, names)])
    }
    if not tops:
        raise no_header(itertools.chain(*openings.values()), names)
    if len(tops) > 1:
        raise ValueError(f"the sheets {_listed(tops)} all have the columns; choose with --sheet")
    name, top = tops.popitem()
    return _sheet_table(openings[name][top], sheets[name], top)


def _sheet_table(header: list[str], rows: list[list[Any]], top: int) -> Table:
    used = [at for at in range(top + 1, len(rows)) if any(str(cell).strip() for cell in rows[at])]
    table = Table([], [], np.array(used, int) + 1, "row")
    for position, name in enumerate(header):
        cells = [None if (cell := rows[at][position]) == "" else cell for at in used]
        kinds = set(map(type, cells)) - {type(None)}
        if not name and not kinds:
            continue
        if kinds and kinds <= {int, float}:
            column = pl.Series(cells, dtype=pl.Float64, strict=False)
            whole = ((column == column.round()) & (column.abs() < 2**53)).all()
            column = column.cast(pl.Int64) if whole else column
        elif len(kinds) == 1:
            column = pl.Series(cells)
        else:
            column = pl.Series([None if c is None else _text(c) for c in cells], dtype=pl.String)
            if kinds & {int, float}:
                numbers = [cell if type(cell) in (int, float) else np.nan for cell in cells]
                table.numbers[len(table.header)] = np.array(numbers, float)
        table.header.append(name)
        table.columns.append(column)
    return table


def _text(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _listed(names: Any) -> str:
    return ", ".join(map(repr, names))
