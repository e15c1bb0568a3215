"""`unimodal` and its whole table, intervals included, beside R's `ashr::ash`. Both are warm."""

import argparse
import itertools

import numpy as np
from designs import print_header, print_row, seconds, simulate
from peers import in_r

import jaxeb as eb


def ours(x: np.ndarray, se: np.ndarray, components: str) -> tuple[float, float, float]:
    fits: list[eb.Fit] = []
    fitting = seconds(lambda: fits.append(eb.unimodal(eb.NormalData(x, se=se), 0.0, components)))
    return fitting, fitting + seconds(fits[0].to_frame), fits[0].log_likelihood


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--priors", nargs="+", default=["sparse", "t3"])
    options = parser.parse_args()
    print_header(
        "prior",
        "components",
        "ash, s",
        "fit, s",
        "with table, s",
        "speed-up",
        "nats above ash",
        "first call, s",
    )
    for prior, components in itertools.product(options.priors, ("normal", "uniform")):
        x, se = simulate(prior, "unequal", options.size, seed=13)
        first, *warm = (ours(x, se, components) for _ in range(4))
        fit, total, value = np.median(warm, axis=0)
        peer, peer_value = in_r(f"ash_{components}", x, se)
        figures = peer, fit, total, peer / total, value - peer_value, first[1]
        print_row(prior, components, *(f"{each:.2f}" for each in figures))


if __name__ == "__main__":
    main()
