"""The widest smoothing of the NPMLE that the data allow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxeb.core.checks import namespace
from jaxeb.core.pytree import Array
from jaxeb.core.transforms import choose, loop, on_host

SMALLEST_DROP = 3.0  # nats
STRIDE = np.log(6.0)
MAX_FITS = 40
CLOSE = 0.04  # relative, in the root of the drop


class Smoothed(NamedTuple):
    """The best mixture of normals of one `variance`, with `masses` on `centres`."""

    variance: Array
    centres: Array
    masses: Array
    log_likelihood: Array


def allowed_drop(masses: Array) -> Array:
    """The NPMLE gains about a nat on the true prior for each of its atoms."""
    xp = namespace(masses)
    return xp.maximum(SMALLEST_DROP, 1.0 * xp.count_nonzero(masses))


def widest(
    fit: Callable[[Array], Smoothed], widths: Array, counts: Array, drop: Array = None
) -> Smoothed:
    """The `fit` whose log-likelihood is `drop` below the unsmoothed one's, by regula falsi.

    The root of the drop is close to linear in the log of the variance, once it is not 0.
    """
    xp, rough = namespace(widths, counts), on_host(fit(0.0 * widths[0]))
    drop = allowed_drop(rough.masses) if drop is None else drop
    narrowest = widths.min()
    guess = narrowest**2 * xp.sqrt(drop / (counts @ (narrowest / widths) ** 4)) * 2

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        _, trial, low, high, _, count = state
        found = on_host(fit(guess * xp.exp(trial)))
        misfit = xp.sqrt(xp.maximum(rough.log_likelihood - found.log_likelihood, 0.0) / drop) - 1
        low, high = choose(misfit < 0, ((trial, misfit), high), (low, (trial, misfit)))
        bracketed = (low[1] < 0) & (high[1] > 0)
        share = xp.clip(low[1] / xp.where(bracketed, low[1] - high[1], 1.0), 0.15, 0.85)
        trial = xp.where(
            bracketed, low[0] + share * (high[0] - low[0]), trial - STRIDE * xp.sign(misfit)
        )
        return found, trial, low, high, misfit, count + 1

    zero = np.float64(0)
    start = rough, zero, (zero, zero), (zero, zero), np.float64(1), np.int64(0)
    return loop(lambda state: (abs(state[4]) > CLOSE) & (state[5] < MAX_FITS), advance, start)[0]
