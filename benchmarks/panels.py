"""Panel fits: beside mixsqp, with and without covariates, and as the units grow many."""

import concurrent.futures
import functools
import multiprocessing
import subprocess

import jax
import numpy as np
import pandas as pd
from designs import (
    PANEL_COEF,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    simulate_panel,
    warm_seconds,
)
from peers import in_r

import jaxeb as eb

PATIENCE = 20.0  # seconds, after which mixsqp is stopped


def mixsqp(fit: eb.PanelFit) -> tuple[float, float]:
    """The peer's seconds and log-likelihood, on the matrix of a fit without covariates."""
    with jax.enable_x64(True):
        at_atom = jax.vmap(eb.PanelData.log_prob, (0, None))
        logs = np.asarray(jax.vmap(at_atom, (None, 0))(fit.data, fit.prior.atoms))
    try:
        time, log_likelihood = in_r(
            "likelihoods", *np.exp(logs - logs.max(axis=0)), timeout=PATIENCE
        )
    except subprocess.TimeoutExpired:
        return PATIENCE, np.nan
    return time, log_likelihood + logs.max(axis=0).sum()


def baseball(rows: pd.DataFrame) -> None:
    y, decades = eb.arcsine(rows.hits, rows.at_bats), (rows.age - 30) / 10

    def fit(prior: str, grid: tuple[int, int] | None, covariates: np.ndarray | None) -> eb.PanelFit:
        return eb.panel_npmle(
            eb.PanelData(y, rows.player, covariates, 4 * rows.at_bats), prior, grid
        )

    print_header("prior", "first call, s", "warm, s", "with two covariates, s", "ratio",
                 "mixsqp, s", "speed-up", "nats above mixsqp")  # fmt: skip
    for prior, grid in ("joint", (60, 60)), ("independent", None):
        plain, aged = (
            functools.partial(fit, prior, grid, x) for x in (None, np.c_[decades, decades**2])
        )
        first, warm, both = seconds(plain), warm_seconds(plain), warm_seconds(aged)
        peer = ["", "", ""]
        if prior == "joint":
            time, value = mixsqp(plain())
            over, above = "over " * (time == PATIENCE), plain().log_likelihood - value
            peer = [f"{over}{time:.0f}", f"{over}{time / warm:.0f}", "" if over else f"{above:.1e}"]
        print_row(prior, f"{first:.1f}", f"{warm:.2f}", f"{both:.2f}", f"{both / warm:.1f}", *peer)


def scale(prior: str, n: int) -> list[str]:
    y, unit, covariates, _ = simulate_panel(np.random.default_rng(5), "smooth", n)

    def call() -> None:
        if not eb.panel_npmle(
            eb.PanelData(y - covariates @ PANEL_COEF, unit), prior
        ).convergence.converged:
            raise RuntimeError(f"not converged: {prior}, {n}")

    return [f"{seconds(call):.1f}", f"{seconds(call):.1f}", f"{peak_megabytes():,.0f}"]


def main() -> None:
    seasons = eb.datasets.baseball().query("at_bats > 10")
    baseball(seasons[seasons.groupby("player").year.transform("size") >= 3])
    print()
    print_header("prior", "units", "first call, s", "second call, s", "MB")
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for prior in ("independent", "joint"):
            for n in (10_000, 100_000):
                print_row(prior, f"{n:,}", *pool.submit(scale, prior, n).result())


if __name__ == "__main__":
    main()
