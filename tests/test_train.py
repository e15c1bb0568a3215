"""Priors trained by optax, against the exact solvers and R's deconvolveR."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from reference import binomial_data, log_densities, normal_data
from scipy import optimize, stats

import jaxeb as eb

DATA = normal_data(1)


def normal(params):
    return eb.Normal(params[0], sd=jnp.exp(params[1]))


def network(params, x):
    hidden = jnp.tanh(x @ params["first"] + params["bias"])
    mean, log_sd = (hidden @ params["last"]).T
    return eb.Normal(mean, sd=jnp.exp(log_sd))


@pytest.mark.parametrize("options", [{}, {"optimizer": optax.adam(0.05)}, {"batch_size": 16}])
def test_a_normal_prior_reaches_ebml_within_its_gap(options):
    fit, exact = eb.train(normal, [0, 0], DATA, **options), eb.ebml(DATA)
    assert fit.convergence.converged
    shortfall = exact.log_likelihood - fit.log_likelihood
    assert shortfall == pytest.approx(fit.convergence.gap, rel=0.1, abs=1e-9)
    assert fit.history["loss"].min() == pytest.approx(-fit.log_likelihood)
    assert list(fit.to_frame()) == list(exact.to_frame())


@pytest.mark.parametrize("loss", ["weighted", "unweighted"])
def test_mgs_reaches_sure(loss):
    fit = eb.train(normal, [0, 0], DATA, objective="mgs", loss=loss)
    np.testing.assert_allclose(fit.estimate, eb.sure(DATA, loss=loss).estimate, atol=1e-6)


def test_weights_count_units_and_missing_ones_get_the_prior():
    weights = np.r_[np.full(50, 2), np.zeros(49), 1]
    gappy = eb.NormalData(pd.Series(np.r_[DATA.estimate[:-1], np.nan]).add_prefix("u"), se=DATA.se)
    with pytest.warns(eb.JaxebWarning, match="no information"):
        fit = eb.train(normal, [0, 0], gappy, weights=weights)
    copies = eb.NormalData(np.tile(DATA.estimate[:50], 2), se=np.tile(DATA.se[:50], 2))
    assert fit.log_likelihood == pytest.approx(eb.ebml(copies).log_likelihood)
    assert fit.to_frame().posterior_mean["u99"] == fit.prior.mean


def test_failure_is_never_called_convergence():
    def squared(params):
        return eb.Normal(params[0], var=params[1] ** 2)

    with pytest.warns(eb.JaxebWarning, match="step limit"):
        assert not eb.train(normal, [5, 0], DATA, batch_size=16, max_steps=3).convergence.converged
    # The slope in the variance's root is 0 at the start, which is a saddle.
    fit = eb.train(squared, [0, 0], DATA)
    assert fit.log_likelihood == pytest.approx(eb.ebml(DATA).log_likelihood)


def test_the_log_spline_agrees_with_deconvolver():
    """deconv(tau, X, family = "Binomial", c0 = 1, pDegree = 5), in deconvolveR 1.2."""
    data = binomial_data(0)
    fit = eb.log_spline(data, np.linspace(0.01, 0.99, 50))
    expected = [0.0578698, 0.04050795, 0.02615825, 0.01430869, 0.01891285, 0.01208245, 0.00849959]
    np.testing.assert_allclose(fit.prior.weights[[0, 4, 9, 19, 29, 39, 49]], expected, rtol=1e-5)
    assert fit.history["loss"][-1] == pytest.approx(247.90234, abs=1e-5)
    assert fit.log_likelihood == pytest.approx(log_densities(data, fit.prior).sum())
    flat = eb.log_spline(data, np.linspace(0.01, 0.99, 50), penalty=100)
    np.testing.assert_allclose(flat.prior.weights, 1 / 50, rtol=1e-4)


def test_a_network_stops_early_by_default_and_nears_the_true_prior(capsys):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1500, 2))
    truth = eb.Normal(np.sin(2 * x[:, 0]), sd=np.exp(x[:, 1] - 1) / 2)
    effects = truth.mean + truth.sd * rng.normal(size=1500)
    data = eb.NormalData(effects + 0.5 * rng.normal(size=1500), se=0.5)
    start = {
        "first": rng.normal(size=(2, 32)),
        "bias": rng.normal(size=32),
        "last": np.zeros((32, 2)),
    }
    fit = eb.train(network, start, data, covariates=x, progress=True)
    assert "step" in capsys.readouterr().err
    assert fit.convergence.status == eb.Status.STOPPED_EARLY
    held_out = -fit.posterior().log_marginal()[fit.held_out]
    assert (len(held_out), held_out.sum()) == (
        300,
        pytest.approx(fit.history["held_out_loss"].min()),
    )
    best = np.mean((eb.Posterior(truth, data).mean - effects) ** 2)
    assert np.mean((fit.estimate - effects) ** 2) < 1.15 * best
    np.testing.assert_allclose(fit.posterior(data, covariates=x).mean, fit.estimate)
    with pytest.raises(ValueError, match="covariates"):
        fit.posterior(data)


def test_each_unit_may_have_its_own_discrete_prior():
    atoms, group = np.array([-2.0, 0.0, 3.0]), np.arange(100) % 2
    data = normal_data(3)
    fit = eb.train(lambda p: eb.Discrete(atoms, jax.nn.softmax(p[group])), np.zeros((2, 3)), data)
    apart = [
        eb.solve_mixture(
            -0.5 * ((data.estimate[:, None] - atoms) / data.se[:, None]) ** 2, True, group == g
        )
        for g in (0, 1)
    ]
    np.testing.assert_allclose(fit.prior.weights[:2], [each.weights for each in apart], atol=1e-4)
    assert fit.prior.quantile([0.1, 0.9]).shape == fit.prior.sample(0, 2).shape == (2, 100)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": lambda p: p}, TypeError, "must return a prior"),
        ({"model": lambda p: eb.Normal(np.zeros(3), sd=1)}, ValueError, "100 units"),
        ({"data": binomial_data(0)}, TypeError, "NormalData"),
        ({"params": []}, ValueError, "nothing to train"),
        ({"optimizer": optax.adam}, TypeError, "optax optimiser"),
        ({"optimizer": optax.lbfgs(), "batch_size": 8}, ValueError, "line search"),
        ({"objective": "risk"}, ValueError, "objective"),
        ({"holdout": 20}, ValueError, "share"),
        ({"covariates": np.r_[np.nan, np.ones(99)]}, ValueError, "finite: see row 0"),
        ({"penalty": jnp.array}, ValueError, "one finite number"),
    ],
)
def test_bad_input_names_its_cause(options, error, message):
    with pytest.raises(error, match=message):
        eb.train(**{"model": normal, "params": [0, 0], "data": DATA} | options)


def test_many_units_reach_the_real_optimum_by_way_of_stand_ins():
    data = normal_data(1, 3000)
    fit = eb.train(lambda p: eb.Normal(p[0], sd=jnp.exp(p[1])), np.zeros(2), data)

    def negative(p):
        return -stats.norm.logpdf(data.estimate, p[0], np.hypot(data.se, np.exp(p[1]))).sum()

    best = optimize.minimize(negative, fit.params, method="Nelder-Mead", options={"fatol": 1e-10})
    assert fit.convergence.converged
    assert fit.history["loss"].min() == pytest.approx(negative(fit.params), abs=1e-8)
    assert -best.fun - fit.log_likelihood <= fit.convergence.gap + 1e-7
