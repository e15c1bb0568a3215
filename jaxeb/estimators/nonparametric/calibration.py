"""A smooth prior under which intervals cover, learnt from the data alone."""

from typing import Any

import jax
import numpy as np

from jaxeb.core import shards
from jaxeb.core.blocks import bucket, pad
from jaxeb.core.checks import require_concrete
from jaxeb.core.derivatives import without_derivatives
from jaxeb.core.kernels import kernel
from jaxeb.core.places import namespace
from jaxeb.core.precision import in_float64
from jaxeb.core.pytree import Array, Static, is_traced, take
from jaxeb.core.transforms import on_host
from jaxeb.data.base import Data
from jaxeb.data.log_axis import Logged, suits_log_axis
from jaxeb.data.normal import NormalData, is_normal
from jaxeb.data.student import is_estimates
from jaxeb.distributions.cells import Cells, peaks
from jaxeb.distributions.left_out import LeftOut, SmoothNormals, SmoothPeaks
from jaxeb.distributions.normal import Normal
from jaxeb.estimators.nonparametric.bandwidth import Peaks, Smoothed
from jaxeb.estimators.nonparametric.few_rows import counted_rows, few_rows, traced_few_rows
from jaxeb.estimators.nonparametric.problem import sharded_stand_ins
from jaxeb.estimators.nonparametric.signs import null_leaning
from jaxeb.estimators.nonparametric.smoothing import OnCells, smooth_normal
from jaxeb.results.procedure import NullLeaning, Procedure

HIDDEN = 2.0  # standard errors of a variance, which an atom with few units may hide
MAX_CLUSTERS, MOST_SCATTERED = 192, 0.25


@in_float64
def calibrated_prior(data: Data, weights: Array = 1.0) -> LeftOut:
    data, weights = without_derivatives((data, weights), "calibrated intervals have no derivative")
    if is_normal(data) and is_traced(data, weights):
        return _traced(data, weights)
    require_concrete(f"calibrating {type(data).__name__}", data, weights)
    if shards.spans_processes(data):
        data, weights = sharded_stand_ins(data, weights)
    rows, counts = counted_rows(data, weights)
    # Weights that were scaled to sum to little still stand for a unit each.
    counts = counts * max(1.0, np.count_nonzero(weights * ~on_host(data.missing())) / counts.sum())
    places, widths = peaks(rows)
    if logged := suits_log_axis(rows, places, widths):
        places, widths = peaks(rows := Logged.unchecked(inner=rows))
    cells = None if is_normal(rows) else Cells.resolving(rows)
    kept = _clustered(places, widths, counts)
    found, share = Smoothed(0.0, places[:1], np.ones(1), 0.0), 1 / counts.sum()
    units = Peaks(places, widths, counts)
    if kept.any():
        source = rows if cells else NormalData.unchecked(estimate=places, se=widths)
        few, few_counts = few_rows(take(source, kept), counts[kept])
        found = (
            OnCells(few, few_counts, cells, wary=True).smooth()
            if cells
            else smooth_normal(few, few_counts)
        )
        units = Peaks(*peaks(few), few_counts)
    kept_share = counts[kept].sum() * share * (1 - found.flat)
    masses, components = _components(found, units, share, places[~kept], kept_share)
    # The wide component stays last, and the size is one that has been compiled.
    order = np.append(pad(np.arange(len(masses) - 1), bucket(len(masses), 4) - 1), -1)
    masses, components = (
        masses[order] * np.append(True, np.diff(order) != 0),
        take(components, order),
    )
    if is_normal(rows):
        return SmoothNormals(masses, share, components)
    return SmoothPeaks(masses, share, components, Static(logged)).on_cells(cells)


@kernel()
def _traced(data: NormalData, weights: Array) -> LeftOut:
    xp, missing = jax.numpy, data.missing()
    counts = xp.where(missing, 0.0, weights)
    counts *= xp.maximum(1.0, xp.count_nonzero(counts) / counts.sum())
    data = jax.tree.map(lambda leaf: xp.where(counts > 0, leaf, leaf[counts.argmax()]), data)
    data, counts = traced_few_rows(data, counts)
    found, units = smooth_normal(data, counts), Peaks(data.estimate, data.se, counts)
    masses, components = _components(found, units, 1 / counts.sum(), xp.zeros(0), 1.0)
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
    found: Smoothed, units: Peaks, share: Array, scattered: Array, kept_share: Array
) -> tuple[Array, Normal]:
    """The smooth mixture, with small atoms widened further and one wide component added."""
    xp, masses = namespace(found.masses), found.masses * kept_share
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


class WaryOfZeros(Procedure):
    """For a fit whose prior has no null."""

    @in_float64
    def null_leaning(self, fit: Any, data: Any, own: Array) -> NullLeaning | None:
        if not is_estimates(data):
            return None
        smooth = fit.calibration()
        if own is not None or not isinstance(smooth, LeftOut):
            smooth = calibrated_prior(data, self.frequencies())
        return null_leaning(data, self.frequencies(), smooth.components, own)


class Smoothing(WaryOfZeros):
    """For a fit whose uncertainty is that of the smooth prior. `weights` count the units."""

    weights: Array

    def frequencies(self) -> Array:
        return self.weights

    def calibrate(self, fit: Any) -> Any:
        return calibrated_prior(fit.data, self.weights)
