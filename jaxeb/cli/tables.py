"""A table as its file had it: text stays text, and typed columns keep their types."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl

from jaxeb.core.arrays import Array
from jaxeb.core.findings import RowError, name_rows

HEADER_WITHIN = 100  # lines


@dataclasses.dataclass(frozen=True)
class Table:
    """`lines` number the rows as the user sees them, where each is called a `noun`.

    `numbers` has, by position, the cells of a text column that are numbers, and NaN for the rest.
    The text columns in `parsed` hold nothing else.
    """

    header: list[str]
    columns: list[pl.Series]
    lines: np.ndarray
    noun: str = "line"
    numbers: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    parsed: frozenset[int] = frozenset()
    separator: str | None = None

    def position(self, name: str) -> int:
        found = positions(self.header, name)
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {name!r}; rename all but one")
        return found[0]

    def name_lines(self, rows: Array) -> str:
        return name_rows(self.lines[rows], self.noun)

    def with_numbers(self, parsed: Mapping[str, np.ndarray]) -> Self:
        known = {self.position(name): values for name, values in parsed.items()}
        texts = {at: values for at, values in known.items() if self.columns[at].dtype == pl.String}
        return dataclasses.replace(self, numbers=self.numbers | texts, parsed=frozenset(texts))

    def groups(self, names: Sequence[str]) -> np.ndarray:
        """For each row, the first row that has its labels."""
        labels = pl.DataFrame({str(i): self._labels(name) for i, name in enumerate(names)})
        first = labels.with_row_index().select(pl.col("index").min().over(labels.columns))
        empty = labels.select(pl.any_horizontal(pl.all().is_null()))
        if len(rows := np.flatnonzero(empty.to_series().to_numpy())):
            raise RowError({f"the unit, {' and '.join(map(repr, names))}, must not be empty": rows})
        return first.to_series().to_numpy()

    def by_group(self, names: Sequence[str]) -> "Table":
        """A row for each group, with the columns that are the same throughout every group."""
        first, named = self.groups(names), [self.position(name) for name in names]
        kept = [
            at
            for at, column in enumerate(self.columns)
            if at in named or column.equals(column.gather(first))
        ]
        rows = np.flatnonzero(first == np.arange(len(first)))
        return Table(
            [self.header[at] for at in kept],
            [self.columns[at].gather(rows) for at in kept],
            self.lines[rows],
            self.noun,
            {new: self.numbers[at][rows] for new, at in enumerate(kept) if at in self.numbers},
            frozenset(new for new, at in enumerate(kept) if at in self.parsed),
        )

    def _labels(self, name: str) -> pl.Series:
        column = self.columns[self.position(name)]
        if column.dtype == pl.String:
            return column.str.strip_chars().replace("", None)
        return column.fill_nan(None) if column.dtype.is_float() else column


def positions(header: Sequence[str], name: str) -> list[int]:
    """The columns of exactly this name or, failing that, of this name in any letter case."""

    def fold(text: str) -> str:
        return " ".join(text.strip(' \t\xa0"').casefold().split())

    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [index for index, cell in enumerate(header) if fold(cell) == fold(name)]


def has_columns(cells: Sequence[str], names: Sequence[str]) -> bool:
    return all(positions(cells, name) for name in names)


def no_header(candidates: Iterable[Sequence[str]], names: Sequence[str]) -> ValueError:
    """The error that lists the real columns, from the row that is most like a header."""

    def likeness(cells: Sequence[str]) -> tuple[int, int]:
        found = sum(bool(positions(cells, name)) for name in names)
        return found, sum(cell.strip()[:1].isalpha() for cell in cells)

    header = max(candidates, key=likeness, default=[])
    if not any(likeness(header)):
        return ValueError("no header with column names near the top of the file")
    absent = " or ".join(repr(name) for name in names if not positions(header, name))
    return ValueError(f"no column {absent}; the columns are {', '.join(map(repr, header))}")
