"""The transform that makes binomial counts nearly normal, with a variance of 1 / (4 trials)."""

from typing import Any

import numpy as np

from jaxeb.core.checks import as_floats
from jaxeb.core.findings import enforce
from jaxeb.core.places import namespace
from jaxeb.core.pytree import Array
from jaxeb.data.binomial import BinomialData


def arcsine(successes: Any, trials: Any) -> Array:
    """arcsin √((successes + 1/4) / (trials + 1/2)), which estimates arcsin √p; NaN for none."""
    counts = BinomialData(successes, trials)
    xp = namespace(counts.successes, counts.trials)
    share = (counts.successes + 0.25) / (counts.trials + 0.5)
    values = xp.arcsin(xp.sqrt(xp.where(counts.valid() & ~counts.missing(), share, np.nan)))
    return values if np.ndim(successes) or np.ndim(trials) else values[0]


def inverse_arcsine(values: Any, trials: Any = None) -> Array:
    """The probability sin²(value), for values clipped to [0, π/2].

    With `trials`, it undoes `arcsine`'s offsets as well, and gives back successes / trials.
    """
    values = as_floats("values", values)
    xp = namespace(values)
    share = xp.sin(xp.clip(values, 0, np.pi / 2)) ** 2
    if trials is None:
        return share
    trials = as_floats("trials", trials)
    enforce({"trials must not be negative": ~(trials < 0)})
    return share + (share / 2 - 0.25) / namespace(trials).where(trials > 0, trials, np.nan)
