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
    import pandas as pd

    with (resources.files(__name__) / "efron_morris.csv").open("rb") as file:
        return pd.read_csv(file, index_col="player")
