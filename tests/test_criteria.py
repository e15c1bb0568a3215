"""The public risks and likelihood, their derivatives, and the paper's theory by simulation."""

import itertools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from normal_reference import awkward_problem, objective, simulate

import jaxeb as eb


@pytest.mark.parametrize("seed", range(3))
def test_values(seed):
    x, g, terms, covariate = awkward_problem(np.random.default_rng(seed), r=2)
    data = eb.NormalData(x, var=g)
    model = (data, 0.3, 2.0, [0.5, 0.1], terms[1:].T, 3 * terms[0], covariate, -0.2)
    point = (x, g, terms, 0.3 - 0.2 * covariate, np.array([6, 1, 0.2]))
    assert eb.marginal_log_likelihood(*model) == pytest.approx(-objective("likelihood", *point))
    for loss in "weighted", "unweighted":
        assert eb.mgs(*model, loss=loss) == pytest.approx(objective(loss, *point))


@pytest.mark.parametrize("criterion", [eb.mgs, eb.marginal_log_likelihood])
def test_two_derivatives_in_everything(x64, criterion):
    data, term, _ = simulate(np.random.default_rng(0), 12)

    @jax.jit
    def function(x, se, mu, lam, delta, term):
        return criterion(eb.NormalData(x, se=se), mu, lam, delta, variance_terms=term)

    check_grads(function, (data.estimate, data.se, 0.5, 1.2, 0.7, term + 0.1), order=2, eps=1e-5)


def test_derivatives_at_a_bound_with_missing_units_and_many(x64):
    n = 300_000
    x, se = np.r_[np.nan, 1.0, np.full(n, 2.0)], np.r_[1.0, np.inf, np.ones(n)]
    slope = jax.grad(lambda x, lam: eb.mgs(eb.NormalData(x, se=se), 0.0, lam), (0, 1))
    in_x, in_lam = slope(x, 0.0)
    np.testing.assert_allclose(in_x[:3], [0, 0, 4 / n])
    assert in_lam == pytest.approx(2 - 2 * 4)


def test_bad_hyperparameters(x64):
    data = eb.NormalData([1.0, 2.0], se=1)
    with pytest.raises(ValueError, match="lam must be at least 0"):
        eb.mgs(data, 0, -1)
    with pytest.raises(ValueError, match=r"components=fit\.components"):
        eb.mgs(data, 0, 0, np.inf, [1, 2])
    with pytest.raises(ValueError, match="variance_terms needs delta="):
        eb.mgs(data, 0, 1, variance_terms=[1, 2])
    with pytest.raises(ValueError, match="truth must be finite: see row 1"):
        eb.true_risk(data, [0, np.nan], 0, 1)
    assert np.isnan(jax.value_and_grad(lambda lam: eb.mgs(data, 0, lam))(-0.5)).all()


@pytest.mark.parametrize("loss", ["weighted", "unweighted"])
def test_mgs_is_unbiased_for_the_true_risk(x64, loss):
    rng = np.random.default_rng(0)
    data, term, truth = simulate(rng, 20)
    draws = truth + data.se * rng.normal(size=(20_000, 20))

    def estimate_and_loss(x):
        draw = eb.NormalData(x, se=data.se)
        shrunk = eb.Posterior(eb.Normal(0.3, var=0.5 * (1 + term)), draw).mean
        return eb.mgs(draw, 0.3, 0.5, 1, term, loss=loss), eb.realised_loss(
            draw, truth, shrunk, loss
        )

    risk = eb.true_risk(data, truth, 0.3, 0.5, 1, term, loss=loss)
    for values in jax.jit(jax.vmap(estimate_and_loss))(draws):
        assert abs(values.mean() - risk) < 3.5 * values.std() / len(values) ** 0.5


def test_mgs_approaches_the_loss_uniformly_and_sure_the_oracle():
    rng = np.random.default_rng(0)

    def distances(n):
        data, term, truth = simulate(rng, n)
        worst = 0
        for mu, lam, delta in itertools.product([-3, 1, 3], [0, 1, 10], [0, 2]):
            shrunk = eb.Posterior(eb.Normal(mu, var=lam * (1 + delta * term)), data).mean
            error = eb.mgs(data, mu, lam, delta, term) - eb.realised_loss(data, truth, shrunk)
            worst = max(worst, abs(error))
        regret = eb.realised_loss(data, truth, eb.sure(data, term).estimate)
        return worst, regret - eb.oracle(data, truth, term).risk

    few, many = (np.array([distances(n) for _ in range(10)]) for n in (40, 1000))
    assert min(few[:, 1].min(), many[:, 1].min()) >= 0
    assert (many.mean(axis=0) < few.mean(axis=0) / [2.5, 5]).all()


@pytest.mark.parametrize("estimator", [eb.sure, eb.ebml, eb.ebmm])
def test_the_hyperparameters_are_recovered_with_honest_standard_errors(estimator):
    rng = np.random.default_rng(1)
    fits = [estimator(*simulate(rng, 4000)[:2]) for _ in range(200)]
    values = np.array([[fit.mu, fit.lam, *fit.delta] for fit in fits])
    errors = np.array([[fit.mu_se, fit.lam_se, *fit.delta_se] for fit in fits])
    np.testing.assert_allclose(np.median(values, axis=0), [1, 1, 2], rtol=0.04)
    covered = np.mean(abs(values - [1, 1, 2]) < 1.96 * errors, axis=0)
    assert ((covered > 0.9) & (covered < 0.99)).all()
