"""Priors that follow precision, and ranks, selection and comparison."""

import functools

import numpy as np
import pandas as pd
import pytest
from reference import normal_data
from scipy import stats

import jaxeb as eb


def dependent(seed, n=600, strength=1.0):
    """Imprecise units have smaller effects, which vary more. The shape has two points."""
    rng = np.random.default_rng(seed)
    se, z = np.exp(rng.uniform(-1, 1, n)), rng.uniform(-2, 2, n)
    mean, scale = strength * (np.sin(1.5 * z) - np.log(se)), se ** (strength / 2)
    truth = mean + scale * rng.choice([-1.0, 1.0], n)
    x = truth + se * rng.normal(size=n)
    upper = 1 / (1 + np.exp(-2 * scale * (x - mean) / se**2))
    return eb.NormalData(x, se=se), z, truth, mean + scale * (2 * upper - 1)


def test_a_conditional_prior_nears_the_true_one_and_covers():
    data, z, truth, best = dependent(0)
    fit, plain = eb.conditional_npmle(data, z), eb.npmle(data)
    errors = [np.mean((each - truth) ** 2) for each in (best, fit.estimate, plain.estimate)]
    assert errors[1] - errors[0] < (errors[2] - errors[0]) / 3
    prior = fit.prior
    atoms = prior.location[:, None] + prior.scale[:, None] * prior.standard.atoms
    densities = (
        stats.norm.pdf(data.estimate[:, None], atoms, data.se[:, None]) @ prior.standard.weights
    )
    assert fit.log_likelihood == pytest.approx(np.log(densities).sum())
    np.testing.assert_allclose(fit.posterior(data, z).mean, fit.estimate)
    new, z, truth, _ = dependent(1)
    lower, upper = fit.interval(0.95, new, covariates=z)
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.93
    with pytest.raises(ValueError, match="1 column"):
        fit.posterior(new)


def test_little_is_lost_without_dependence():
    errors = []
    for seed in range(8):
        data, z, truth, _ = dependent(seed, strength=0.0)
        errors.append(
            [
                np.mean((fit.estimate - truth) ** 2)
                for fit in (eb.conditional_npmle(data, z), eb.npmle(data))
            ]
        )
    assert np.divide(*np.mean(errors, axis=0)) < 1.01


def test_errors_computed_from_the_estimates_are_not_conditioned_on():
    rng = np.random.default_rng(0)
    share = rng.binomial(200, rng.beta(20, 80, 600)) / 200
    data = eb.NormalData(share, se=np.sqrt(share * (1 - share) / 200))
    fit = eb.conditional_npmle(data)
    assert "without the standard error" in repr(fit)
    np.testing.assert_allclose(fit.estimate, eb.npmle(data).estimate, atol=1e-7)


def test_summaries_name_the_remedy_when_effects_follow_precision():
    data, z, *_ = dependent(0)
    for fit in eb.npmle(data), eb.ebml(data):
        assert "use eb.conditional_npmle" in repr(fit)
        assert fit.dependence().mean > 5
    assert "none found" in repr(eb.conditional_npmle(data, z))
    p_values = [eb.ebml(normal_data(seed)).dependence().p_value for seed in range(200)]
    assert np.mean(np.less(p_values, 0.05)) < 0.08


def test_ranks_against_the_pairwise_probabilities():
    data = normal_data(1)
    fit = eb.npmle(eb.NormalData(pd.Series(data.estimate).add_prefix("u"), se=data.se))
    table, grid = fit.ranks(top=10), np.linspace(-25, 25, 2001)
    below = fit.calibrated().cdf(grid[:, None])
    above = 1 - (below[1:] + below[:-1]) / 2
    expected = 1 + (np.diff(below, axis=0) * (above.sum(axis=1)[:, None] - above)).sum(axis=0)
    np.testing.assert_allclose(table.expected_rank, expected, atol=3.5)
    assert table.top_probability.sum() == pytest.approx(10)
    assert table.index[0] == "u0"


def test_rank_intervals_cover_and_selections_keep_their_rate():
    rng, covered, rates = np.random.default_rng(0), [], []
    for _ in range(30):
        truth = 2 * rng.normal(size=100)
        fit = eb.npmle(eb.NormalData(truth + rng.normal(size=100), se=1))
        table, ranks = fit.ranks(), stats.rankdata(-truth)
        covered.append((table.rank_lower <= ranks) & (ranks <= table.rank_upper))
        claims = [
            ({"above": 1}, truth > 1),
            ({"below": 0.5}, truth < 0.5),
            ({"top": 30}, ranks <= 30),
        ]
        rates.append([1 - true[fit.select(0.1, **claim)].mean() for claim, true in claims])
    assert np.mean(covered) > 0.93
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.1, atol=0.03)


def test_exact_zeros_are_not_selected_as_above_or_below_zero():
    rng, rates = np.random.default_rng(0), []
    for _ in range(20):
        truth = 3 * rng.normal(size=100) * (rng.random(100) < 0.3)
        fit = eb.npmle(eb.NormalData(truth + rng.normal(size=100), se=1))
        false = (truth <= 0)[fit.select(0.1, above=0)], (truth >= 0)[fit.select(0.1, below=0)]
        rates.append([each.sum() / max(1, len(each)) for each in false])
    assert np.mean(rates) <= 0.1


def test_compare_matches_leaving_out_by_hand():
    data, x = normal_data(1), np.linspace(0, 1, 100)
    estimators = {"plain": eb.ebml, "sloped": functools.partial(eb.ebml, mean_terms=x)}
    table, scores = eb.compare(data, estimators, folds=100), []
    for unit in range(100):
        rest = np.arange(100) != unit
        others = eb.NormalData(data.estimate[rest], se=data.se[rest])
        fits = eb.ebml(others), eb.ebml(others, mean_terms=x[rest])
        means, sds = np.transpose(
            [(f.mu + f.coef.sum() * x[unit], np.sqrt(f.lam + data.se[unit] ** 2)) for f in fits]
        )
        scores.append(stats.norm.logpdf(data.estimate[unit], means, sds))
    np.testing.assert_allclose(table.log_likelihood[["plain", "sloped"]], np.sum(scores, axis=0))
    np.testing.assert_allclose(table.se[["plain", "sloped"]], 10 * np.std(scores, axis=0, ddof=1))
    np.testing.assert_allclose(table.difference_se, [0, 10 * np.diff(scores).std(ddof=1)])
    with pytest.raises(TypeError, match="no prior"):
        eb.compare(normal_data(0, common_se=True), {"rule": eb.james_stein})


def test_new_units_may_share_a_base_variance_that_the_fitted_ones_did_not():
    data, new = normal_data(0), normal_data(4)
    fit = eb.ebml(data, base_variance=data.se)
    shared, each = (fit.lfsr(new, base_variance=base) for base in (2.0, np.full(100, 2.0)))
    np.testing.assert_allclose(shared, each, rtol=1e-12)
