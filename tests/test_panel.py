"""Panels, against the density of their raw rows in SciPy."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import jaxeb as eb

FOLDER = Path(__file__).parent / "cases"
CASES = [c for c in json.loads((FOLDER / "cases.json").read_text()) if c["family"] == "panel"]
GRID = np.linspace(-3, 3, 25), np.geomspace(0.1, 8, 12)
COEF = np.array([1.0, -0.5])


def simulate(seed, n=60, rows=(1, 9)):
    """The talk's toy prior, with precisions and two covariates."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(n), rng.integers(*rows, n))
    means, variances = rng.choice([-0.5, 1, 3], n), rng.choice([0.5, 2, 4], n)
    x, precision = rng.normal(size=(len(unit), 2)), rng.uniform(0.5, 2, len(unit))
    noise = np.sqrt(variances[unit] / precision) * rng.normal(size=len(unit))
    return means[unit] + x @ COEF + noise, unit, x, precision


def log_likelihoods(y, unit, precision, atoms):
    """Units by atoms."""
    rows = stats.norm.logpdf(
        y[:, None], atoms["mean"], np.sqrt(atoms["variance"] / precision[:, None])
    )
    return pd.DataFrame(rows).groupby(unit).sum().to_numpy()


@pytest.fixture(scope="module", params=["independent", "joint"])
def fitted(request):
    y, unit, x, precision = rows = simulate(0)
    fit = eb.panel_npmle(eb.PanelData(*rows), request.param, GRID)
    logs = log_likelihoods(y - x @ fit.coef, unit, precision, fit.prior.atoms)
    marginal = special.logsumexp(logs, axis=1, b=fit.prior.weights)
    return request.param, fit, marginal, np.exp(logs - marginal[:, None])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_reference_maxima(case, recwarn):
    table = pd.read_csv(FOLDER / case["file"])
    fit = eb.panel_npmle(eb.PanelData(table.value, table.unit), "joint", GRID)
    assert fit.convergence.status == eb.Status.CONVERGED
    assert fit.log_likelihood == pytest.approx(case["joint_log_likelihood"], abs=1e-6)
    assert ["do not vary" in str(w.message) for w in recwarn] == [True] * (
        "constant" in case["file"]
    )


