"""SURE, EBML, moments and the oracle against independent solvers and closed forms."""

import jax
import numpy as np
import pandas as pd
import pytest
from normal_reference import awkward_problem, best_of_starts, objective, simulate
from scipy import optimize, stats

import jaxeb as eb
from jaxeb.core.runner import compiler
from jaxeb.solvers.variance import descent


def regression(seed, n=40):
    rng = np.random.default_rng(seed)
    covariates, g = rng.normal(size=(n, 2)), rng.uniform(0.3, 3, n)
    x = 1 + covariates @ [2, -1] + np.sqrt(2 + g) * rng.normal(size=n)
    return eb.NormalData(x, var=g), covariates


@pytest.mark.parametrize("name", ["likelihood", "weighted", "unweighted"])
@pytest.mark.parametrize("seed", range(5))
def test_never_worse_than_many_scipy_starts(seed, name):
    rng = np.random.default_rng(seed)
    x, g, terms, _ = awkward_problem(rng, r=2)
    data = eb.NormalData(x, var=g)
    if name == "likelihood":
        fit = eb.ebml(data, terms[1:].T)
    else:
        fit = eb.sure(data, terms[1:].T, loss=name)
    value = objective(name, x, g, terms, fit.mu, fit.components)
    best = best_of_starts(lambda *point: objective(name, x, g, terms, *point), x, 3, rng, 10)
    assert fit.convergence.converged
    assert value <= best + 1e-10 * abs(best)
    assert (-fit.log_likelihood if name == "likelihood" else fit.risk) == pytest.approx(value)
    assert abs(fit.mu) <= abs(x).max()


@pytest.mark.parametrize("loss", ["weighted", "unweighted"])
@pytest.mark.parametrize("seed", range(5))
def test_the_oracle_has_the_least_loss(seed, loss):
    rng = np.random.default_rng(seed)
    x, g, terms, truth = awkward_problem(rng, r=1)

    def realised(mu, components):
        errors = x - g / (g + components @ terms) * (x - mu) - truth
        return np.average(errors**2, weights=1 / g if loss == "weighted" else None)

    fit = eb.oracle(eb.NormalData(x, var=g), truth, terms[1], loss=loss)
    assert fit.risk == pytest.approx(realised(fit.mu, fit.components))
    assert fit.risk <= best_of_starts(realised, x, 2, rng, 10) * (1 + 1e-9)
    assert abs(fit.mu) <= abs(x).max() * (1 + 1e-14)


@pytest.mark.parametrize("name", ["weighted", "unweighted", "likelihood"])
@pytest.mark.filterwarnings("ignore:.*cannot inform a prior")
def test_a_single_component_is_never_worse_than_a_dense_sweep(name):
    lams = np.append(0, np.geomspace(1e-8, 1e12, 250))[:, None]
    for rng in map(np.random.default_rng, range(300)):
        n = rng.integers(2, 12)
        g, base = 10 ** rng.uniform(-4, 4, n), 10 ** rng.uniform(-2, 2, n) * (rng.random(n) < 0.9)
        base[0] = 1.0
        x = np.sqrt(g + base * 10 ** rng.uniform(-3, 3)) * rng.standard_t(2, n)
        data, variance = eb.NormalData(x, var=g), g + lams * base
        if name == "likelihood":
            fit, pull = eb.ebml(data, base_variance=base), 1 / variance
        else:
            fit = eb.sure(data, base_variance=base, loss=name)
            pull = (g / variance) ** 2 / (g if name == "weighted" else 1)
        means = pull @ x / pull.sum(axis=1)
        least = min(
            objective(name, x, g, base[None], *each) for each in zip(means, lams, strict=True)
        )
        ours = objective(name, x, g, base[None], fit.mu, fit.components)
        assert fit.convergence.converged and ours <= least + 1e-9 * max(abs(least), g.min())


