"""The standard figure."""

import functools

import numpy as np
from matplotlib.figure import Figure

from jaxeb.core.arrays import Scalar
from jaxeb.plot.canvas import Fits, layers_of
from jaxeb.plot.predictive import marginal
from jaxeb.plot.priors import prior
from jaxeb.plot.units import funnel, imprecision, intervals, shrinkage
from jaxeb.results.fit import Fit
from jaxeb.results.panel_fit import PanelFit


def summary(fits: Fits, figure: Figure | None = None, *, level: float = 0.95) -> Figure:
    """The prior, the marginal, the shrinkage and the ranked intervals, in one figure.

    A panel has its variances in place of the marginal. A rule has its shrinkage alone.
    """
    each = [layer.fit for layer in layers_of(fits, "summary")]
    plots: dict = {"Shrinkage": shrinkage}
    if all(isinstance(fit, Fit) for fit in each):
        plots = {"Prior": prior, "Fit to the data": marginal}
        if all(isinstance(fit, PanelFit) for fit in each):
            variances = functools.partial(prior, of="variance")
            plots = {"Prior of the means": prior, "Prior of the variances": variances}
        plots["Shrinkage"] = funnel if _precisions_differ(each[0]) else shrinkage
        plots["Ranking"] = functools.partial(intervals, level=level)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    side = 2 if len(plots) > 1 else 1
    figure.set(size_inches=(5.0 * side, 3.6 * side), layout_engine="constrained")
    grid = figure.subplots(side, side, squeeze=False).flat
    for ax, (title, plot) in zip(grid, plots.items(), strict=True):
        plot(fits, ax).set_title(title, loc="left", fontweight="bold", fontsize="medium")
    return figure


def _precisions_differ(fit: Fit) -> Scalar:
    if isinstance(fit, PanelFit):
        return False
    values = imprecision(fit)[0][~np.asarray(fit.data.missing())]
    return values.max() > 2 * values.min()
