"""First calls with nothing compiled, as multiples of `import jax`. Each is a new process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from designs import print_header, print_row

ELEVEN = np.geomspace(40, 100_000, 11).round().astype(int)
SCRIPT = """
import sys, time
start = time.perf_counter()
import jax
with_jax = time.perf_counter() - start
from designs import simulate
programs = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: programs.extend([event] * ("backend_compile" in event))
)
call, prior, *sizes = sys.argv[1:]
inputs = [simulate(prior, "unequal", int(n), seed=int(n)) for n in sizes]
start = time.perf_counter()
import jaxeb as eb
for x, se in inputs:
    data = eb.NormalData(x, se=se)
    eval(call)
print(with_jax, time.perf_counter() - start, len(programs))
"""
CALLS = {
    "npmle": "eb.npmle(data).estimate",
    "sure": "eb.sure(data).estimate",
    "npmle and its table": "eb.npmle(data).to_frame()",
}


def cell(call: str, prior: str, sizes: list[int], cache: str) -> str:
    command = [sys.executable, "-c", SCRIPT, call, prior, *map(str, sizes)]
    environment = os.environ | {"JAXEB_CACHE_DIR": cache}
    printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
    with_jax, taken, programs = map(float, printed.split())
    return f"{taken / with_jax:.1f}× ({taken:.1f} s, {programs:.0f})"


def main() -> None:
    print("Cells: the multiple of `import jax` (the time, and the programs compiled).\n")
    print_header("call", "prior", "200", "20,000", "100,000", "eleven sizes", "the same, again")
    for name, call in CALLS.items():
        for prior in ("normal", "sparse", "t3") if name == "npmle" else ("normal",):
            cells = []
            for sizes in [200], [20_000], [100_000], ELEVEN.tolist():
                with tempfile.TemporaryDirectory() as cache:
                    runs = 1 + (len(sizes) > 1)
                    cells += [cell(call, prior, sizes, cache) for _ in range(runs)]
            print_row(name, prior, *cells)


if __name__ == "__main__":
    main()
