"""Awkward inputs, against maxima from an independent solver that was certified to 1e-4."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxeb as eb

FOLDER = Path(__file__).parent / "cases"
CASES = {case["file"][:-4]: case for case in json.loads((FOLDER / "cases.json").read_text())}
WARNINGS = {
    "n1": "one unit cannot inform a prior",
    "n2": "so few units",
    "se_inf": "no information in 3 of 100 units.*rows 0, 1, 2$",
    "estimate_nan": "no information in 3 of 100 units.*rows 0, 1, 2$",
    "binom_one_trial": "only the prior's mean is identified",
}
ERRORS = {
    "se_zero": "se must be positive: see rows 0, 1, 2$",
    "se_negative": "se must be positive: see rows 0, 1, 2$",
    "estimate_inf": "estimate must be finite: see row 0$",
    "empty": "no observations",
    "L_zero_row": "positive likelihood.*see row 0$",
    "pois_invalid": "counts must be whole.*rows 0, 1; exposure must.*row 2$",
    "binom_invalid": "successes must be at most trials: see row 0$",
}


def read(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def fit_case(name):
    table, family = read(name), CASES[name]["family"]
    if family == "matrix":
        return eb.solve_mixture(table)
    if family == "normal":
        data = eb.NormalData(table.estimate, se=table.se)
    elif family == "poisson":
        data = eb.PoissonData(table["count"], exposure=table.exposure)
    else:
        data = eb.BinomialData(table.successes, trials=table.trials)
    if name not in WARNINGS:
        return eb.npmle(data)
    with pytest.warns(eb.JaxebWarning, match=WARNINGS[name]) as record:
        fit = eb.npmle(data)
    assert len(record) == 1
    return fit


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["expect"] == "value"])
def test_reaches_the_maximum(name):
    fit = fit_case(name)
    assert fit.convergence.converged
    assert fit.log_likelihood == pytest.approx(CASES[name]["log_likelihood"], abs=1e-4)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["expect"] == "error"])
def test_refused_with_the_rows_named(name):
    with pytest.raises(ValueError, match=ERRORS[name]):
        fit_case(name)


@pytest.mark.parametrize(
    ("name", "shift", "scale"),
    [("units_tiny", 0, 1e-8), ("units_small", 0, 1e-3), ("offset_1e9", 1e9, 1)],
)
def test_units_move_the_answer_by_just_that(name, shift, scale):
    base, moved = fit_case("baseline").posterior(), fit_case(name).posterior()
    np.testing.assert_allclose((moved.mean - shift) / scale, base.mean, atol=1e-6)
    np.testing.assert_allclose(moved.sd / scale, base.sd, atol=1e-6)


@pytest.mark.parametrize("outlier", [1e4, -1e8, 1e12])
def test_an_outlier_keeps_its_own_atom_and_disturbs_no_other(outlier):
    table = read("baseline")
    fit = eb.npmle(eb.NormalData(np.r_[outlier, table.estimate[1:]], se=table.se))
    without = eb.npmle(eb.NormalData(table.estimate[1:], se=table.se[1:]))
    assert fit.estimate[0] == pytest.approx(outlier, abs=1e-3)
    np.testing.assert_allclose(fit.estimate[1:], without.estimate, atol=1e-7)


@pytest.mark.parametrize("name", ["se_sentinel", "se_inf", "estimate_nan"])
def test_units_without_information_get_the_prior(name):
    fit, table = fit_case(name), read(name)[3:]
    without = eb.npmle(eb.NormalData(table.estimate, se=table.se))
    np.testing.assert_allclose(fit.estimate[:3], fit.prior.mean, atol=1e-9)
    np.testing.assert_allclose(fit.posterior().sd[:3], fit.prior.sd, atol=1e-9)
    np.testing.assert_allclose(fit.estimate[3:], without.estimate, atol=1e-7)


@pytest.mark.parametrize(("name", "atom"), [("identical", 2.5), ("n1", 1.7), ("pois_all_zero", 0)])
def test_point_masses_are_exact(name, atom):
    fit = fit_case(name)
    assert (fit.prior.atoms.tolist(), fit.prior.weights.tolist()) == ([atom], [1])
    assert np.all(fit.posterior().sd == 0)


def test_atoms_reach_the_edges_of_the_support():
    atoms = fit_case("binom_edges").prior.atoms
    assert (atoms[0], atoms[-1]) == (0, 1)


def test_matrix_weights():
    base = fit_case("L_base").weights
    np.testing.assert_allclose(fit_case("L_row_scales").weights, base, atol=1e-9)
    assert fit_case("L_one_column").weights.tolist() == [1]
    zero_column = np.flatnonzero(read("L_zero_column").max() == 0)
    assert fit_case("L_zero_column").weights[zero_column].tolist() == [0]
