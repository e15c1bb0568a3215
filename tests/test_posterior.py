import jax
import numpy as np
import pandas as pd
import pytest
from reference import FAMILIES, log_likelihoods, normal_data
from scipy import special

import jaxeb as eb

ATOMS, WEIGHTS = np.array([0.9, 0.0, 0.5, 0.2, 0.7]), np.array([1, 2, 3, 4, 0]) / 10


def exact_weights(data):
    with np.errstate(divide="ignore"):
        return special.softmax(log_likelihoods(data, ATOMS) + np.log(WEIGHTS), axis=1)


@pytest.mark.parametrize("make", FAMILIES)
def test_summaries_follow_bayes_rule(make):
    data = make(0)
    posterior, weights = eb.Posterior(eb.Discrete(ATOMS, WEIGHTS), data), exact_weights(data)
    mean = weights @ ATOMS
    sd = np.sqrt(np.sum(weights * (ATOMS - mean[:, None]) ** 2, axis=1))
    np.testing.assert_allclose(posterior.mean, mean, atol=1e-12)
    np.testing.assert_allclose(posterior.sd, sd, atol=1e-12)
    np.testing.assert_allclose(posterior.cdf(0.5), weights @ (ATOMS <= 0.5), atol=1e-12)
    np.testing.assert_allclose(posterior.lfsr(), weights[:, 1], atol=1e-12)


def test_quantiles_invert_the_cdf_exactly():
    data = normal_data(0)
    posterior, weights = eb.Posterior(eb.Discrete(ATOMS, WEIGHTS), data), exact_weights(data)
    levels = np.array([0.025, 0.3, 0.5, 0.975])
    expected = [np.quantile(ATOMS, levels, weights=row, method="inverted_cdf") for row in weights]
    quantiles = posterior.quantile(levels)
    np.testing.assert_array_equal(quantiles, np.transpose(expected))
    assert np.all(posterior.cdf(quantiles) >= levels[:, None])
    assert np.all(posterior.cdf(quantiles - 1e-9) < levels[:, None])
    assert (set(posterior.quantile(0)), set(posterior.quantile(1))) == ({0.0}, {0.9})


def test_lfsr_takes_the_smaller_side_and_keeps_tiny_values():
    posterior = eb.Posterior(eb.Discrete([-1, 1], [1, 1]), eb.NormalData([-30, 0, 30], se=1))
    np.testing.assert_allclose(posterior.lfsr(), special.expit([-60, 0, -60]), rtol=1e-10)


def test_draws_are_independent_and_have_the_posterior_frequencies():
    data = eb.NormalData([0.1, 0.1, 0.8], se=0.3)
    posterior = eb.Posterior(eb.Discrete(ATOMS, WEIGHTS), data)
    draws = posterior.sample(jax.random.key(0), 20_000)
    assert draws.shape == (20_000, 3)
    np.testing.assert_allclose(
        (draws[..., None] == ATOMS).mean(axis=0), exact_weights(data), atol=0.015
    )
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.03
    np.testing.assert_array_equal(posterior.sample(0, 20_000), draws)


def test_blocks_do_not_change_the_answer():
    data = normal_data(0, n=40_000)
    posterior = eb.Posterior(eb.Discrete(ATOMS, WEIGHTS), data)
    np.testing.assert_allclose(posterior.mean, exact_weights(data) @ ATOMS, atol=1e-12)


def test_new_units_far_away_missing_or_impossible():
    fit = eb.npmle(normal_data(0))
    mean = fit.posterior(eb.NormalData([1e6, -1e6, np.nan], se=1)).mean
    np.testing.assert_allclose(mean, [fit.prior.atoms[-1], fit.prior.atoms[0], fit.prior.mean])
    with pytest.warns(eb.JaxebWarning, match="impossible under the prior: see row 1$"):
        mean = eb.Posterior(eb.Discrete([0], [1]), eb.PoissonData([0, 3])).mean
    np.testing.assert_array_equal(mean, [0, np.nan])


def test_bad_questions():
    fit = eb.npmle(normal_data(0))
    with pytest.raises(ValueError, match=r"between 0 and 1; got 95"):
        fit.posterior().quantile(95)
    with pytest.raises(ValueError, match=r"value\[:, None\]"):
        fit.posterior().cdf([0, 1])
    with pytest.raises(TypeError, match="must be NormalData"):
        fit.posterior(eb.PoissonData([1]))
    with pytest.raises(ValueError, match=r"atoms must lie in \[0, inf\]"):
        eb.Posterior(fit.prior, eb.PoissonData([1]))


def test_the_table_keeps_labels_and_the_repr_reads_well():
    data = normal_data(0)
    index = pd.Index([f"{i:03}" for i in range(100, 0, -1)], name="school")
    fit = eb.npmle(eb.NormalData(pd.Series(data.estimate, index), se=data.se))
    columns = {"estimate": data.estimate, "se": data.se, "posterior_mean": fit.estimate}
    expected = pd.DataFrame(columns | {"posterior_sd": fit.calibrated().sd}, index)
    pd.testing.assert_frame_equal(fit.to_frame().iloc[:, :4], expected)
    for part in "NormalData(n=100", f"{len(fit.prior.atoms)} atoms", "converged (gap":
        assert part in repr(fit)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_the_sd_survives_extreme_units(scale):
    assert eb.Discrete([-scale, scale], [1, 1]).sd / scale == pytest.approx(1)
