"""What fits and rules share: an estimate for each unit, a table, a summary and a saved form."""

import html
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import require_static
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data
from jaxeb.results.saving import save

if TYPE_CHECKING:
    import pandas as pd


class Result(Pytree):
    data: Data
    estimate: Array

    def inputs(self, new_data: Data | None = None) -> dict[str, Array]:
        """The columns that a table shows of the data."""
        return self._units(new_data).columns()

    def summaries(self, new_data: Data | None = None) -> dict[str, Array]:
        """The result columns of `to_frame`, as arrays."""
        raise NotImplementedError

    @runner.host_entry
    def to_frame(self, new_data: Data | None = None, **options: Any) -> "pd.DataFrame":
        """One row per unit, under the input's labels: the data, and then the results.

        A fit takes the `level` of the intervals, and any terms or covariates of the new units.
        """
        import pandas as pd

        require_static("to_frame() needs concrete values: call it outside jit and vmap", self)
        inputs = dict(self.inputs(new_data))
        results = self.summaries(new_data, **options)
        # Each is copied once, so that editing the table leaves the fit alone.
        columns = {
            name: np.array(each.pop(name)) for each in (inputs, results) for name in list(each)
        }
        return pd.DataFrame(columns, index=self._units(new_data).labels, copy=False)

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the fit and its data to a file for `eb.load`, with any plain `notes` of yours."""
        self.require_single("save() needs one concrete fit: call it outside jit and vmap")
        fit = runner.read(self)
        save(fit if notes is None else fit.replace(_notes=dict(notes)), path)

    def require_single(self, message: str) -> None:
        """Raise if this is traced, or a batch."""
        require_static(message, self)
        if np.ndim(self.estimate) != 1:
            raise TypeError(message)

    @property
    def notes(self) -> dict[str, Any]:
        """The notes that were saved with a loaded fit."""
        return vars(self).get("_notes", {})

    def _units(self, new_data: Data | None) -> Data:
        return self.data if new_data is None else new_data

    def _lines(self) -> dict[str, str]:
        raise NotImplementedError

    def _summary(self) -> tuple[str, dict[str, str]]:
        name = type(self).__name__
        lines = runner.inspects(type(self)._lines)(self) if np.ndim(self.estimate) == 1 else None
        if lines is None:
            return f"{name}({self.data!r}, traced or batched)", {}
        return f"{name} for {self.data!r}", lines

    def __repr__(self) -> str:
        title, lines = self._summary()
        width = max(map(len, lines), default=0)
        return title + "".join(f"\n  {label:<{width}}  {text}" for label, text in lines.items())

    def _repr_html_(self) -> str:
        title, lines = self._summary()
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(label)}</th><td {left}>{html.escape(text)}</td></tr>"
            for label, text in lines.items()
        )
        # The classes keep a notebook from reading dollar signs in names as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f'<tr><th colspan="2" {left}>{html.escape(title)}</th></tr>{rows}</table>'
        )


class Rule(Result):
    """A map from observations to estimates, learnt from `data`. It has no posterior."""

    def predict(self, new_data: Data) -> Array:
        """The same map, applied to other units."""
        raise NotImplementedError

    @runner.host_entry
    def summaries(self, new_data: Data | None = None) -> dict[str, Array]:
        return {"shrunk_estimate": self.estimate if new_data is None else self.predict(new_data)}
