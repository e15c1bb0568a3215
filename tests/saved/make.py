"""Writes a sample of each kind of fit in today's format. Samples that exist are never replaced."""

import functools
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxeb as eb
from jaxeb.results.saving import VERSION

rng = np.random.default_rng(0)
N = 80
terms = pd.DataFrame({"dose": rng.uniform(0, 2, N)}, index=[f"{i:03}" for i in range(N)])
truth, se = 2 * terms.dose + 3 * (rng.random(N) < 0.3), rng.uniform(0.5, 1.5, N)
normal = eb.NormalData(truth + se * rng.normal(size=N), se=se)
equal = eb.NormalData(normal.estimate, se=1.0)
units, age = np.repeat(np.arange(20), 4), pd.DataFrame({"age": rng.normal(size=N)})
y = age.age + rng.choice([-1.0, 2.0], 20)[units] + rng.normal(size=N)
panel, grid = eb.PanelData(y, unit=units, covariates=age), (np.linspace(-2, 3, 8), [0.5, 1.0, 2.0])
short = {"draws": 25, "warmup": 100, "chains": 2}


def two_normals(params):
    return eb.Mixture(jax.nn.softmax(params["logits"]), eb.Normal(params["means"], sd=1.0))


def line(params, x):
    return eb.Normal(params[0] + params[1] * x[:, 0], sd=jnp.exp(params[2]))


FITS = {
    "npmle": (eb.npmle, normal),
    "npmle_student": (eb.npmle, eb.StudentData(normal.estimate, se=se, df=5), 30),
    "npmle_poisson": (eb.npmle, eb.PoissonData(rng.poisson(truth), 1.0)),
    "npmle_binomial": (eb.npmle, eb.BinomialData(rng.binomial(9, truth / 8), 9)),
    "smooth_npmle": (eb.smooth_npmle, normal),
    "conditional_npmle": (eb.conditional_npmle, normal, terms),
    "sure": (eb.sure, normal, terms**2, 1.0, terms),
    "ebml": (eb.ebml, normal),
    "reml": (functools.partial(eb.ebml, restricted=True), normal),
    "ebmm": (eb.ebmm, normal),
    "oracle": (eb.oracle, normal, truth),
    "point_normal": (eb.point_normal, normal),
    "point_laplace": (eb.point_laplace, normal, 0),
    "unimodal_normal": (eb.unimodal, normal, 2),
    "unimodal_uniform": (eb.unimodal, normal, 2, "uniform"),
    "log_spline": (eb.log_spline, normal, 30),
    "trained": (
        eb.train,
        two_normals,
        {"logits": np.zeros(2), "means": np.array([0.0, 4.0])},
        normal,
    ),
    "trained_with_covariates": (
        functools.partial(eb.train, covariates=terms),
        line,
        (0.0,) * 3,
        normal,
    ),
    "panel_independent": (eb.panel_npmle, panel, "independent", grid),
    "panel_joint": (eb.panel_npmle, panel, "joint", grid),
    "bayes_normal": (functools.partial(eb.bayes.normal, mean_terms=terms, **short), normal),
    "bayes_dirichlet": (functools.partial(eb.bayes.dirichlet, **short), normal, 8),
    "bayes_panel": (functools.partial(eb.bayes.panel, **short), panel, "independent", grid),
    "james_stein": (eb.james_stein, equal),
    "kernel_rule": (eb.kernel_rule, equal),
    "monotone_rule": (eb.monotone_rule, equal),
}

if __name__ == "__main__":
    warnings.simplefilter(
        "ignore", eb.JaxebWarning
    )  # the chains are short, to keep the files small
    folder = Path(__file__).parent / str(VERSION)
    folder.mkdir(exist_ok=True)
    for name, (estimator, *arguments) in FITS.items():
        if not (path := folder / f"{name}.jaxeb").exists():
            estimator(*arguments).save(path)
