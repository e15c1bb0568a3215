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


def peak_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))
