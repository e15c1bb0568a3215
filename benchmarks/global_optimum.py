"""SURE and EBML against the best of many SciPy starts, on small and awkward problems."""

import warnings

import numpy as np
from designs import print_header, print_row
from lbfgsb import minimise, objective

import jaxeb as eb

PROBLEMS, STARTS, SEED = 500, 50, 2027


def problem(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n, r = rng.integers(5, 51), rng.integers(0, 4)
    g = 10 ** rng.uniform(-2, 2, n)
    kinds = rng.random(r) < 0.5
    varying = np.where(kinds, rng.normal(size=(n, r)) ** 2, 10 ** rng.uniform(-2, 2, (n, r)))
    terms = np.c_[np.ones(n), varying]
    components = 10 ** rng.uniform(-2, 2, r + 1) * (rng.random(r + 1) < 0.7)
    effects = np.sqrt(terms @ components) * rng.standard_t(rng.choice([2, 30]), n)
    return rng.normal() + effects + np.sqrt(g) * rng.normal(size=n), g, terms


def shortfalls(name: str, rng: np.random.Generator) -> tuple[float, float, bool]:
    """How far jaxeb is above the best start, and the first start above jaxeb, relatively."""
    x, g, terms = problem(rng)
    data, function = eb.NormalData(x, var=g), objective(name, x, g, terms)
    if name == "likelihood":
        fit = eb.ebml(data, terms[:, 1:])
    else:
        fit = eb.sure(data, terms[:, 1:], loss=name)
    ours = function(np.r_[fit.mu, fit.components])[0]
    size = terms.shape[1]
    starts = [np.r_[x.mean(), np.ones(size)]] + [
        np.r_[rng.choice(x), 10 ** rng.uniform(-3, 3, size) * (rng.random(size) < 0.8)]
        for _ in range(STARTS - 1)
    ]
    peers = [minimise(function, x, start, ftol=1e-13, gtol=1e-9).fun for start in starts]
    scale = max(abs(ours), g.min())
    return (ours - min(peers)) / scale, (peers[0] - ours) / scale, fit.convergence.converged


def main() -> None:
    warnings.simplefilter("ignore", eb.JaxebWarning)  # of few units
    print_header("objective", "converged", "worse than the best start", "largest excess",
                 "better than it", "one start misses")  # fmt: skip
    for name in ("weighted", "unweighted", "likelihood"):
        rng = np.random.default_rng(SEED)
        excess, missed, converged = np.transpose([shortfalls(name, rng) for _ in range(PROBLEMS)])
        print_row(name, int(converged.sum()), np.sum(excess > 1e-9), f"{excess.max():.0e}",
                  np.sum(excess < -1e-6), np.sum(missed > 1e-6))  # fmt: skip


if __name__ == "__main__":
    main()
