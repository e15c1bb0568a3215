"""Errors and warnings that name the rows which caused them."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.devices import is_traced

ROWS_NAMED = 5
_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


def name_rows(rows: Array, noun: str = "row") -> str:
    named = ", ".join(str(row) for row in rows[:ROWS_NAMED])
    if not len(rows):
        return f"the {noun}s of another process"
    more = f" and {len(rows) - ROWS_NAMED:,} more" if len(rows) > ROWS_NAMED else ""
    return f"{noun}{'s' if len(rows) > 1 else ''} {named}{more}"


class Findings(Exception):
    """Statements, each with the rows that it concerns (counted from 0) or with None."""

    def __init__(self, findings: Mapping[str, Array | None] | str) -> None:
        super().__init__(findings)
        self.findings = {findings: None} if isinstance(findings, str) else findings

    def describe(self, name: Callable[[Array], str] = name_rows) -> str:
        return "; ".join(
            text if rows is None else f"{text}: see {name(rows)}"
            for text, rows in self.findings.items()
        )

    def __str__(self) -> str:
        return self.describe()


class JaxebWarning(Findings, UserWarning):
    """The result is returned, but something about it needs the user's attention."""


class RowError(Findings, ValueError):
    """Some rows break a rule."""


def enforce(rules: Mapping[str, Scalar], unless: Callable[[], Array] | None = None) -> None:
    """Raise for every rule that is False in some row, other than the rows that `unless` excuses.

    Traced rules cannot be read, and pass.
    """
    broken = {rule: kept for rule, kept in rules.items() if not _passes(kept)}
    if broken and unless is not None:
        excused = unless()
        enforce({rule: kept | excused for rule, kept in broken.items()})
    elif broken:
        raise RowError({rule: rows_where(xp.logical_not(kept)) for rule, kept in broken.items()})


def require(condition: Scalar, message: str | Callable[[], str], of: Any = None) -> None:
    """Raise unless `condition` holds everywhere, or it or the value that it is `of` is traced."""
    if not _passes(condition) and not is_traced(of):
        raise ValueError(message if isinstance(message, str) else message())


def warn_of(mask: Scalar, message: str) -> None:
    """Warn of the rows that `mask` marks, if it can be read."""
    if not _passes(xp.logical_not(mask)):
        warn(message, rows_where(mask))


def rows_where(mask: Scalar) -> np.ndarray:
    """The positions at which `mask` holds, among the rows that this process has."""
    if not isinstance(mask, jax.Array) or mask.is_fully_addressable:
        return np.flatnonzero(np.asarray(mask))
    parts = {shard.index[0].start or 0: shard.data for shard in mask.addressable_shards}
    return np.concatenate([start + np.flatnonzero(parts[start]) for start in sorted(parts)])


def _passes(condition: Scalar) -> bool:
    """Only the answer leaves a device."""
    if isinstance(condition, np.ndarray):
        return bool(condition.all())
    return isinstance(condition, jax.core.Tracer) or bool(xp.all(condition))


def warn(message: str, rows: Array | None = None) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(JaxebWarning({message: rows}), stacklevel=level)
