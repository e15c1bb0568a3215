"""Seeded properties of the NPMLE, and its certificate against SciPy."""

import jax
import numpy as np
import pytest
from reference import FAMILIES, assert_certified, log_densities, normal_data
from scipy import optimize, stats

import jaxeb as eb

seeds = pytest.mark.parametrize("seed", range(8))
grids = pytest.mark.parametrize("grid", [None, 60])


def rows_of(data, index):
    return jax.tree.map(lambda column: column[index], data)


@pytest.mark.parametrize("make", FAMILIES)
def test_the_certificate_holds_over_all_priors(make):
    for seed in range(40):
        fit = eb.npmle(make(seed))
        assert_certified(fit)
        assert np.all(np.diff(fit.prior.atoms) > 0)
        assert np.all(fit.prior.weights > 0)
        assert fit.prior.weights.sum() == pytest.approx(1, abs=1e-14)


def test_two_units_have_the_closed_form():
    # For x = ±a with unit se, the atoms are ±u, where u = a tanh(a u).
    a = 1.5
    u = optimize.brentq(lambda u: u - a * np.tanh(a * u), 0.1, a, xtol=1e-14)
    prior = eb.npmle(eb.NormalData([-a, a] * 50, se=1)).prior
    np.testing.assert_allclose(prior.atoms, [-u, u], atol=1e-9)
    np.testing.assert_allclose(prior.weights, 0.5, atol=1e-9)


@seeds
@grids
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e8), (0, 1e-8), (5, -3), (0, 1e-120)])
def test_shift_and_scale_equivariance(seed, grid, shift, scale):
    data = normal_data(seed)
    fit = eb.npmle(data, grid)
    moved = eb.npmle(eb.NormalData(shift + scale * data.estimate, se=abs(scale) * data.se), grid)
    np.testing.assert_allclose((moved.estimate - shift) / scale, fit.estimate, atol=1e-6)
    expected = fit.log_likelihood - len(data) * np.log(abs(scale))
    assert moved.log_likelihood == pytest.approx(expected, abs=1e-7)


@seeds
@grids
def test_permutation_equivariance_and_repeatability(seed, grid):
    data = normal_data(seed)
    order = np.random.default_rng(seed).permutation(len(data))
    fit = eb.npmle(data, grid)
    permuted = eb.npmle(rows_of(data, order), grid)
    np.testing.assert_allclose(permuted.estimate, fit.estimate[order], atol=1e-7)
    np.testing.assert_array_equal(eb.npmle(data, grid).estimate, fit.estimate)


@seeds
@pytest.mark.parametrize("make", FAMILIES)
def test_weights_equal_repeated_rows(seed, make):
    data = make(seed, n=70)
    weights = np.random.default_rng(seed).permutation(np.resize([0, 1, 1, 4], 70))
    index = np.repeat(np.arange(70), weights)
    weighted, repeated = eb.npmle(data, weights=weights), eb.npmle(rows_of(data, index))
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=1e-8)
    np.testing.assert_allclose(weighted.estimate[index], repeated.estimate, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@grids
def test_the_three_methods_agree(seed, grid):
    data = normal_data(seed)
    hybrid, dense, em = (
        eb.npmle(data, grid, method=m) for m in ("frank_wolfe", "interior_point", "em")
    )
    for fit in (hybrid, dense, em):
        assert_certified(fit, None if grid is None else fit.prior.atoms)
    assert dense.log_likelihood == pytest.approx(hybrid.log_likelihood, abs=1e-8)
    np.testing.assert_allclose(dense.estimate, hybrid.estimate, atol=1e-6)
    assert em.log_likelihood == pytest.approx(hybrid.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(em.estimate, hybrid.estimate, atol=0.02)


@seeds
@grids
def test_the_rule_is_monotone_under_a_common_se(seed, grid):
    fit = eb.npmle(normal_data(seed, common_se=True), grid)
    rule = fit.posterior(eb.NormalData(np.linspace(-40, 40, 100), se=1)).mean
    assert np.all(np.diff(rule) >= -1e-12)
    assert np.all(np.diff(fit.estimate[np.argsort(fit.data.estimate)]) >= -1e-12)


@seeds
@grids
@pytest.mark.parametrize("method", ["frank_wolfe", "interior_point", "em"])
@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_the_gap_is_never_less_than_what_a_better_fit_gains(seed, grid, method):
    data = normal_data(seed)
    best = eb.npmle(data, grid)
    fits = [eb.npmle(data, grid, method=method, max_steps=steps) for steps in (1, 3, 8, 50)]
    assert not fits[0].convergence.converged
    for fit in fits:
        assert best.log_likelihood - fit.log_likelihood <= fit.convergence.gap
        assert fit.convergence.converged == (fit.convergence.gap <= 1e-3)


def test_stopping_early_warns_with_the_remedy():
    with pytest.warns(eb.JaxebWarning, match="did not converge.*max_steps") as record:
        fit = eb.npmle(normal_data(0), 60, method="em", max_steps=10)
    assert record[0].filename == __file__
    assert (fit.convergence.steps, fit.convergence.status) == (10, eb.Status.STEP_LIMIT)


def test_a_grid_keeps_its_order_and_a_count_spans_the_data():
    data = normal_data(0)
    spaced = eb.npmle(data, grid=60)
    grid = np.linspace(data.estimate.min(), data.estimate.max(), 60)
    np.testing.assert_allclose(spaced.prior.atoms, grid, atol=1e-14)
    order = np.random.default_rng(0).permutation(60)
    shuffled = eb.npmle(data, grid=grid[order])
    np.testing.assert_array_equal(shuffled.prior.atoms, grid[order])
    np.testing.assert_allclose(shuffled.prior.weights, spaced.prior.weights[order], atol=1e-7)


def test_a_grid_far_from_the_data_does_not_underflow():
    data, grid = normal_data(0), np.linspace(500, 600, 60)
    fit = eb.npmle(data, grid)
    assert fit.prior.weights[0] == 1
    assert fit.log_likelihood == pytest.approx(
        np.sum(stats.norm.logpdf(data.estimate, 500, data.se))
    )


def test_efron_morris_shrinkage_predicts_the_rest_of_the_season():
    batters = eb.datasets.efron_morris()
    fit = eb.npmle(eb.BinomialData(batters.hits, batters.at_bats))
    assert_certified(fit)
    raw_error = np.sum((batters.hits / 45 - batters.later_average) ** 2)
    assert np.sum((fit.estimate - batters.later_average) ** 2) < raw_error / 3


@pytest.mark.parametrize("offset", [1e11, 1e13, 1e14])
@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_the_gap_covers_the_rounding_of_atoms_far_from_zero(offset):
    far = eb.NormalData(normal_data(3).estimate + offset, se=1)
    fit, best = eb.npmle(far), eb.npmle(eb.NormalData(far.estimate - offset, se=1))
    assert best.log_likelihood - log_densities(far, fit.prior).sum() <= fit.convergence.gap
