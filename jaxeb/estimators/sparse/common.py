"""What the sparse priors share: their arguments, their result and their calibration."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_number, as_weights, require_concrete
from jaxeb.core.pytree import Static
from jaxeb.estimators.review import review_units
from jaxeb.families.base import Data, require_estimates
from jaxeb.families.normal import NormalData
from jaxeb.priors.base import Distribution
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.posterior import Posterior
from jaxeb.reduce.rows import counted_rows, few_rows
from jaxeb.results.fit import Fit
from jaxeb.results.procedure import Smoothing
from jaxeb.results.sparse_fit import SparseFit
from jaxeb.solvers.convergence import Convergence
from jaxeb.uncertainty.envelope import Envelope
from jaxeb.uncertainty.signs import NULL_UNITS, NullLeaning

CENTRE_ERRORS = 3.0


class Sample(NamedTuple):
    """The `rows` that count, less `origin`, and a `few` normal ones that approximate them.

    The null is at 0 unless its place is `free`.
    """

    rows: Any
    counts: Array
    few: NormalData
    few_counts: Array
    origin: Array
    free: bool

    @classmethod
    def of(cls, data: Data, weights: Scalar, center: Array | None) -> "Sample":
        rows: Any
        rows, counts = counted_rows(data, weights)
        origin = np.median(rows.estimate) if center is None else np.asarray(center)
        rows = rows.replace(estimate=rows.estimate - origin)
        few = few_rows(NormalData.unchecked(estimate=rows.estimate, se=rows.se), counts)
        return cls(rows, counts, *few, origin, center is None)

    def centres(self, count: int) -> Array:
        """Places from which to seek the null: the quantiles of the more precise estimates."""
        if not self.free:
            return np.zeros(1)
        weights = self.few_counts / (self.few.se**2 + np.median(self.few.se) ** 2)
        levels = (np.arange(count) + 0.5) / count
        return np.quantile(self.few.estimate, levels, weights=weights, method="inverted_cdf")

    def centre_scores(self, prior: Mixture) -> tuple[Scalar, Scalar]:
        """The slope of the log-likelihood in the centre, and the information about it."""
        scores = runner.map_units(_score, self.rows, prior, entries=8 * len(prior.weights))
        # The scores' spread understates it if the units agree better than chance would have them.
        least = self.counts @ (1 / (self.rows.se**2 + np.asarray(prior.sd) ** 2))
        return self.counts @ scores, max(self.counts @ scores**2, least)


class Solved(NamedTuple):
    prior: Mixture
    scale: Array
    log_likelihood: Array
    convergence: Convergence


# Of a sample, and of the number of extra null units.
Solver = Callable[[Sample, float], Solved]


class SparseProcedure(Smoothing):
    center: Array | None
    solver: Static

    def null_leaning(self, fit: Any, data: Data, own: Array | None) -> NullLeaning | None:
        """A slab of one scale may have the wrong shape, and take weight from the null."""
        return None if np.ndim(fit.scale) else super().null_leaning(fit, data, own)

    @runner.host_entry
    def calibrate(self, fit: Fit) -> Distribution:
        sample = Sample.of(fit.data, self.weights, self.center)
        prior = self.solver.value(sample, NULL_UNITS).prior
        information = sample.centre_scores(prior)[1] if sample.free else np.inf
        slack = CENTRE_ERRORS / np.sqrt(information)
        return Envelope(_moved(prior, sample.origin), super().calibrate(fit), slack or None)


@runner.host_entry
def fit_sparse(
    name: str, solver: Solver, data: Data, center: ArrayLike | None, weights: ArrayLike | None
) -> SparseFit:
    require_estimates(data, name)
    require_concrete(name, data, center, weights)
    center = None if center is None else as_number("center", center)
    weights = as_weights(weights, len(data), data.labels)
    review_units(data, weights)
    fit = _fit(solver, data, weights, center)
    fit.convergence.announce()
    return fit.replace(data=data, procedure=SparseProcedure(weights, center, Static(solver)))


def _fit(solver: Solver, data: Data, weights: Array, center: Array | None) -> SparseFit:
    sample = Sample.of(data, weights, center)
    prior, scale, log_likelihood, convergence = solver(sample, 0.0)
    prior = _moved(prior, sample.origin)
    estimate = Posterior.unchecked(prior=prior, data=data).mean
    center = np.ravel(prior.components.point_masses()[1])[0]
    return SparseFit(data, estimate, prior, log_likelihood, convergence, None, center, scale)  # type: ignore[arg-type]


def _moved(prior: Mixture, shift: Array) -> Mixture:
    return prior.replace(components=prior.components.moved(shift))


def _score(unit: Data, prior: Mixture) -> Array:
    return jax.jvp(lambda t: _moved(prior, t).log_marginal(unit), (0.0,), (1.0,))[1]