@pytest.mark.parametrize("default_grid", [False, True])
def test_a_large_offset(default_grid):
    tables = [pd.read_csv(FOLDER / f"panel_{name}.csv") for name in ("base", "offset")]
    base, moved = (
        eb.panel_npmle(
            eb.PanelData(t.value, t.unit),
            "joint",
            None if default_grid else (GRID[0] + shift, GRID[1]),
        )
        for t, shift in zip(tables, (0, 1e9), strict=True)
    )
    assert moved.log_likelihood == pytest.approx(base.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(moved.estimate - 1e9, base.estimate, atol=1e-4)


def test_the_optimality_conditions_hold_on_the_raw_rows(fitted):
    prior, fit, marginal, ratios = fitted
    assert fit.convergence.status == eb.Status.STATIONARY
    assert fit.log_likelihood == pytest.approx(marginal.sum())
    slopes = ratios.mean(axis=0).reshape(fit.prior.table.shape)
    if prior == "independent":
        means, variances = fit.prior["mean"].weights, fit.prior["variance"].weights
        np.testing.assert_allclose(fit.prior.table, np.outer(variances, means), atol=1e-15)
        slopes = np.r_[variances @ slopes, slopes @ means]
    assert 60 * np.log(slopes.max()) <= fit.convergence.gap + 1e-9 <= 1e-3


def test_posteriors_and_the_next_row(fitted):
    _, fit, _, ratios = fitted
    weights, atoms, table = ratios * fit.prior.weights, fit.prior.atoms, fit.to_frame()
    for name, column in ("mean", "posterior_mean"), ("variance", "variance_posterior_mean"):
        np.testing.assert_allclose(table[column], weights @ atoms[name])
        np.testing.assert_allclose(
            fit.posterior()[name].cdf(1.1), weights @ (atoms[name] <= 1.1), atol=1e-12
        )
    following = fit.predictive(covariates=np.ones((60, 2)), precision=2)
    rows = stats.norm(atoms["mean"] + fit.coef.sum(), np.sqrt(atoms["variance"] / 2))
    np.testing.assert_allclose(following.mean, weights @ rows.mean())
    np.testing.assert_allclose(following.sd**2, weights @ rows.moment(2) - following.mean**2)
    np.testing.assert_allclose(
        (weights * rows.cdf(following.quantile(0.9)[:, None])).sum(axis=1), 0.9
    )
    assert stats.kstest(following.cdf(following.sample(0, 50)).ravel(), "uniform").pvalue > 0.01
    with pytest.raises(ValueError, match="need precision="):
        fit.predictive(covariates=np.ones((60, 2)))


def test_the_bayes_rule_depends_on_the_sample_mean_and_variance(fitted):
    fit, y = fitted[1], np.array([0.2, 2.0, 1.1, -1.0])
    logs = log_likelihoods(y, np.zeros(4), np.ones(4), fit.prior.atoms)[0]
    weights = np.exp(logs) * fit.prior.weights
    rule = fit.bayes_rule([[y.mean()], [9]], [1, y.var(ddof=1), 3], count=4)
    for name, values in rule.items():
        assert values.shape == (2, 3)
        assert values[0, 1] == pytest.approx(np.average(fit.prior.atoms[name], weights=weights))


def test_the_profile_and_its_intervals(fitted):
    prior, fit, *_ = fitted
    y, unit, x, precision = simulate(0)
    point = fit.coef + 2 * fit.coef_se
    refit = eb.panel_npmle(eb.PanelData(y - x @ point, unit, precision=precision), prior, GRID)
    assert fit.profile(point) == pytest.approx(refit.log_likelihood, abs=1e-3)
    lower, upper = fit.coef_interval(0.9, widen=False)
    others = fit.coef[1] + fit.coef_se[1] * np.linspace(-1, 1, 21)
    falls = fit.log_likelihood - fit.profile(
        [[[end, b] for b in others] for end in (lower[0], upper[0])]
    )
    np.testing.assert_allclose(2 * falls.min(axis=1), stats.chi2.ppf(0.9, 1), atol=0.02)
    wide_lower, wide_upper = fit.coef_interval(0.9)
    assert (wide_lower <= lower).all()
    assert (wide_upper >= upper).all()


def test_coefficients_are_recovered_with_honest_errors():
    fits = [
        eb.panel_npmle(eb.PanelData(*simulate(s, rows=(3, 9))), "joint", GRID) for s in range(60)
    ]
    errors = np.array([(fit.coef - COEF) / fit.coef_se for fit in fits])
    assert all(fit.convergence.converged for fit in fits)
    assert max(np.count_nonzero(fit.prior.weights) for fit in fits) <= 60
    assert abs(errors.mean()) < 0.3
    assert 0.75 < errors.std() < 1.15


def test_the_toy_prior_is_recovered():
    y, unit, x, precision = simulate(1, n=1000, rows=(10, 20))
    fit = eb.panel_npmle(eb.PanelData(y - x @ COEF, unit, precision=precision))
    assert fit.convergence.converged
    for name, between, atoms in (
        ("mean", [0.25, 2], [-0.5, 1, 3]),
        ("variance", [1, 2.8], [0.5, 2, 4]),
    ):
        np.testing.assert_allclose(fit.prior[name].cdf(between), [1 / 3, 2 / 3], atol=0.06)
        points, weights = fit.prior[name].atoms, fit.prior[name].weights
        third = np.searchsorted(between, points)
        centres = np.bincount(third, weights * points) / np.bincount(third, weights)
        np.testing.assert_allclose(centres, atoms, rtol=0.1)


def test_rows_in_any_order_with_any_labels_and_gaps():
    y, unit, x, precision = simulate(2)
    clean = eb.panel_npmle(eb.PanelData(y, unit, x, precision), "joint", GRID).to_frame()
    rows = pd.DataFrame(
        {"y": y, "id": [f"u{i}" for i in unit], "a": x[:, 0], "b": x[:, 1], "w": precision}
    )
    gaps = pd.DataFrame(
        {
            "y": [np.nan, 1, 1],
            "id": ["none", "u0", "u1"],
            "a": [0, np.nan, 0],
            "b": 0,
            "w": [1, 1, 0],
        }
    )
    rows = pd.concat([rows, gaps]).sample(frac=1, random_state=0)
    for frame in rows, pl.from_dict(rows.to_dict("list")):
        panel = eb.PanelData(frame["y"], frame["id"], frame[["a", "b"]], frame["w"])
        with pytest.warns(eb.JaxebWarning, match=r"no information in 3 of .* 1 unit") as record:
            fit = eb.panel_npmle(panel, "joint", GRID)
        table = fit.to_frame()
        assert len(record) == 1
        assert "coef[b]" in repr(fit)
        assert list(table.index) == list(rows.id.unique())
        assert table.posterior_mean["none"] == pytest.approx(fit.prior["mean"].mean)
        np.testing.assert_allclose(table.loc[[f"u{i}" for i in range(60)]], clean, atol=1e-5)


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1e-3), (0, 1e8)])
def test_default_grids_follow_the_units_of_y_and_of_the_covariates(shift, scale):
    y, unit, x, precision = simulate(3, rows=(4, 9))
    base = eb.panel_npmle(eb.PanelData(y, unit, x, precision), "joint")
    fit = eb.panel_npmle(eb.PanelData(scale * y, unit, x + shift, precision), "joint")
    np.testing.assert_allclose(
        [fit.coef, fit.coef_se], scale * np.array([base.coef, base.coef_se]), 1e-4
    )
    assert fit.log_likelihood + len(y) * np.log(scale) == pytest.approx(base.log_likelihood)


