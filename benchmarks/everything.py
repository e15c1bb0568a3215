"""Every estimator and summary, through every interface, on a fresh random design.

Each row runs in a new process. A cell has the first call, the warm call, the peak memory and, where
a peer runs, how many times faster the warm call is.
"""

import argparse
import functools
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from designs import peak_megabytes, print_header, print_row, seconds
from features import ESTIMATORS, ROWS_PER_UNIT, SUMMARIES, normal, simulate
from lbfgsb import at_its_fastest, posterior_means
from peers import in_r

import jaxeb as eb

FEATURES, INTERFACES = ESTIMATORS | SUMMARIES, ("eager", "jit", "vmap", "command")
LARGEST_FOR_PEER = {"metafor": 1000, "mixsqp": 10**5, "ash": 10**5, "columns": 10**6, "pl": 10**5}


def repeated(call: Callable[[], Any]) -> float:
    """The median of the calls that fit in half a second, or of one."""
    times = [seconds(call)]
    while sum(times) < 0.5:
        times.append(seconds(call))
    return float(np.median(times))


def result_of(name: str, argument: Any) -> Any:
    found = FEATURES[name].call(argument)
    converged = getattr(getattr(found, "convergence", None), "converged", True)
    return getattr(found, "estimate", getattr(found, "weights", found)), converged


def batch_size(interface: str, n: int) -> int:
    return max(2, min(16, 40_000 // n)) * (interface == "vmap")


def set_precision(interface: str) -> None:
    jax.config.update("jax_enable_x64", interface != "eager" or jax.default_backend() != "cpu")


def prepared(name: str, n: int, interface: str, seed: int, folder: Path) -> Callable[[], bool]:
    """A call of the feature, which says whether it converged."""
    if interface == "command":
        return command(name, n, seed, folder)
    rng, batch = np.random.default_rng(seed), batch_size(interface, n)
    arguments: list[Any] = [simulate(rng, n) for _ in range(batch or 1)]
    if name in SUMMARIES:
        if not (path := folder / f"{n}.jaxeb").exists():
            eb.npmle(normal(arguments[0])).save(path)
        arguments = [eb.load(path)] * (batch or 1)
    function, argument = functools.partial(result_of, name), arguments[0]
    if batch:
        function, argument = jax.vmap(function), jax.tree.map(lambda *a: np.stack(a), *arguments)
    function = function if interface == "eager" else jax.jit(function)

    def call() -> bool:
        # A copy of a fit has yet to be calibrated.
        return np.all(jax.block_until_ready(function(jax.tree.map(lambda leaf: leaf, argument)))[1])

    return call


def command(name: str, n: int, seed: int, folder: Path) -> Callable[[], bool]:
    if not (path := folder / f"{n}.csv").exists():
        import polars as pl

        columns = simulate(np.random.default_rng(seed), n)._asdict()
        pl.DataFrame(columns | {"unit": np.arange(n) // ROWS_PER_UNIT}).write_csv(
            path, float_precision=5
        )
    words = [sys.executable, "-m", "jaxeb", "fit", path, *FEATURES[name].options.split()]
    words += ["--out", folder / "out.csv"]
    return lambda: subprocess.run(words, capture_output=True).returncode == 0


def job(pipe: Any, name: str, interface: str, options: Any, folder: Path) -> None:
    os.setpgrp()
    warnings.simplefilter("ignore", eb.JaxebWarning)
    set_precision(interface)
    for n in (n for n in options.sizes if n <= FEATURES[name].largest):
        try:
            call, start = prepared(name, n, interface, options.seed, folder), time.perf_counter()
            converged, first = call(), time.perf_counter() - start
            warm = repeated(call) / (batch_size(interface, n) or 1)
            pipe.send((first, warm, peak_megabytes(children=interface == "command"), converged))
        except ValueError:
            pipe.send("refused")


def cells(name: str, interface: str, options: Any, folder: Path) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (
        process := context.Process(target=job, args=(theirs, name, interface, options, folder))
    ).start()
    theirs.close()
    found: list[Any] = []
    for _ in (n for n in options.sizes if n <= FEATURES[name].largest):
        try:
            found.append(ours.recv() if ours.poll(options.limit) else f"over {options.limit} s")
        except EOFError:
            found.append("failed")
            break
        if isinstance(found[-1], str) and found[-1] != "refused":
            os.killpg(process.pid, 9)
            break
    process.join()
    for n, each in zip(options.sizes, found + [""] * len(options.sizes), strict=False):
        if isinstance(each, str):
            yield each
            continue
        first, warm, memory, converged = each
        peer = peer_seconds(FEATURES[name].peer, interface == "command", n, options.seed)
        ratio = "" if np.isnan(peer) else f"; **{figure(peer / warm)}×**"
        yield f"{first:.1f}; {figure(warm * 1e3)}; {memory:,.0f}{ratio}{'' if converged else ' †'}"


@functools.cache
def peer_seconds(peer: str | None, whole: bool, n: int, seed: int) -> float:
    if peer is None or n > LARGEST_FOR_PEER.get(peer, n) or (whole and peer != "mixsqp"):
        return np.nan
    table = simulate(np.random.default_rng(seed), n)
    if peer in ("weighted", "likelihood"):
        with at_its_fastest():
            return repeated(lambda: posterior_means(peer, table.x, table.se**2, np.ones((n, 1))))
    if not shutil.which("Rscript"):
        return np.nan
    columns = table.equal if peer == "deconv" else table.x, table.se
    return min(in_r(peer, *columns, whole_process=whole)[0] for _ in range(1 + whole))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def parser(description: str) -> argparse.ArgumentParser:
    reader = argparse.ArgumentParser(description=description)
    reader.add_argument("--only", default="", help="a regular expression for the features")
    reader.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    reader.add_argument("--sizes", type=int, nargs="+", default=[200, 10_000, 1_000_000])
    reader.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(2)))
    return reader


def offered(interface: str, pattern: str) -> Iterator[str]:
    for name, feature in FEATURES.items():
        runs = {"eager": True, "command": feature.options}.get(interface, feature.traced)
        if runs and re.search(pattern, name):
            yield name


def main() -> None:
    reader = parser(__doc__)
    reader.add_argument("--limit", type=int, default=120, help="seconds for a cell")
    options = reader.parse_args()
    print(f"Seed {options.seed}. Cells: first call, s; warm, ms; MB; speed-up. † not converged.\n")
    print_header("feature", "call", *(f"n = {n:,}" for n in options.sizes))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("JAXEB_CACHE_DIR", folder)
        for interface in options.interfaces:
            for name in offered(interface, options.only):
                print_row(name, interface, *cells(name, interface, options, Path(folder)))


if __name__ == "__main__":
    main()
