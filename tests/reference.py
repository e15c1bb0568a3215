"""Simulated data, and plain SciPy versions of what the package computes."""

import jax
import numpy as np
from scipy import special, stats

import jaxeb as eb


def normal_data(seed, n=100, common_se=False):
    rng = np.random.default_rng(seed)
    effects = [
        rng.normal(size=n),
        rng.standard_t(4, n),
        3 * rng.normal(size=n) * (rng.random(n) < 0.2),
        rng.choice([-2.0, 0.0, 3.0], n),
    ][seed % 4]
    se = np.ones(n) if common_se else rng.uniform(0.6, 2, n)
    return eb.NormalData(effects + se * rng.normal(size=n), se=se)


def poisson_data(seed, n=100):
    rng = np.random.default_rng(seed)
    exposure = rng.uniform(0.5, 2, n)
    rates = rng.gamma(3, 1, n) * (rng.random(n) < 0.8)
    return eb.PoissonData(rng.poisson(rates * exposure), exposure)


def binomial_data(seed, n=100):
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, 30, n)
    return eb.BinomialData(rng.binomial(trials, rng.beta(0.7, 1.5, n)), trials)


FAMILIES = [normal_data, poisson_data, binomial_data]


def log_likelihoods(data, points):
    """Units by points."""
    first, second = (np.asarray(getattr(data, name))[:, None] for name in data.field_names())
    if isinstance(data, eb.NormalData):
        return stats.norm.logpdf(first, points, second)
    if isinstance(data, eb.PoissonData):
        return stats.poisson.logpmf(first, second * points)
    return stats.binom.logpmf(first, second, points)


def log_densities(data, prior, log_likelihoods=log_likelihoods):
    held = np.asarray(prior.weights) > 0
    terms = log_likelihoods(data, np.asarray(prior.atoms)[held])
    return special.logsumexp(terms + np.log(np.asarray(prior.weights)[held]), axis=1)


def assert_certified(fit, points=None, log_likelihoods=log_likelihoods):
    """The fit's log-likelihood is right, and its gap covers D at `points` or across the data."""
    data = fit.data
    if points is None:
        raw = np.asarray(data.raw())
        points = np.r_[np.linspace(raw.min(), raw.max(), 1500), raw[:500]]
    log_density = log_densities(data, fit.prior, log_likelihoods)
    slopes = np.exp(log_likelihoods(data, points) - log_density[:, None]).mean(axis=0)
    assert abs(fit.log_likelihood - log_density.sum()) < 1e-9 * len(data)
    assert len(data) * np.log(slopes.max()) <= fit.convergence.gap + 1e-9 * len(data)
    assert fit.convergence.converged
    assert fit.convergence.gap <= max(1e-3, 1e-7 * len(data))


def assert_survives_saving(fit, folder):
    fit.save(folder / "again.jaxeb")
    (before, layout), (after, found) = map(jax.tree.flatten, (fit, eb.load(folder / "again.jaxeb")))
    assert found == layout
    np.testing.assert_equal(after, before)
