"""From the columns that the options name to the library's data."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from jaxeb.cli.methods import flag
from jaxeb.cli.numbers import is_number, parse_columns
from jaxeb.cli.tables import Table
from jaxeb.families.base import built_in_families

TERMS = ("covariates", "variance_terms", "base_variance")
FIT_ONLY = ("weights", "truth")
OF_DATA = (
    "estimate", "se", "var", "df", "counts", "exposure", "successes", "trials", "unit", "precision",
)  # fmt: skip
MAY_BE_NUMBERS = ("se", "var", "df", "exposure", "trials", "precision", "base_variance")


@dataclasses.dataclass(frozen=True)
class Columns:
    """`given` has the name, or names, that follow each option. `own` are the family's options.

    `origins` are taken off the columns that they name.
    """

    given: dict[str, Any]
    family: type
    own: set[str]
    origins: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Columns":
        found = given.keys() & OF_DATA
        for family, interface in built_in_families():
            for needed in interface.options:
                if needed <= found <= (allowed := needed | interface.more_options):
                    return cls(given, family, given.keys() & allowed)
        raise ValueError(
            "name the columns with --estimate and --se (or --var; add --df for Student's t), "
            "--counts, --successes and --trials, or --estimate and --unit; "
            f"got {' and '.join(flag(name) for name in OF_DATA if name in found) or 'none'}"
        )

    def others(self) -> list[str]:
        return [option for option in self.given if option not in self.own]

    def names(self, labels: bool = True) -> list[str]:
        options = (o for o in self.given if not self._is_constant(o) and (labels or o != "unit"))
        return list(dict.fromkeys(name for option in options for name in self._listed(option)))

    def read(
        self, table: Table, decimal: str | None, centre: bool
    ) -> tuple[Any, dict[str, Any], Table]:
        """The data, the values of the other options, and the table with its numbers known.

        `centre` sets the covariates' origins to their means.
        """
        numbers = parse_columns(table, self.names(labels=False), decimal)
        if centre:
            table_of = np.array([numbers[name] for name in self.names(labels=False)])
            complete = np.isfinite(table_of).all(axis=0)
            for name in self.given["covariates"]:
                self.origins[name] = float(numbers[name][complete].sum() / max(complete.sum(), 1))
        values = {option: self._value(option, table, numbers) for option in self.given}
        own = {option: values.pop(option) for option in self.own}
        first = own.pop("estimate") if "estimate" in own else None
        data = self.family(**own) if first is None else self.family(first, **own)
        return data, values, table.with_numbers(numbers)

    def _value(self, option: str, table: Table, numbers: dict[str, np.ndarray]) -> Any:
        given = self.given[option]
        if self._is_constant(option):
            if given in table.header:
                raise ValueError(f"{flag(option)} {given} is both a number and a column; rename it")
            return float(given)
        if option == "unit":
            return table.groups(given)
        if isinstance(given, str):
            return numbers[given]
        if len(set(given)) < len(given):
            raise ValueError(f"{flag(option)} names a column twice")
        return pl.DataFrame({name: numbers[name] - self.origins.get(name, 0.0) for name in given})

    def _is_constant(self, option: str) -> bool:
        return option in MAY_BE_NUMBERS and is_number(self.given[option])

    def _listed(self, option: str) -> list[str]:
        return [self.given[option]] if isinstance(self.given[option], str) else self.given[option]
