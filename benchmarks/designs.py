"""Simulated data for the benchmarks, and the timer that they share."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

GRID_POINTS = 300
PANEL_COEF = np.array([0.5, 1.0, -0.5])
PRIORS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "two-point": lambda rng, n: 2.0 * (rng.random(n) < 0.3),
    "sparse": lambda rng, n: 3 * rng.normal(size=n) * (rng.random(n) < 0.1),
    "uniform": lambda rng, n: rng.uniform(-5, 5, n),
    "t3": lambda rng, n: rng.standard_t(3, n),
}
ERRORS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "equal": lambda rng, n: np.ones(n),
    "unequal": lambda rng, n: rng.uniform(0.5, 2, n),
}


def simulate(prior: str, errors: str, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    se = ERRORS[errors](rng, n)
    return PRIORS[prior](rng, n) + se * rng.normal(size=n), se


def simulate_panel(rng: np.random.Generator, truth: str, n: int) -> tuple[np.ndarray, ...]:
    """y, unit, covariates (varying within units, both ways, and between them), and the means."""
    unit = np.repeat(np.arange(n), rng.integers(3, 10, n))
    if truth == "toy":
        means, variances = rng.choice([-0.5, 1, 3], n), rng.choice([0.5, 2, 4], n)
    else:
        means, variances = rng.normal(size=n), rng.lognormal(0, 0.7, n)
    within, between = rng.normal(size=(len(unit), 3)), rng.normal(size=(n, 3))[unit]
    covariates = within * [1, 1, 0] + between * [0, 1, 1]
    noise = np.sqrt(variances[unit]) * rng.normal(size=len(unit))
    return means[unit] + covariates @ PANEL_COEF + noise, unit, covariates, means


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def warm_seconds(call: Callable[[], Any], budget: float = 1.0) -> float:
    """The median of at least five calls, after one that compiles."""
    seconds(call)
    times: list[float] = []
    while len(times) < 5 or sum(times) < budget:
        times.append(seconds(call))
    return statistics.median(times)


def peak_megabytes(children: bool = False) -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    whose = resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF
    return resource.getrusage(whose).ru_maxrss * bytes_per_unit / 1e6


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))
