"""The NPMLE beside R's mixsqp, warm, from raw arrays to posterior means on the same grid."""

import argparse
import functools
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from designs import ERRORS, GRID_POINTS, PRIORS, print_header, print_row, simulate, warm_seconds

import jaxeb as eb


def fit(x: np.ndarray, se: np.ndarray, grid: int | None) -> eb.Fit:
    return eb.npmle(eb.NormalData(x, se=se), grid=grid)


def mixsqp(rscript: str, x: np.ndarray, se: np.ndarray) -> tuple[float, float]:
    """The peer's seconds and log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.concatenate([x, se]).tofile(path)
        repeats = 3 if len(x) <= 10_000 else 1
        command = [rscript, Path(__file__).with_name("mixsqp.R"), path, GRID_POINTS, repeats]
        output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    time, log_likelihood = output.stdout.split()[-2:]
    return float(time), float(log_likelihood)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    print_header(
        "n", "prior", "se", "mixsqp, s", "grid, ms", "speed-up", "nats above mixsqp",
        "free atoms, ms", "free / grid", "nats above grid",
    )  # fmt: skip
    for n, prior, errors in itertools.product(options.sizes, PRIORS, ERRORS):
        x, se = simulate(prior, errors, n, options.seed)
        peer_time, peer_value = mixsqp(options.rscript, x, se)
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
