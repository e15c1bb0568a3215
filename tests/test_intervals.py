"""Calibrated intervals: their coverage, and the robust ones against a linear programme."""

import jax
import numpy as np
import pytest
from reference import binomial_data, log_densities, normal_data, poisson_data
from scipy import optimize, stats

import jaxeb as eb
from jaxeb.reduce.rows import few_rows
from jaxeb.uncertainty import worst_case


def normal(sd, null=0.0):
    def draw(rng):
        truth = sd * rng.normal(size=100) * (rng.random(100) >= null)
        return eb.NormalData(truth + rng.normal(size=100), se=1.0), truth

    return draw


def few_precise(rng):
    truth, se = rng.normal(size=100), np.where(np.arange(100) < 3, 0.01, 1.0)
    return eb.NormalData(truth + se * rng.normal(size=100), se=se), truth


def precise_zeros(rng):
    truth, se = rng.normal(size=100) * (np.arange(100) >= 20), np.repeat([0.01, 1.0], [20, 80])
    return eb.NormalData(truth + se * rng.normal(size=100), se=se), truth


def single_trials(rng):
    truth = rng.uniform(size=100)
    return eb.BinomialData(rng.binomial(1, truth), 1), truth


class SampleVariances(eb.Data):
    s2: jax.Array
    support = (0.0, np.inf)

    def log_prob(self, theta):
        return jax.scipy.stats.gamma.logpdf(self.s2, 2.0, scale=theta / 2)

    def raw(self):
        return self.s2


def variances(rng):
    truth = np.exp(2 * rng.normal(size=100))
    return SampleVariances(truth * rng.chisquare(4, 100) / 4), truth


def zero_inflated(rng):
    truth, exposure = rng.gamma(3, 1, 100) * (rng.random(100) < 0.7), rng.uniform(1, 3, 100)
    return eb.PoissonData(rng.poisson(truth * exposure), exposure), truth


def batting(rng):
    truth, trials = rng.beta(80, 220, 100), rng.integers(20, 600, 100)
    return eb.BinomialData(rng.binomial(trials, truth), trials), truth


def huge_counts(rng):
    truth = np.exp(rng.uniform(3, 16, 100))
    return eb.PoissonData(rng.poisson(truth)), truth


def panel(rng):
    truth, unit = rng.normal(size=60), np.repeat(np.arange(60), 6)
    return eb.PanelData(
        truth[unit] + rng.normal(size=360) * rng.choice([1, 3], 60)[unit], unit
    ), truth


@pytest.mark.parametrize(
    ("estimator", "draw"),
    [
        *((eb.npmle, each) for each in (normal(1), normal(0.3), normal(3, 0.9), normal(8))),
        *(
            (eb.npmle, each)
            for each in (zero_inflated, batting, few_precise, single_trials, variances)
        ),
        *((eb.ebml, each) for each in (normal(1), normal(0.3), normal(3, 0.9))),
        (eb.ebml, precise_zeros),
        (eb.sure, normal(0.3)),
        (eb.point_normal, normal(0.3)),
        (lambda data: eb.panel_npmle(data, "joint"), panel),
    ],
)
@pytest.mark.filterwarnings("ignore:with one trial")
def test_intervals_cover(estimator, draw):
    rng, covered = np.random.default_rng(0), []
    for _ in range(15):
        data, truth = draw(rng)
        lower, upper = estimator(data).interval()
        covered.append((lower <= truth) & (truth <= upper))
    assert np.mean(covered) >= 0.93


def test_precise_counts_keep_their_own_errors():
    data, _ = huge_counts(np.random.default_rng(0))
    lower, upper = eb.npmle(data, np.unique(data.counts)).interval()
    large = data.counts > 1e5
    assert np.median((upper - lower)[large] / np.sqrt(data.counts[large])) == pytest.approx(
        3.92, rel=0.01
    )


def test_they_are_not_much_longer_than_the_true_priors():
    data = eb.NormalData(2**0.5 * np.random.default_rng(0).normal(size=1000), se=1.0)
    lower, upper = eb.npmle(data).interval()
    assert 1 < np.mean(upper - lower) / (3.92 / 2**0.5) < 1.2


def test_a_lone_outlier_and_a_distant_new_unit_keep_their_own_errors():
    data = normal_data(0, common_se=True)
    lower, upper = eb.npmle(eb.NormalData(np.r_[1e4, data.estimate[1:]], se=1)).interval()
    np.testing.assert_allclose([lower[0], upper[0]], [1e4 - 1.96, 1e4 + 1.96], atol=0.01, rtol=0)
    far = eb.npmle(data).interval(0.95, eb.NormalData([1e4], se=1))
    np.testing.assert_allclose(np.ravel(far), [1e4 - 1.96, 1e4 + 1.96], atol=0.01, rtol=0)
    new = eb.npmle(poisson_data(0)).calibrated(eb.PoissonData([400.0]))
    np.testing.assert_allclose(
        new.quantile([0.025, 0.975])[:, 0], stats.gamma.ppf([0.025, 0.975], 400.5), rtol=0.003
    )


@pytest.mark.parametrize("estimator", [eb.npmle, eb.ebml, eb.point_normal])
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_intervals_follow_the_units(estimator, scale, shift):
    data = normal_data(2)
    moved = estimator(eb.NormalData(scale * data.estimate + shift, se=scale * data.se)).interval()
    np.testing.assert_allclose(
        (np.array(moved) - shift) / scale, estimator(data).interval(), atol=1e-4
    )


