"""Mixtures of normals of one variance, on the axis of any family's peaks."""

import numpy as np

from jaxeb.core.blocks import bucket
from jaxeb.core.pytree import Array
from jaxeb.data.base import Data
from jaxeb.data.normal import NormalData
from jaxeb.distributions.cells import Cells, log_likelihoods, peaks
from jaxeb.estimators.nonparametric.bandwidth import Peaks, Smoothed, widest
from jaxeb.estimators.nonparametric.matrix import solve_mixture
from jaxeb.estimators.nonparametric.solve import best_prior
from jaxeb.results.mixture_fit import MixtureFit


def widened(data: NormalData, variance: Array) -> NormalData:
    """A normal component's variance joins the noise, so the NPMLE's own solver does the rest."""
    return data.replace(se=(data.se**2 + variance) ** 0.5)


def smooth_normal(data: NormalData, counts: Array, drop: Array = None) -> Smoothed:
    def fit(variance: Array) -> Smoothed:
        prior, log_likelihood, _ = best_prior(widened(data, variance), counts)
        return Smoothed(variance, prior.atoms, prior.weights, log_likelihood)

    return widest(fit, Peaks(data.estimate, data.se, counts), drop)


class OnCells:
    """The likelihoods of some units on cells, and the best mixture for a given smoothing.

    If `wary`, a flat component is added with one unit of its own. Where the data cannot tell
    priors apart, as with single trials, it takes all the weight that it can.
    """

    def __init__(self, rows: Data, counts: Array, cells: Cells, wary: bool = False) -> None:
        logs = log_likelihoods(rows, cells.atoms)
        best = logs.max(axis=1)
        self.likelihoods, self.constant = np.exp(logs - best[:, None]), counts @ best
        self.rows, self.counts, self.cells, self.wary = rows, counts, cells, wary

    def solve(self, variance: Array) -> MixtureFit:
        """Its last weight is the flat component's."""
        size, units = len(self.cells.atoms), len(self.counts)
        # Empty columns bring the matrix to a size that has been compiled.
        matrix = np.zeros((units + 1, bucket(size + 1)))
        matrix[:units, :size] = self.likelihoods
        if variance > 0:
            matrix[:units, :size] = (
                self.likelihoods @ self.cells.kernels(self.cells.middles, variance).T
            )
        matrix[:, size] = self.wary * np.append(self.likelihoods @ self.cells.flat(), 1.0)
        fit = solve_mixture(matrix, weights=np.append(self.counts, self.wary))
        weights = np.asarray(fit.weights)[: size + 1]
        return fit.replace(weights=weights, log_likelihood=fit.log_likelihood + self.constant)

    def smooth(self, drop: Array = None) -> Smoothed:
        def fit(variance: Array) -> Smoothed:
            found = self.solve(variance)
            weights = found.weights[:-1] if found.weights[:-1].any() else self.cells.flat()
            # Neighbouring cells that share mass stand for one atom.
            used = np.flatnonzero(weights)
            group = np.cumsum(np.diff(used, prepend=-2) > 1) - 1
            masses = np.bincount(group, weights[used])
            centres = np.bincount(group, (weights * self.cells.middles)[used]) / masses
            return Smoothed(
                variance, centres, masses / masses.sum(), found.log_likelihood, found.weights[-1]
            )

        return widest(fit, Peaks(*peaks(self.rows), self.counts), drop)
