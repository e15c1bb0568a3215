"""Each unit's estimate, before and after shrinking."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.core.checks import as_count
from jaxeb.families.base import Data
from jaxeb.plot.canvas import (
    DATA,
    GUIDE,
    Fits,
    axes,
    dots,
    finish,
    layers_of,
    log_scale,
    noting_outside,
    observed,
    plain,
    raw_estimates,
    require_same_units,
    view,
)
from jaxeb.reduce.rows import peaks
from jaxeb.results.fit import Fit
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.table import Result

MOST_NAMED, LONGEST_NAME, MOST_JOINED = 40, 28, 100


def shrinkage(fits: Fits, ax: Axes | None = None) -> Axes:
    """Shrunk estimates against raw ones. The dashed line is no shrinkage."""
    layers, ax, entries, raws, shrunk = layers_of(fits, "shrinkage"), axes(ax), [], [], []
    for label, fit, color in layers:
        raws.append(raw_estimates(observed(fit)[0]))
        shrunk.append(np.asarray(fit.estimate))
        entries.append((dots(ax, raws[-1], shrunk[-1], color), label))
    x, y = np.concatenate(raws), np.concatenate(shrunk)
    limits = view(x)
    y = y[(x >= limits[0]) & (x <= limits[1])]
    margin = max(0.05 * np.ptp(y), (np.ptp(limits) / 10 - np.ptp(y)) / 2)
    ax.plot(limits, limits, **GUIDE)  # type: ignore[arg-type]
    ax.set(xlim=limits, ylim=(y.min() - margin, y.max() + margin))
    return finish(ax, noting_outside("Raw estimate", raws[0], limits), "Shrunk estimate", entries)


def funnel(fits: Fits, ax: Axes | None = None) -> Axes:
    """Raw and shrunk estimates against their standard errors, or their trials or exposures.

    A funnel that leans or bends shows effects that depend on precision.
    """
    layers = layers_of(fits, "funnel")
    require_same_units(layers, "funnel")
    (x, name), raw, ax = (
        imprecision(layers[0].fit),
        raw_estimates(observed(layers[0].fit)[0]),
        axes(ax),
    )
    x = np.where(np.isnan(raw), np.nan, x)
    entries = [(dots(ax, x, raw, DATA), "raw")]
    for label, fit, color in layers:
        if len(x) <= MOST_JOINED:
            ax.vlines(x, raw, np.asarray(fit.estimate), color=DATA, linewidth=0.5, zorder=1)
        entries.append((dots(ax, x, np.asarray(fit.estimate), color), label or "shrunk"))
    if np.nanmax(x) > 20 * np.nanmin(x):
        log_scale(ax, "x")
    ax.set_ylim(limits := view(raw))
    return finish(ax, name, noting_outside("Estimate", raw, limits), entries)


def intervals(fits: Fits, ax: Axes | None = None, *, level: float = 0.95, most: int = 100) -> Axes:
    """Estimates and their intervals, ranked by the first fit, largest on top.

    Past `most` units, that many are shown, at evenly spaced ranks.
    """
    layers = layers_of(fits, "intervals", Fit)
    require_same_units(layers, "intervals")
    first = layers[0].fit
    ranked = np.argsort(-np.asarray(first.estimate), stable=True)
    ranked = ranked[~np.asarray(first.data.missing())[ranked]]
    shown = min(as_count("most", most), len(ranked))
    ranks = np.linspace(0, len(ranked) - 1, shown).round().astype(int)
    rows, named = ranked[ranks], len(ranks) == len(ranked) <= MOST_NAMED
    ends = [runner.read(layer.fit.interval(level)) for layer in layers]
    ax, entries = axes(ax, (6.0, max(4.0, 0.19 * len(rows) * named))), []
    gap = len(ranked) / len(ranks) * 0.7 / len(layers)
    for place, ((label, fit, color), (lower, upper)) in enumerate(zip(layers, ends, strict=True)):
        y = ranks + 1 + (place - (len(layers) - 1) / 2) * gap
        width, size = (1.4, 4) if named else (0.8, 2)
        ax.hlines(y, lower[rows], upper[rows], color=color, linewidth=width, alpha=0.6)
        points = ax.plot(np.asarray(fit.estimate)[rows], y, "o", color=color, markersize=size)
        entries.append((points[0], label))
    if named:
        labels = rows if first.data.labels is None else first.data.labels[rows]
        ax.set_yticks(ranks + 1, [plain(_shortened(each)) for each in labels], fontsize="small")
        ax.tick_params(axis="y", length=0)
    else:
        ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.yaxis.set_major_formatter("{x:,.0f}")
    margin = max(0.7, 0.02 * len(ranked))
    ax.set_ylim(len(ranked) + margin, 1 - margin)
    some = f" ({len(rows):,} of {len(ranked):,} shown)" if len(rows) < len(ranked) else ""
    x, y = f"Estimate and {100 * level:g}% interval", "" if named else f"Rank{some}"
    if some and shown > 10:
        # The first and the last of many may lie so far out that the rest would be a line.
        low, high = ends[0][0][rows[1:-1]].min(), ends[0][1][rows[1:-1]].max()
        limits = np.clip(ax.get_xlim(), 2 * low - high, 2 * high - low)
        x = noting_outside(x, np.asarray(first.estimate)[rows], ax.set_xlim(*limits))
    return finish(ax, x, y, entries, "lower right")


def imprecision(fit: Result) -> tuple[Array, str]:
    """What sets each unit's precision, and its name."""
    data = fit.data
    if isinstance(fit, PanelFit):
        precision = np.where(data.missing(), np.nan, fit.data.precision)
        return np.sqrt(np.asarray(fit.posterior()["variance"].mean) / precision), "Standard error"
    if data.interface is not None and data.interface.precision is not None:
        field, name = data.interface.precision
        return getattr(data, field), name
    return np.asarray(_widths(data)), "Width of the likelihood"


@runner.entry
def _widths(data: Data) -> Array:
    return peaks(data.filled())[1]


def _shortened(label: object) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 1]}…"
