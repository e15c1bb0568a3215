"""A smooth prior under which intervals cover, learnt from the data alone."""

from typing import cast

import jax
import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, pad, size_class, take
from jaxeb.core.checks import require_concrete
from jaxeb.core.devices import is_traced
from jaxeb.core.pytree import Static
from jaxeb.families.base import Data, is_normal
from jaxeb.families.log_axis import Logged, suits_log_axis
from jaxeb.families.normal import NormalData
from jaxeb.priors.cells import Cells
from jaxeb.priors.normal import Normal
from jaxeb.reduce.cells import reduce
from jaxeb.reduce.rows import counted_rows, few_rows, peaks
from jaxeb.solvers.mixture.kiefer_wolfowitz import is_reduced
from jaxeb.solvers.mixture.problem import problem_of
from jaxeb.uncertainty.bandwidth import Peaks, Smoothed
from jaxeb.uncertainty.left_out import LeftOut, SmoothNormals, SmoothPeaks
from jaxeb.uncertainty.smoothing import OnCells, fewer_rows, smooth_normal

HIDDEN = 2.0  # standard errors of a variance, which an atom with few units may hide
MAX_CLUSTERS, MOST_SCATTERED = 192, 0.25


def calibrated_prior(data: Data, weights: Scalar = 1.0) -> LeftOut:
    data, weights = runner.without_derivatives(
        (data, weights), "calibrated intervals have no derivative"
    )
    if is_normal(data) and is_traced(data, weights):
        return _traced(cast(NormalData, data), weights)
    require_concrete(f"calibrating {type(data).__name__}", data, weights)
    try:
        return _concrete(data, weights)
    except runner.SeveralProcessesError:
        if not data.can_compress():
            raise
        return _concrete(*_shared_stand_ins(data, weights))


def _shared_stand_ins(data: Data, weights: Scalar) -> tuple[Data, Array]:
    """Rows and their weights, few enough for every process to have them all."""
    problem, _, centre = problem_of(data, weights)
    units = problem.units
    few = (
        reduce(units, len(data)).stand_ins if is_reduced(data, len(data)) else units.in_one_piece()
    )
    assert few.location is not None and few.width is not None
    return data.from_peak(few.location + centre, few.width), few.weights * problem.total_weight


@runner.host_entry
def _concrete(data: Data, weights: Scalar) -> LeftOut:
    rows, counts = counted_rows(data, weights)
    # Weights that were scaled to sum to little still stand for a unit each.
    counts = counts * max(1.0, np.count_nonzero(weights * ~data.missing()) / counts.sum())
    places, widths = peaks(rows)
    if logged := suits_log_axis(rows, places, widths):
        places, widths = peaks(rows := Logged.unchecked(inner=rows))
    cells = None if is_normal(rows) else Cells.resolving(rows)
    kept = _clustered(places, widths, counts)
    found, share = Smoothed(0.0, places[:1], np.ones(1), 0.0), 1 / counts.sum()
    units = Peaks(places, widths, counts)
    if kept.any():
        source = rows if cells else NormalData.unchecked(estimate=places, se=widths)
        few, few_counts = fewer_rows(take(source, kept), counts[kept])
        found = (
            OnCells(few, few_counts, cells, with_flat=True).smooth()
            if cells
            else smooth_normal(few, few_counts)
        )
        units = Peaks(*peaks(few), few_counts)
    kept_share = counts[kept].sum() * share * (1 - found.flat)
    masses, components = _components(found, units, share, places[~kept], kept_share)
    # The wide component stays last, and the size is one that has been compiled.
    order = np.append(pad(np.arange(len(masses) - 1), size_class(len(masses), 4) - 1), -1)
    masses, components = (
        masses[order] * np.append(True, np.diff(order) != 0),
        take(components, order),
    )
    if is_normal(rows):
        return SmoothNormals(masses, share, components)
    return SmoothPeaks(masses, share, components, Static(logged)).on_cells(cells)


@runner.kernel()
def _traced(data: NormalData, weights: Scalar) -> LeftOut:
    counts = xp.where(data.missing(), 0.0, weights)
    counts *= xp.maximum(1.0, xp.count_nonzero(counts) / counts.sum())
    data = jax.tree.map(lambda leaf: xp.where(counts > 0, leaf, leaf[counts.argmax()]), data)
    data, counts = few_rows(data, counts)
    found, units = smooth_normal(data, counts), Peaks(data.estimate, data.se, counts)
    masses, components = _components(found, units, 1 / counts.sum(), np.zeros(0), 1.0)
    return SmoothNormals(masses, 1 / counts.sum(), components)


def _clustered(places: Array, widths: Array, counts: Array) -> Array:
    """The units to learn from. Scattered ones would each need an atom, and gain nothing."""
    if len(places) <= MAX_CLUSTERS:
        return np.ones(len(places), bool)
    level = np.floor(np.log2(widths / widths.min()) / 2)
    cell = np.floor((places - places.min()) / (2 * widths.min() * 4**level))
    cluster = np.unique(cell * 1024 + level, return_inverse=True)[1]
    sizes = np.bincount(cluster, counts)
    kept = (np.argsort(np.argsort(-sizes, stable=True)) < MAX_CLUSTERS)[cluster]
    return kept & (counts[~kept].sum() <= MOST_SCATTERED * counts.sum())


def _components(
    found: Smoothed, units: Peaks, share: Scalar, scattered: Array, kept_share: Scalar
) -> tuple[Array, Normal]:
    """The smooth mixture, with small atoms widened further and one wide component added."""
    masses = found.masses * kept_share
    variances, counts = units.widths**2 + found.variance, units.counts
    order = xp.argsort(variances)
    typical = variances[order][xp.searchsorted(xp.cumsum(counts[order]), counts.sum() / 2)]
    # The information about each atom's own variance. Its most precise unit only fixes its place.
    each = found.shares(units) * (typical / variances[:, None]) ** 2
    information = counts @ each - (xp.minimum(counts, 1.0)[:, None] * each).max(axis=0)
    errors = typical / xp.sqrt(xp.maximum(information, 1.0))
    # The bandwidth is set by the atoms whose variances the data fix best.
    own = found.variance + HIDDEN * (errors - errors.min())
    centre = found.centres[0] + found.masses @ (found.centres - found.centres[0])
    reach = abs(
        xp.append(xp.where(found.masses > 0, found.centres, centre), scattered) - centre
    ).max()
    wide = (1 + 9 * (1 - kept_share)) * (reach**2 + found.variance + typical)
    components = Normal.unchecked(
        mean=xp.append(found.centres, centre), var=xp.append(own + 1e-30 * typical, wide)
    )
    return xp.append(masses, xp.maximum(1 - kept_share, share)), components
