"""Priors with a null, against quadrature and SciPy's optimisers."""

import jax
import numpy as np
import pytest
from reference import assert_certified, normal_data, poisson_data
from scipy import integrate, optimize, special, stats

import jaxeb as eb
from jaxeb.priors.slabs import Exponential, Uniform

DATA = normal_data(2)
SLABS = {
    "uniform": (
        Uniform(0.0, np.array([0.0, 2.0, 1e-7])),
        stats.uniform(-2, 4),
        stats.uniform(-1e-7, 2e-7),
    ),
    "laplace": (
        Exponential(0.0, np.array([0.0, 1.5, -1.5])),
        stats.laplace(0, 1.5),
        stats.laplace(0, 1.5),
    ),
}


def student(data, df):
    return eb.StudentData(data.estimate, se=data.se, df=df)


@pytest.mark.parametrize(
    ("name", "df"), [("uniform", None), ("laplace", None), ("laplace", 3.0), ("laplace", 100.0)]
)
def test_posteriors_against_quadrature(name, df):
    components, *slabs = SLABS[name]
    prior = eb.Mixture.unchecked(weights=np.array([0.5, 0.25, 0.25]), components=components)
    data = eb.NormalData([0.3, -2.5, 7.0], se=[1.0, 0.5, 1.0])
    posterior = eb.Posterior(prior, data if df is None else student(data, df))
    ends = posterior.quantile([0.01, 0.99])
    for unit, (x, se) in enumerate(zip(data.estimate, data.se, strict=True)):
        likelihood = (stats.norm(x, se) if df is None else stats.t(df, x, se)).pdf

        def total(power, below=60.0, likelihood=likelihood):
            parts = (
                integrate.quad(
                    lambda t, slab=slab: t**power * likelihood(t) * slab.pdf(t),
                    low := max(slab.support()[0], -60), max(low, min(slab.support()[1], below)),
                    points=[0], epsabs=1e-18,
                )[0]
                for slab in slabs
            )  # fmt: skip
            return sum(parts) / 4 + likelihood(0) / 2 * (power == 0 and below >= 0)

        density, mean = total(0), total(1) / total(0)
        assert posterior.log_marginal()[unit] == pytest.approx(np.log(density), abs=1e-6)
        assert posterior.mean[unit] == pytest.approx(mean, abs=1e-6)
        assert posterior.sd[unit] == pytest.approx(np.sqrt(total(2) / density - mean**2), abs=1e-6)
        assert posterior.lfdr()[unit] == pytest.approx(likelihood(0) / 2 / density, rel=1e-5)
        for level, end in zip((0.01, 0.99), ends[:, unit], strict=True):
            assert (
                total(0, end - 1e-9) / density - 1e-6
                < level
                < total(0, end + 1e-9) / density + 1e-6
            )


def test_far_tails_keep_their_digits():
    data = eb.NormalData([1e4, -1e4, 30.0], se=1.0)
    laplace, uniform = (
        eb.Posterior(
            eb.Mixture.unchecked(weights=np.array([0.5, 0.25, 0.25]), components=SLABS[name][0]),
            data,
        )
        for name in ("laplace", "uniform")
    )
    centre = data.estimate - np.sign(data.estimate) / 1.5
    np.testing.assert_allclose(laplace.quantile(1e-12), centre + special.ndtri(1e-12), rtol=1e-12)
    np.testing.assert_allclose(laplace.sd, 1, rtol=1e-8)
    assert 1e-200 < laplace.lfsr()[2] < 1e-180
    # Far beyond a uniform's edge, the posterior is exponential.
    assert 2 - uniform.quantile(0.5)[0] == pytest.approx(np.log(2) / 9998, rel=1e-6)
    np.testing.assert_allclose(uniform.sd[:2], 1 / 9998, rtol=1e-6)


def slab_density(name, residuals, scale):
    if name == "normal":
        return stats.norm.pdf(residuals, 0, np.hypot(DATA.se, scale))
    ratio = DATA.se / scale
    sides = (
        np.exp(ratio**2 / 2 - r / scale) * special.ndtr(r / DATA.se - ratio)
        for r in (residuals, -residuals)
    )
    return sum(sides) / (2 * scale)


