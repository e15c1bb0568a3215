"""What a fit predicts of the raw estimates, beside what was seen."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxeb.core.arrays import Array, take
from jaxeb.families.base import Data
from jaxeb.plot.canvas import (
    ALL_SHOWN,
    DATA,
    Fits,
    axes,
    finish,
    layers_of,
    noting_outside,
    observed,
    raw_estimates,
    view,
)
from jaxeb.plot.priors import priors_at, some_units
from jaxeb.plot.units import imprecision
from jaxeb.priors.posterior import Posterior
from jaxeb.results.fit import Fit
from jaxeb.results.panel_fit import PanelFit

POINTS, MOST_BINS = 256, 80


def marginal(fits: Fits, ax: Axes | None = None) -> Axes:
    """A histogram of the first fit's raw estimates, under the density that each fit gives them."""
    layers = layers_of(fits, "marginal", Fit)
    data, counts = observed(layers[0].fit)
    raw, counts = raw_estimates(data)[counts > 0], counts[counts > 0]
    limits = view(raw, tail=0.02, margin=0.05 if len(raw) > ALL_SHOWN else 0.3)
    low, high = max(limits[0], data.support[0]), min(limits[1], data.support[1])
    edges = _edges(data, low, high, int(np.clip(3 * counts.sum() ** (1 / 3), 6, MOST_BINS)))
    curves = [_curve(layer.fit, edges) for layer in layers]
    heights = np.histogram(raw, edges, weights=counts)[0] / counts.sum() / np.diff(edges)
    ax = axes(ax)
    entries: list[Any] = [(ax.stairs(heights, edges, fill=True, color="0.85"), "data")]
    ax.stairs(heights, edges, color=DATA, linewidth=0.6)
    for (label, _, color), curve in zip(layers, curves, strict=True):
        entries.append((ax.plot(*curve, color=color)[0], label or "fit"))
    ax.set_xlim(edges[0], edges[-1])
    return finish(ax, noting_outside("Raw estimate", raw, (low, high)), "Density", entries)


def _edges(data: Data, low: float, high: float, bins: int) -> np.ndarray:
    """Counts of one size lie on a lattice, which the bins then follow."""
    sizes = data.count_divisor()
    if sizes is None or np.ptp(sizes := sizes[~data.missing()]):
        return np.linspace(low, high, bins + 1)
    size = float(sizes[0])
    first, last = np.floor(low * size), np.ceil(high * size)
    step = np.ceil((last - first + 1) / (2 * bins))
    return (np.arange(first, last + 1 + step, step) - 0.5) / size


def _curve(fit: Fit, edges: Array) -> tuple[Array, Array]:
    data, counts = observed(fit)
    values = np.linspace(edges[0], edges[-1], POINTS)
    rows, shares = some_units(counts, np.argsort(imprecision(fit)[0]))
    units, spacing = take(data, rows), values[1] - values[0]
    if isinstance(fit, PanelFit):
        pairs = fit.prior.pairs().compact()
        means, variances = pairs.atoms["mean"], pairs.atoms["variance"]

        def of_unit(precision: float) -> Array:
            noise = np.maximum(variances / precision, spacing**2)
            kernels = np.exp(-((values[:, None] - means) ** 2) / (2 * noise))
            return kernels @ (pairs.weights / np.sqrt(2 * np.pi * noise))

        return values, shares @ np.array([of_unit(each) for each in units.precision])
    if (sizes := units.count_divisor()) is not None:
        first = np.maximum(np.floor(edges[0] * sizes), 0)
        strides = np.ceil((edges[-1] * sizes - first + 1) / POINTS)
        seen = first + strides * np.arange(POINTS)[:, None]
        masses = _densities(fit, units, rows, seen) * strides * shares
        heights = np.histogram(seen / sizes, edges, weights=masses)[0] / np.diff(edges)
        return (edges[1:] + edges[:-1]) / 2, heights
    if units.normal_nodes:
        # A narrower peak would fall between the points.
        units = units.replace(se=np.maximum(units.se, spacing))
    elif units.whole or not np.array_equal(raw_estimates(units), _first(units)[1]):
        raise TypeError("plot.marginal needs a family whose raw estimate is its first field")
    return values, _densities(fit, units, rows, np.repeat(values[:, None], len(rows), 1)) @ shares


def _first(units: Data) -> tuple[str, Array]:
    return (name := units.field_names()[0]), getattr(units, name)


def _densities(fit: Fit, units: Data, rows: Array, seen: Array) -> Array:
    """The marginal at each row of `seen`, which has an observation for each unit."""
    again = np.tile(np.arange(len(rows)), len(seen))
    data = take(units, again).replace(**{_first(units)[0]: seen.ravel()})
    logs = Posterior.unchecked(prior=priors_at(fit.prior, rows[again]), data=data).log_marginal()
    return np.nan_to_num(np.exp(np.asarray(logs))).reshape(seen.shape)
