"""A second opinion on signs, from a smooth prior with as much weight on 0 as is plausible.

Smoothing makes intervals cautious, but signs bold: it gives half of any true zeros to each side.
"""

from typing import Any

import numpy as np

from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array, is_traced, take
from jaxeb.core.transforms import on_host
from jaxeb.data.normal import is_normal
from jaxeb.distributions.mixture import Mixture
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.nonparametric.few_rows import SAMPLE, counted_rows, even_sample, few_rows
from jaxeb.estimators.nonparametric.matrix import solve_mixture
from jaxeb.results.procedure import NullLeaning

# Data bound a null's weight only from above, so calibration adds this many null units, as
# Stephens (2017) does.
NULL_UNITS = 9.0


def null_leaning(data: Any, weights: Array, smooth: Normal, own: Array = None) -> NullLeaning:
    """`smooth` has the components. `own` is each unit's log marginal under its own prior."""
    smooth, weights, missing = on_host((smooth, weights, data.missing()))
    xp = namespace(smooth.mean, missing)
    counts = weights * ~missing
    counts = counts * xp.maximum(1.0, xp.count_nonzero(counts) / counts.sum())
    if not is_traced(data, counts, own) and len(data) > 2 * SAMPLE:
        data, counts, own = _fewer(*on_host((data, counts, own)))
    parts = Normal.unchecked(mean=xp.append(0.0, smooth.mean), var=xp.append(0.0, smooth.var))
    size = len(parts.mean)
    prior = Mixture.unchecked(weights=np.full(size, 1 / size), components=parts)
    logs = on_host(Posterior.unchecked(prior=prior, data=data).component_marginals())
    logs = logs if own is None else xp.vstack([logs, on_host(own)])
    null = xp.where(xp.arange(len(logs)) == 0, 0.0, -np.inf)
    fit = solve_mixture(xp.vstack([logs.T, null]), log=True, weights=xp.append(counts, NULL_UNITS))
    # The last, wide component keeps the weight of one unit.
    masses = on_host(fit.weights)[:size] + (np.arange(size) == size - 1) / counts.sum()
    odds = None if own is None else on_host(fit.weights)[-1] / masses.sum()
    return NullLeaning(prior.replace(weights=masses / masses.sum()), odds)


def _fewer(data: Any, counts: Array, own: Array) -> tuple[Any, Array, Array]:
    """Stand-ins if they can serve, or else the units furthest from 0 and an even sample."""
    if own is None and is_normal(data):
        return *few_rows(*counted_rows(data, counts), fine=True), None
    rows = np.flatnonzero(counts)
    scores = (data.estimate / data.se)[rows]
    order = np.argsort(-abs(scores))
    far, rest = rows[order[:SAMPLE]], order[SAMPLE:]
    sample, shares = far[:0], np.zeros(0)
    if len(rest):
        sample, shares = even_sample(rows[rest[np.argsort(scores[rest])]], counts)
    chosen = np.append(far, sample)
    return take(data, chosen), np.append(counts[far], shares), take(own, chosen)
