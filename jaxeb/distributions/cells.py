"""Cells on the axis of the units' peaks, none much longer than any likelihood near it is wide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxeb.core.blocks import bucket, map_rows, pad
from jaxeb.core.findings import enforce
from jaxeb.core.kernels import kernel
from jaxeb.core.pytree import Array, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.solvers.units import log_kernels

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
            np.asarray(_theta_at(family, pad(places, bucket(len(places))))), *family.support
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

    def kernels(self, centres: Array, variances: Array) -> Array:
        """Each normal's mass in each cell. What lies past the last cells falls into them."""
        from scipy.special import ndtr

        scores = (self.edges[1:-1] - centres[:, None]) / np.sqrt(variances)[..., None]
        return np.diff(ndtr(scores), prepend=0.0, append=1.0)


def peaks(rows: Data) -> tuple[np.ndarray, np.ndarray]:
    places, widths = take(on_host(_peaks(pad(rows, bucket(len(rows))))), slice(len(rows)))
    enforce({"the log-likelihood must have a finite maximum": np.isfinite(places).all()})
    return places, widths


def log_likelihoods(rows: Data, atoms: Array) -> np.ndarray:
    """Units by atoms."""
    padded = _log_likelihoods(pad(rows, bucket(len(rows))), pad(atoms, bucket(len(atoms))))
    return np.asarray(padded)[: len(rows), : len(atoms)]


@kernel()
def _peaks(rows: Data) -> tuple[Array, Array]:
    return map_rows(type(rows).peak, rows, 8)


@kernel()
def _log_likelihoods(rows: Data, atoms: Array) -> Array:
    logs = (log_kernels(rows, atoms) + jax.vmap(type(rows).log_constant)(rows)).T
    return off_the_ends(logs, atoms, rows)


def off_the_ends(logs: Array, atoms: Array, family: Data) -> Array:
    """A formula may have no value at an end of the support, as a variance's has none at 0."""
    at_end = (atoms == family.support[0]) | (atoms == family.support[1])
    return jnp.where(at_end & jnp.isnan(logs), -jnp.inf, logs)


@kernel("family")
def _theta_at(family: type[Data], places: Array) -> Array:
    return family.theta_at(jnp.asarray(places))
