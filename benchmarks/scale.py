"""Ten million units, a fine grid and large batches. Each row runs in a new process."""

import argparse
import concurrent.futures
import functools
import multiprocessing
import statistics
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from designs import peak_megabytes, print_header, print_row, seconds, simulate, warm_seconds

import jaxeb as eb


def checked(fit: Any) -> Any:
    if not np.all(fit.convergence.converged):
        raise RuntimeError(f"not converged: {fit.convergence.message}")
    return fit


def tabulated(name: str, n: int) -> tuple[float, float]:
    x, se = simulate("sparse", "unequal", n, seed=5)

    def call() -> None:
        checked(getattr(eb, name)(eb.NormalData(x, se=se))).to_frame()

    return min(seconds(call) for _ in range(2 + (n < 10**7))), peak_megabytes()


def on_device(name: str, n: int, **options: Any) -> tuple[float, float]:
    jax.config.update("jax_enable_x64", True)
    x, se = jax.device_put(simulate("sparse", "unequal", n, seed=5))
    fit = functools.partial(getattr(eb, name), **options)
    return warm_seconds(lambda: checked(fit(eb.NormalData(x, se=se)))), peak_megabytes()


def batch(count: int, n: int, looped: bool) -> tuple[float, float]:
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(5)
    x, se = (each[rng.integers(n, size=(count, n))] for each in simulate("sparse", "unequal", n, 5))

    def fit(x: Any, se: Any) -> Any:
        return eb.npmle(eb.NormalData(x, se=se))

    together, arrays = jax.jit(jax.vmap(fit)), jax.device_put((x, se))

    def call() -> Any:
        if looped:
            return [checked(fit(*each)).estimate for each in zip(x, se, strict=True)]
        return checked(together(*arrays))

    return statistics.median([seconds(call) for _ in range(3)][1:]), peak_megabytes()


ON_CPU: dict[str, Callable[[], tuple[float, float]]] = {
    "npmle and its table, 1,000,000 units": functools.partial(tabulated, "npmle", 10**6),
    "npmle and its table, 10,000,000": functools.partial(tabulated, "npmle", 10**7),
    "sure and its table, 1,000,000": functools.partial(tabulated, "sure", 10**6),
    "sure and its table, 10,000,000": functools.partial(tabulated, "sure", 10**7),
    "npmle on 10,000 points, 100,000": functools.partial(on_device, "npmle", 10**5, grid=10_000),
    "1,000 bootstrap fits of 1,000, in a loop": functools.partial(batch, 1000, 1000, True),
    "the same in one call": functools.partial(batch, 1000, 1000, False),
}
ON_GPU: dict[str, Callable[[], tuple[float, float]]] = {
    "npmle, 10,000,000 units": functools.partial(on_device, "npmle", 10**7),
    "sure, 10,000,000": functools.partial(on_device, "sure", 10**7),
    "10,000 bootstrap fits of 1,000, in one call": functools.partial(batch, 10_000, 1000, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="the rows that are meant for a GPU")
    rows = ON_GPU if parser.parse_args().gpu else ON_CPU
    print_header("work", "warm, s", "MB")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, work in rows.items():
            time, memory = pool.submit(work).result()
            print_row(name, f"{time:.3g}", f"{memory:,.0f}")


if __name__ == "__main__":
    main()
