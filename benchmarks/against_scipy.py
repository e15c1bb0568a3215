"""SURE and EBML with two variance terms, beside L-BFGS-B from one start."""

import concurrent.futures
import functools
import multiprocessing
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from designs import peak_megabytes, print_header, print_row, seconds, warm_seconds
from lbfgsb import at_its_fastest, posterior_means

import jaxeb as eb

ESTIMATORS = {"sure": "weighted", "ebml": "likelihood"}
SEED, BATCH = 77, 1000


def simulate(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    g, terms = rng.uniform(0.5, 2, n) ** 2, np.c_[np.ones(n), rng.normal(size=(n, 2)) ** 2]
    return 1 + np.sqrt(g + terms @ [1, 0.5, 2]) * rng.normal(size=n), g, terms


def ours(name: str, x: Any, g: Any, terms: Any) -> Any:
    return getattr(eb, name)(eb.NormalData(x, var=g), terms[:, 1:]).estimate


def peer_seconds(name: str, sets: list[Any]) -> float:
    with at_its_fastest():
        return warm_seconds(
            lambda: [posterior_means(ESTIMATORS[name], *each) for each in sets], 0.2
        )


def measure(name: str, interface: str, n: int) -> list[str]:
    jax.config.update("jax_enable_x64", interface != "eager")
    rng, fit = np.random.default_rng(SEED), functools.partial(ours, name)
    count = BATCH if interface == "vmap" else min(20, max(1, 200_000 // n))
    sets = [simulate(rng, n) for _ in range(count)]
    calls: list[Callable[[], Any]]
    if interface == "vmap":
        calls = [functools.partial(jax.jit(jax.vmap(fit)), *map(np.array, zip(*sets, strict=True)))]
    else:
        fit = jax.jit(fit) if interface == "jit" else fit
        calls = [functools.partial(fit, *arrays) for arrays in sets]
    first, memory = seconds(calls[0]), peak_megabytes()
    # The two sides take turns, because the machine's speed drifts.
    times = [
        (
            warm_seconds(lambda: [jax.block_until_ready(call()) for call in calls], 0.2),
            peer_seconds(name, sets),
        )
        for _ in range(2)
    ]
    warm, peer = np.mean(times, axis=0) / count * 1e3
    return [f"{first:.1f}", f"{warm:,.2f}", f"{peer:,.2f}", f"{peer / warm:.1f}", f"{memory:.0f}"]


def main() -> None:
    rows = [("eager", n) for n in (100, 1_000, 10_000, 100_000, 1_000_000)]
    rows += [("jit", 1_000), ("vmap", 100)]
    print_header("estimator", "call", "n", "first call, s", "warm, ms", "SciPy, ms", "ratio", "MB")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in ESTIMATORS:
            for interface, n in rows:
                cells = pool.submit(measure, name, interface, n).result()
                print_row(name, interface, f"{n:,}", *cells)


if __name__ == "__main__":
    main()
