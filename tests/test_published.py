"""Figures from the papers, and global optima that were found independently."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxeb as eb

FOLDER = Path(__file__).parent / "cases"
CASES = {c["file"]: c for c in json.loads((FOLDER / "cases.json").read_text()) if "ebml" in c}
UNEQUAL = [1, 1, 1, 1, 100, 100]
# The estimator, x, g, z; the global components and objective; a local optimum and its objective.
AWKWARD = [
    (eb.sure, [-1, 1, 1, -1, 16, -18], UNEQUAL, None, [0.009804], 0.945157, [175.724], 1.309588),
    (eb.ebml, [-2, 0, -2, 0, -31, 39], UNEQUAL, None, [0.065929], 24.61389, [221.22], 25.97351),
    (eb.sure, [3, 0, 1, 1, 6, 3], 1, [1, 2, 5, 5, 10, 20], [0.65690, 0.043197], 0.652393,
     [0, 0.311641], 0.739013),
    (eb.ebml, [5, -1, 1, -9, 5, -4], 1, [1, 5, 5, 10, 10, 20], [8.01788, 0.219795], 18.021234,
     [23.5833, 0], 18.119837),
    (eb.sure, [-1, 1, -4, 4, -6, 6], 1, [1, 1, 2, 2, 3, 3], [0, 1.86194], 0.804084, None, None),
    (eb.ebml, [-1, 1, -4, 4, -6, 6], 1, [1, 1, 2, 2, 3, 3], [0, 2.91341], 15.562476, None, None),
]  # fmt: skip
# The table, fixed delta, the printed (mu, lam, delta), MGS there; the true mu, components and MGS.
ROWS = [
    ("bids", 0, (10.4810, 44.936, 0), 0.0208671, 13.4397, [45.0090, 0], 0.0208548),
    ("bids", 1, (10.8228, 0.759, 1), 0.0197919, 10.7697, [0.788527] * 2, 0.0197896),
    ("bids", None, (10.6709, 0.253, 3.569), 0.0194784, 10.6427, [0, 0.858278], 0.0192846),
    ("pressure", 0, (149.87, 125.94, 0), 32.0466, 150.091, [125.817, 0, 0], 32.0434),
    ("pressure", 1, (145.31, 0.253, 1), 42.6406, 146.611, [0.00319043] * 3, 32.4680),
    ("pressure", None, (145.82, 0.253, [0.152, 0]), 33.0858, 150.091, [125.817, 0, 0], 32.0434),
]


def paper_data(name):
    if name == "bids":
        bids = eb.datasets.bids_reconstructed()
        return eb.NormalData(bids.cost, var=0.792 / bids.bid**2), bids.bid**2
    patients = eb.datasets.blood_pressure()
    return eb.NormalData(patients.systolic_bp, var=42.993), patients[["age", "weight"]] ** 2


@pytest.mark.parametrize(("estimator", "x", "g", "z", "best", "least", "local", "higher"), AWKWARD)
def test_the_global_optimum_and_not_a_local_one(estimator, x, g, z, best, least, local, higher):
    data, terms = eb.NormalData(x, var=g), None if z is None else np.square(z)
    fit = estimator(data, terms)
    assert fit.convergence.converged
    np.testing.assert_allclose(fit.components, best, rtol=5e-5)
    value = fit.risk if estimator is eb.sure else -fit.log_likelihood
    assert value == pytest.approx(least, rel=1e-6)
    assert fit.on_boundary == (0 in best)
    if local is None:
        assert (fit.lam, fit.delta[0]) == (0, np.inf)
        return
    variance = data.se**2 + local[0] + (0 if z is None else local[1] * terms)
    weights = data.se**2 / variance**2 if estimator is eb.sure else 1 / variance
    criterion = eb.mgs if estimator is eb.sure else eb.marginal_log_likelihood
    there = criterion(data, np.average(x, weights=weights), components=local, variance_terms=terms)
    assert abs(there) == pytest.approx(higher, rel=1e-6)


@pytest.mark.parametrize("row", [2, 3])
def test_repeating_the_units_changes_no_optimum(row):
    estimator, x, g, z, best, *_ = AWKWARD[row]
    fit = estimator(eb.NormalData(np.tile(x, 500), var=g), np.tile(z, 500) ** 2)
    np.testing.assert_allclose(fit.components, best, rtol=5e-5)


@pytest.mark.parametrize(("name", "delta", "printed", "at_printed", "mu", "best", "least"), ROWS)
def test_the_papers_tables(name, delta, printed, at_printed, mu, best, least):
    data, terms = paper_data(name)
    assert eb.mgs(data, *printed, variance_terms=terms) == pytest.approx(at_printed, rel=5e-6)
    fit = eb.sure(data, terms, delta=delta)
    np.testing.assert_allclose([fit.mu, *fit.components, fit.risk], [mu, *best, least], rtol=5e-6)


@pytest.mark.parametrize(
    ("row", "lowest", "highest"),
    [(1, 0.0405, 0.0415), (3, 0.2535, 0.2545), (4, 7.035e-5, 7.045e-5)],
)
def test_the_papers_prediction_errors(row, lowest, highest):
    """Both the error and lam are printed rounded, so their intervals must overlap."""
    name, _, (mu, lam, delta), *_ = ROWS[row]
    data, terms = paper_data(name)
    spread = 1 + delta * pd.DataFrame(terms).sum(axis=1)
    most, least = (
        eb.wpe(data, eb.Posterior(eb.Normal(mu, var=(lam + rounding) * spread), data).mean)
        for rounding in (-5e-4, 5e-4)
    )
    assert least < highest
    assert most > lowest
    assert eb.wpe(data, data.estimate) == 0


def test_efron_and_morris():
    batters = eb.datasets.efron_morris()
    x, later = (45**0.5 * np.arcsin(2 * p - 1) for p in (batters.hits / 45, batters.later_average))
    data = eb.NormalData(x, se=1)
    rule = eb.james_stein(data)
    assert (rule.center, rule.factor) == pytest.approx((-3.3166, 0.20897), rel=3e-5)
    errors = [18 * eb.realised_loss(data, later, estimate) for estimate in (x, rule.estimate)]
    assert errors == pytest.approx([17.571, 4.999], abs=5e-4)


@pytest.mark.filterwarnings("ignore::jaxeb.JaxebWarning")
@pytest.mark.parametrize("file", CASES)
def test_awkward_inputs(file):
    table = pd.read_csv(FOLDER / file)
    data = eb.NormalData(table.estimate, se=table.se)
    for key, fit in ("ebml", eb.ebml(data)), ("sure_unweighted", eb.sure(data, loss="unweighted")):
        assert fit.convergence.converged
        assert fit.on_boundary == (CASES[file][key]["lam"] == 0)
        for name, value in CASES[file][key].items():
            rounding = 1e-12 * np.nanmedian(table.se) * (name == "mu")
            assert getattr(fit, name) == pytest.approx(value, rel=1e-6, abs=rounding)
        assert np.isfinite(fit.to_frame()[["posterior_mean", "posterior_sd"]]).all(axis=None)
