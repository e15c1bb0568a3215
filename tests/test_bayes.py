"""Full Bayes, against quadrature and importance sampling."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import log_likelihoods, normal_data, poisson_data
from scipy import special, stats

import jaxeb as eb


def small(sd, seed=0, power=1):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 2, 10) ** power
    return eb.NormalData(np.hypot(sd, se) * rng.normal(size=10), se=se)


def quadrature(data, x=None):
    """Weights on a grid of mu by sd, and the units' conditional means and sds there."""
    priors = eb.bayes.normal_hyperpriors(data)
    centre, spread = priors["mu"].loc, priors["mu"].scale / 10
    mu, sd = np.meshgrid(
        centre + spread * np.linspace(-4, 4, 801), spread * (np.arange(600) + 0.5) / 100
    )
    mu, sd = mu.reshape(-1, 1), sd.reshape(-1, 1)
    logs = stats.norm.logpdf(data.estimate, mu, np.hypot(sd, data.se)).sum(axis=1, keepdims=True)
    logs += stats.norm.logpdf(mu, centre, 10 * spread) + stats.norm.logpdf(sd, 0, 2 * spread)
    se = data.se
    if x is None:
        x = data.estimate
    else:
        logs = logs + stats.norm.logpdf(x, mu, np.hypot(sd, se))
    kept = sd**2 / (sd**2 + se**2)
    return special.softmax(logs, axis=0), mu, sd, mu + kept * (x - mu), np.sqrt(kept) * se


@pytest.mark.parametrize(("sd", "power"), [(2, 1), (0, 1), (0, 4)])
def test_normal_matches_quadrature_without_divergences(sd, power):
    data = small(sd, power=power)
    fit, (weights, mu, sds, means, errors) = eb.bayes.normal(data), quadrature(data)
    assert fit.convergence.converged
    assert fit.convergence.divergences == 0
    for draws, values in (fit.draws["mu"], mu), (fit.draws["sds"], sds):
        mean = (weights * values).sum()
        spread = np.sqrt((weights * (values - mean) ** 2).sum())
        assert abs(draws.mean() - mean) < 4 * spread / fit.convergence.ess**0.5
        assert draws.std() == pytest.approx(spread, rel=0.1)
    mean = (weights * means).sum(axis=0)
    spread = np.sqrt((weights * (errors**2 + (means - mean) ** 2)).sum(axis=0))
    assert (abs(fit.estimate - mean) < 0.1 * spread).all()
    np.testing.assert_allclose(fit.posterior().sd, spread, rtol=0.08)
    below = (weights * special.ndtr((fit.posterior().quantile(0.9) - means) / errors)).sum(axis=0)
    np.testing.assert_allclose(below, 0.9, atol=0.02)


def test_a_new_unit_weighs_the_draws():
    data = small(2)
    new = eb.NormalData(np.full(10, 4.0), se=data.se)
    weights, _, _, means, _ = quadrature(data, new.estimate)
    posterior = eb.bayes.normal(data).posterior(new)
    assert (abs(posterior.mean - (weights * means).sum(axis=0)) < 0.1 * posterior.sd).all()


def test_no_divergences_over_many_small_problems():
    for seed in range(12):
        assert eb.bayes.normal(
            small(seed % 3 / 2, seed, 1 + seed % 4), key=seed
        ).convergence.converged


@pytest.mark.parametrize("precise", [1, 2, 3, 6, 30])
def test_no_divergences_when_a_few_precise_units_agree(precise):
    se = np.where(np.arange(50) < precise, 1e-4, 1.0)
    data = eb.NormalData(se * np.random.default_rng(0).normal(size=50), se=se)
    assert eb.bayes.normal(data).convergence.converged


def test_it_is_wider_than_ebml_at_first_and_then_approaches_it():
    def contrast(data):
        full, empirical = eb.bayes.normal(data).posterior(), eb.ebml(data).posterior()
        return (
            (full.sd / empirical.sd).min(),
            (abs(full.mean - empirical.mean) / full.sd).max(),
            (full.sd / empirical.sd).max(),
        )

    rng = np.random.default_rng(0)
    few, many = contrast(small(2)), contrast(eb.NormalData(rng.normal(0, 2, 4000), se=1))
    assert few[0] > 1
    assert few[2] > 1.1
    assert many[1] < min(0.02, few[1] / 5)
    assert 0.998 < many[0] < many[2] < 1.005


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_the_hyperpriors_follow_the_units(scale, shift):
    data = small(2)
    fit = eb.bayes.normal(data)
    moved = eb.bayes.normal(eb.NormalData(scale * data.estimate + shift, se=scale * data.se))
    assert (abs((moved.estimate - shift) / scale - fit.estimate) < 0.1 * fit.posterior().sd).all()


def test_terms_missing_units_and_arviz():
    import arviz

    rng = np.random.default_rng(0)
    year, z = pd.DataFrame({"year": rng.uniform(1990, 2020, 100)}), rng.uniform(0, 2, 100)
    x = np.r_[np.nan, (year.year / 5 + np.sqrt(2 + 2 * z) * rng.normal(size=100))[1:]]
    data = eb.NormalData(x, se=1)
    with pytest.warns(eb.JaxebWarning, match="no information"):
        fit, reml = eb.bayes.normal(data, z, mean_terms=year), eb.ebml(data, z, mean_terms=year)
    assert abs(fit.coef - reml.coef) < 0.3 * reml.coef_se
    assert fit.coef_se == pytest.approx(reml.coef_se, rel=0.15)
    assert fit.estimate[0] == pytest.approx(fit.prior.mean[0])
    assert "coef[year]" in repr(fit)
    assert list(fit.to_frame()) == list(reml.to_frame())
    with jax.numpy_rank_promotion("allow"):
        record = arviz.from_numpyro(fit.mcmc)
    assert record.posterior["mu"].shape == record.sample_stats["diverging"].shape == (4, 1000)
    np.testing.assert_array_equal(np.ravel(record.posterior["lam"]), fit.draws["lam"])


