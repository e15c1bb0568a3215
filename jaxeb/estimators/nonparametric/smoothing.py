"""Mixtures of normals of one variance, on the axis of any family's peaks."""

import numpy as np

from jaxeb.core.blocks import bucket, pad
from jaxeb.core.pytree import Array
from jaxeb.data.base import Data
from jaxeb.data.normal import NormalData
from jaxeb.distributions.cells import Cells, log_likelihoods, peaks
from jaxeb.estimators.nonparametric.bandwidth import Smoothed, widest
from jaxeb.estimators.nonparametric.matrix import solve_mixture
from jaxeb.estimators.nonparametric.solve import best_prior
from jaxeb.results.fit import MixtureFit


def widened(data: NormalData, variance: Array) -> NormalData:
    """A normal component's variance joins the noise, so the NPMLE's own solver does the rest."""
    return data.replace(se=(data.se**2 + variance) ** 0.5)


def smooth_normal(data: NormalData, counts: Array, drop: Array = None) -> Smoothed:
    def fit(variance: Array) -> Smoothed:
        prior, log_likelihood, _ = best_prior(widened(data, variance), counts)
        return Smoothed(variance, prior.atoms, prior.weights, log_likelihood)

    return widest(fit, data.se, counts, drop)


class OnCells:
    """The likelihoods of some units on cells, and the best mixture for a given smoothing."""

    def __init__(self, rows: Data, counts: Array, cells: Cells) -> None:
        logs = log_likelihoods(rows, cells.atoms)
        best = logs.max(axis=1)
        self.likelihoods, self.constant = np.exp(logs - best[:, None]), counts @ best
        self.rows, self.counts, self.cells = rows, counts, cells

    def solve(self, variance: Array) -> MixtureFit:
        columns, size = self.likelihoods, len(self.cells.atoms)
        if variance > 0:
            columns = columns @ self.cells.kernels(self.cells.middles, variance).T
        # Empty columns bring the matrix to a size that has been compiled.
        fit = solve_mixture(pad(columns.T, bucket(size), 0.0).T, weights=self.counts)
        return fit.replace(
            weights=np.asarray(fit.weights)[:size],
            log_likelihood=fit.log_likelihood + self.constant,
        )

    def smooth(self, drop: Array = None) -> Smoothed:
        def fit(variance: Array) -> Smoothed:
            found = self.solve(variance)
            # Neighbouring cells that share mass stand for one atom.
            used = np.flatnonzero(found.weights)
            group = np.cumsum(np.diff(used, prepend=-2) > 1) - 1
            masses = np.bincount(group, found.weights[used])
            centres = np.bincount(group, (found.weights * self.cells.middles)[used]) / masses
            return Smoothed(variance, centres, masses, found.log_likelihood)

        return widest(fit, peaks(self.rows)[1], self.counts, drop)
