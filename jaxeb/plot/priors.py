"""The fitted prior, as point masses and a density."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxeb.core import runner
from jaxeb.core.arrays import Array, take
from jaxeb.plot.canvas import Fits, axes, finish, layers_of, observed
from jaxeb.priors.base import Distribution, joined
from jaxeb.priors.discrete import Discrete
from jaxeb.priors.draws import NormalDraws
from jaxeb.priors.mixture import Mixture
from jaxeb.priors.normal import Normal
from jaxeb.reduce.rows import even_sample
from jaxeb.results.fit import Fit
from jaxeb.results.panel_fit import PanelFit

SOME_UNITS, POINTS, COARSE = 256, 401, 8
FEW_ATOMS, TAIL, VISIBLE = 20, 0.001, 1e-6


def prior(fits: Fits, ax: Axes | None = None, *, of: str = "mean", cdf: bool = False) -> Axes:
    """Point masses as stems, and the rest as a density. Units' own priors are averaged.

    Args:
        fits: One fit, or several.
        ax: Where to draw. If there are both stems and a density, the stems use a right-hand axis.
        of: For a panel, "mean" or "variance".
        cdf: Whether to draw distribution functions, which put all priors on one scale.
    """
    layers = layers_of(fits, "prior", Fit)
    if of != "mean" and (
        of != "variance" or not all(isinstance(f, PanelFit) for _, f, _ in layers)
    ):
        raise ValueError(f"of must be 'mean' or, for a panel, 'variance'; got {of!r}")
    priors = [_prior_of(layer.fit, of) for layer in layers]
    ends = np.array([span(*each) for each in priors])
    margin = 0.06 * np.ptp(ends) or 0.1 * abs(ends[0, 0]) or 1.0
    edges = np.linspace(ends.min() - margin, ends.max() + margin, POINTS)
    ax, name = axes(ax), f"Unit {of}" if isinstance(layers[0].fit, PanelFit) else "Effect"
    ax.set_xlim(edges[0], edges[-1])
    if cdf:
        lines = [
            (ax.plot(edges, _cdf(*each, edges), color=layer.color)[0], layer.label)
            for layer, each in zip(layers, priors, strict=True)
        ]
        return finish(ax, name, "Prior probability at or below", lines)

    masses = [_masses(layer.fit, each[0]) for layer, each in zip(layers, priors, strict=True)]
    smooth = [weights.sum() < 1 - VISIBLE for _, weights in masses]
    both = any(smooth) and any(len(atoms) for atoms, _ in masses)
    for_stems, entries = ax.twinx() if both else ax, []
    for layer, each, (atoms, weights), curved in zip(layers, priors, masses, smooth, strict=True):
        if len(atoms):
            for_stems.vlines(atoms, 0, weights, color=layer.color, linewidth=1.3)
            handle = for_stems.plot(atoms, weights, "o", color=layer.color, markersize=4)[0]
        if curved:
            handle = ax.plot(*_density(*each, edges, atoms, weights), color=layer.color)[0]
        entries.append((handle, layer.label))
    if both:
        for_stems.set(ylabel="Probability of a point", ylim=(0, None))
        for_stems.spines["top"].set_visible(False)
    ax.set_ylim(bottom=0)
    return finish(ax, name, "Prior density" if any(smooth) else "Prior probability", entries)


def some_units(counts: Array, order: Array | None = None) -> tuple[Array, Array]:
    """Rows that stand for all the units, taken evenly along `order`, and their shares."""
    rows = np.flatnonzero(counts) if order is None else order[counts[order] > 0]
    if len(rows) <= SOME_UNITS:
        return rows, counts[rows] / counts.sum()
    return rows[even_sample(counts[rows], SOME_UNITS)], np.full(SOME_UNITS, 1 / SOME_UNITS)


def priors_at(prior: Distribution, rows: Array) -> Distribution:
    shared, own = runner.read(prior).split()
    return prior if own is None else joined(shared, take(own, rows))


def span(prior: Any, shares: Array) -> tuple[float, float]:
    """The range that holds all but the thinnest tails."""
    if _is_on_a_grid(prior):
        low, high = np.quantile(
            prior.atoms, [TAIL, 1 - TAIL], weights=prior.weights, method="inverted_cdf"
        )
        return low, high
    mean, sd = runner.read(_moments(prior))
    low, high = np.min(mean - 8 * sd), np.max(mean + 8 * sd)
    for _ in range(2):
        values = np.linspace(low, high, POINTS)
        first, last = np.searchsorted(_cdf(prior, shares, values), [TAIL, 1 - TAIL])
        low, high = values[max(first - 1, 0)], values[min(last, POINTS - 1)]
    return low, high


def _prior_of(fit: Fit, of: str) -> tuple[Any, Array]:
    if isinstance(fit, PanelFit):
        return fit.prior[of], np.ones(1)
    order = np.argsort(runner.read(fit.prior.mean)) if np.ndim(fit.prior.mean) else None
    rows, shares = some_units(observed(fit)[1], order)
    return runner.read(priors_at(fit.prior, rows)), shares


def _is_on_a_grid(prior: Distribution) -> bool:
    return isinstance(prior, Discrete) and np.ndim(prior.weights) == 1


def _masses(fit: Fit, prior: Any) -> tuple[Array, Array]:
    """The atoms that all the units share. A smooth prior's grid is not atoms."""
    atoms: Array = np.zeros(0)
    weights: Array = np.zeros(0)
    if _is_on_a_grid(prior):
        if type(fit) in (Fit, PanelFit) or len(prior.atoms) <= FEW_ATOMS:
            atoms, weights = prior.atoms, prior.weights
    elif isinstance(prior, Mixture) and not prior.shape:
        points, places = np.broadcast_arrays(*prior.components.point_masses(), prior.weights)[:2]
        atoms, weights = places[points], prior.weights[points]
    elif isinstance(prior, Normal) and not np.any(prior.var) and not np.ptp(prior.mean):
        atoms, weights = np.ravel(prior.mean)[:1], np.ones(1)
    return atoms[weights > 0], weights[weights > 0]


def _density(
    prior: Any, shares: Array, edges: Array, atoms: Array, weights: Array
) -> tuple[Array, Array]:
    if _is_on_a_grid(prior):
        points, cell = np.unique(prior.atoms, return_inverse=True)
        return points, np.bincount(cell, prior.weights) / np.gradient(points)
    below = _cdf(prior, shares, edges) - (atoms <= edges[:, None]) @ weights
    # An average of the units' own atoms is too rough to draw in fine bins.
    smooth = isinstance(prior, Mixture | NormalDraws) or np.any(getattr(prior, "var", 0))
    edges, below = (each[:: 1 if smooth else COARSE] for each in (edges, below))
    return (edges[1:] + edges[:-1]) / 2, np.diff(below) / np.diff(edges)


def _cdf(prior: Distribution, shares: Array, values: Array) -> Array:
    each = np.asarray(_each_cdf(prior, values))
    return np.broadcast_to(each, (len(values), len(shares))) @ shares


_each_cdf = runner.entry(jax.jit(lambda prior, values: prior.cdf(values[:, None])))
_moments = runner.entry(jax.jit(lambda prior: (prior.mean, prior.sd)))
