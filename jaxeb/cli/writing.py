"""Tables and figures out, whole or not at all. The input's text stays the text that it was."""

import csv
import dataclasses
import datetime
import io
import itertools
import math
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

import jaxeb as eb
from jaxeb.cli.reading import PARQUET, SPREADSHEETS
from jaxeb.cli.tables import Table, positions
from jaxeb.core.files import require_destination, written_whole

FIGURES = (".png", ".pdf", ".svg")
NOT_WRITTEN = (".gz", ".zip", ".bz2", ".xz", ".zst", ".json", ".feather")
SHEET_ROWS, SHEET_DIGITS = 2**20 - 1, 15


def check_destinations(outputs: Mapping[str, Path | None], inputs: list[Path]) -> None:
    """Refuse a bad destination before the work, not after it."""
    paths = {option: path for option, path in outputs.items() if path is not None}
    for option, path in paths.items():
        require_destination(path)
        if any(_same(path, source) for source in inputs):
            raise ValueError(f"{option} {path} is the input file; choose another name")
    for (option, path), (other, second) in itertools.combinations(paths.items(), 2):
        if _same(path, second):
            raise ValueError(f"{option} and {other} are both {path}; choose another name")
    if "--plot" in paths and _suffix(paths["--plot"]) not in FIGURES:
        raise ValueError(f"--plot must end in one of {', '.join(FIGURES)}")
    if _suffix(paths.get("--out")) in (*SPREADSHEETS[1:], *NOT_WRITTEN):
        raise ValueError("--out can be .csv, .tsv, .parquet or .xlsx, and is not compressed")


def check_table(table: Table, added: Collection[str], out: Path | None) -> None:
    for name in added:
        if positions(table.header, name):
            raise ValueError(f"the input already has a column {name!r}; use --prefix")
    if _suffix(out) == ".xlsx" and len(table.lines) > SHEET_ROWS:
        raise ValueError(f"a sheet holds at most {SHEET_ROWS:,} rows; write .csv or .parquet")
    for name, column in zip(table.header, table.columns, strict=True):
        if _suffix(out) not in PARQUET and (column.dtype.is_nested() or column.dtype == pl.Binary):
            raise ValueError(f"column {name!r} is {column.dtype}, which needs --out FILE.parquet")


def write_table(table: Table, added: Mapping[str, ArrayLike], out: Path | None) -> None:
    """Write the table with more columns, to standard output or as the name of `out` says."""
    check_table(table, added, out)
    results = [pl.Series(np.asarray(values)).fill_nan(None) for values in added.values()]
    table = dataclasses.replace(
        table, header=[*table.header, *added], columns=table.columns + results
    )
    if out is None:
        _write_text(table, sys.stdout.buffer, ",")
        sys.stdout.flush()
        return
    with written_whole(out) as file:
        if _suffix(out) in PARQUET:
            _write_parquet(table, file)
        elif _suffix(out) == ".xlsx":
            _write_sheet(table, file)
        else:
            _write_text(table, file, "\t" if _suffix(out) == ".tsv" else ",")


def write_figure(fit: Any, level: float, path: Path) -> None:
    from matplotlib.figure import Figure

    with written_whole(path) as file:
        figure = eb.plot.summary(fit, Figure(), level=level)
        figure.savefig(file, format=_suffix(path)[1:], dpi=200)


def _write_text(table: Table, file: BinaryIO, separator: str) -> None:
    # Polars wants distinct names, which a file need not have.
    csv.writer(header := io.StringIO(), delimiter=separator).writerow(table.header)
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    frame = pl.DataFrame({str(at): column for at, column in enumerate(table.columns)})
    frame = frame.with_columns(pl.col(pl.Duration).dt.to_string("iso"))
    for part in frame.iter_slices(100_000):
        file.write(part.write_csv(include_header=False, separator=separator).encode())


def _write_parquet(table: Table, file: BinaryIO) -> None:
    if repeated := [name for name in table.header if table.header.count(name) > 1]:
        raise ValueError(f"Parquet cannot hold two columns named {repeated[0]!r}; rename one")
    columns = dict(zip(table.header, table.columns, strict=True))
    for at in table.parsed:
        columns[table.header[at]] = pl.Series(table.numbers[at]).fill_nan(None)
    pl.DataFrame(columns).write_parquet(file)


def _write_sheet(table: Table, file: BinaryIO) -> None:
    from xlsxwriter import Workbook

    columns = [column.to_list() for column in table.columns]
    for at, numbers in table.numbers.items():
        pairs = zip(columns[at], numbers.tolist(), strict=True)
        columns[at] = [number if math.isfinite(number) else text for text, number in pairs]
    with Workbook(file, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        dates = {
            datetime.date: book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime.datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        for row, cells in enumerate(itertools.chain([table.header], zip(*columns, strict=True))):
            for at, cell in enumerate(cells):
                if _is_sheet_number(cell):
                    sheet.write(row, at, cell)
                elif type(cell) in dates and not getattr(cell, "tzinfo", None):
                    sheet.write_datetime(row, at, cell, dates[type(cell)])
                elif cell is not None and sheet.write_string(row, at, str(cell)):
                    raise ValueError(f"row {row + 1} is too long for a sheet; write .csv")


def _is_sheet_number(cell: object) -> bool:
    if isinstance(cell, int):
        return abs(cell) < 10**SHEET_DIGITS
    return isinstance(cell, float) and math.isfinite(cell)


def _suffix(path: Path | None) -> str:
    return "" if path is None else path.suffix.lower()


def _same(path: Path, other: Path) -> bool:
    if path.exists() and other.exists():
        return path.samefile(other)
    return path.resolve() == other.resolve()
