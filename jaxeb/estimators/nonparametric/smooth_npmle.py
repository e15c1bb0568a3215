"""The smoothest prior that fits nearly as well as the NPMLE."""

from typing import Any

import numpy as np

from jaxeb.core.checks import as_number, as_weights, require_concrete
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array
from jaxeb.data.base import Data, require_data
from jaxeb.data.normal import is_normal
from jaxeb.data.panel import refuse_panel
from jaxeb.distributions.cells import MAX_CELLS, Cells
from jaxeb.distributions.discrete import Discrete
from jaxeb.distributions.mixture import Mixture
from jaxeb.distributions.normal import Normal
from jaxeb.distributions.posterior import Posterior
from jaxeb.estimators.nonparametric.calibration import Smoothing
from jaxeb.estimators.nonparametric.few_rows import counted_rows, few_rows
from jaxeb.estimators.nonparametric.smoothing import OnCells, smooth_normal, widened
from jaxeb.estimators.nonparametric.solve import best_prior
from jaxeb.estimators.review import review_units
from jaxeb.results.fit import SmoothFit

MAX_ENTRIES = 2**26


def smooth_npmle(
    data: Data, weights: Any = None, drop: Any = None, bandwidth: Any = None
) -> SmoothFit:
    """Fit a mixture of normals of one sd, the widest that costs `drop` nats against the NPMLE.

    Args:
        data: The observations, of any family.
        weights: How many units each row stands for.
        drop: The default is about one nat for each atom of the NPMLE, and at least 2.
        bandwidth: A value fixes the sd. For counts it is on the scale of the square root of a rate,
            or of the arcsine of the square root of a proportion.
    """
    require_data(data)
    refuse_panel(data, "eb.panel_npmle")
    require_concrete("smooth_npmle", data, weights, drop, bandwidth)
    if drop is not None and bandwidth is not None:
        raise ValueError("give drop or bandwidth, and not both")
    for name, value in ("drop", drop), ("bandwidth", bandwidth):
        if value is not None and not as_number(name, value) > 0:
            raise ValueError(f"{name} must be positive; got {value}")
    weights = as_weights(weights, len(data), data.labels)
    review_units(data, weights)
    variance = None if bandwidth is None else np.float64(bandwidth) ** 2
    return _fit(data, weights, drop, variance).replace(data=data, procedure=Smoothing(weights))


@in_float64
def _fit(data: Data, weights: Array, drop: Any, variance: Array) -> SmoothFit:
    rows, counts = counted_rows(data, weights)
    if is_normal(rows):
        variance = variance or smooth_normal(*few_rows(rows, counts), drop).variance
        centres, log_likelihood, convergence = best_prior(widened(rows, variance), counts)
        prior: Any = Mixture.unchecked(
            weights=centres.weights, components=Normal.unchecked(mean=centres.atoms, var=variance)
        )
    else:
        cells = Cells.resolving(rows)
        if cells is None or len(rows) * len(cells.atoms) > MAX_ENTRIES:
            raise ValueError(
                f"these {type(data).__name__} need over {MAX_CELLS:,} cells, or over "
                f"{MAX_ENTRIES:,} distinct units by cells; use eb.npmle, or eb.NormalData"
            )
        variance = variance or OnCells(*few_rows(rows, counts), cells).smooth(drop).variance
        found = OnCells(rows, counts, cells).solve(variance)
        masses = found.weights[:-1] @ cells.kernels(cells.middles, variance)
        prior = Discrete.unchecked(atoms=cells.atoms, weights=masses)
        log_likelihood, convergence = found.log_likelihood, found.convergence
    estimate = Posterior.unchecked(prior=prior, data=data).mean
    return SmoothFit(data, estimate, prior, log_likelihood, convergence, None, np.sqrt(variance))  # type: ignore[arg-type]