def test_an_outlying_unit_and_a_very_long_one_are_left_where_they_are():
    y, unit, x, _ = simulate(4, rows=(3, 9))
    long = 1.7 + np.random.default_rng(0).normal(size=20_000)
    panel = eb.PanelData([*(y - x @ COEF), 1e5, 1e5 + 1, *long], [*unit, 60, 60, *[61] * len(long)])
    fit = eb.panel_npmle(panel, "joint")
    np.testing.assert_allclose(fit.estimate[60], 1e5 + 0.5, atol=0.5)
    np.testing.assert_allclose(fit.estimate[61], long.mean(), atol=0.01)
    assert fit.posterior()["variance"].mean[61] == pytest.approx(long.var(), rel=0.02)


def test_a_wild_row_spoils_nothing_else():
    y, unit, x, precision = simulate(3, rows=(4, 9))
    clean = eb.panel_npmle(
        eb.PanelData(y[unit > 0], unit[unit > 0], x[unit > 0], precision[unit > 0]), "joint"
    )
    fit = eb.panel_npmle(eb.PanelData(np.r_[1e12, y[1:]], unit, x, precision), "joint")
    np.testing.assert_allclose(fit.coef, clean.coef, atol=0.5 * clean.coef_se.min())
    np.testing.assert_allclose(fit.coef_se, clean.coef_se, rtol=0.2)
    assert np.mean(abs(fit.estimate[1:] - clean.estimate)) < 0.1


def test_a_few_constant_units_do_not_draw_the_coefficients_to_zero():
    y, unit, x, precision = simulate(3, rows=(4, 9))
    with pytest.warns(eb.JaxebWarning, match=r"3 unit\(s\) do not vary"):
        fit = eb.panel_npmle(eb.PanelData(np.where(unit < 3, 0, y), unit, x, precision), "joint")
    assert (abs(fit.coef - COEF) < 2.5 * fit.coef_se).all()


