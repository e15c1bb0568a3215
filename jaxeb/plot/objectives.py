"""What the solvers optimise, and how near they come."""

from typing import Any, cast

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxeb.core import runner
from jaxeb.core.arrays import Array, Scalar, take
from jaxeb.core.blocks import sum_rows
from jaxeb.estimators.nonparametric.derivatives import NpmleProcedure
from jaxeb.estimators.normal.criteria import risk_estimate
from jaxeb.estimators.normal.derivatives import NormalProcedure
from jaxeb.families.base import Data
from jaxeb.families.normal import NormalData
from jaxeb.plot.canvas import (
    GUIDE,
    Fits,
    axes,
    finish,
    layers_of,
    observed,
    plain,
    raw_estimates,
    view,
)
from jaxeb.plot.priors import priors_at
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.located import Located
from jaxeb.priors.posterior import Posterior
from jaxeb.priors.terms import Terms
from jaxeb.results.fit import Fit
from jaxeb.results.normal_fit import NormalFit
from jaxeb.results.panel_fit import PanelFit
from jaxeb.results.trained_fit import TrainedFit
from jaxeb.solvers.convergence import gap_tolerance
from jaxeb.solvers.mixture.passes import log_kernels
from jaxeb.solvers.mixture.solve import Options, fit_atoms

POINTS, HIGHEST_SLOPE = 512, 2.0
TRIALS, SMALLEST_GAP = 14, 1e-10
SIDE = 49


def certificate(fits: Fits, ax: Axes | None = None) -> Axes:
    """D, the slope of the likelihood toward a point mass. The NPMLE's touches 1 at its atoms.

    Where D passes 1, more weight would fit better. A conditional fit's is of its standard shape.
    """
    layers = layers_of(fits, "certificate", Fit)
    curves, ax, entries = [_slope_curve(layer.fit) for layer in layers], axes(ax), []
    for (label, _, color), (points, slopes, atoms) in zip(layers, curves, strict=True):
        entries.append((ax.plot(points, slopes, color=color)[0], label))
        ax.plot(points[atoms], slopes[atoms], "o", color=color, markersize=4)
    ax.axhline(1.0, **GUIDE)  # type: ignore[arg-type]
    every = np.concatenate([slopes for _, slopes, _ in curves])
    low, high = np.quantile(every, 0.2), np.clip(every.max(), 1.0, HIGHEST_SLOPE)
    extent = max(high - low, 1e-6)
    ax.set_ylim(max(0.0, min(low, 1.0) - 0.3 * extent), high + 0.15 * extent)
    ax.ticklabel_format(axis="y", useOffset=False)
    return finish(ax, "Effect", "D", entries)


def convergence(fits: Fits, ax: Axes | None = None) -> Axes:
    """The gap, in nats, against the solver's steps. The dashed line is the tolerance.

    An NPMLE is solved again with fewer and fewer steps. A trained fit shows its loss above its
    last, and any other fit shows only where it ended.
    """
    layers = layers_of(fits, "convergence", Fit)
    paths, ax, entries = [runner.read(_path(layer.fit)) for layer in layers], axes(ax), []
    for (label, _, color), (steps, gaps) in zip(layers, paths, strict=True):
        shown = np.maximum(steps, 1), np.maximum(gaps, SMALLEST_GAP)
        entries.append((ax.loglog(*shown, "o-", color=color, markersize=3)[0], label))
    ax.axhline(gap_tolerance(observed(layers[0].fit)[1].sum()), **GUIDE)  # type: ignore[arg-type]
    return finish(ax, "Steps", "Gap, nats", entries)


def mgs(fits: Fits, ax: Axes | None = None, *, x: str | None = None, y: str | None = None) -> Axes:
    """Contours of the first fit's risk estimate over two hyperparameters, with each fit's point.

    `x` and `y` are names such as "mu", "lam", "coef[age]" or "lam*delta[0]". The others are fixed
    at the first fit's. The default is the first two components, or else mu and lam.
    """
    layers = layers_of(fits, "mgs", NormalFit)
    first = layers[0].fit
    if not isinstance(first.procedure, NormalProcedure):
        raise TypeError("plot.mgs draws the model of the first fit, which must not be full Bayes")
    known = [_hyperparameters(layer.fit) for layer in layers]
    names, components = list(known[0]), 1 + len(first.coef)
    default = names[components : components + 2] if len(first.delta) else ["mu", "lam"]
    x = x or next(name for name in default if name != y)
    y = y or next(name for name in default[::-1] if name != x)
    if x == y or not {x, y} <= set(names):
        raise ValueError(f"x and y must be two of {', '.join(names)}; got {x!r} and {y!r}")
    spots = np.array([[each.get(name, 0.0) for name in (x, y)] for each in known])
    chosen = names.index(x), names.index(y)
    mesh = np.meshgrid(*(_axis(first, at, spots[:, side]) for side, at in enumerate(chosen)))
    points = np.tile(list(known[0].values()), (SIDE**2, 1))
    points[:, chosen] = np.reshape(mesh, (2, -1)).T
    model = first.procedure.model
    risks = np.asarray(_risks(first.data, model.terms, model.weighted, points)).reshape(SIDE, SIDE)

    ax = axes(ax)
    # The surface is flat near its floor, so the bands cover even shares of the area.
    levels = np.unique(np.quantile(risks, [0, 0.01, 0.04, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9]))
    shades = [str(shade) for shade in np.linspace(1, 0.45, len(levels))]
    bands = ax.contourf(*mesh, risks, levels, colors=shades, extend="max")
    digits = np.clip(2 - np.log10(np.diff(levels).min() / abs(levels).max()), 2, 9)
    ax.figure.colorbar(bands, ax=ax, label="Estimated risk", format=f"%.{digits:.0f}g")
    entries = [
        (ax.plot(*spot, "o", color=color, clip_on=False, zorder=3)[0], label)
        for (label, _, color), spot in zip(layers, spots, strict=True)
    ]
    return finish(ax, plain(x), plain(y), entries)