@pytest.mark.parametrize(("name", "center"), [("normal", None), ("normal", 0.0), ("laplace", None)])
def test_point_priors_reach_scipys_optimum(name, center):
    def loss(point):
        null, residuals = (
            special.expit(point[0]),
            DATA.estimate - (point[2] if center is None else center),
        )
        slab = slab_density(name, residuals, np.exp(point[1]))
        return -np.log(null * stats.norm.pdf(residuals, 0, DATA.se) + (1 - null) * slab).sum()

    best, fit = optimize.minimize(loss, [1.0, 1.0, 0.0]), getattr(eb, f"point_{name}")(DATA, center)
    assert fit.convergence.converged
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    found = special.logit(fit.null_weight), np.log(fit.scale), fit.center
    np.testing.assert_allclose(found, best.x, atol=1e-3)


@pytest.mark.parametrize(("components", "n"), [("normal", 100), ("uniform", 100), ("normal", 4000)])
def test_unimodal_is_near_the_best_over_all_scales(components, n):
    data = normal_data(2, n)
    fit = eb.unimodal(data, 0.0, components)
    x, se = data.estimate[:, None], data.se[:, None]

    def columns(scales):
        if components == "normal":
            return stats.norm.pdf(x, 0, np.hypot(se, scales))
        scales = np.maximum(scales, 1e-5)
        return (stats.norm.sf(abs(x), scales, se) - stats.norm.sf(abs(x), -scales, se)) / (
            2 * scales
        )

    density = columns(fit.scale) @ fit.prior.weights
    assert fit.convergence.converged
    assert fit.log_likelihood == pytest.approx(np.log(density).sum(), abs=1e-5)
    # One more unit is null, so the bound on the gain allows for one nat more.
    slopes = (1 / density) @ columns(np.geomspace(0.01, 30, 300))
    assert slopes.max() < n + 1.2


def test_the_centre_is_estimated_and_its_error_counts_in_the_signs():
    fit = eb.unimodal(eb.NormalData(DATA.estimate + 5, se=DATA.se))
    assert fit.convergence.converged
    assert fit.center == pytest.approx(5, abs=0.3)
    free = eb.point_normal(DATA)
    assert free.center != 0
    assert np.median(free.lfsr()) > 0.5


@pytest.mark.parametrize("estimator", [eb.point_normal, eb.npmle, eb.ebml])
@pytest.mark.parametrize("share", [0.0, 0.2, 0.6])
def test_false_claims_stay_under_their_nominal_rate(estimator, share):
    rng, rates = np.random.default_rng(0), []
    for _ in range(25):
        truth = 3 * rng.normal(size=100) * (rng.random(100) < share)
        fit = estimator(eb.NormalData(truth + rng.normal(size=100), se=1))
        wrong_signs, nulls = (
            (fit.estimate * truth <= 0)[fit.svalue() <= 0.1],
            (truth == 0)[fit.select(0.1)],
        )
        rates.append([each.sum() / max(1, len(each)) for each in (wrong_signs, nulls)])
    assert (np.mean(rates, axis=0) <= 0.1).all()


def test_only_a_prior_with_a_null_has_false_discovery_rates():
    assert {"lfdr", "qvalue", "lfsr", "svalue"} <= set(eb.point_normal(DATA).to_frame())
    fit = eb.npmle(DATA)
    assert "lfdr" not in fit.to_frame()
    for question in fit.lfdr, fit.qvalue, fit.posterior().lfdr:
        with pytest.raises(TypeError, match="no null"):
            question()
    with pytest.raises(TypeError, match="StudentData"):
        eb.point_normal(poisson_data(0))


@pytest.mark.parametrize("name", SLABS)
def test_slabs_in_numpyro(x64, broadcasting, name):
    components, *slabs = SLABS[name]
    prior = eb.Mixture.unchecked(weights=np.array([0.5, 0.25, 0.25]), components=components)
    converted = prior.to_numpyro()
    assert np.exp(float(converted.log_prob(0.7))) == pytest.approx(
        sum(slab.pdf(0.7) for slab in slabs) / 4
    )
    for draws in converted.sample(jax.random.key(0), (10_000,)), prior.sample(0, 10_000):
        assert float(draws.std()) == pytest.approx(float(prior.sd), rel=0.05)


def test_students_likelihood_and_its_npmle():
    def log_likelihoods(data, points):
        return stats.t.logpdf(data.estimate[:, None], data.df[:, None], points, data.se[:, None])

    assert_certified(eb.npmle(student(DATA, np.geomspace(2, 2000, 100))), None, log_likelihoods)
    with pytest.raises(ValueError, match="df must be at least 1"):
        student(DATA, 0)