def test_the_oracle_can_reach_the_bound_on_mu_or_shrink_nothing():
    x, term = np.linspace(-1, 1, 9), np.linspace(-1, 1, 9) ** 2 + 0.1
    data = eb.NormalData(x, se=1)
    far = eb.oracle(data, np.full(9, 50.0), term)
    assert (far.mu, far.on_boundary) == (pytest.approx(1), True)
    wide = eb.oracle(data, 2 * x, term)
    assert wide.convergence.converged
    assert wide.on_boundary
    np.testing.assert_allclose(wide.estimate, x, atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_moments_solve_their_equations(seed):
    x, g, terms, _ = awkward_problem(np.random.default_rng(seed), r=2)
    fit = eb.ebmm(eb.NormalData(x, var=g), terms[1:].T)
    expected = optimize.nnls(terms.T, (x - fit.mu) ** 2 - g)[0]
    np.testing.assert_allclose(fit.components, expected, rtol=1e-7)
    assert fit.mu == pytest.approx(np.average(x, weights=1 / (g + expected @ terms)))


def test_equal_errors_have_a_closed_form():
    x = 3 * np.random.default_rng(0).normal(size=30)
    data = eb.NormalData(x, var=2)
    for estimator in eb.sure, eb.ebml, eb.ebmm:
        fit = estimator(data)
        assert (fit.mu, fit.lam) == pytest.approx((x.mean(), x.var() - 2), rel=1e-9)
        errors = np.sqrt([x.var() / 30, 2 * x.var() ** 2 / 30])
        assert [fit.mu_se, fit.lam_se] == pytest.approx(errors)
    fixed = eb.ebml(data, mu=1, base_variance=4)
    assert (fixed.mu, fixed.mu_se) == (1, 0)
    assert 4 * fixed.lam == pytest.approx(np.mean((x - 1) ** 2) - 2)


@pytest.mark.parametrize("restricted", [False, True])
def test_regression_and_its_standard_errors(restricted):
    data, covariates = regression(0)
    x, design = data.estimate, np.c_[np.ones(40), covariates]

    def profile(lam):
        weights = 1 / (data.se**2 + lam)
        information = design.T * weights @ design
        coef = np.linalg.solve(information, design.T * weights @ x)
        value = weights @ (x - design @ coef) ** 2 - np.log(weights).sum()
        return value + restricted * np.linalg.slogdet(information)[1], coef, information, weights

    lam = optimize.minimize_scalar(lambda lam: profile(lam)[0], (0.5, 2, 20), tol=1e-12).x
    _, coef, information, weights = profile(lam)
    hat = (design.T * weights).T @ np.linalg.solve(information, design.T * weights)
    projection = np.diag(weights) - restricted * hat
    fit = eb.ebml(data, mean_terms=covariates, restricted=restricted)
    np.testing.assert_allclose([fit.mu, *fit.coef, fit.lam], [*coef, lam], rtol=1e-6)
    np.testing.assert_allclose(fit.covariance[:3, :3], np.linalg.inv(information), rtol=1e-5)
    assert fit.lam_se == pytest.approx(np.sqrt(2 / np.sum(projection**2)), rel=1e-6)


def test_the_bound_on_mu_does_not_distort_a_regression():
    data, covariates = regression(1)
    near, far = (eb.ebml(data, mean_terms=covariates + offset) for offset in (0, 1e6))
    assert abs(far.mu) > 1e5
    np.testing.assert_allclose(far.coef, near.coef, rtol=1e-8)
    np.testing.assert_allclose(far.estimate, near.estimate, atol=1e-7)


def test_a_regression_survives_one_very_precise_unit():
    rng = np.random.default_rng(0)
    covariates, se = rng.normal(size=(40, 2)), np.r_[1e-8, np.ones(39)]
    x = covariates @ [2, -1] + 0.5 * se * rng.normal(size=40)
    fit = eb.ebml(eb.NormalData(x, se=se), mean_terms=covariates)
    through_first = np.linalg.lstsq(covariates - covariates[0], x - x[0])[0]
    assert (fit.convergence.converged, fit.lam) == (True, 0)
    np.testing.assert_allclose(fit.coef, through_first, rtol=1e-9)


def test_many_covariates():
    rng = np.random.default_rng(0)
    design, x = np.c_[np.ones(60), rng.normal(size=(60, 9))], 3 * rng.normal(size=60)
    coef, (squares,), *_ = np.linalg.lstsq(design, x)
    fit = eb.ebmm(eb.NormalData(x, se=1), mean_terms=design[:, 1:])
    np.testing.assert_allclose([fit.mu, *fit.coef, fit.lam], [*coef, squares / 60 - 1])


@pytest.mark.parametrize("estimator", [eb.sure, eb.ebml, eb.ebmm])
@pytest.mark.parametrize(
    ("shift", "scale", "term_scale"), [(1e9, 1, 1), (0, 1e8, 1e-9), (0, 1e-8, 1e9)]
)
def test_units_move_the_answer_by_just_that(estimator, shift, scale, term_scale):
    data, term, _ = simulate(np.random.default_rng(3), 60)
    base = estimator(data, term)
    moved = eb.NormalData(shift + scale * data.estimate, se=scale * data.se)
    fit = estimator(moved, term * term_scale)
    np.testing.assert_allclose((fit.estimate - shift) / scale, base.estimate, atol=1e-6)
    np.testing.assert_allclose(fit.components * [1, term_scale] / scale**2, base.components, 1e-6)


def test_a_large_fit_is_exact_and_sees_a_single_outlier():
    data, term, _ = simulate(np.random.default_rng(0), 140_000)
    x, term[77] = data.estimate.copy(), 0
    x[77] = 3000
    fit = eb.ebml(eb.NormalData(x, se=data.se), term)
    terms = np.vstack([np.ones_like(term), term])
    variance = data.se**2 + fit.components @ terms
    score = terms @ ((x - fit.mu) ** 2 / variance**2) / (terms @ (1 / variance)) - 1
    assert (fit.lam > 50, fit.delta[0]) == (True, 0)
    assert abs(score[0]) < 1e-9
    assert score[1] < 0
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(x, fit.mu, variance**0.5).sum())


