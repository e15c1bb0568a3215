"""Each plot is checked by the numbers that it draws. The fits are the saved samples."""

import functools
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from reference import log_densities, log_likelihoods, normal_data
from scipy import stats

import jaxeb as eb


@functools.cache
def sample(name):
    return eb.load(Path(__file__).parent / "saved" / "1" / f"{name}.jaxeb")


@pytest.fixture
def ax():
    yield (ax := Figure().subplots())
    ax.figure.savefig(io.BytesIO(), dpi=30)


def test_stems_and_a_density_share_a_plot(ax):
    points, normal = sample("npmle"), sample("ebml")
    assert eb.plot.prior({"_a $x^$": points, "b": normal}, ax) is ax
    x, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(x, normal.mu, normal.lam**0.5), atol=1e-4)
    stems = ax.figure.axes[1].lines[0].get_data()
    np.testing.assert_array_equal(stems, [points.prior.atoms, points.prior.weights])
    assert [text.get_text() for text in ax.get_legend().texts] == [r"_a \$x^\$", "b"]


@pytest.mark.parametrize(
    "name", ["point_laplace", "conditional_npmle", "sure", "log_spline", "bayes_normal"]
)
def test_a_prior_has_its_whole_mass_and_its_mean(name, ax):
    fit = sample(name)
    x, density = eb.plot.prior(fit, ax).lines[0].get_data()
    weights = density * np.gradient(x)
    for twin in ax.figure.axes[1:]:
        x, weights = np.hstack([(x, weights), twin.lines[0].get_data()])
    assert weights.sum() == pytest.approx(1, abs=0.005)
    assert weights @ x == pytest.approx(np.mean(fit.prior.mean), abs=0.05)


def test_the_marginal_is_the_units_average_density(ax):
    fit = sample("sure")
    x, density = eb.plot.marginal(fit, ax).lines[0].get_data()
    sds = np.sqrt(fit.prior.var + fit.data.se**2)
    np.testing.assert_allclose(density, stats.norm.pdf(x[:, None], fit.prior.mean, sds).mean(1))


def test_the_marginal_of_counts_is_their_chance(ax):
    fit = sample("npmle_binomial")
    x, density = eb.plot.marginal(fit, ax).lines[0].get_data()
    chances = stats.binom.pmf(np.round(9 * x)[:, None], 9, fit.prior.atoms) @ fit.prior.weights
    np.testing.assert_allclose(density / 9, chances)


def test_the_marginal_of_a_panel_is_that_of_its_sample_means(ax):
    prior = (fit := sample("panel_joint")).prior
    x, density = eb.plot.marginal(fit, ax).lines[0].get_data()
    kernels = stats.norm.pdf(x[:, None], prior.atoms["mean"], np.sqrt(prior.atoms["variance"] / 4))
    np.testing.assert_allclose(density, kernels @ prior.weights)


def test_units_are_drawn_where_they_belong():
    data = normal_data(0)
    estimates = pd.Series(data.estimate, [f"unit ${i}" for i in range(100)]).mask(data.se > 1.9)
    with pytest.warns(eb.JaxebWarning):
        fit = eb.npmle(eb.NormalData(estimates, se=data.se))
    shrinkage, funnel, intervals = Figure().subplots(3)
    drawn = eb.plot.shrinkage([fit], shrinkage).lines[0].get_data()
    np.testing.assert_array_equal(drawn, [estimates, fit.estimate])
    drawn = eb.plot.funnel(fit, funnel).lines[1].get_data()
    np.testing.assert_array_equal(drawn, [np.where(data.se > 1.9, np.nan, data.se), fit.estimate])
    table = fit.to_frame(level=0.8).dropna().sort_values("posterior_mean", ascending=False)
    bars = np.array(eb.plot.intervals(fit, intervals, level=0.8).collections[0].get_segments())
    np.testing.assert_array_equal(bars[..., 0], table[["posterior_lower", "posterior_upper"]])
    assert len(eb.plot.intervals(fit, Figure().subplots(), most=7).lines[0].get_xdata()) == 7


def test_the_certificate_touches_one_at_the_atoms(ax):
    fit = sample("npmle")
    curve, atoms = eb.plot.certificate(fit, ax).lines[:2]
    points, slopes = curve.get_data()
    logs = log_likelihoods(fit.data, points) - log_densities(fit.data, fit.prior)[:, None]
    np.testing.assert_allclose(slopes, np.exp(logs).mean(axis=0))
    np.testing.assert_allclose(atoms.get_data(), [fit.prior.atoms, 0 * fit.prior.atoms + 1], 1e-6)


def test_convergence_shows_real_gaps(ax):
    fit = sample("npmle")
    steps, gaps = (
        eb.plot.convergence([fit, sample("trained"), sample("ebml")], ax).lines[0].get_data()
    )
    assert steps[-1] == fit.convergence.steps
    with pytest.warns(eb.JaxebWarning):
        assert gaps[0] == pytest.approx(eb.npmle(fit.data, max_steps=1).convergence.gap)


def test_the_mgs_surface_has_its_floor_at_sure(ax):
    fit = sample("sure")
    eb.plot.mgs({"SURE": fit, "EBML": sample("ebml")}, ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lam", "lam*delta[dose]")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [fit.components])
    assert fit.risk - 1e-12 <= ax.collections[0].levels[0] < fit.risk + 1e-3


def test_panel_plots():
    fit = sample("panel_joint")
    joint, rule, profile = Figure().subplots(3)
    bubbles = eb.plot.joint_prior(fit, joint).collections[0]
    mean = np.average(bubbles.get_offsets(), axis=0, weights=bubbles.get_sizes())
    np.testing.assert_allclose(mean, [fit.prior[name].mean for name in ("mean", "variance")], 1e-3)
    contours = eb.plot.bayes_rule(fit, rule).collections[0]
    x, y = contours.get_paths()[3].vertices.T
    np.testing.assert_allclose(fit.bayes_rule(x, y, 4)["mean"], contours.levels[3], atol=0.02)
    coefs, heights = eb.plot.profile(fit, profile, coefs="age").lines[0].get_data()
    np.testing.assert_allclose(
        heights[::9], fit.profile(coefs[::9]) - fit.log_likelihood, atol=0.02
    )


@pytest.mark.parametrize(
    ("plot", "names", "options", "message"),
    [
        ("prior", ["james_stein"], {}, "needs a fit that has a prior; got JamesStein"),
        ("prior", [], {}, "at least one fit"),
        ("prior", ["npmle"], {"of": "variance"}, "for a panel"),
        ("mgs", ["npmle"], {}, "needs a fit of eb.sure"),
        ("mgs", ["ebml"], {"x": "tau"}, "two of mu, lam"),
        ("intervals", ["npmle", "panel_joint"], {}, "the same units"),
        ("profile", ["panel_joint"], {"coefs": "year"}, "among 'age'"),
    ],
)
def test_errors_name_the_cause(plot, names, options, message, ax):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(eb.plot, plot)([sample(name) for name in names], ax, **options)
