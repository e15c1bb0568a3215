"""What fits and rules share: an estimate for each unit, a table and a printed summary."""

from typing import TYPE_CHECKING

import numpy as np

from jaxeb.core.pytree import Array, Pytree, is_traced
from jaxeb.data.base import Data

if TYPE_CHECKING:
    import pandas as pd


class Result(Pytree):
    data: Data
    estimate: Array

    def inputs(self) -> dict[str, Array]:
        """The columns that a table shows of the data."""
        return self.data.columns()

    def summaries(self) -> dict[str, Array]:
        """The result columns of every table."""
        raise NotImplementedError

    def to_frame(self) -> "pd.DataFrame":
        """One row per unit, under the input's labels: the data, and then the results."""
        import pandas as pd

        if is_traced(self):
            raise TypeError("to_frame() needs concrete values: call it outside jit and vmap")
        columns = {
            name: np.array(values) for name, values in (self.inputs() | self.summaries()).items()
        }
        return pd.DataFrame(columns, index=self.data.labels)

    def _lines(self) -> dict[str, str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        name = type(self).__name__
        if is_traced(self) or np.ndim(self.estimate) != 1:
            return f"{name}({self.data!r}, traced or batched)"
        lines = (f"\n  {label:<14}  {text}" for label, text in self._lines().items())
        return f"{name} for {self.data!r}{''.join(lines)}"