@pytest.mark.parametrize("estimator", [eb.npmle, eb.ebml, eb.point_normal])
def test_the_tables_columns_agree(estimator):
    data = normal_data(1)
    with pytest.warns(eb.JaxebWarning, match="no information"):
        fit = estimator(eb.NormalData(np.r_[np.nan, data.estimate[1:]], se=data.se))
    table, calibrated = fit.to_frame(), fit.calibrated()
    assert np.isfinite(table.iloc[:, 2:]).all(axis=None)
    np.testing.assert_array_equal(table.posterior_sd, calibrated.sd)
    assert (table.posterior_lower * table.posterior_upper > 0)[table.lfsr < 0.025].all()
    assert (calibrated.cdf(table.posterior_lower - 1e-9) <= 0.025 + 1e-9).all()


def test_intervals_under_jit(x64):
    data = normal_data(0)
    np.testing.assert_allclose(
        jax.jit(lambda d: eb.npmle(d).interval())(data), eb.npmle(data).interval(), atol=1e-5
    )


def test_traced_stand_ins_keep_the_moments_or_are_nan(x64):
    data, counts = normal_data(0, n=6000), np.ones(6000)
    compress = jax.jit(few_rows)
    rows, weights = compress(data, counts)
    assert np.count_nonzero(weights) < 2000
    for power in range(4):
        np.testing.assert_allclose(
            weights @ rows.estimate**power, np.sum(data.estimate**power), rtol=1e-3
        )
    assert np.isnan(compress(data.replace(se=data.se * 1e-6), counts)[1]).all()


@pytest.mark.parametrize("estimator", [eb.npmle, eb.point_normal])
def test_many_units_are_interpolated_closely(estimator):
    fit, data = estimator(normal_data(2)), normal_data(2, n=40_000)
    fast, exact = (
        fit.calibrated(data),
        fit.calibrated(eb.NormalData(data.estimate[:2048], se=data.se[:2048])),
    )
    np.testing.assert_allclose(
        fast.quantile([0.025, 0.975])[:, :2048], exact.quantile([0.025, 0.975]), atol=2e-3
    )
    np.testing.assert_allclose(fast.lfsr()[:2048], exact.lfsr(), rtol=5e-3)


def worst_tail(distance, noise, bias, kurtosis):
    """The largest chance of an error beyond `distance`, over a fine grid of biases."""
    points = np.append(np.linspace(0, distance + 6 * noise + bias, 1501), bias)
    beyond = stats.norm.sf(distance, points, noise) + stats.norm.cdf(-distance, points, noise)
    squares = (points / bias) ** 2
    return (
        -optimize.linprog(
            -1e3 * beyond, [squares**2], [kurtosis], [squares**0, squares], [1, 1]
        ).fun
        / 1e3
    )


@pytest.mark.parametrize("kurtosis", [1.5, 3.0, 20.0, 1e6])
def test_the_worst_tail_is_that_of_a_linear_programme(x64, kurtosis):
    table = np.asarray(worst_case.worst_scores(kurtosis))
    for row, column in (8, 40), (24, 40), (24, 60), (40, 45), (44, 70):
        angle = worst_case.ANGLES[row]
        worst = worst_tail(worst_case.DISTANCES[column], np.cos(angle), np.sin(angle), kurtosis)
        assert table[row, column] == pytest.approx(stats.norm.isf(worst / 2), rel=2e-3)


def test_ebcis_estimates():
    data, x = normal_data(1), np.linspace(0, 1, 100)
    found, weights = eb.robust_interval(data, x), data.se**-2
    slope, intercept = np.polyfit(x, data.estimate, 1, w=1 / data.se)
    residuals = data.estimate - intercept - slope * x
    lam = np.average(residuals**2 - data.se**2, weights=weights)
    np.testing.assert_allclose([found.mu, *found.coef, found.lam], [intercept, slope, lam])
    np.testing.assert_allclose(found.estimate, data.estimate - residuals / (1 + lam * weights))
    for half, se in zip((found.upper - found.estimate)[:5], data.se, strict=False):
        kept = lam / (lam + se**2)
        missed = worst_tail(half, kept * se, (1 - kept) * lam**0.5, found.kurtosis)
        assert missed == pytest.approx(0.05, rel=0.01)


def test_the_smooth_npmle_spends_its_nats():
    data = normal_data(3)
    fit = eb.smooth_npmle(data, drop=3)
    assert eb.npmle(data).log_likelihood - fit.log_likelihood == pytest.approx(3, rel=0.1)
    sds = np.hypot(data.se[:, None], fit.bandwidth)
    densities = (
        stats.norm.pdf(data.estimate[:, None], fit.prior.components.mean, sds) @ fit.prior.weights
    )
    assert fit.log_likelihood == pytest.approx(np.log(densities).sum())
    counts = eb.smooth_npmle(binomial_data(0), bandwidth=0.1)
    assert counts.log_likelihood == pytest.approx(log_densities(counts.data, counts.prior).sum())


def test_bad_levels_are_refused():
    for level in 0, 1, 95, np.nan:
        with pytest.raises(ValueError, match="level"):
            eb.ebml(normal_data(0)).interval(level)
