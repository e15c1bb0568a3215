"""Mixtures of normals against SciPy, and every prior as a NumPyro distribution."""

import jax
import numpy as np
import pytest
from differences import assert_forward
from reference import normal_data
from scipy import stats

import jaxeb as eb
from jaxeb.priors.joint import Joint

WEIGHTS, MEANS, SDS = np.array([[0.5, 0.3, 0.2], [0.0, -3.0, 40.0], [0.0, 1.0, 0.01]])
PRIOR = eb.Mixture(WEIGHTS, eb.Normal(MEANS, sd=SDS))


def test_posteriors_against_the_conjugate_formulas():
    data, prior = normal_data(2), eb.Mixture(WEIGHTS, eb.Normal(MEANS / 2, sd=SDS * 3))
    x, noise, var = data.estimate[:, None], data.se[:, None] ** 2, (SDS * 3) ** 2
    joint = WEIGHTS * stats.norm.pdf(x, MEANS / 2, np.sqrt(noise + var))
    shares, means = (
        joint / joint.sum(axis=1)[:, None],
        (x * var + MEANS / 2 * noise) / (noise + var),
    )
    posterior = eb.Posterior(prior, data)
    np.testing.assert_allclose(posterior.log_marginal(), np.log(joint.sum(axis=1)))
    np.testing.assert_allclose(posterior.mean, (shares * means).sum(axis=1), atol=1e-14)
    below = (
        shares[:, 1:] * stats.norm.cdf(0, means[:, 1:], np.sqrt(noise * var / (noise + var))[:, 1:])
    ).sum(axis=1)
    np.testing.assert_allclose(posterior.lfsr(), np.minimum(below + shares[:, 0], 1 - below))
    levels = np.array([[0.01], [0.4], [0.999]])
    ends = posterior.quantile(levels[:, 0])
    assert (posterior.cdf(ends + 1e-9) >= levels).all()
    assert (posterior.cdf(ends - 1e-9) <= levels).all()


def test_quantiles_at_a_point_mass_and_far_in_the_tails():
    levels = [0, 1e-200, 0.1, 0.31, 0.79, 0.9, 1 - 2.0**-50, 1]
    lower, upper = stats.norm(-3, 1), stats.norm(40, 0.01)
    expected = [
        -np.inf,
        lower.ppf(1e-200 / 0.3),
        lower.ppf(1 / 3),
        0,
        0,
        40,
        upper.isf(2.0**-50 / 0.2),
        np.inf,
    ]
    np.testing.assert_allclose(PRIOR.quantile(levels), expected, rtol=1e-11)


def test_the_slopes_of_quantiles(x64):
    def line(t):
        return eb.Mixture(WEIGHTS + t, eb.Normal(MEANS + t, sd=SDS * (1 + t))).quantile(
            [0.1, 0.5, 0.9]
        )

    assert_forward(line, step=1e-6)


@pytest.mark.parametrize(
    "prior",
    [
        PRIOR,
        eb.Normal(1, sd=2),
        eb.Normal(1, sd=0),
        eb.Normal(MEANS, sd=SDS),
        eb.Discrete(MEANS, WEIGHTS),
    ],
)
def test_draws_here_and_in_numpyro_have_the_right_moments(x64, broadcasting, prior):
    converted = prior.to_numpyro()
    np.testing.assert_allclose(converted.mean, prior.mean)
    np.testing.assert_allclose(converted.variance, prior.sd**2, atol=1e-12)
    for draws in prior.sample(0, 10_000), converted.sample(jax.random.key(0), (10_000,)):
        assert np.all(abs(draws.mean(axis=0) - prior.mean) <= 0.04 * prior.sd + 1e-12)


def test_densities_in_numpyro(x64, broadcasting):
    np.testing.assert_allclose(
        np.exp(eb.Discrete(MEANS, WEIGHTS).to_numpyro().log_prob(MEANS)), WEIGHTS
    )
    assert np.exp(PRIOR.to_numpyro().log_prob(-2.0)) == pytest.approx(0.3 * stats.norm.pdf(1))
    pairs = Joint(
        np.array([0.0, 1.0]), np.array([2.0, 3.0]), np.array([0.1, 0.2, 0.3, 0.4])
    ).to_numpyro()
    assert np.exp(pairs.log_prob(np.array([0.0, 3.0]))) == pytest.approx(0.3)
    np.testing.assert_allclose(pairs.mean, [0.6, 2.7])
