"""Families that define only what the manual asks for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_certified, normal_data, poisson_data
from scipy import special, stats

import jaxeb as eb


class Counts(eb.Data):
    count: jax.Array
    exposure: jax.Array
    support = (0.0, np.inf)

    def rules(self):
        return {"count must be at least 0": self.count >= 0}

    def log_prob(self, theta):
        return jax.scipy.stats.poisson.logpmf(self.count, theta * self.exposure)

    def raw(self):
        return (self.count + 0.5) / self.exposure  # not the peak, on purpose


class Laplace(eb.Data):
    x: jax.Array
    scale: jax.Array

    def log_prob(self, theta):
        return -abs(self.x - theta) / self.scale - jnp.log(2 * self.scale)

    def raw(self):
        return self.x


class Cauchy(eb.NormalData):
    def log_prob(self, theta):
        return jax.scipy.stats.cauchy.logpdf(self.estimate, theta, self.se)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_a_plain_family_matches_the_tuned_one_in_any_units(scale):
    data = poisson_data(0)
    fit, expected = eb.npmle(Counts(data.counts, data.exposure / scale)), eb.npmle(data)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-7)
    np.testing.assert_allclose(fit.estimate / scale, expected.estimate, atol=1e-5)


def test_a_family_gets_checks_and_missing_values():
    with pytest.raises(ValueError, match="count must be at least 0: see row 1"):
        Counts([1, -1], 1)
    data = poisson_data(0)
    with pytest.warns(eb.JaxebWarning, match="no information in 1 of"):
        fit = eb.npmle(Counts(np.r_[np.nan, data.counts[1:]], data.exposure))
    assert fit.estimate[0] == pytest.approx(fit.prior.mean)


@pytest.mark.parametrize("seed", range(8))
def test_a_likelihood_with_kinks(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([0, 3.0], 200) + rng.laplace(size=200)
    fit = eb.npmle(Laplace(x, 1.0))
    assert_certified(fit, log_likelihoods=lambda _, u: stats.laplace.logpdf(x[:, None], u))


def test_censored_units_peak_at_the_edge_where_the_others_are_impossible():
    class Lifetimes(eb.Data):
        time: jax.Array
        ended: jax.Array
        support = (0.0, np.inf)

        def log_prob(self, theta):
            return jax.scipy.special.xlogy(self.ended, theta) - theta * self.time

        def raw(self):
            return self.ended / self.time

    rng = np.random.default_rng(0)
    time = np.minimum(rng.exponential(rng.choice([0.2, 3], 100)), 2)[:, None]
    fit = eb.npmle(Lifetimes(time[:, 0], time[:, 0] < 2))
    assert_certified(fit, log_likelihoods=lambda _, u: special.xlogy(time < 2, u) - u * time)


def test_overriding_a_tuned_family_drops_its_shortcuts():
    data = normal_data(1)
    x, se = data.estimate[:, None], data.se[:, None]
    fit = eb.npmle(Cauchy(data.estimate, se=data.se))
    assert_certified(fit, log_likelihoods=lambda _, u: stats.cauchy.logpdf(x, u, se))


def test_a_large_grid_is_streamed():
    data, grid = poisson_data(0, n=2000), np.linspace(0, 15, 2500)
    fit = eb.npmle(Counts(data.counts, data.exposure), grid)
    assert_certified(fit.replace(data=data), grid)


def test_a_likelihood_without_a_maximum_is_refused():
    class Unbounded(eb.Data):
        count: jax.Array

        def log_prob(self, theta):
            return jax.scipy.special.xlogy(self.count, theta) - theta  # with no support given

        def raw(self):
            return self.count

    with pytest.raises(ValueError, match=r"support.*rows 0, 3$"):
        eb.npmle(Unbounded([0, 1, 2, 0, 4, 2]))


@pytest.mark.slow
def test_jit_solves_on_all_the_units_if_kinks_spoil_their_stand_ins(x64):
    rng = np.random.default_rng(0)
    truth, scale = rng.choice([-2, 0, 3.0], 6000), rng.uniform(0.5, 1.5, 6000)
    fit = jax.jit(eb.npmle)(Laplace(truth + scale * rng.laplace(size=6000), scale))

    def log_likelihoods(data, points):
        return stats.laplace.logpdf(np.asarray(data.x)[:, None], points, scale[:, None])

    assert_certified(fit, None, log_likelihoods)
