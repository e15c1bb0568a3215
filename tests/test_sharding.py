import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxeb as eb

SCRIPT, N = str(Path(__file__).with_name("sharded_fits.py")), 8000


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    """The units are sorted, and the first quarter is missing, so no shard is like the whole."""
    rng = np.random.default_rng(0)
    se, terms = rng.uniform(1, 1.5, N), rng.uniform(0, 1, (N, 1))
    x = np.sort(rng.choice([-1.0, 2.0], N) + se * rng.normal(size=N)) + 1e3
    x[: N // 4] = np.nan
    data = eb.NormalData(x, se=se)
    with pytest.warns(eb.JaxebWarning):
        fits = {
            "npmle": eb.npmle(data),
            "sure": eb.sure(data),
            "ebml": eb.ebml(data, mean_terms=terms),
        }
    found = {"x": x, "se": se, "terms": terms, "npmle sd": fits["npmle"].posterior().sd}
    for name, fit in fits.items():
        found |= {name: fit.estimate, f"{name} log_likelihood": fit.log_likelihood}
    found |= {f"{name} upper": fits[name].interval()[1] for name in fits}
    found |= {"sure risk": fits["sure"].sure(), "sure svalue": fits["sure"].svalue()}
    np.savez(path := tmp_path_factory.mktemp("sharding") / "expected.npz", **found)
    return path


def run_together(expected, *commands):
    start = [sys.executable, SCRIPT, expected]
    runs = [subprocess.Popen(start + each, stderr=subprocess.PIPE, text=True) for each in commands]
    try:
        for run in runs:
            errors = run.communicate(timeout=400)[1]
            assert run.returncode == 0, errors
    finally:
        for run in runs:
            run.kill()


def test_four_devices_give_one_devices_answers(one_device):
    run_together(one_device, ["4"])


def test_two_processes_with_half_the_data_each(one_device):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    run_together(one_device, ["1", port, "0"], ["1", port, "1"])
