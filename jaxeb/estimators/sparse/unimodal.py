"""Adaptive shrinkage (Stephens, 2017): a point mass, and components of many scales around it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeb.core.arrays import Array, Scalar, pad, size_class
from jaxeb.estimators.sparse.common import Sample, Solved, fit_sparse
from jaxeb.families.base import Data, is_normal
from jaxeb.families.normal import NormalData
from jaxeb.priors.components import Component
from jaxeb.priors.mixture import Mixture, UnderComponents
from jaxeb.priors.normal import Normal
from jaxeb.priors.slabs import Uniform
from jaxeb.reduce.rows import few_rows
from jaxeb.results.sparse_fit import SparseFit
from jaxeb.solvers.convergence import Status, gap_tolerance
from jaxeb.solvers.mixture.kiefer_wolfowitz import is_reduced
from jaxeb.solvers.mixture.problem import Problem
from jaxeb.solvers.mixture.solve import DEFAULTS, Solution, maximise

# Components too narrow to tell from the null would take its weight, unless one unit is added to it.
FEWEST_NULL_UNITS = 1.0
CENTRES, NEWTON_STEPS, REFINED = 9, 8, 8
FEWEST_SCALES, MOST_SCALES, RATIO = 48, 384, 1.15


def unimodal(
    data: Data,
    center: ArrayLike | None = None,
    components: str = "normal",
    weights: ArrayLike | None = None,
) -> SparseFit:
    """Fit a symmetric prior with one peak, as a mixture over a fine ladder of scales.

    Args:
        data: Normal or Student observations.
        center: The null value, such as 0. None estimates it.
        components: "normal", or "uniform", whose mixtures are all the symmetric unimodal priors.
        weights: How many units each row stands for.
    """
    if components not in ("normal", "uniform"):
        raise ValueError(f"components must be 'normal' or 'uniform'; got {components!r}")
    solver = NORMALS if components == "normal" else UNIFORMS
    return fit_sparse("unimodal", solver, data, center, weights)


def _components(kind: str, scales: Array, centre: Scalar) -> Component:
    return (
        Uniform.unchecked(centre=centre, scale=scales)
        if kind == "uniform"
        else Normal.unchecked(mean=centre, var=scales**2)
    )


def _solve(kind: str, sample: Sample, null_units: float) -> Solved:
    scales, calibrating = _scales(sample.few), null_units > 0
    null_units = max(null_units, FEWEST_NULL_UNITS)

    def problem(rows: Any, counts: Array, centre: Scalar) -> Problem:
        rows = pad(rows.replace(estimate=rows.estimate - centre), len(counts) + 1)
        rows = UnderComponents(rows, np.arange(len(rows)) == len(counts))
        return Problem.of(
            rows,
            np.append(counts, null_units),
            0.0,
            np.True_,
            _components(kind, scales, 0 * scales),
        )

    def roughly(centre: Scalar) -> Solution:
        return maximise(problem(sample.few, sample.few_counts, centre), DEFAULTS)

    # The rows' own stand-ins, whose fit a pass over the rows corrects.
    reduced = functools.cache(lambda: few_rows(sample.rows, sample.counts, fine=True))

    def exactly(centre: Scalar) -> Solution:
        # Calibration has no need of the last digits.
        if calibrating and is_normal(sample.rows):
            return roughly(centre)
        few = None
        if is_reduced(sample.rows, len(sample.rows)):
            few = problem(*reduced(), centre).units.in_one_piece()
        return maximise(problem(sample.rows, sample.counts, centre), DEFAULTS, few)

    centre: Scalar = _best_centre(sample, roughly) if sample.free else 0.0
    scales = _refined(scales, roughly(centre).masses)
    for steps_left in range(NEWTON_STEPS)[::-1]:
        _, masses, log_likelihood, convergence = exactly(centre)
        used = np.union1d(0, np.flatnonzero(masses))
        size = size_class(len(used), smallest=4)
        parts = _components(kind, pad(scales[used], size), centre)
        prior = Mixture.unchecked(weights=pad(masses[used], size, 0.0), components=parts)
        if not sample.free or calibrating:
            break
        slope, information = sample.centre_scores(prior)
        gap = convergence.gap + slope**2 / (2 * information + 1e-300)
        converged = np.logical_and(convergence.converged, gap <= gap_tolerance(sample.counts.sum()))
        status = Status.STATIONARY if converged else Status.STALLED
        convergence = convergence.replace(converged=converged, gap=gap, status=np.int64(status))
        if converged or not steps_left:
            break
        centre += slope / information
    log_likelihood = log_likelihood - null_units * np.log(masses[0])
    return Solved(prior, pad(scales[used], size), log_likelihood, convergence)


def _scales(few: NormalData) -> Array:
    low = few.se.min() / 10
    high = max(2 * np.ptp(np.append(few.estimate, 0.0)), 8 * low)
    count = FEWEST_SCALES * size_class(
        int(np.log(high / low) / np.log(RATIO) / FEWEST_SCALES) + 1, 1
    )
    return np.append(0.0, np.geomspace(low, high, min(count, MOST_SCALES) - 1))


def _refined(scales: Array, masses: Array) -> Array:
    """With the steps beside the heaviest scales each split in four."""
    beside = (masses[1:-1] + masses[2:]) ** 0.5 + (masses[1:-1] * masses[2:]) ** 0.25
    steps = 1 + np.argsort(-beside, stable=True)[:REFINED, None]
    between = scales[steps] * (scales[steps + 1] / scales[steps]) ** (np.arange(1, 4) / 4)
    return np.sort(np.append(scales, between))


def _best_centre(sample: Sample, solve: Callable[[Scalar], Solution]) -> float:
    """The best of some quantiles, refined by Brent's method between its neighbours."""
    from scipy.optimize import minimize_scalar

    unit = (sample.few_counts @ sample.few.se**-2) ** -0.5

    def loss(place: float) -> float:
        return -float(solve(place * unit).log_likelihood)

    ends = np.array([sample.few.estimate.min(), sample.few.estimate.max()])
    places = np.unique(np.append(sample.centres(CENTRES), ends)) / unit
    if len(places) == 1:
        return places[0] * unit
    losses = list(map(loss, places))
    best = int(np.argmin(losses))
    bounds = places[max(best - 1, 0)], places[min(best + 1, len(places) - 1)]
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 0.01})
    return unit * (found.x if found.fun <= losses[best] else places[best])


NORMALS, UNIFORMS = functools.partial(_solve, "normal"), functools.partial(_solve, "uniform")
