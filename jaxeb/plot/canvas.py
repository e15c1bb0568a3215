"""What the plots share: their arguments, colours, legends and ranges."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.typing import ColorType

from jaxeb.core import runner
from jaxeb.core.arrays import Array
from jaxeb.families.base import Data
from jaxeb.results.fit import Fit
from jaxeb.results.normal_fit import NormalFit
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.table import Result

Fits = Result | Sequence[Result] | Mapping[Any, Result]
DATA, GUIDE = "0.7", {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}
ALL_SHOWN, TAIL, FAR = 200, 0.005, 50.0  # the last in interquartile ranges
_NEEDS = {
    Result: "a fit",
    Fit: "a fit that has a prior",
    NormalFit: "a fit of eb.sure, eb.ebml, eb.ebmm or eb.oracle",
    PanelFit: "a fit to a panel",
}


class Layer(NamedTuple):
    label: str | None
    fit: Any
    color: ColorType


def layers_of(fits: Fits, plot: str, kind: type = Result) -> list[Layer]:
    named: Iterable[tuple[Any, Any]] = [(None, fits)]
    if isinstance(fits, Mapping):
        named = fits.items()
    elif isinstance(fits, list | tuple):
        named = ((f"fit {number}", fit) for number, fit in enumerate(fits, 1))
    colors = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", ["k"])
    layers = [
        Layer(None if label is None else plain(label), fit, color)
        for (label, fit), color in zip(named, itertools.cycle(colors))
    ]
    if not layers:
        raise ValueError(f"plot.{plot} needs at least one fit")
    for _, fit, _ in layers:
        if not isinstance(fit, kind):
            raise TypeError(f"plot.{plot} needs {_NEEDS[kind]}; got {type(fit).__name__}")
        fit.require_single(f"plot.{plot} needs concrete fits: call it outside jit and vmap")  # type: ignore[attr-defined]
    return runner.read(layers)


def require_same_units(layers: list[Layer], plot: str) -> None:
    first = layers[0].fit.data
    for _, fit, _ in layers[1:]:
        labels = first.labels, fit.data.labels
        reordered = all(each is not None for each in labels) and not labels[0].equals(labels[1])
        if len(fit.data) != len(first) or reordered:
            raise ValueError(f"plot.{plot} needs fits to the same units, in the same order")


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def finish(
    ax: Axes, x: str, y: str, entries: Iterable[tuple[Any, str | None]], place: Any = "best"
) -> Axes:
    """Label the axes, and give a legend to the handles that have a label."""
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    if named := [(handle, label) for handle, label in entries if label is not None]:
        handles, labels = zip(*named, strict=True)
        # The search for the best place is slow, and blind, among many points.
        crowded = any(len(line.get_xydata()) > 5000 for line in ax.lines)  # type: ignore[arg-type]
        place = "upper left" if crowded else place
        legend = ax.legend(handles, labels, loc=place, edgecolor="none", fontsize="small")
        for handle in legend.legend_handles:
            if isinstance(handle, Line2D):
                handle.set(alpha=1.0, markersize=5)
    return ax


def log_scale(ax: Axes, side: str) -> None:
    """A logarithmic axis with ordinary numbers on it. Call it once the limits are known."""
    ax.set(**{f"{side}scale": "log"})
    axis = getattr(ax, f"{side}axis")
    decades = np.ptp(np.log10(axis.get_view_interval()))
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def plain(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def dots(ax: Axes, x: Array, y: Array, color: ColorType) -> Line2D:
    """Points that grow smaller and fainter as they grow many."""
    many = max(1.0, len(x) / 50)
    size, alpha = max(1.2, 5 / many**0.25), max(0.2, many**-0.2)
    style = {"markersize": size, "alpha": alpha, "markeredgewidth": 0, "rasterized": many > 40}
    return ax.plot(x, y, "o", color=color, **style)[0]  # type: ignore[arg-type]


def observed(fit: Result) -> tuple[Any, Array]:
    """The data, less any covariates' effects, and how many units each row stands for."""
    data = fit.data.adjusted(fit.coef) if isinstance(fit, PanelFit) else fit.data
    counts = fit.procedure.frequencies() if isinstance(fit, Fit) else 1.0
    return data, counts * ~np.asarray(data.missing())


def raw_estimates(data: Data) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.asarray(data.missing()), np.nan, np.asarray(data.raw()))


def view(values: Array, tail: float = TAIL, margin: float = 0.05) -> tuple[float, float]:
    """A range with all but the outliers, which among a few values must be very far out."""
    values = np.ravel(values)[np.isfinite(np.ravel(values))]
    quartiles = np.quantile(values, [0.25, 0.75])
    if len(values) > 10 and (fence := FAR * np.ptp(quartiles)):
        values = values[(values > quartiles[0] - fence) & (values < quartiles[1] + fence)]
    low, high = values.min(), values.max()
    if len(values) > ALL_SHOWN:
        inner = np.quantile(values, [tail, 1 - tail])
        reach = np.ptp(inner) / 4 or high - low
        low, high = max(low, inner[0] - reach), min(high, inner[1] + reach)
    padding = margin * (high - low) or 0.1 * abs(low) or 1.0
    return low - padding, high + padding


def noting_outside(label: str, values: Array, limits: tuple[float, float]) -> str:
    outside = np.count_nonzero((values < limits[0]) | (values > limits[1]))
    return f"{label} ({outside:,} beyond the axis)" if outside else label