def test_posteriors_of_fitted_and_new_units():
    data, term, _ = simulate(np.random.default_rng(0), 60)
    fit = eb.sure(data, term)
    spread = fit.components[0] + fit.components[1] * term
    shrunk = data.se**2 / (data.se**2 + spread)
    exact = stats.norm(data.estimate - shrunk * (data.estimate - fit.mu), (spread * shrunk) ** 0.5)
    posterior = fit.posterior()
    np.testing.assert_allclose([fit.estimate, posterior.mean], [exact.mean()] * 2)
    np.testing.assert_allclose(posterior.sd, exact.std())
    np.testing.assert_allclose(posterior.cdf(0.5), exact.cdf(0.5))
    np.testing.assert_allclose(posterior.quantile([0.1, 0.8]), exact.ppf([[0.1], [0.8]]))
    np.testing.assert_allclose(posterior.lfsr(), np.minimum(exact.cdf(0), exact.sf(0)))
    assert stats.kstest(exact.cdf(posterior.sample(0, 50)).ravel(), "uniform").pvalue > 0.01
    new = eb.NormalData(data.estimate[:3], se=data.se[:3])
    np.testing.assert_allclose(fit.posterior(new, term[:3]).mean, fit.estimate[:3])
    with pytest.raises(ValueError, match="new units need as many in variance_terms="):
        fit.posterior(new)


def test_a_variance_of_zero_is_an_exact_point_mass():
    fit = eb.ebml(eb.NormalData([0.1, 0.3, 0.2, 0.4, 0.3], se=1))
    posterior = fit.posterior()
    assert np.isnan(fit.lam_se)
    assert "on a bound" in repr(fit)
    assert {*fit.estimate, *posterior.quantile([0, 0.5, 1]).ravel()} == {fit.mu}
    assert {*posterior.sd, *posterior.lfsr(), *posterior.cdf(0.2)} == {0}
    assert {*posterior.cdf(fit.mu)} == {1}


@pytest.mark.parametrize("lam", [0.05, 0.3, 3])
@pytest.mark.parametrize("estimator", [eb.sure, eb.ebml, eb.ebmm])
def test_the_tables_sd_covers_with_few_units(estimator, lam):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        data, _, truth = simulate(rng, 20, lam=lam, delta=0)
        fit = estimator(data)
        covered.append(abs(fit.estimate - truth) < 1.96 * fit.calibrated().sd)
    assert np.mean(covered) > 0.92


def test_the_standard_error_of_sures_mean_covers_with_few_units():
    rng = np.random.default_rng(0)
    fits = [eb.sure(*simulate(rng, 60, lam=6, delta=1.5)[:2]) for _ in range(600)]
    assert 0.925 < np.mean([abs(fit.mu - 1) < 1.96 * fit.mu_se for fit in fits]) < 0.98


def test_missing_units_keep_their_rows_and_may_lack_terms():
    data, term, _ = simulate(np.random.default_rng(0), 60)
    x, gappy = np.r_[np.nan, np.nan, data.estimate[2:]], np.r_[np.nan, term[1:]]
    with pytest.warns(eb.JaxebWarning, match="no information in 2 of 60") as record:
        fit = eb.sure(eb.NormalData(x, se=data.se), gappy)
    rest = eb.sure(eb.NormalData(x[2:], se=data.se[2:]), term[2:])
    assert len(record) == 1
    np.testing.assert_allclose(fit.estimate, [rest.mu, rest.mu, *rest.estimate])
    np.testing.assert_allclose([fit.risk, fit.log_likelihood], [rest.risk, rest.log_likelihood])
    np.testing.assert_allclose(fit.posterior().sd[:2], [np.nan, fit.prior.sd[1]])


def test_column_names_are_shown_and_checked():
    data, covariates = regression(0)
    frame = pd.DataFrame(covariates, columns=["age", "dose"])
    fit = eb.ebml(data, mean_terms=frame)
    assert "coef[dose]" in repr(fit)
    with pytest.raises(ValueError, match=r"must have the columns \('age', 'dose'\)"):
        fit.posterior(data, mean_terms=frame[["dose", "age"]])
    with pytest.raises(ValueError, match="column 'dose' of mean_terms is collinear"):
        eb.ebml(data, mean_terms=frame.assign(dose=3 - frame.age / 7))


