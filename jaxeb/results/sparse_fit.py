"""A fitted prior that has a null: a point mass at its centre."""

from typing import Any

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.families.base import Data
from jaxeb.results.fit import Fit


class SparseFit(Fit):
    """`prior` is a `Mixture` whose first component is the null. `scale` is the sd or the Laplace
    scale of the other effects, or for a unimodal prior that of each component."""

    center: Array
    scale: Array

    @property
    @runner.entry
    def null_weight(self) -> Array:
        return self.prior.weights[0]

    @runner.host_entry
    def lfdr(self, new_data: Data | None = None) -> Array:
        """The local false discovery rate: the calibrated chance that an effect is the null."""
        calibrated = self.calibrated(new_data)
        return calibrated.replace(prior=calibrated.prior.first).lfdr()  # type: ignore[attr-defined]

    @runner.host_entry
    def summaries(
        self, new_data: Data | None = None, level: float = 0.95, **terms: Any
    ) -> dict[str, Array]:
        columns, lfdr = super().summaries(new_data, level, **terms), self.lfdr(new_data)
        return columns | {"lfdr": lfdr, "qvalue": self._running(lfdr, new_data)}

    def _error_rates(self) -> Array:
        return self.lfdr()

    def _lines(self) -> dict[str, str]:
        null = f"weight {float(self.null_weight):.4g} at {float(self.center):.4g}"
        return {"null": null} | super()._lines()
