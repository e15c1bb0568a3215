"""The rules beside the NPMLE: needles in haystacks, and the time for a million units."""

import functools
import itertools

import numpy as np
from designs import print_header, print_row, seconds, simulate, warm_seconds

import jaxeb as eb

ESTIMATORS = (eb.npmle, eb.monotone_rule, eb.kernel_rule, eb.james_stein)
NAMES = [estimator.__name__ for estimator in ESTIMATORS]
RUNS, UNITS = 200, 1000


def errors() -> None:
    rng = np.random.default_rng(0)
    print_header("needles", "height", *NAMES)
    for needles, height in itertools.product((5, 50, 500), (3, 4, 5, 7)):
        truth = height * (np.arange(UNITS) < needles)
        sets = [eb.NormalData(truth + rng.normal(size=UNITS), se=1) for _ in range(RUNS)]
        losses = [
            [np.sum((fit(data).estimate - truth) ** 2) for data in sets] for fit in ESTIMATORS
        ]
        cells = (f"{np.mean(each):.1f} ± {np.std(each) / RUNS**0.5:.1f}" for each in losses)
        print_row(needles, height, *cells)


def times() -> None:
    print_header("n", "prior", *(f"{name}, ms" for name in NAMES))
    for n, prior in itertools.product((1_000, 1_000_000), ("normal", "sparse", "t3")):
        data = eb.NormalData(simulate(prior, "equal", n, seed=11)[0], se=1)
        calls = [functools.partial(estimator, data) for estimator in ESTIMATORS]
        cells = ((seconds(call), warm_seconds(call, 0.3)) for call in calls)
        print_row(f"{n:,}", prior, *(f"{warm * 1e3:,.1f} ({first:.1f} s)" for first, warm in cells))


if __name__ == "__main__":
    times()
    print()
    errors()
