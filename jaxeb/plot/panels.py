"""A panel's joint prior, its Bayes rule, and the profile likelihood of its coefficients."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar
from jaxeb.core.checks import as_level
from jaxeb.plot.canvas import (
    DATA,
    GUIDE,
    Fits,
    axes,
    dots,
    finish,
    layers_of,
    log_scale,
    plain,
    view,
)
from jaxeb.results.panel_fit import PanelFit

FULL_AREA, VISIBLE, SIDE = 2500.0, 1e-4, 64
REACH = 1.45  # half-widths of the confidence region
# Each height of a profile is a fit. Many units make that slow, and the profile smooth.
HEIGHTS, FEW_HEIGHTS, MANY_UNITS = (21, 9), (5, 3), 5000


def joint_prior(fits: Fits, ax: Axes | None = None) -> Axes:
    """The atoms of the prior on mean and variance, with areas in proportion to their weights."""
    layers, ax, entries = layers_of(fits, "joint_prior", PanelFit), axes(ax), []
    for label, fit, color in layers:
        prior = fit.prior
        shown = prior.weights > VISIBLE * prior.weights.max()
        x, y = (prior.atoms[name][shown] for name in ("mean", "variance"))
        ax.scatter(x, y, FULL_AREA * prior.weights[shown], color=color, alpha=0.55, linewidths=0)
        entries.append((Line2D([], [], color=color, marker="o", linestyle=""), label))
    ax.margins(0.15)
    log_scale(ax, "y")
    return finish(ax, "Unit mean", "Unit variance", entries)


def bayes_rule(
    fits: Fits,
    ax: Axes | None = None,
    *,
    of: str = "mean",
    count: int | None = None,
    precision: float | None = None,
) -> Axes:
    """Contours of the posterior mean of a unit's "mean" or "variance", over its two statistics.

    The unit has `count` rows of one `precision`. The defaults are the first panel's medians.
    """
    layers = layers_of(fits, "bayes_rule", PanelFit)
    if of not in ("mean", "variance"):
        raise ValueError(f"of must be 'mean' or 'variance'; got {of!r}")
    panel, seen = layers[0].fit.data, layers[0].fit.inputs()
    if not (repeated := seen["sample_variance"] > 0).any():
        raise ValueError("plot.bayes_rule needs units whose rows vary")
    x, y = seen["sample_mean"][repeated], seen["sample_variance"][repeated]
    count = int(np.median(panel.count[repeated])) if count is None else count
    if precision is None:
        precision = np.median(panel.precision[repeated] / panel.count[repeated])
    means, variances = np.linspace(*view(x), SIDE), np.exp(np.linspace(*view(np.log(y)), SIDE))
    rules = [
        fit.bayes_rule(means, variances[:, None], count, precision)[of] for _, fit, _ in layers
    ]
    levels: Any = None
    ax, entries = axes(ax), []
    dots(ax, x, y, DATA)
    ax.set(xlim=means[[0, -1]], ylim=variances[[0, -1]])
    log_scale(ax, "y")
    for (label, _, color), rule in zip(layers, rules, strict=True):
        style: dict[str, Any] = {
            "colors": [color],
            "linewidths": 1.0,
            "linestyles": "-",
            "zorder": 3,
        }
        contours = ax.contour(
            means, variances, rule, levels=8 if levels is None else levels, **style
        )
        if levels is None:
            levels = contours.levels
            ax.clabel(contours, fontsize="x-small")
        entries.append((Line2D([], [], color=color), label))
    ax.set_title(f"Posterior {of}, for a unit with {count} rows", fontsize="medium")
    return finish(ax, "Sample mean", "Sample variance", entries)


def profile(
    fits: Fits,
    ax: Axes | None = None,
    *,
    coefs: str | int | Sequence[str | int] | None = None,
    level: Scalar = 0.95,
) -> Axes:
    """The profile log-likelihood below its top: a curve for one coefficient, contours for two.

    `coefs` has their names or positions, by default the first two. Any others follow their best
    values to first order. The dashed line bounds the plain likelihood-ratio region of this `level`,
    which `fit.coef_interval` widens.
    """
    layers, level = layers_of(fits, "profile", PanelFit), as_level(level)
    if coefs is None:
        coefs = (layers[0].fit.data.covariate_names or range(len(layers[0].fit.coef)))[:2]
    coefs = [coefs] if isinstance(coefs, str | int) else list(coefs)
    if len(set(coefs)) != len(coefs) or len(coefs) not in (1, 2):
        raise ValueError("plot.profile needs a panel with covariates, and one or two of them")
    drop = -np.log1p(-level) if coefs[1:] else NormalDist().inv_cdf(float(1 + level) / 2) ** 2 / 2
    surfaces = [_surface(layer.fit, coefs, np.sqrt(2 * drop)) for layer in layers]
    ax, entries = axes(ax), []
    for (label, _, color), (top, points, heights) in zip(layers, surfaces, strict=True):
        if coefs[1:]:
            levels = -drop * np.array([1.6, 1.0, 0.5, 0.15])
            style: dict[str, Any] = {
                "colors": [color],
                "linewidths": 1.0,
                "linestyles": ["-", "--", "-", "-"],
            }
            ax.clabel(
                ax.contour(*points.T, heights.T, levels, **style), fmt="%.1f", fontsize="x-small"
            )
            entries.append((ax.plot(*top, "o", color=color)[0], label))
        else:
            entries.append((ax.plot(points[:, 0], heights, color=color)[0], label))
    names = layers[0].fit.data.covariate_names
    labels = [f"coef[{plain(names[c] if names and isinstance(c, int) else c)}]" for c in coefs]
    if not coefs[1:]:
        ax.axhline(-drop, **GUIDE)  # type: ignore[arg-type]
        labels.append("Log-likelihood, less its maximum")
    ax.locator_params(nbins=5)
    return finish(ax, labels[0], labels[1], entries)


def _surface(fit: Any, coefs: list[Any], radius: Scalar) -> tuple[Array, Array, Array]:
    """The top, points about it along the axes of its covariance, and the heights there."""
    from scipy.interpolate import CubicSpline

    names = list(fit.data.covariate_names or ())
    for name in coefs:
        if name not in names and name not in range(len(fit.coef)):
            known = ", ".join(map(repr, names or range(len(fit.coef))))
            raise ValueError(f"coefs must be among {known}; got {name!r}")
    chosen = [names.index(name) if name in names else name for name in coefs]
    coef, covariance = runner.read((fit.coef, fit.profile_covariance))
    block = np.ix_(chosen, chosen)
    follow = np.linalg.solve(covariance[block], covariance[chosen])
    follow = np.linalg.cholesky(covariance[block]).T @ follow

    def points(count: int) -> tuple[Array, Array]:
        steps = np.linspace(-1, 1, count) * REACH * radius
        return steps, coef + np.stack(
            np.meshgrid(*[steps] * len(chosen), indexing="ij"), -1
        ) @ follow

    steps, places = points(
        (FEW_HEIGHTS if len(fit.data) > MANY_UNITS else HEIGHTS)[len(chosen) - 1]
    )
    heights = np.asarray(fit.profile(places)) - float(fit.log_likelihood)
    fine, places = points(SIDE)
    for axis in range(len(chosen)):
        heights = CubicSpline(steps, heights, axis=axis)(fine)
    return coef[chosen], places[..., chosen], heights