def test_svi_agrees_with_nuts():
    data = small(2)
    svi, nuts = eb.bayes.normal(data, method="svi"), eb.bayes.normal(data)
    assert svi.convergence.converged
    assert (abs(svi.estimate - nuts.estimate) < 0.1 * nuts.posterior().sd).all()


def test_bad_runs_are_not_called_converged():
    noise = np.random.default_rng(0).normal(size=(4, 1000, 1))
    diagnose = eb.bayes.Diagnostics.of_chains
    assert diagnose(noise, 0).converged
    for values in (
        noise + np.eye(4)[0, :, None, None],
        noise * (1 + 2 * np.eye(4)[0, :, None, None]),
        noise[:, :50],
        0 * noise,
    ):
        assert diagnose(values, 0).status == eb.Status.UNMIXED
    assert diagnose(noise, 1).status == eb.Status.DIVERGENT
    assert not eb.bayes.Diagnostics.of_weights(np.exp(3 * noise.ravel()), 1).converged
    with pytest.warns(eb.JaxebWarning, match="did not converge"):
        assert not eb.bayes.normal(small(0), target_accept=0.01).convergence.converged


def test_dirichlet_matches_importance_sampling():
    data, grid = poisson_data(0, n=12), np.array([0.0, 1.0, 2.0, 4.0, 7.0])
    fit, likelihoods = eb.bayes.dirichlet(data, grid), np.exp(log_likelihoods(data, grid))
    draws = np.random.default_rng(0).dirichlet(np.full(5, 1 / 5), 200_000) + 1e-300
    densities = draws @ likelihoods.T
    weights = special.softmax(np.log(densities).sum(axis=1))
    assert fit.convergence.converged
    np.testing.assert_allclose(fit.prior.weights, weights @ draws, atol=0.02)
    means = weights @ (draws * grid @ likelihoods.T / densities)
    assert (abs(fit.estimate - means) < 0.1 * fit.posterior().sd).all()
    assert fit.log_likelihood == pytest.approx(weights @ np.log(densities).sum(axis=1), abs=0.15)


def test_panel_matches_importance_sampling():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(8), 4)
    x, (means, variances) = rng.normal(size=32), ([-1.0, 0.0, 1.5], [0.5, 2.0])
    y = rng.choice(means, 8)[unit] + x + rng.normal(size=32)
    fit = eb.bayes.panel(eb.PanelData(y, unit, x), grid=(means, variances))
    assert fit.convergence.converged

    count = 40_000
    a, b = rng.dirichlet(np.full(3, 1 / 3), count), rng.dirichlet(np.full(2, 1 / 2), count)
    coef = rng.uniform(0, 2, count)
    errors = (y - coef[:, None] * x)[..., None, None] - np.array(means)
    rows = stats.norm.logpdf(errors, 0, np.sqrt(variances)[:, None])
    joint = (
        np.exp(rows.reshape(count, 8, 4, 2, 3).sum(axis=2)) * (b[:, :, None] * a[:, None])[:, None]
    )
    densities = joint.sum(axis=(2, 3))
    weights = special.softmax(np.log(densities).sum(axis=1))
    assert abs(fit.coef[0] - weights @ coef) < 0.1 * fit.coef_se[0]
    assert fit.coef_se[0] ** 2 == pytest.approx(np.cov(coef, aweights=weights), rel=0.15)
    expected = {"mean": joint.sum(axis=2) @ means, "variance": joint.sum(axis=3) @ variances}
    for name, posterior in fit.posterior().items():
        np.testing.assert_allclose(
            posterior.mean, weights @ (expected[name] / densities), atol=0.07
        )
    np.testing.assert_allclose(fit.predictive(np.ones(8)).mean, fit.estimate + fit.coef, atol=0.03)
    assert fit.coef_interval()[0] < fit.coef < fit.coef_interval()[1]


def test_the_model_function_has_the_stated_density(x64):
    from numpyro.infer.util import log_density

    data, z = normal_data(0), np.linspace(0, 1, 100)
    priors, sites = eb.bayes.normal_hyperpriors(data, z), {"mu": 0.2, "sds": np.array([1.0, 2.0])}
    found = log_density(eb.bayes.normal_model, (data, z), {}, sites)[0]
    expected = stats.norm.logpdf(data.estimate, 0.2, np.sqrt(data.se**2 + 1 + 4 * z)).sum()
    expected += sum(priors[name].log_prob(value).sum() for name, value in sites.items())
    assert found == pytest.approx(expected)


def test_bad_input_names_its_cause():
    from numpyro import distributions

    for options, message in (
        ({"method": "gibbs"}, "method"),
        ({"chains": 1}, "chains"),
        ({"hyperpriors": {"lam": distributions.HalfNormal()}}, "sds"),
        ({"hyperpriors": {"sds": distributions.Uniform(0, 1)}}, "every positive value"),
    ):
        with pytest.raises(ValueError, match=message):
            eb.bayes.normal(small(1), **options)
    with pytest.raises(ValueError, match="concentration"):
        eb.bayes.dirichlet(small(1), 5, concentration=0)
    with pytest.raises(ValueError, match="too large to sample"):
        eb.bayes.dirichlet(small(1), np.arange(2000))
    with pytest.raises(TypeError, match="NormalData"):
        eb.bayes.normal(poisson_data(0))
