"""Small public data sets that ship with the package."""

from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def efron_morris() -> "pd.DataFrame":
    """Eighteen batters' first 45 at-bats of 1970, and their average over the rest of the season.

    From Efron and Morris (1975), as given in R's pscl package. The index is `player`, and the
    columns are `hits`, `at_bats` and `later_average`.
    """
    return _read("efron_morris").set_index("player")


def blood_pressure() -> "pd.DataFrame":
    """Eleven patients' `systolic_bp`, `age` in years and `weight` in pounds.

    From Brase and Brase, *Understandable Statistics*.
    """
    return _read("blood_pressure")


def bids_reconstructed() -> "pd.DataFrame":
    """The `bid` and `cost` of twelve auctions, in millions of dollars.

    These are the data of Ghoreishi and Meshkani (2014), **reconstructed from memory and not checked
    against a printed source**. They give that paper's weighted mean square error, 0.792.
    """
    return _read("bids_reconstructed")


def _read(name: str) -> "pd.DataFrame":
    import pandas as pd

    with (resources.files(__name__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
