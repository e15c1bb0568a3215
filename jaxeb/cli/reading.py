"""Delimited text, spreadsheets and Parquet, read into one kind of table."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from jaxeb.cli.delimited import read_text
from jaxeb.cli.sheets import read_sheet
from jaxeb.cli.tables import Table, has_columns, no_header
from jaxeb.core.checks import MAX_ROWS

SPREADSHEETS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
MAX_TEXT_BYTES, MAX_SHEET_BYTES = 500_000_000, 100_000_000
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
        table = read_sheet(path, names, sheet) if suffix in SPREADSHEETS else read_text(path, names)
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