Z = np.arange(1.0, 9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"variance_terms": Z - 3},
            "variance_terms must be finite and not negative: see rows 0, 1$",
        ),
        ({"variance_terms": np.c_[Z, np.r_[Z[1:], np.nan]]}, "column 1 of variance_terms.*row 7$"),
        ({"variance_terms": np.c_[Z, 2 + Z / 3]}, "column 1 of variance_terms is collinear"),
        ({"variance_terms": np.full(8, 0.1)}, "column 0 of variance_terms is collinear"),
        ({"variance_terms": 0 * Z}, "column 0 of variance_terms is collinear"),
        ({"variance_terms": np.c_[Z, Z].T}, r"one row for each of the 8 observations.*\(2, 8\)"),
        ({"variance_terms": Z, "delta": -1}, "delta must be at least 0"),
        ({"variance_terms": Z, "delta": [1, 2]}, "delta must have one value for each column"),
        ({"variance_terms": Z, "delta": np.inf}, "delta must be finite"),
        ({"delta": 1}, "none were given"),
        ({"base_variance": 0}, "base_variance is 0"),
        ({"base_variance": -1}, "base_variance must be finite and not negative"),
        ({"mean_terms": np.c_[Z, np.ones(8)]}, "column 1 of mean_terms is collinear with the int"),
        ({"mean_terms": pd.Series(Z, index=Z)}, "must have the same index"),
        ({"mean_terms": pd.Series(Z, dtype="category")}, "holds categories.*get_dummies"),
        ({"mu": np.nan}, "mu must be one finite number"),
        ({"loss": "l1"}, "loss must be 'weighted' or 'unweighted'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        eb.ebml(eb.NormalData(pd.Series(np.sin(Z)), se=1), **arguments)


def test_other_families_and_too_few_units_are_refused():
    with pytest.raises(TypeError, match=r"sure needs eb.NormalData; got PoissonData"):
        eb.sure(eb.PoissonData([1, 2, 3]))
    data, covariates = regression(0, n=3)
    with pytest.warns(eb.JaxebWarning, match="few"), pytest.raises(ValueError, match="REML needs"):
        eb.ebml(data, mean_terms=covariates, restricted=True)


@pytest.mark.parametrize("estimator", [eb.sure, eb.ebmm])
def test_vmap_matches_eager_and_isolates_bad_data(x64, estimator):
    sets = [simulate(np.random.default_rng(seed), 50)[:2] for seed in range(5)]
    batch = jax.tree.map(lambda *columns: np.stack(columns), *sets)
    batch[0].se[2, 0], batch[1][3, 0], batch[1][4] = -1, -1, 2
    fits = jax.jit(jax.vmap(estimator))(*batch)
    for index in range(2):
        eager = estimator(*sets[index])
        np.testing.assert_allclose(fits.estimate[index], eager.estimate, atol=1e-8)
        np.testing.assert_allclose(fits.delta_se[index], eager.delta_se, rtol=1e-7)
    assert fits.convergence.status.tolist() == [0, 0] + [eb.Status.BAD_INPUT] * 3
    assert np.isnan(fits.estimate[2:]).all()
    assert np.isnan([fits.mu[2:], fits.lam[2:], fits.risk[2:], fits.lam_se[2:]]).all()


@pytest.fixture
def spoilt_jaxopt(monkeypatch):
    """Its projected gradient stays where it is."""

    def forget():
        compiler.forget()
        jax.clear_caches()

    monkeypatch.setenv("JAXEB_CACHE_DIR", "")
    solver = descent._jaxopt().ProjectedGradient
    monkeypatch.setattr(solver, "update", lambda _, point, state: (point, state))
    forget()
    yield
    forget()


def test_no_fit_converges_without_jaxopts_steps(spoilt_jaxopt):
    rng = np.random.default_rng(0)
    for _ in range(10):
        se = rng.uniform(0.5, 2, 100)
        data = eb.NormalData(rng.normal(0, np.hypot(se, 1.5)), se=se)
        for estimator in eb.sure, eb.ebml:
            with pytest.warns(eb.JaxebWarning, match="did not converge"):
                assert not estimator(data).convergence.converged


def test_the_mean_keeps_to_the_papers_bound():
    rng = np.random.default_rng(0)
    for _ in range(50):
        x, se = 5 + rng.standard_cauchy(8), np.exp(2 * rng.normal(size=8))
        for estimator in eb.sure, eb.ebml:
            fit = estimator(eb.NormalData(x, se=se))
            assert abs(fit.mu) <= abs(x).max() and fit.lam >= 0
