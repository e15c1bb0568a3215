"""The normal model in plain NumPy and SciPy, and random problems for it."""

import numpy as np
from scipy import optimize

import jaxeb as eb


def objective(name, x, g, terms, mean, components):
    """`terms` has a row for each component."""
    variance, e = g + components @ terms, x - mean
    if name == "likelihood":
        return 0.5 * np.sum(e**2 / variance + np.log(2 * np.pi * variance))
    shrunk = g / variance
    weights = 1 / g if name == "weighted" else None
    return np.average(shrunk**2 * e**2 + g * (1 - 2 * shrunk), weights=weights)


def best_of_starts(function, x, size, rng, starts):
    """The least of `function(mu, components)`, in logarithms so that every scale is reached."""
    bound = np.abs(x).max()
    return min(
        optimize.minimize(
            lambda p: function(p[0], np.exp(p[1:])),
            np.r_[rng.choice(x), rng.uniform(-7, 7, size)],
            method="L-BFGS-B",
            bounds=[(-bound, bound)] + [(-30, 30)] * size,
        ).fun
        for _ in range(starts)
    )


def awkward_problem(rng, r, n=None):
    """Few units, with variances and terms across four orders of magnitude."""
    n = n or rng.integers(5 + r, 40)
    g = 10 ** rng.uniform(-2, 2, n)
    terms = np.vstack([np.ones(n), 10 ** rng.uniform(-2, 2, (r, n))])
    truth = 1 + np.sqrt(10 ** rng.uniform(-2, 1, r + 1) @ terms) * rng.standard_t(3, n)
    return truth + np.sqrt(g) * rng.normal(size=n), g, terms, truth


def simulate(rng, n, mu=1.0, lam=1.0, delta=2.0):
    """Data from the model with one variance term, that term, and the truth."""
    g, term = rng.uniform(0.3, 3, n), rng.uniform(0, 1.5, n) ** 2
    truth = mu + np.sqrt(lam * (1 + delta * term)) * rng.normal(size=n)
    return eb.NormalData(truth + np.sqrt(g) * rng.normal(size=n), var=g), term, truth
