"""The share of false claims among those selected at a nominal 10%, and the number selected."""

import argparse
import functools

import numpy as np
from designs import print_header, print_row
from intervals import DESIGNS, normal_design, ones

import jaxeb as eb

FITS = {
    "point_normal": eb.point_normal,
    "point_laplace": eb.point_laplace,
    "unimodal": eb.unimodal,
    "unimodal, uniform, centre 0": functools.partial(eb.unimodal, center=0, components="uniform"),
    "npmle": eb.npmle,
    "ebml": eb.ebml,
}
TRUTHS = {name: DESIGNS[name] for name in ("sparse", "half-null", "t3", "weak")}
TRUTHS["all-null"] = normal_design(eb.Normal(0, sd=0), ones)
NOMINAL = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    parser.add_argument("--size", type=int, default=600)
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    print_header("fit", *TRUTHS)
    for name in options.fits:
        cells = []
        for draw in TRUTHS.values():
            rng, results = np.random.default_rng(1), []
            for _ in range(options.runs):
                data, truth, _ = draw(rng, options.size)
                fit = FITS[name](data)
                chosen = fit.svalue() <= NOMINAL
                # An effect of exactly 0 has neither sign.
                wrong = (fit.estimate * truth <= 0)[chosen]
                results.append([wrong.sum() / max(1, len(wrong)), len(wrong)])
            (rate, count), error = np.mean(results, axis=0), np.std(results, axis=0)[0]
            cells.append(f"{100 * rate:.1f} ± {100 * error / options.runs**0.5:.1f} of {count:.0f}")
        print_row(name, *cells)


if __name__ == "__main__":
    main()
