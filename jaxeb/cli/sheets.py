"""Spreadsheets, whose cells keep their types."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jaxeb.cli.tables import HEADER_WITHIN, Table, has_columns, no_header


def read_sheet(path: Path, names: list[str], sheet: str | None) -> Table:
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


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
