"""First-call time, warm time and peak memory as n grows. Each cell runs in a new process."""

import concurrent.futures
import itertools
import multiprocessing

from designs import (
    GRID_POINTS,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    simulate,
    warm_seconds,
)

import jaxeb as eb

DESIGNS = [("normal", "equal"), ("sparse", "unequal"), ("t3", "unequal")]


def measure(prior: str, errors: str, n: int, grid: int | None) -> tuple[float, float, float]:
    x, se = simulate(prior, errors, n, seed=0)

    def call() -> None:
        if not eb.npmle(eb.NormalData(x, se=se), grid=grid).convergence.converged:
            raise RuntimeError(f"not converged: {n}, {prior}, {errors}")

    first, warm = seconds(call), warm_seconds(call)
    return first, warm, peak_megabytes()


def main() -> None:
    print_header("prior", "se", "atoms", "n", "first call, s", "warm, ms", "over previous n", "MB")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for (prior, errors), grid in itertools.product(DESIGNS, (GRID_POINTS, None)):
            previous = None
            for n in (200, 10_000, 100_000, 1_000_000):
                first, warm, memory = pool.submit(measure, prior, errors, n, grid).result()
                growth = f"{warm / previous:.1f}" if previous else ""
                print_row(
                    prior, errors, "grid" if grid else "free", f"{n:,}", f"{first:.1f}",
                    f"{warm * 1e3:,.1f}", growth, f"{memory:.0f}",
                )  # fmt: skip
                previous = warm


if __name__ == "__main__":
    main()