def test_next_rows_in_another_order_are_refused():
    y, unit, x, _ = simulate(0)
    fit = eb.panel_npmle(eb.PanelData(y, -unit, x), "joint", GRID)
    last = pd.DataFrame(x).groupby(-unit).last()
    with pytest.raises(ValueError, match="another order"):
        fit.predictive(last)
    expected = fit.estimate + last.to_numpy()[::-1] @ fit.coef
    np.testing.assert_allclose(fit.predictive(last.loc[fit.data.labels]).mean, expected)


Y, UNIT = np.sin(np.arange(24.0)), np.arange(24) // 2


@pytest.mark.parametrize(
    ("panel", "options", "message"),
    [
        ((Y, UNIT, np.c_[Y**2, 1 - 2 * Y**2]), {}, "column 1 of covariates is collinear"),
        ((Y, UNIT, np.full(24, 0.1)), {}, "column 0 of covariates is collinear"),
        ((Y, UNIT, None, Y), {}, "precision must be finite and not negative: see rows 4, 5, 6"),
        ((np.r_[np.inf, Y[1:]], UNIT), {}, "y must be finite: see row 0$"),
        ((Y, [None, *UNIT[1:]]), {}, "unit must not be missing: see row 0$"),
        ((Y, UNIT[1:]), {}, "lengths must be equal"),
        ((Y, range(24)), {}, "no unit has rows that differ"),
        ((UNIT + Y / 3, UNIT, Y), {}, "no unit has rows that differ"),
        ((Y, UNIT, 2000 + np.arange(24) % 2), {"grid": GRID}, "centre the covariates"),
        ((Y, pd.DataFrame({"a": UNIT, "b": [None] + ["z"] * 23})), {}, "must not be missing"),
        ((Y, UNIT, pd.DataFrame({"day": pd.date_range("2020", periods=24)})), {}, "holds dates"),
        ((Y.reshape(12, 2), range(12)), {}, "long format"),
        ((Y * np.nan, UNIT), {}, "every row is missing"),
        ((Y, UNIT), {"prior": "both"}, "prior must be 'independent' or 'joint'"),
        ((Y, UNIT), {"grid": 30}, "grid must be a pair"),
        ((Y, UNIT), {"grid": (30, [0, 1])}, "variances must be finite and positive"),
        ((Y, UNIT), {"grid": (2000, 2000)}, "the limit is"),
    ],
)
def test_bad_input_is_named(panel, options, message):
    with pytest.raises(ValueError, match=message):
        eb.panel_npmle(eb.PanelData(*panel), **options)


def test_jit_matches_eager(x64):
    y, unit, *_ = simulate(0)

    def fit(y):
        return eb.panel_npmle(eb.PanelData(y, unit), "joint", GRID)

    traced, eager = jax.jit(fit)(y), fit(y)
    assert traced.convergence.converged
    np.testing.assert_allclose(traced.estimate, eager.estimate, atol=1e-6)


def test_the_arcsine_transform_and_its_inverse():
    hits, trials = np.array([0, 3, 10, 0]), np.array([10, 10, 10, 0])
    values = eb.arcsine(hits, trials)
    assert values[1] == pytest.approx(np.arcsin(np.sqrt(3.25 / 10.5)))
    np.testing.assert_allclose(eb.inverse_arcsine(values, 10), [0, 0.3, 1, np.nan], atol=1e-15)
    np.testing.assert_allclose(eb.inverse_arcsine([-1, np.pi / 6, 2]), [0, 0.25, 1])
    draws = eb.arcsine(np.random.default_rng(0).binomial(200, 0.25, 20_000), 200)
    assert draws.var() == pytest.approx(1 / 800, rel=0.03)


def test_the_baseball_panel():
    seasons = eb.datasets.baseball(2004, 2005)
    record = seasons.query("name == 'Ichiro Suzuki' and year == 2004")
    assert (record.hits.item(), record.at_bats.item(), record.pitcher.item()) == (262, 704, False)
    assert record.age.item() == pytest.approx(30.69, abs=0.01)
    assert not seasons.isna().any(axis=None)
