"""The same work through each interface, and the features that the other benchmarks leave out."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from designs import GRID_POINTS, print_header, print_row, seconds, simulate, warm_seconds

import jaxeb as eb

BATCH = 16


def report(name: str, n: int, call: Callable[[], Any], fits: int = 1) -> None:
    first = seconds(call)
    print_row(name, f"{n:,}", f"{first:.1f}", f"{warm_seconds(call, 0.5) / fits * 1e3:,.1f}")


def shrink(x: Any, se: Any, grid: int | None) -> Any:
    return eb.npmle(eb.NormalData(x, se=se), grid=grid).estimate


def transforms(n: int) -> None:
    batch = np.stack([simulate("normal", "unequal", n, seed) for seed in range(BATCH)], axis=1)
    for grid in (GRID_POINTS, None):
        name, fit = "grid" if grid else "free atoms", functools.partial(shrink, grid=grid)
        report(f"{name}, eager", n, functools.partial(fit, *batch[:, 0]))
        report(f"{name}, jit", n, functools.partial(jax.jit(fit), *batch[:, 0]))
        report(
            f"{name}, vmap, per fit", n, functools.partial(jax.jit(jax.vmap(fit)), *batch), BATCH
        )


def methods(n: int) -> None:
    data = eb.NormalData(simulate("normal", "equal", n, seed=0)[0], se=1.0)
    for method in ("frank_wolfe", "interior_point"):
        report(method, n, functools.partial(eb.npmle, data, GRID_POINTS, method=method))


def features(n: int) -> None:
    rng = np.random.default_rng(0)
    x, se = simulate("normal", "unequal", n, seed=0)
    exposure, trials = rng.lognormal(0, 0.5, n), rng.integers(5, 200, n)
    counts = rng.poisson(rng.gamma(3, 1, n) * exposure)
    successes = rng.binomial(trials, rng.beta(8, 20, n))
    log_matrix = (
        -0.5 * ((x[:, None] - np.linspace(x.min(), x.max(), GRID_POINTS)) / se[:, None]) ** 2
    )
    report("Poisson", n, lambda: eb.npmle(eb.PoissonData(counts, exposure)))
    report("binomial", n, lambda: eb.npmle(eb.BinomialData(successes, trials)))
    report("solve_mixture", n, lambda: eb.solve_mixture(log_matrix, log=True))
    posterior = eb.npmle(eb.NormalData(x, se=se)).posterior()
    report("posterior sd", n, lambda: posterior.sd)
    report("two quantiles", n, lambda: posterior.quantile([0.025, 0.975]))
    report("100 draws", n, lambda: posterior.sample(0, 100))
    precise = eb.NormalData(50 * rng.normal(size=n) + rng.normal(size=n), se=1.0)
    report("free atoms, prior 50 times wider than the se", n, lambda: eb.npmle(precise))


def command_line(n: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = np.column_stack(simulate("normal", "unequal", n, seed=0))
        np.savetxt(Path(folder, "in.csv"), table, "%.6f", ",", header="x,se", comments="")
        command = [
            sys.executable,
            "-m",
            "jaxeb",
            "fit",
            f"{folder}/in.csv",
            "--estimate=x",
            "--se=se",
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        run = functools.partial(subprocess.run, env=environment, capture_output=True, check=True)
        report("jaxeb fit, whole process", n, lambda: run(command).returncode)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print_header("call", "n", "first call, s", "warm, ms")
    for section, sizes in [
        (transforms, (200, 10_000)),
        (methods, (20, 10_000)),
        (features, (100_000,)),
        (command_line, (200, 100_000)),
    ]:
        for n in sizes:
            jax.clear_caches()
            section(n)


if __name__ == "__main__":
    main()
