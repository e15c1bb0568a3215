"""The warm rows of `everything.py`, as multiples of their times at an earlier commit.

Both versions run in processes of their own, and take turns, so that the machine's drift cancels.
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from designs import print_header, print_row, seconds

RELEASE = "4535b4b"
CHECKOUT = Path(__file__).parents[1]
TURN, ENOUGH, MOST_TURNS = 0.04, 0.8, 10  # seconds, seconds for each version, and turns


def worker(pipe: Any, source: str, cache: str, interface: str, seed: int, folder: Path) -> None:
    """Prepare each feature and size that is sent, and time it whenever None is sent."""
    sys.path.insert(0, source)
    os.environ.update(PYTHONPATH=source, JAXEB_CACHE_DIR=cache)
    os.chdir(folder)
    import everything

    warnings.simplefilter("ignore")
    everything.set_precision(interface)
    while True:
        if (work := pipe.recv()) == "stop":
            return
        if work is not None:
            call = everything.prepared(*work, interface, seed, folder)
        times = [seconds(call)]
        while work is None and sum(times) < TURN:
            times.append(seconds(call))
        pipe.send(float(np.median(times)))


def ratio(pipes: list[Any], name: str, n: int) -> str:
    for pipe in pipes:
        pipe.send((name, n))
    for pipe in pipes:
        pipe.recv()
    turns: list[list[float]] = []
    while len(turns) < MOST_TURNS and np.sum(turns) < 2 * ENOUGH:
        turns.append([(pipe.send(None), pipe.recv())[1] for pipe in pipes])
    before, now = np.transpose(turns)
    return f"{np.median(now / before):.2f}"


def main() -> None:
    import everything

    parser = everything.parser(__doc__)
    parser.add_argument("--commit", default=RELEASE)
    options = parser.parse_args()
    print(f"Seed {options.seed}. Cells: the warm time over that at {options.commit}.\n")
    print_header("feature", "call", *(f"n = {n:,}" for n in options.sizes))
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit, "jaxeb"], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier := f"{folder}/earlier", filter="data")
        caches = os.environ.get("JAXEB_CACHE_DIR", folder)
        for interface in options.interfaces:
            for name in everything.offered(interface, options.only):
                pipes, workers = [], []
                for at, source in enumerate([earlier, str(CHECKOUT)]):
                    ours, theirs = context.Pipe()
                    (own := Path(folder, str(at))).mkdir(exist_ok=True)
                    settings = source, f"{caches}/{at}", interface, options.seed, own
                    workers.append(
                        context.Process(target=worker, args=(theirs, *settings), daemon=True)
                    )
                    workers[-1].start()
                    theirs.close()
                    pipes.append(ours)
                largest = everything.FEATURES[name].largest
                print_row(
                    name,
                    interface,
                    *(ratio(pipes, name, n) if n <= largest else "" for n in options.sizes),
                )
                for pipe, each in zip(pipes, workers, strict=True):
                    pipe.send("stop")
                    each.join()


if __name__ == "__main__":
    main()
