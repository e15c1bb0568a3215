"""Mixtures of normals of one variance, on the axis of any family's peaks."""

from typing import Any

import numpy as np

from jaxeb.core.arrays import Array, Scalar, size_class, take
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.priors.cells import Cells, log_likelihoods
from jaxeb.reduce.rows import even_sample, few_rows, peaks
from jaxeb.solvers.mixture.solve import Solution, fit_atoms, fit_columns
from jaxeb.uncertainty.bandwidth import Peaks, Smoothed, widest

SAMPLE = 8192


def fewer_rows(rows: Data, counts: Array) -> tuple[Any, Array]:
    """Stand-ins with the same low moments or, for a family that has none, an even sample.

    A sample counts only for its own size, or the smoothing would take its noise for structure.
    """
    if rows.can_compress():
        return few_rows(rows, counts)
    if len(rows) <= SAMPLE:
        return rows, counts
    order = np.argsort(peaks(rows)[0])
    return take(rows, order[even_sample(counts[order], SAMPLE)]), np.ones(SAMPLE)


def widened(data: NormalData, variance: Scalar) -> NormalData:
    """A normal component's variance joins the noise, so the NPMLE's own solver does the rest."""
    return data.replace(se=(data.se**2 + variance) ** 0.5)


def smooth_normal(data: NormalData, counts: Array, drop: Scalar | None = None) -> Smoothed:
    def fit(variance: Scalar) -> Smoothed:
        return Smoothed(variance, *fit_atoms(widened(data, variance), counts)[:3])

    return widest(fit, Peaks(data.estimate, data.se, counts), drop)


class OnCells:
    """The likelihoods of some units on cells, and the best mixture for a given smoothing.

    If `with_flat`, a flat component is added with one unit of its own. Where the data cannot tell
    priors apart, as with single trials, it takes all the weight that it can.
    """

    def __init__(self, rows: Data, counts: Array, cells: Cells, with_flat: bool = False) -> None:
        logs = log_likelihoods(rows, cells.atoms)
        best = logs.max(axis=1)
        self.likelihoods, self.constant = np.exp(logs - best[:, None]), counts @ best
        self.rows, self.counts, self.cells, self.with_flat = rows, counts, cells, with_flat

    def solve(self, variance: Scalar) -> Solution:
        """Its last weight is the flat component's."""
        size, units = len(self.cells.atoms), len(self.counts)
        # Empty columns bring the matrix to a size that has been compiled.
        matrix = np.zeros((units + 1, size_class(size + 1)))
        matrix[:units, :size] = self.likelihoods
        if variance > 0:
            matrix[:units, :size] = (
                self.likelihoods @ self.cells.kernels(self.cells.middles, variance).T
            )
        matrix[:, size] = self.with_flat * np.append(self.likelihoods @ self.cells.flat(), 1.0)
        fit = fit_columns(matrix, np.append(self.counts, self.with_flat), False)
        fit.convergence.announce()
        return fit._replace(
            masses=fit.masses[: size + 1], log_likelihood=fit.log_likelihood + self.constant
        )

    def smooth(self, drop: Scalar | None = None) -> Smoothed:
        def fit(variance: Scalar) -> Smoothed:
            found = self.solve(variance)
            weights = found.masses[:-1] if found.masses[:-1].any() else self.cells.flat()
            # Neighbouring cells that share mass stand for one atom.
            used = np.flatnonzero(weights)
            group = np.cumsum(np.diff(used, prepend=-2) > 1) - 1
            masses = np.bincount(group, weights[used])
            centres = np.bincount(group, (weights * self.cells.middles)[used]) / masses
            return Smoothed(
                variance, centres, masses / masses.sum(), found.log_likelihood, found.masses[-1]
            )

        return widest(fit, Peaks(*peaks(self.rows), self.counts), drop)
