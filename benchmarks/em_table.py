"""EM against the interior point, as in Koenker and Gu (2013): 200 units on 300 points."""

import functools

import jax
import numpy as np
from designs import GRID_POINTS, print_header, print_row, simulate, warm_seconds

import jaxeb as eb
from jaxeb.solvers.mixture.dense import em


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    x, _ = simulate("two-point", "equal", 200, seed=0)
    grid = np.linspace(x.min(), x.max(), GRID_POINTS)
    matrix = np.exp(-0.5 * (x - grid[:, None]) ** 2) / np.sqrt(2 * np.pi)
    weights, uniform = np.full(len(x), 1 / len(x)), np.full(len(grid), 1 / len(grid))

    def row(name: str, steps: int, time: float, masses: np.ndarray) -> None:
        density = np.asarray(masses) @ matrix
        gap = len(x) * np.log(np.max(matrix @ (weights / density)))
        print_row(
            name, f"{steps:,}", f"{time * 1e3:,.1f}", f"{np.log(density).sum():.5f}", f"{gap:.1e}"
        )

    print_header("method", "steps", "ms", "log-likelihood", "gap, nats")
    for steps in (100, 10_000, 100_000):
        # The solver itself with no target, because `npmle` would stop once it had converged.
        call = functools.partial(jax.jit(em), matrix, weights, uniform, 0.0, steps)
        masses, taken = call()
        row("EM", int(taken), warm_seconds(call), masses)
    for method in ("interior_point", "frank_wolfe"):
        solve = functools.partial(eb.solve_mixture, matrix.T, method=method)
        fit = solve()
        row(method, int(fit.convergence.steps), warm_seconds(solve), fit.weights)


if __name__ == "__main__":
    main()
