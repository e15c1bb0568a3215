"""The peer for normal priors: SciPy's L-BFGS-B, with gradients written by hand in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def objective(name: str, x: np.ndarray, g: np.ndarray, terms: np.ndarray) -> Objective:
    """A function of (mu, *components). `terms` has a column for each component."""
    weighted_g = np.ones_like(g) if name == "weighted" else g
    total_weight, constant = np.sum(weighted_g / g), weighted_g.sum()

    def likelihood(point: np.ndarray) -> tuple[float, np.ndarray]:
        e, precision = x - point[0], 1 / (g + terms @ point[1:])
        pull = precision * e
        value = (pull @ e - np.log(precision).sum() + len(x) * np.log(2 * np.pi)) / 2
        return value, np.r_[-pull.sum(), (precision - pull * pull) @ terms / 2]

    def risk(point: np.ndarray) -> tuple[float, np.ndarray]:
        e, precision = x - point[0], 1 / (g + terms @ point[1:])
        shrunk, squares = g * precision, e * e
        weights = shrunk * precision if name == "weighted" else shrunk * shrunk
        value = weights @ squares + constant - 2 * (weighted_g @ shrunk)
        gradient = np.r_[-(weights @ e), (weights * (1 - squares * precision)) @ terms]
        return value / total_weight, 2 * gradient / total_weight

    return likelihood if name == "likelihood" else risk


def minimise(function: Objective, x: np.ndarray, start: np.ndarray, **options: float) -> Any:
    bound = np.abs(x).max()
    bounds = [(-bound, bound)] + [(0, None)] * (len(start) - 1)
    return optimize.minimize(
        function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )


def posterior_means(name: str, x: np.ndarray, g: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """From raw arrays, by one descent."""
    start = np.append(x.mean(), np.ones(terms.shape[1]))
    point = minimise(objective(name, x, g, terms), x, start).x
    return x - (x - point[0]) * g / (g + terms @ point[1:])


def at_its_fastest() -> Any:
    """A context for timing. NumPy's and SciPy's BLAS threads fight, and slow it many times over."""
    return threadpool_limits(1, "blas")
