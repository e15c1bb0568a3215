"""Conservative false sign rates, from a smooth prior with as much weight on 0 as is plausible.

Smoothing makes intervals cautious, but signs bold: it gives half of any true zeros to each side.
"""

from typing import Any

import numpy as np

from jaxeb.core import xp
from jaxeb.core.arrays import Array, Scalar, take
from jaxeb.core.devices import is_traced
from jaxeb.core.pytree import Pytree
from jaxeb.families.base import Data, is_normal
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.priors.posterior import Posterior
from jaxeb.reduce.rows import counted_rows, even_sample, few_rows
from jaxeb.solvers.mixture.solve import fit_columns
from jaxeb.uncertainty.interpolated import Interpolated
from jaxeb.uncertainty.smoothing import SAMPLE

# Data bound a null's weight only from above, so calibration adds this many null units, as
# Stephens (2017) does.
NULL_UNITS = 9.0


class NullLeaning(Pytree):
    """A `prior` with a point mass at 0, and the `odds` of the units' own priors against it."""

    prior: Mixture
    odds: Array | None

    def lfsr(self, data: Data, calibrated: Array, own: Array | None) -> Array:
        """At least `calibrated`. `own` is each unit's log marginal under its own prior."""
        posterior = Interpolated.unchecked(prior=self.prior, data=data)
        odds, rates = self.odds, posterior.lfsr()
        if odds is not None:
            assert own is not None
            ratios = odds * xp.exp(xp.minimum(own - posterior.log_marginal(), 500.0))
            rates = (rates + ratios * calibrated) / (1 + ratios)
        return xp.maximum(calibrated, rates)


def null_leaning(
    data: Data, weights: Scalar, smooth: Normal, own: Array | None = None
) -> NullLeaning:
    """`smooth` has the components. `own` is each unit's log marginal under its own prior."""
    counts = weights * ~data.missing()
    counts = counts * xp.maximum(1.0, xp.count_nonzero(counts) / counts.sum())
    if not is_traced(data, counts, own) and len(data) > 2 * SAMPLE:
        data, counts, own = _fewer(data, counts, own)
    parts = Normal.unchecked(mean=xp.append(0.0, smooth.mean), var=xp.append(0.0, smooth.var))
    size = len(parts.mean)
    prior = Mixture.unchecked(weights=np.full(size, 1 / size), components=parts)
    logs = Posterior.unchecked(prior=prior, data=data).component_marginals()
    logs = logs if own is None else xp.vstack([logs, own])
    null = xp.where(xp.arange(len(logs)) == 0, 0.0, -np.inf)
    fit = fit_columns(xp.vstack([logs.T, null]), xp.append(counts, NULL_UNITS), True)
    fit.convergence.announce()
    # The last, wide component keeps the weight of one unit.
    masses = fit.masses[:size] + (np.arange(size) == size - 1) / counts.sum()
    odds = None if own is None else fit.masses[-1] / masses.sum()
    return NullLeaning(prior.replace(weights=masses / masses.sum()), odds)


def _fewer(data: Any, counts: Array, own: Array | None) -> tuple[Data, Array, Array | None]:
    """Stand-ins if they can serve, or else the units furthest from 0 and an even sample."""
    if own is None and is_normal(data):
        return *few_rows(*counted_rows(data, counts), fine=True), None
    rows = np.flatnonzero(counts)
    scores = (data.estimate / data.se)[rows]
    order = np.argsort(-abs(scores))
    far, rest = rows[order[:SAMPLE]], order[SAMPLE:]
    sample, shares = far[:0], np.zeros(0)
    if len(rest):
        rest = rows[rest[np.argsort(scores[rest])]]
        sample, shares = (
            rest[even_sample(counts[rest], SAMPLE)],
            np.full(SAMPLE, counts[rest].sum() / SAMPLE),
        )
    chosen = np.append(far, sample)
    return take(data, chosen), np.append(counts[far], shares), take(own, chosen)
