"""The smoothest prior that fits nearly as well as the NPMLE."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_number, as_weights, require_concrete
from jaxeb.estimators.review import review_units
from jaxeb.families.base import Data, is_normal, require_scalar_theta
from jaxeb.families.normal import NormalData
from jaxeb.priors.cells import MAX_CELLS, Cells
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.priors.posterior import Posterior
from jaxeb.reduce.rows import counted_rows
from jaxeb.results.fit import SmoothFit
from jaxeb.results.procedure import Smoothing
from jaxeb.solvers.mixture.solve import fit_atoms
from jaxeb.uncertainty.smoothing import OnCells, fewer_rows, smooth_normal, widened

MAX_ENTRIES = 2**26


@runner.host_entry
def smooth_npmle(
    data: Data,
    weights: ArrayLike | None = None,
    drop: float | None = None,
    bandwidth: float | None = None,
) -> SmoothFit:
    """Fit a mixture of normals of one sd, the widest that costs `drop` nats against the NPMLE.

    Args:
        data: The observations, of any family.
        weights: How many units each row stands for.
        drop: The default is about one nat for each atom of the NPMLE, and at least 2.
        bandwidth: A value fixes the sd. For counts it is on the scale of the square root of a rate,
            or of the arcsine of the square root of a proportion.
    """
    require_scalar_theta(data, "eb.panel_npmle")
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


def _fit(data: Data, weights: Array, drop: float | None, variance: Scalar | None) -> SmoothFit:
    rows, counts = counted_rows(data, weights)
    if is_normal(rows):
        variance = variance or smooth_normal(*fewer_rows(rows, counts), drop).variance
        centres, masses, log_likelihood, convergence = fit_atoms(
            widened(cast(NormalData, rows), variance), counts
        )
        prior: Any = Mixture.unchecked(
            weights=masses, components=Normal.unchecked(mean=centres, var=variance)
        )
    else:
        cells = Cells.resolving(rows)
        if cells is None or len(rows) * len(cells.atoms) > MAX_ENTRIES:
            raise ValueError(
                f"these {type(data).__name__} need over {MAX_CELLS:,} cells, or over "
                f"{MAX_ENTRIES:,} distinct units by cells; use eb.npmle, or eb.NormalData"
            )
        variance = variance or OnCells(*fewer_rows(rows, counts), cells).smooth(drop).variance
        found = OnCells(rows, counts, cells).solve(variance)
        masses = found.masses[:-1] @ cells.kernels(cells.middles, variance)
        prior = Discrete.unchecked(atoms=cells.atoms, weights=masses)
        log_likelihood, convergence = found.log_likelihood, found.convergence
    estimate = Posterior.unchecked(prior=prior, data=data).mean
    return SmoothFit(data, estimate, prior, log_likelihood, convergence, None, np.sqrt(variance))  # type: ignore[arg-type]
