"""Every public estimator and summary, as a function of plain arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxeb as eb

ROWS_PER_UNIT, COLUMNS = 5, np.linspace(-8, 8, 30)


class Table(NamedTuple):
    x: Any
    se: Any
    z: Any
    truth: Any
    hits: Any
    trials: Any
    y: Any
    equal: Any


def simulate(rng: np.random.Generator, n: int) -> Table:
    """Effects from a random mixture of three normals, with a covariate in their variance."""
    z, se = rng.normal(size=n), rng.uniform(0.5, 2, n)
    part = rng.choice(3, n, p=rng.dirichlet([3, 3, 3]))
    spread = rng.uniform(0.2, 1.2, 3)[part] * np.sqrt(1 + z**2 / 4)
    truth = rng.uniform(-2, 2, 3)[part] + spread * rng.normal(size=n)
    trials = rng.integers(5, 200, n).astype(float)
    hits = rng.binomial(trials.astype(int), 1 / (1 + np.exp(1 - truth / 3))).astype(float)
    y = truth[_units(n)] + z + se[_units(n)] * rng.normal(size=n)
    x, equal = truth + se * rng.normal(size=n), truth + rng.normal(size=n)
    return Table(x, se, z, truth, hits, trials, y, equal)


def _units(n: int) -> np.ndarray:
    return np.arange(n) // ROWS_PER_UNIT


def normal(t: Table) -> Any:
    return eb.NormalData(t.x, se=t.se)


def _equal(t: Table) -> Any:
    return eb.NormalData(t.equal, se=1.0)


def _panel(t: Table) -> Any:
    return eb.PanelData(t.y - t.z, unit=_units(len(t.y)))


def _matrix(t: Table) -> Any:
    return -0.5 * ((t.x[:, None] - COLUMNS) / t.se[:, None]) ** 2


def _line(params: Any, z: Any) -> Any:
    import jax.numpy as jnp

    return eb.Normal(params[0], sd=jnp.exp(params[1] + params[2] * z**2))


class Feature(NamedTuple):
    """`call` takes a table or, for a summary, the NPMLE's fit. `peer` is a name in peers.R."""

    call: Callable[[Any], Any]
    traced: bool = False
    options: str | None = None
    peer: str | None = None
    largest: int = 10**9


NORMAL, EQUAL = "--estimate x --se se --method", "--estimate equal --se 1 --method"
ESTIMATORS = {
    "npmle": Feature(lambda t: eb.npmle(normal(t)), True, f"{NORMAL} npmle", "mixsqp"),
    "npmle, 300 points": Feature(lambda t: eb.npmle(normal(t), 300), True, None, "mixsqp"),
    "npmle, interior point": Feature(
        lambda t: eb.npmle(normal(t), 300, method="interior_point"), False, None, "mixsqp", 10**4
    ),
    "npmle, binomial": Feature(
        lambda t: eb.npmle(eb.BinomialData(t.hits, t.trials)),
        options="--successes hits --trials trials",
    ),
    "npmle, Poisson": Feature(lambda t: eb.npmle(eb.PoissonData(t.hits, t.trials))),
    "npmle, Student": Feature(lambda t: eb.npmle(eb.StudentData(t.x, se=t.se, df=8))),
    "solve_mixture": Feature(lambda t: eb.solve_mixture(_matrix(t), True), True, None, "columns"),
    "smooth_npmle": Feature(lambda t: eb.smooth_npmle(normal(t)), False, f"{NORMAL} smooth_npmle"),
    "conditional_npmle": Feature(
        lambda t: eb.conditional_npmle(normal(t), t.z),
        options=f"{NORMAL} conditional_npmle --covariates z",
    ),
    "sure": Feature(lambda t: eb.sure(normal(t)), True, f"{NORMAL} sure", "weighted"),
    "ebml": Feature(lambda t: eb.ebml(normal(t)), True, f"{NORMAL} ebml", "likelihood"),
    "ebml, REML": Feature(lambda t: eb.ebml(normal(t), restricted=True), peer="metafor"),
    "ebmm": Feature(lambda t: eb.ebmm(normal(t)), True, f"{NORMAL} ebmm"),
    "oracle": Feature(lambda t: eb.oracle(normal(t), t.truth), True),
    "robust_interval": Feature(lambda t: eb.robust_interval(normal(t)).upper),
    "point_normal": Feature(
        lambda t: eb.point_normal(normal(t), 0), False, f"{NORMAL} point_normal --center 0", "pn"
    ),
    "point_normal, q-values": Feature(lambda t: eb.point_normal(normal(t), 0).qvalue()),
    "point_laplace": Feature(lambda t: eb.point_laplace(normal(t), 0), peer="pl"),
    "unimodal": Feature(
        lambda t: eb.unimodal(normal(t), 0), False, f"{NORMAL} unimodal --center 0", "ash"
    ),
    "log_spline": Feature(lambda t: eb.log_spline(_equal(t)), peer="deconv"),
    "train": Feature(lambda t: eb.train(_line, np.zeros(3), normal(t), covariates=t.z)),
    "james_stein": Feature(lambda t: eb.james_stein(normal(t)), True, f"{NORMAL} james_stein"),
    "kernel_rule": Feature(lambda t: eb.kernel_rule(_equal(t)), True, f"{EQUAL} kernel_rule"),
    "monotone_rule": Feature(lambda t: eb.monotone_rule(_equal(t)), True, f"{EQUAL} monotone_rule"),
    "panel_npmle": Feature(lambda t: eb.panel_npmle(_panel(t)), True, "--y y --unit unit"),
    "bayes.normal": Feature(lambda t: eb.bayes.normal(normal(t)), largest=10**4),
    "bayes.dirichlet": Feature(lambda t: eb.bayes.dirichlet(normal(t)), largest=200),
    "bayes.panel": Feature(lambda t: eb.bayes.panel(_panel(t)), largest=200),
    "compare": Feature(lambda t: eb.compare(normal(t), {"NPMLE": eb.npmle}).to_numpy()),
}
SUMMARIES = {
    "posterior mean": Feature(lambda fit: fit.posterior().mean, True),
    "posterior sd": Feature(lambda fit: fit.posterior().sd, True),
    "posterior cdf": Feature(lambda fit: fit.posterior().cdf(1.0), True),
    "two quantiles": Feature(lambda fit: fit.posterior().quantile([0.025, 0.975]), True),
    "posterior lfsr": Feature(lambda fit: fit.posterior().lfsr(), True),
    "ten draws": Feature(lambda fit: fit.posterior().sample(0, 10), True),
    "interval": Feature(lambda fit: fit.interval(), True),
    "svalue": Feature(lambda fit: fit.svalue()),
    "to_frame": Feature(lambda fit: fit.to_frame().to_numpy()),
    "select": Feature(lambda fit: fit.select(0.1)),
    "ranks": Feature(lambda fit: fit.ranks(draws=100).to_numpy()),
    "dependence": Feature(lambda fit: fit.dependence()),
    "Stein's estimate": Feature(lambda fit: fit.sure()),
}
