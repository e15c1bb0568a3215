"""A panel's grid as a function of its data, so that the fit and its derivative share one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import xp
from jaxeb.core.arrays import Array
from jaxeb.core.pytree import Pytree, Static
from jaxeb.estimators.panel import grids
from jaxeb.estimators.panel.coefficients import random_effects, typical_variance
from jaxeb.families.panel import PanelData

OFFSET_STEP = 0.25  # standard errors of the pilot


class Pilot(NamedTuple):
    variances: Array
    coef: Array
    covariance: Array
    centre: Array

    def offset_of(self, coef: Array) -> Array:
        """Whole steps from the pilot to near `coef`, which stay put as the data move a little."""
        return xp.round(xp.linalg.solve(self._steps(), coef - self.coef))

    def coef_at(self, offset: Array) -> Array:
        return self.coef + self._steps() @ offset

    def _steps(self) -> Array:
        return OFFSET_STEP * xp.linalg.cholesky(self.covariance)


class Plan(Pytree):
    """The user's points or None, the user's numbers of points or None, and the kind of prior."""

    means: Array | None
    variances: Array | None
    counts: Static
    independent: Static

    @classmethod
    def checked(cls, prior: str, grid: Sequence[ArrayLike | None] | None) -> "Plan":
        if prior not in ("independent", "joint"):
            raise ValueError(f"prior must be 'independent' or 'joint'; got {prior!r}")
        axes = grids.checked_grid(grid)
        means, variances = (axis if np.ndim(axis) else None for axis in axes)
        counts = tuple(None if np.ndim(axis) else axis for axis in axes)
        return cls(means, variances, Static(counts), Static(prior == "independent"))

    def pilot(self, panel: PanelData, count: int | None = None) -> Pilot:
        variances = self.variances
        if variances is None:
            count = count or self.counts.value[1]
            variances = grids.default_variances(panel, count, self.independent.value)
        typical = typical_variance(panel, xp.median(variances))
        # A default grid moves with the covariates' centre, and a user's stays where it was put.
        centre = panel.covariate_centre() * (self.means is None)
        return Pilot(variances, *random_effects(panel, typical), centre)

    def means_about(
        self, panel: PanelData, pilot: Pilot, offset: Array, count: int | None = None
    ) -> Array:
        if self.means is not None:
            return self.means
        adjusted = panel.adjusted(pilot.coef_at(offset), pilot.centre)
        count = count or self.counts.value[0]
        return grids.default_means(adjusted, pilot.variances, count, self.independent.value)
