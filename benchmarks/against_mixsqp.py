"""The NPMLE beside R's mixsqp, warm, from raw arrays to posterior means on the same grid."""

import argparse
import functools
import itertools

import numpy as np
from designs import ERRORS, GRID_POINTS, PRIORS, print_header, print_row, simulate, warm_seconds
from peers import in_r

import jaxeb as eb


def fit(x: np.ndarray, se: np.ndarray, grid: int | None) -> eb.Fit:
    return eb.npmle(eb.NormalData(x, se=se), grid=grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=7)
    options = parser.parse_args()
    print_header(
        "n", "prior", "se", "mixsqp, s", "grid, ms", "speed-up", "nats above mixsqp",
        "free atoms, ms", "free / grid", "nats above grid",
    )  # fmt: skip
    for n, prior, errors in itertools.product(options.sizes, PRIORS, ERRORS):
        x, se = simulate(prior, errors, n, options.seed)
        peer_time, peer_value = in_r("mixsqp", x, se)
        calls = [functools.partial(fit, x, se, grid) for grid in (GRID_POINTS, None)]
        grid_time, free_time = map(warm_seconds, calls)
        on_grid, free = (call() for call in calls)
        if not (on_grid.convergence.converged and free.convergence.converged):
            raise RuntimeError(f"not converged: {n}, {prior}, {errors}")
        print_row(
            f"{n:,}", prior, errors, f"{peer_time:.2f}", f"{grid_time * 1e3:.1f}",
            f"{peer_time / grid_time:.0f}", f"{on_grid.log_likelihood - peer_value:.1e}",
            f"{free_time * 1e3:.1f}", f"{free_time / grid_time:.1f}",
            f"{free.log_likelihood - on_grid.log_likelihood:.1e}",
        )  # fmt: skip


if __name__ == "__main__":
    main()
