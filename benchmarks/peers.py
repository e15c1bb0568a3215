"""The peers that are written in R. They run with the `Rscript` that is on the path."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).with_suffix(".R")


def in_r(
    peer: str, *columns: np.ndarray, whole_process: bool = False, timeout: float | None = None
) -> tuple[float, float]:
    """The seconds and the log-likelihood, which are NaN if the peer is not installed."""
    with tempfile.TemporaryDirectory() as folder:
        np.concatenate(columns).tofile(path := Path(folder, "data"))
        words = ["Rscript", SCRIPT, peer, path, str(len(columns[0]))]
        words += [Path(folder, "out.csv")] * whole_process
        start = time.perf_counter()
        output = subprocess.check_output(words, text=True, timeout=timeout)
        if whole_process:
            return time.perf_counter() - start, np.nan
    warm, log_likelihood = (float(word.replace("NA", "nan")) for word in output.split()[-2:])
    return warm, log_likelihood
