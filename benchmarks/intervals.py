"""The coverage of 95% intervals, and their length over that of the true prior's."""

import argparse
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from designs import print_header, print_row, simulate_panel
from scipy import stats

import jaxeb as eb

Generator = np.random.Generator
Draw = Callable[[Generator, int], tuple[eb.Data, np.ndarray, Any]]


def normal_design(prior: Any, errors: Callable[[Generator, int], Any]) -> Draw:
    def draw(rng: Generator, n: int) -> tuple[eb.Data, np.ndarray, Any]:
        truth, se = prior.quantile(rng.random(n)), errors(rng, n)
        return eb.NormalData(truth + se * rng.normal(size=n), se=se), truth, prior

    return draw


def counts(
    effects: Callable[[Generator, int], np.ndarray], low: float, high: float, binomial: bool
) -> Draw:
    def draw(rng: Generator, n: int) -> tuple[eb.Data, np.ndarray, Any]:
        truth, size = effects(rng, n), np.exp(rng.uniform(np.log(low), np.log(high), n))
        if binomial:
            return eb.BinomialData(rng.binomial(size.astype(int), truth), size // 1), truth, None
        return eb.PoissonData(rng.poisson(size * truth), size), truth, None

    return draw


def student(rng: Generator, n: int) -> tuple[eb.Data, np.ndarray, Any]:
    truth = rng.normal(size=n)
    return eb.StudentData(truth + rng.standard_t(5, n), se=1.0, df=5), truth, None


def panel(kind: str, rng: Generator, n: int) -> tuple[eb.Data, np.ndarray, Any]:
    y, unit, x, means = simulate_panel(rng, kind, n)
    return eb.PanelData(y, unit, x + 1), means - np.sum([0.5, 1.0, -0.5]), None


def ones(rng: Generator, n: int) -> float:
    return 1.0


def neighbourhoods(rng: Generator, n: int) -> np.ndarray:
    """A log-normal with the mean and sd of the logs of Chetty and Hendren's standard errors."""
    return rng.lognormal(-1.03, 0.735, n)


def sparse(null: float) -> eb.Mixture:
    return eb.Mixture([null, 1 - null], eb.Normal(0.0, sd=[0.0, 3.0]))


_SCALES = np.geomspace(0.2, 200, 32)
T3 = eb.Mixture(
    stats.gamma.pdf(_SCALES**-2, 1.5, scale=1 / 1.5) / _SCALES**2, eb.Normal(0.0, sd=_SCALES)
)
DESIGNS: dict[str, Draw] = {
    "normal": normal_design(eb.Normal(0, sd=1), ones),
    "weak": normal_design(eb.Normal(0, sd=0.3), ones),
    "t3": normal_design(T3, lambda rng, n: rng.uniform(0.5, 2, n)),
    "neighbourhoods": normal_design(eb.Normal(0, sd=0.12), neighbourhoods),
    "sparse": normal_design(sparse(0.9), ones),
    "half-null": normal_design(sparse(0.5), ones),
    "few-precise": normal_design(
        eb.Normal(0, sd=1), lambda rng, n: np.where(np.arange(n) < 5, 0.01, 1.0)
    ),
    "any-precision": normal_design(sparse(0.3), lambda rng, n: 10 ** rng.uniform(-3, 1, n)),
    "wide": normal_design(eb.Normal(0, sd=30), ones),
    "batting": counts(lambda rng, n: rng.beta(80, 220, n), 20, 600, binomial=True),
    "few-trials": counts(lambda rng, n: rng.beta(0.5, 1.5, n), 2, 30, binomial=True),
    "rates": counts(lambda rng, n: rng.gamma(3, 1, n), 0.5, 5, binomial=False),
    "claims": counts(lambda rng, n: rng.gamma(2, 0.1, n), 1, 1, binomial=False),
    "zero-inflated": counts(
        lambda rng, n: rng.gamma(3, 1, n) * (rng.random(n) < 0.7), 0.5, 5, binomial=False
    ),
    "student": student,
    "toy-panel": functools.partial(panel, "toy"),
    "smooth-panel": functools.partial(panel, "smooth"),
}


def measure(estimator: Any, draw: Draw, n: int, runs: int, seed: int) -> str:
    rng, covered, lengths = np.random.default_rng(seed), [], []
    for _ in range(runs):
        data, truth, prior = draw(rng, n)
        lower, upper = estimator(data).interval(0.95)
        covered.append(np.mean((lower <= truth) & (truth <= upper)))
        if prior is not None:
            best = np.diff(eb.Posterior(prior, data).quantile([0.025, 0.975]), axis=0)
            lengths.append([np.mean(upper - lower), best.mean()])
    text = f"{100 * np.mean(covered):.1f} ± {100 * np.std(covered) / runs**0.5:.1f}"
    return text + (f"; {np.divide(*np.mean(lengths, axis=0)):.2f}" if lengths else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", nargs="+", default=["npmle"])
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS)[:-2])
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 600, 10_000])
    parser.add_argument("--runs", type=int, nargs="+", default=[100, 30, 4])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("once")
    print_header("fit", "design", *(f"n = {n:,}" for n in options.sizes))
    for name in options.fits:
        for design in options.designs:
            cells = (
                measure(getattr(eb, name), DESIGNS[design], n, runs, options.seed)
                for n, runs in zip(options.sizes, options.runs, strict=True)
            )
            print_row(name, design, *cells)


if __name__ == "__main__":
    main()