def _slope_curve(fit: Fit) -> tuple[Array, Array, Array]:
    """Points, D at them, and which of them are atoms."""
    if isinstance(fit, PanelFit):
        raise TypeError("plot.certificate needs one parameter for each unit, and a panel has two")
    (data, counts), prior = observed(fit), fit.prior
    if isinstance(prior, Located):
        data, prior = prior.standardised(data), prior.standard
    rows = np.flatnonzero(counts)
    data, prior = take(data, rows), priors_at(prior, rows)
    low, high = np.clip(view(raw_estimates(data), tail=0.02, margin=0.0), *data.support)
    free = type(fit) is Fit or isinstance(fit.prior, Located)
    grid = cast(Discrete, prior)
    atoms = grid.atoms[grid.weights > 0] if free else np.zeros(0)
    atoms = atoms[(atoms >= low) & (atoms <= high)][: POINTS // 2]
    points = np.sort(np.append(atoms, np.linspace(low, high, POINTS - len(atoms))))
    logs = Posterior.unchecked(prior=prior, data=data).log_marginal()
    slopes = np.asarray(_slopes(data, logs, counts[rows] / counts.sum(), points))
    return points, np.nan_to_num(slopes), np.isin(points, atoms)


@runner.entry
@runner.kernel()
def _slopes(data: Data, log_marginals: Array, shares: Array, points: Array) -> Array:
    def of_block(block: tuple[Data, Array], shares: Array) -> Array:
        units, logs = block
        scale = logs - jax.vmap(type(units).log_constant)(units)
        return jax.numpy.exp(jax.numpy.minimum(log_kernels(units, points) - scale, 500.0)) @ shares

    return sum_rows(of_block, (data, log_marginals), shares, len(points))


@runner.host_entry
def _path(fit: Fit) -> tuple[Array, Array]:
    last, procedure = fit.convergence, fit.procedure
    if isinstance(fit, TrainedFit):
        history = fit.history
        loss = history["held_out_loss" if fit.held_out.any() else "loss"]
        return history["step"], loss - loss.min() + np.nan_to_num(last.gap)
    if np.isnan(last.gap):
        raise TypeError(f"plot.convergence needs a fit with a gap, and this one is {last}")
    gaps = {int(last.steps): float(last.gap)}
    if isinstance(procedure, NpmleProcedure):
        problem = fit.data, procedure.weights, procedure.points, procedure.count.value
        for limit in np.unique(np.geomspace(1, max(1, last.steps), TRIALS).astype(int))[:-1]:
            options = Options(procedure.method.value, int(limit), procedure.max_atoms.value)
            found = runner.read(fit_atoms(*problem, options).convergence)
            if found.steps < last.steps:
                gaps[int(found.steps)] = float(found.gap)
    return np.array(sorted(gaps)), np.array([gaps[steps] for steps in sorted(gaps)])


def _hyperparameters(fit: NormalFit) -> dict[str, float]:
    def named(name: str, argument: str, values: Array) -> dict[str, float]:
        labels = fit.term_names(argument) or range(len(values))
        return {f"{name}[{label}]": float(v) for label, v in zip(labels, values, strict=True)}

    mean = {"mu": float(fit.mu)} | named("coef", "mean_terms", fit.coef)
    return mean | {"lam": float(fit.lam)} | named("lam*delta", "variance_terms", fit.components[1:])


def _axis(fit: Any, at: int, spots: Array) -> Array:
    """A range that holds the fits, and over which the risk changes by a good part of itself."""
    (data, counts), terms = observed(fit), fit.procedure.model.terms
    used = counts > 0
    variance = np.median((data.se**2 + fit.prior.var)[used])
    column = np.broadcast_to((1.0, *terms.mean, terms.base, *terms.variance)[at], used.shape)[used]
    if at <= len(terms.mean):
        margin = 0.7 * np.sqrt(variance / np.mean(column**2))
        return np.linspace(spots.min() - margin, spots.max() + margin, SIDE)
    return np.linspace(0, 1, SIDE) ** 2 * max(2 * spots.max(), 0.7 * variance / column.mean())


@runner.entry
@runner.kernel()
def _risks(data: NormalData, terms: Terms, weighted: Scalar, points: Array) -> Array:
    def at(point: Array) -> Array:
        mu, coef, components = jax.numpy.split(point, [1, 1 + len(terms.mean)])
        return risk_estimate(data, terms.prior(mu[0], coef, components), weighted)

    return jax.lax.map(at, points)
