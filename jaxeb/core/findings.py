"""Errors and warnings that name the rows which caused them."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import jax

from jaxeb.core import shards
from jaxeb.core.places import holds_everywhere, namespace
from jaxeb.core.pytree import Array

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


def enforce(rules: Mapping[str, Array], unless: Callable[[], Array] | None = None) -> None:
    """Raise for every rule that is False in some row, other than the rows that `unless` excuses.

    Traced rules cannot be read, and pass.
    """
    broken = {
        rule: kept
        for rule, kept in rules.items()
        if not isinstance(kept, jax.core.Tracer) and not holds_everywhere(kept)
    }
    if broken and unless is not None:
        excused = unless()
        enforce({rule: kept | excused for rule, kept in broken.items()})
    elif broken:
        raise RowError(
            {
                rule: shards.true_rows(namespace(kept).logical_not(kept))
                for rule, kept in broken.items()
            }
        )


def warn(message: str, rows: Array = None) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(JaxebWarning({message: rows}), stacklevel=level)
