"""What a gradient through a fit costs, as a multiple of the fit: both under jit, or both eager."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from designs import (
    GRID_POINTS,
    print_header,
    print_row,
    seconds,
    simulate,
    simulate_panel,
    warm_seconds,
)

import jaxeb as eb

Case = tuple[Callable[[Any], Any], np.ndarray]


def of_estimates(estimator: Callable[..., eb.Fit], **options: Any) -> Callable[[int], Case]:
    def case(n: int) -> Case:
        x, se = simulate("t3", "unequal", n, seed=11)
        return lambda x: estimator(eb.NormalData(x, se=se), **options), x

    return case


def of_matrix(n: int) -> Case:
    x, se = simulate("t3", "unequal", n, seed=11)
    logs = -0.5 * ((x[:, None] - np.linspace(x.min(), x.max(), 100)) / se[:, None]) ** 2
    return lambda logs: eb.solve_mixture(logs, log=True), logs


def of_panel(n: int) -> Case:
    y, unit, x, _ = simulate_panel(np.random.default_rng(11), "smooth", n // 6)
    return lambda y: eb.panel_npmle(eb.PanelData(y, unit, x[:, :1]), "joint"), y


CASES = {
    "sure": of_estimates(eb.sure),
    "ebml": of_estimates(eb.ebml),
    "ebmm": of_estimates(eb.ebmm),
    "npmle": of_estimates(eb.npmle),
    "npmle-grid": of_estimates(eb.npmle, grid=GRID_POINTS),
    "solve_mixture": of_matrix,
    "panel_npmle": of_panel,
}


def compare(fit: Callable[[Any], Any], x: np.ndarray) -> list[str]:
    def total(x: Any) -> Any:
        result = fit(x)
        values = result.weights if isinstance(result, eb.MixtureFit) else result.estimate
        return values @ values + result.log_likelihood

    cells, x = [], jax.device_put(x)
    for wrap in jax.jit, lambda function: function:
        value, gradient = wrap(total), wrap(jax.value_and_grad(total))
        first = seconds(lambda: gradient(x))  # noqa: B023
        plain, both = (warm_seconds(lambda f=f: f(x), 0.5) for f in (value, gradient))
        if not np.isfinite(gradient(x)[1]).all():
            raise RuntimeError("the gradient is not finite")
        cells += [f"{plain * 1e3:.3g}", f"{both / plain:.2f}", f"{first:.0f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 100_000])
    parser.add_argument("--fits", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    columns = [
        f"{mode} {name}" for mode in ("jit", "eager") for name in ("ms", "ratio", "first, s")
    ]
    print_header("fit", "n", *columns)
    for name in options.fits:
        for n in options.sizes:
            print_row(name, f"{n:,}", *compare(*CASES[name](n)))


if __name__ == "__main__":
    main()
