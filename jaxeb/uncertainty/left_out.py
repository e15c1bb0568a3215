"""Smoothed priors as a unit should meet them: without its own weight, and with a wide component.

A lone unit is its own atom of the NPMLE, which would make it sure of itself. So its `share` of the
weights is taken off. The last component is wide, and serves whatever the others leave out.
"""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, nan_unless, pad, size_class, take
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data
from jaxeb.families.log_axis import Logged
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution
from jaxeb.priors.cells import Cells, off_the_ends
from jaxeb.priors.components import log_kernels_of, reweighted
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class LeftOut(Distribution):
    weights: Array
    share: Scalar
    components: Normal

    def of_new_units(self, data: Data) -> "LeftOut":
        return self.replace(share=0 * self.share)

    def split(self) -> tuple[Self, None]:
        return self, None

    def is_nan(self) -> Array:
        return jnp.isnan(self.weights.sum())

    def _others(self, logs: Array) -> Array:
        """The weights that the other units give, from this one's log-likelihoods."""
        own = reweighted(jnp.asarray(self.weights).at[-1].set(0.0), logs)[0]
        own = jnp.where(own.sum() > 0, own / own.sum(), 0.0)
        return jnp.maximum(self.weights - self.share * own, 0.0)


class SmoothNormals(LeftOut):
    """For normal data."""

    def trimmed(self, size: int) -> Self:
        """The same prior, if at most `size` components have weight. The wide one stays last."""
        index, filled = xp.first_true(self.weights[:-1] > 0, size - 1)
        index, filled = jnp.append(index, -1), jnp.append(filled, True)
        weights = self.weights[index] * filled + 0 * self.weights.sum()
        return self.replace(weights=weights, components=take(self.components, index))

    def condition(self, unit: Any) -> Any:
        # The wide component stretches to a unit beyond it, as a heavy tail would.
        parts = self.components
        reach = jnp.where(
            unit.missing(), 0.0, (unit.estimate - parts.mean[-1]) ** 2 - 4 * unit.se**2
        )
        parts = parts.replace(var=jnp.asarray(parts.var).at[-1].max(reach))
        weights = self._others(parts.log_marginal(unit))
        return Mixture.unchecked(weights=weights, components=parts).condition(unit)


class SmoothPeaks(SmoothNormals):
    """For any family whose units are precise enough to be normal on the axis of their peaks.

    If `logged`, the components lie on the log of the family's own axis.
    """

    logged: Static

    def on_cells(self, cells: Cells | None) -> LeftOut:
        """The same prior for less precise units, if there are cells that resolve them."""
        if cells is None:
            return self
        table, size = (
            cells.kernels(self.components.mean, self.components.var),
            size_class(len(cells.atoms)),
        )
        table[-1] = cells.flat()
        grid = (
            pad(table.T, size, 0.0).T,
            pad(cells.atoms, size),
            *pad((cells.bounds, cells.edges), size + 1),
        )
        return SmoothCells(self.weights, self.share, self.components, self.logged, *grid)

    def condition(self, unit: Data) -> "OnAxis":
        unit = Logged.unchecked(inner=unit) if self.logged.value else unit
        location, width = unit.filled().peak()
        estimate = jnp.where(unit.missing(), jnp.nan, location)
        return OnAxis(super().condition(NormalData.unchecked(estimate=estimate, se=width)), unit)


class SmoothCells(LeftOut):
    """For any family. Each row of `table` spreads one component over the cells between `edges`."""

    logged: Static
    table: Array
    atoms: Array
    edges: Array
    axis_edges: Array

    @runner.host_entry
    def of_new_units(self, data: Data) -> LeftOut:
        """New units may lie beyond the cells, or need finer ones."""
        prior = SmoothPeaks(self.weights, 0.0, self.components, self.logged)
        data = Logged.unchecked(inner=data) if self.logged.value else data
        rows = take(data, ~data.missing())
        if not len(rows):
            return self
        cells = Cells.resolving(rows)
        return prior.on_cells(
            cells and Cells.between(np.append(self.axis_edges, cells.edges), type(data))
        )

    def condition(self, unit: Data) -> "Histogram":
        logs = off_the_ends(log_kernels_of(unit, self.atoms), self.atoms, unit)
        likelihoods = reweighted(1.0, logs)[0]
        joint = self._others(jnp.log(self.table @ likelihoods)) @ self.table * likelihoods
        joint *= nan_unless(unit.valid()) / joint.sum()
        return Histogram.unchecked(atoms=self.atoms, weights=joint, edges=self.edges)


class Histogram(Discrete):
    """Each weight is spread evenly between two `edges`. Equal edges make a point mass."""

    edges: Array

    def cdf(self, value: ArrayLike) -> Array:
        lengths, passed = jnp.diff(self.edges), jnp.asarray(value)[..., None] - self.edges[:-1]
        shares = jnp.clip(passed / jnp.where(lengths > 0, lengths, 1.0), 0.0, 1.0)
        return self._probability(jnp.where(lengths > 0, shares, passed >= 0))

    def quantile(self, level: ArrayLike) -> Array:
        below = jnp.append(0.0, jnp.cumsum(self.weights))
        return jnp.interp(jnp.asarray(level) * below[-1], below, self.edges) + 0 * below[-1]

    def lfsr(self) -> Array:
        at_zero = self._probability((self.edges[:-1] == 0) & (self.edges[1:] == 0))
        return jnp.minimum(self.cdf(0.0), 1 - self.cdf(0.0) + at_zero)


class OnAxis(Distribution):
    """`family.theta_at` of a mixture of normals, which is clipped to the family's support."""

    mixture: Mixture
    family: Data

    @property
    def mean(self) -> Array:
        return self._nodes().mean

    @property
    def sd(self) -> Array:
        return self._nodes().sd

    def cdf(self, value: Array) -> Array:
        low, high = self.family.support
        inside = self.mixture.cdf(self.family.location_at(jnp.clip(value, low, high)))
        return jnp.where(value < low, 0.0, jnp.where(value >= high, 1.0, inside))

    def quantile(self, level: Array) -> Array:
        return self._theta(self.mixture.quantile(level))

    def lfsr(self) -> Array:
        below = self.cdf(jnp.zeros(()))
        return below if self.family.support[0] >= 0 else jnp.minimum(below, 1 - below)

    def sample(self, key: Array, draws: int) -> Array:
        return self._theta(self.mixture.sample(key, draws))

    def is_nan(self) -> Array:
        return self.mixture.is_nan()

    def _theta(self, location: Array) -> Array:
        return self.family.theta_at(jnp.clip(location, *self.family.axis_ends()))

    def _nodes(self) -> Discrete:
        parts = self.mixture.components
        atoms = self._theta(parts.mean[:, None] + parts.sd[:, None] * _NODES)
        weights = jnp.outer(self.mixture.weights, _WEIGHTS / _WEIGHTS.sum())
        return Discrete.unchecked(atoms=atoms.ravel(), weights=weights.ravel())
