"""Robust intervals exactly as Armstrong, Kolesár and Plagborg-Møller (2022) estimate them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_level, as_weights, require_concrete
from jaxeb.estimators.review import review_units
from jaxeb.families.base import require_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.normal import Normal
from jaxeb.priors.posterior import Posterior
from jaxeb.priors.terms import Terms
from jaxeb.uncertainty.robust import Robust, fourth_moment_ratio
from jaxeb.uncertainty.worst_case import worst_scores


class RobustIntervals(NamedTuple):
    mu: Array
    coef: Array
    lam: Array
    kurtosis: Array
    estimate: Array
    lower: Array
    upper: Array


@runner.host_entry
def robust_interval(
    data: NormalData,
    mean_terms: ArrayLike | None = None,
    level: Scalar = 0.95,
    weights: ArrayLike | None = None,
) -> RobustIntervals:
    """The estimates and intervals of R's ebci, whose hyperparameters are weighted moments.

    `weights` default to 1 / se². Unlike `fit.interval`, this takes the hyperparameters as known.
    """
    require_normal(data, "robust_interval")
    require_concrete("robust_interval", data, mean_terms, weights)
    terms, level = Terms.checked(data, None, 1.0, mean_terms), as_level(level)
    weights = None if weights is None else as_weights(weights, len(data), data.labels)
    review_units(data, weights, parameters=len(terms.mean))
    return _intervals(data, terms, level, weights)


def _intervals(
    data: NormalData, terms: Terms, level: Array, weights: Array | None
) -> RobustIntervals:
    used = ~data.missing()
    weights = data.se[used] ** -2 if weights is None else weights[used]
    weights, estimate, noise = weights / weights.sum(), data.estimate[used], data.se[used] ** 2
    x = np.reshape(terms.mean, (-1, len(data))).T[used]
    origin, centre = weights @ x, weights @ estimate
    design = np.sqrt(weights)[:, None] * (x - origin)
    sizes = np.linalg.norm(design, axis=0) + 1e-300
    coef, _, rank, _ = np.linalg.lstsq(design / sizes, np.sqrt(weights) * (estimate - centre), 1e-7)
    if rank < len(coef) or (sizes <= 1e-14 * abs(origin)).any():
        raise ValueError("mean_terms are collinear with a constant or each other; drop one")
    coef /= sizes
    residuals = estimate - centre - (x - origin) @ coef
    lam = max(weights @ (residuals**2 - noise), 2 * weights**2 @ noise**2 / (weights @ noise))
    kurtosis = fourth_moment_ratio(residuals, noise, lam, weights, np.ones_like(weights))
    mu = centre - origin @ coef
    prior = Normal.unchecked(mean=terms.prior(mu, coef, np.ones(1)).mean, var=lam)
    robust = Posterior.unchecked(
        prior=Robust(prior, 0.0, np.zeros(0), np.zeros(1), 0.0, worst_scores(kurtosis)), data=data
    )
    ends = robust.quantile([(1 - level) / 2, (1 + level) / 2])
    return RobustIntervals(mu, coef, lam, kurtosis, robust.mean, *ends)
