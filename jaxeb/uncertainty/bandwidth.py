"""The widest smoothing of the NPMLE that the data allow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxeb.core import runner, xp
from jaxeb.core.arrays import Array, Scalar, select

SMALLEST_DROP, ATOM_GAIN = 2.0, 0.7  # nats
STRIDE = np.log(6.0)
MAX_FITS = 40
CLOSE = 0.04  # relative, in the root of the drop


class Peaks(NamedTuple):
    """The units' likelihoods as normal curves, and how many units each stands for."""

    places: Array
    widths: Array
    counts: Array


class Smoothed(NamedTuple):
    """The best mixture of normals of one `variance`, with `masses` on `centres`.

    A share `flat` of the prior is spread evenly instead.
    """

    variance: Scalar
    centres: Array
    masses: Array
    log_likelihood: Array | float
    flat: Scalar = 0.0

    def shares(self, units: Peaks) -> Array:
        """Units by components: the posterior probabilities."""
        squares = (units.places[:, None] - self.centres) ** 2 / (units.widths**2 + self.variance)[
            :, None
        ]
        squares = xp.where(self.masses > 0, squares, np.inf)
        joint = self.masses * xp.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        return joint / joint.sum(axis=1, keepdims=True)


def widest(fit: Callable[[Array], Smoothed], units: Peaks, drop: Scalar | None = None) -> Smoothed:
    """The `fit` whose log-likelihood is `drop` below the unsmoothed one's, by regula falsi.

    The root of the drop is close to linear in the log of the variance, once it is not 0.
    """
    rough = fit(0.0 * units.widths[0])
    noise, shares = units.widths**2, rough.shares(units)
    precisions = noise.min() / noise
    sharp = units.counts * precisions @ shares + 1e-300
    top = ((xp.minimum(units.counts, 1.0) * precisions)[:, None] * shares).max(axis=0)

    def allowed(variance: Scalar) -> Scalar:
        """The NPMLE gains about a nat on the true prior for each atom, and more for one that a
        precise unit has pinned: the log of how much more sharply the atom is then placed."""
        if drop is not None:
            return drop
        blunt = units.counts * noise.min() / (noise + variance) @ shares + 1e-300
        pinned = top / sharp * xp.log1p(variance * top / noise.min())
        gains = xp.maximum(ATOM_GAIN, (1 + xp.maximum(xp.log(sharp / blunt), pinned)) / 2)
        return xp.maximum(SMALLEST_DROP, gains @ (rough.masses > 0))

    # Several variances may have the same drop, so the search starts among the wide ones.
    order = xp.argsort(rough.centres)
    quartiles = xp.searchsorted(xp.cumsum(rough.masses[order]), xp.array([0.25, 0.75]))
    guess = 4 * noise.min() / xp.sqrt(units.counts @ (noise.min() / noise) ** 2)
    guess += xp.diff(rough.centres[order][quartiles])[0] ** 2

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, trial, low, high, _, count = state
        found = fit(guess * xp.exp(trial))
        misfit = (
            xp.sqrt(
                xp.maximum(rough.log_likelihood - found.log_likelihood, 0.0)
                / allowed(found.variance)
            )
            - 1
        )
        low, high = select(misfit < 0, ((trial, misfit), high), (low, (trial, misfit)))
        bracketed = (low[1] < 0) & (high[1] > 0)
        share = xp.clip(low[1] / xp.where(bracketed, low[1] - high[1], 1.0), 0.15, 0.85)
        trial = xp.where(
            bracketed, low[0] + share * (high[0] - low[0]), trial - STRIDE * xp.sign(misfit)
        )
        return found, trial, low, high, misfit, count + 1

    def unfinished(state: tuple[Any, ...]) -> Array:
        found, *_, misfit, count = state
        # If the data cannot bound the variance, there is nothing to gain past their own range.
        boundless = (misfit < 0) & (found.variance > (xp.ptp(units.places) ** 2 + noise.max()) * 4)
        return (abs(misfit) > CLOSE) & (count < MAX_FITS) & ~boundless

    zero = np.float64(0)
    start = rough, zero, (zero, zero), (zero, zero), np.float64(1), np.int64(0)
    return runner.loop(unfinished, advance, start)[0]
