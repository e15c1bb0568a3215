"""Cells on the axis of the units' peaks, none much longer than any likelihood near it is wide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, pad, size_class
from jaxeb.families.base import Data
from jaxeb.reduce.rows import peaks

REACH, SPACINGS = 5.0, (0.25, 0.5, 1.0)  # in widths of the likelihoods
FEWEST_CELLS, MAX_CELLS = 250, 2048


class Cells(NamedTuple):
    """`edges` and `middles` are on the axis, and `atoms` and `bounds` are their values of theta.

    An end of the support that the units reach is a cell of its own, of no length.
    """

    edges: Array
    middles: Array
    atoms: Array
    bounds: Array

    @classmethod
    def of(cls, rows: Data, reach: float, spacing: float, fewest: int, most: int) -> "Cells | None":
        """Cells out to `reach` widths from every peak, or None if that takes over `most`."""
        places, widths = peaks(rows)
        starts, stops = np.clip(
            [places - reach * widths, places + reach * widths], *rows.axis_ends()
        )
        edges, high = [starts.min()], stops.max()
        while edges[-1] < high and len(edges) < most - 2:
            nearest = np.maximum(edges[-1] + spacing * widths, starts)[stops > edges[-1]].min()
            edges.append(min(nearest, high))
        if edges[-1] < high:
            return None
        # Too few cells are all split alike, which keeps them where the units are.
        steps = np.arange(len(edges))
        finer = np.linspace(0, steps[-1], max(fewest - 1, len(edges)))
        return cls.between(np.interp(finer, steps, edges), type(rows))

    @classmethod
    def between(cls, edges: Array, family: type[Data]) -> "Cells":
        edges = np.unique(edges)
        edges = np.sort(np.append(edges, np.intersect1d(edges[[0, -1]], family.axis_ends())))
        middles = np.convolve(edges, [0.5, 0.5], "valid")
        places = np.append(middles, edges)
        thetas = np.clip(
            np.asarray(family.theta_at(pad(places, size_class(len(places))))), *family.support
        )
        return cls(edges, middles, thetas[: len(middles)], thetas[len(middles) : len(places)])

    @classmethod
    def resolving(cls, rows: Data) -> "Cells | None":
        """Cells on which posteriors are close to exact."""
        for spacing in SPACINGS:
            most = MAX_CELLS if spacing == SPACINGS[-1] else MAX_CELLS // 4
            if cells := cls.of(rows, REACH, spacing, FEWEST_CELLS, most):
                return cells
        return None

    def flat(self) -> Array:
        return np.diff(self.edges) / np.ptp(self.edges)

    def kernels(self, centres: Array, variances: Scalar) -> Array:
        """Each normal's mass in each cell. What lies past the last cells falls into them."""
        from scipy.special import ndtr

        scores = (self.edges[1:-1] - centres[:, None]) / np.sqrt(variances)[..., None]
        return np.diff(ndtr(scores), prepend=0.0, append=1.0)


def log_likelihoods(rows: Data, atoms: Array) -> np.ndarray:
    """Units by atoms."""
    size = size_class(len(atoms))
    logs = runner.map_units(_log_likelihoods, rows, pad(atoms, size), entries=size, outputs=size)
    return np.asarray(logs)[:, : len(atoms)]


def _log_likelihoods(unit: Data, atoms: Array) -> Array:
    return off_the_ends(jax.vmap(unit.log_kernel)(atoms) + unit.log_constant(), atoms, unit)


def off_the_ends(logs: Array, atoms: Array, family: Data) -> Array:
    """A formula may have no value at an end of the support, as a variance's has none at 0."""
    at_end = (atoms == family.support[0]) | (atoms == family.support[1])
    return jnp.where(at_end & jnp.isnan(logs), -jnp.inf, logs)
