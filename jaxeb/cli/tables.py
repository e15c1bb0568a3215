"""Delimited text in, CSV out. Every cell of the input stays the text that it was."""

import csv
import dataclasses
import io
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TextIO

import numpy as np

from jaxeb.core.checks import name_rows

MAX_BYTES = 500_000_000
HEADER_WITHIN = 100  # lines
# A lone column takes the first, so that its decimal commas stay inside their cells.
SEPARATORS = "\t;,|"
SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|average|mean|overall):?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

    def column(self, name: str) -> list[str]:
        positions = _positions(self.header, name)
        if len(positions) > 1:
            raise ValueError(f"{len(positions)} columns are named {name!r}; rename all but one")
        return [row[positions[0]] for row in self.rows]

    def name_lines(self, rows: np.ndarray) -> str:
        return name_rows(np.asarray(self.lines)[rows], "line")


def read_table(path: Path, names: list[str]) -> Table:
    """The rows below the first line that holds all of `names`, less the empty ones."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over {MAX_BYTES // 10**6} MB; fit it from Python instead")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            opening = list(itertools.islice(file, HEADER_WITHIN))
            skipped, separator = _find_header(opening, names)
            records = _records(itertools.chain(opening[skipped:], file), separator, skipped)
            header = next(records)[1]
            table = Table(header, [], [])
            for line, row in records:
                if len(row) < len(header) or "".join(row[len(header) :]).strip():
                    counts = f"has {len(row)} cells, but the header has {len(header)}"
                    raise ValueError(f"line {line} {counts}")
                table.rows.append(row[: len(header)])
                table.lines.append(line)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    if not table.rows:
        raise ValueError(f"no observations: {path} has no rows below its header")
    label = next(cell for cell in table.rows[-1] if cell.strip())
    if SUMMARY_LABEL.fullmatch(label.strip()):
        raise ValueError(
            f"line {table.lines[-1]} ({label!r}) looks like a summary of the other rows; "
            "remove it, or rename it if it is a unit"
        )
    return table


def _records(lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader, line = csv.reader(lines, delimiter=separator, strict=True), skipped + 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} is not valid CSV ({error}); check its quotes") from None


def _find_header(lines: list[str], names: list[str]) -> tuple[int, str]:
    """The index of the header line and its separator, known from the columns asked for."""
    closest: tuple[tuple[int, int], list[str]] = (0, 0), []
    for index, line in enumerate(lines):
        splits = {mark: _split(line, mark) for mark in SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda item: -len(item[1])):
            found = sum(bool(_positions(cells, name)) for name in names)
            if found == len(names):
                return index, separator
            words = sum(cell.strip()[:1].isalpha() for cell in cells)
            closest = max(closest, ((found, words), cells), key=lambda item: item[0])
    header = closest[1]
    if not header:
        raise ValueError(f"no header with column names in the first {HEADER_WITHIN} lines")
    absent = " or ".join(repr(name) for name in names if not _positions(header, name))
    raise ValueError(f"no column {absent}; the columns are {', '.join(map(repr, header))}")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error:
        return []


def _positions(header: list[str], name: str) -> list[int]:
    """The columns of exactly this name or, failing that, of this name in any letter case."""

    def fold(text: str) -> str:
        return text.strip(' \t\xa0"').casefold()

    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [index for index, cell in enumerate(header) if fold(cell) == fold(name)]


def check_destination(out: Path | None, source: Path) -> None:
    """Refuse a bad destination before the work, not after it."""
    if out is None:
        return
    if out.exists() and out.samefile(source):
        raise ValueError(f"--out {out} is the input file; choose another name")
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"--out {out} must name a file in a folder that exists")


def write_table(table: Table, added: Mapping[str, np.ndarray], out: Path | None) -> None:
    """Write the table with more columns, to standard output or to a file that appears whole."""
    for name in added:
        if _positions(table.header, name):
            raise ValueError(f"the input already has a column {name!r}; rename or remove it")

    def write(file: TextIO) -> None:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*table.header, *added])
        values = np.column_stack(list(added.values())).tolist()
        writer.writerows(row + extra for row, extra in zip(table.rows, values, strict=True))

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        write(sys.stdout)
        sys.stdout.flush()
        return
    # A device or a pipe cannot be replaced, and a link must stay a link.
    in_place = out.exists() and not out.is_file()
    target = out.resolve()
    partial = out if in_place else target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            write(file)
        if not in_place:
            partial.replace(target)
    finally:
        if not in_place:
            partial.unlink(missing_ok=True)
