"""Derivatives through the NPMLE and `solve_mixture`, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differences import (
    along,
    assert_close,
    assert_forward,
    assert_reverse,
    assert_second_order,
    difference,
    projected,
    slope,
)
from reference import binomial_data, log_likelihoods, normal_data, poisson_data

import jaxeb as eb

pytestmark = pytest.mark.usefixtures("x64")

WEIGHTS = np.random.default_rng(0).uniform(1, 2, 100)


def outputs(fit):
    return fit.log_likelihood, fit.estimate, fit.prior.atoms, fit.prior.weights


def normal_line(seed, grid, pick=outputs):
    def fit(x, se, weights):
        return pick(eb.npmle(eb.NormalData(x, se=se), grid, weights))

    data = normal_data(seed)
    return along(fit, (data.estimate, data.se, WEIGHTS), seed)


@pytest.mark.parametrize("grid", [None, 60])
@pytest.mark.parametrize("seed", range(4))
def test_both_modes_follow_moving_atoms(grid, seed):
    assert_forward(normal_line(seed, grid))
    assert_reverse(normal_line(seed, grid))


@pytest.mark.parametrize("grid", [None, 60])
def test_the_curvature_of_the_log_likelihood(grid):
    assert_second_order(normal_line(1, grid, lambda fit: fit.log_likelihood))


@pytest.mark.parametrize("seed", range(24))
def test_a_fine_grid_agrees_with_the_exact_linearisation(seed):
    """On a support held fixed, more weight on some units moves the masses by least squares."""
    data, change = normal_data(seed), np.random.default_rng(seed).normal(size=100)
    grid = np.linspace(-8, 8, 2000)
    weights = np.asarray(eb.npmle(data, grid).prior.weights)
    support, likelihoods = weights > 1e-6, np.exp(log_likelihoods(data, grid))
    scores = likelihoods[:, support] / (likelihoods @ weights)[:, None]
    expected = np.zeros(len(grid))
    expected[support] = np.linalg.lstsq(scores, change - change.mean())[0]
    assert_close(slope(lambda t: eb.npmle(data, grid, 1 + t * change).prior.weights), expected)


def test_jit_and_vmap_compose_and_isolate_a_bad_member():
    def total(x, se):
        return projected(lambda _: outputs(eb.npmle(eb.NormalData(x, se=se), 60)))(0)

    data, direction = normal_data(0), np.cos(np.arange(100))
    x = np.stack([data.estimate, 12 * data.estimate, data.estimate])  # the second has many atoms
    se = np.stack([data.se, data.se, -data.se])
    gradients = jax.jit(jax.vmap(jax.grad(total)))(x, se)
    for row in range(2):
        expected = difference(lambda t, row=row: total(x[row] + t * direction, se[row]))
        assert_close(gradients[row] @ direction, expected)
    assert np.isnan(gradients[2]).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_any_units(scale, shift):
    data = normal_data(2)
    x = data.estimate + 1e9 - 1e9

    def slopes(scale, shift):
        def fit(x, se, weights):
            return eb.npmle(eb.NormalData(scale * x + shift, se=scale * se), None, weights).estimate

        return slope(along(fit, (x, data.se, WEIGHTS))) / scale

    assert_close(slopes(scale, shift), slopes(1, 0))


@pytest.mark.filterwarnings("ignore:no information")
def test_missing_units_and_zero_weights():
    data = normal_data(3)
    x, weights = np.r_[np.nan, data.estimate[1:]], np.r_[1, 0, WEIGHTS[2:]]

    def fit(x, se, weights):
        return outputs(eb.npmle(eb.NormalData(x, se=se), None, weights))

    assert_reverse(along(lambda x, se, w: fit(x, se, w * (weights > 0)), (x, data.se, weights)))

    def line(t):
        return fit(x + 0 * t, data.se + 0 * t, weights + t * (weights == 0))

    assert_close(slope(line), difference(lambda t: line(t + 1e-6), 1e-6))


def test_a_poisson_atom_at_zero_stays_there():
    data = poisson_data(2)

    def fit(exposure, weights):
        return outputs(eb.npmle(eb.PoissonData(data.counts, exposure), None, weights))

    assert eb.npmle(data, None, WEIGHTS).prior.atoms[0] == 0
    assert_reverse(along(fit, (data.exposure, WEIGHTS)))


def test_compressed_data():
    data = normal_data(1, n=4000)
    line = along(lambda x: eb.npmle(eb.NormalData(x, se=data.se)).estimate, [data.estimate])
    assert_forward(line)


@pytest.mark.parametrize("log", [False, True])
def test_a_matrix(log):
    logs = log_likelihoods(poisson_data(0), np.linspace(0, 9, 30))

    def fit(change, weights):
        matrix = logs + change if log else np.exp(logs) * (1 + change / 10)
        return eb.solve_mixture(matrix, log, weights)

    inputs = np.random.default_rng(0).normal(size=logs.shape) / 100, WEIGHTS
    line = along(lambda *a: (lambda found: (found.weights, found.log_likelihood))(fit(*a)), inputs)
    assert_reverse(line)
    if log:
        assert_forward(line)
        assert_second_order(lambda t: line(t)[1])


def test_weights_that_are_not_unique_have_no_slope_but_the_log_likelihood_has():
    matrix = np.exp(log_likelihoods(poisson_data(0), np.repeat([0.0, 2, 5], 10)))
    line = along(lambda weights: eb.solve_mixture(matrix, weights=weights), [WEIGHTS])
    assert_forward(lambda t: line(t).log_likelihood)
    assert np.isnan(slope(lambda t: line(t).weights)).any()


def test_the_slope_in_a_priors_weight_of_zero():
    data, atoms = normal_data(0), np.array([-1.0, 0.0, 2.0])

    def line(t):
        return eb.Posterior(eb.Discrete(atoms, jnp.array([0.5, 0.5, t])), data).mean

    assert_close(slope(line), difference(lambda t: line(t + 1e-9), 1e-9))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: eb.npmle(eb.NormalData(x, se=1), 60, method="em", max_steps=1),
            NotImplementedError,
            "EM",
        ),
        (lambda x: eb.npmle(eb.NormalData(x, se=1), 60, max_steps=1), ValueError, "not converge"),
        (lambda x: eb.npmle(eb.PoissonData(x), 60), NotImplementedError, "counts must be whole"),
        (lambda x: eb.oracle(eb.NormalData(x, se=1), 0), NotImplementedError, "stop_gradient"),
        (lambda x: eb.kernel_rule(eb.NormalData(x, se=1)), NotImplementedError, "stop_gradient"),
        (lambda x: eb.monotone_rule(eb.NormalData(x, se=1)), NotImplementedError, "stop_gradient"),
        (lambda x: eb.log_spline(eb.NormalData(x, se=1)), TypeError, "outside jit"),
        (lambda x: eb.bayes.normal(eb.NormalData(x, se=1)), TypeError, "outside jit"),
    ],
)
@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_what_is_not_supported_raises(call, error, message):
    with pytest.raises(error, match=message):
        jax.grad(lambda x: call(x).estimate.sum())(binomial_data(0).successes)


def test_steins_estimate_has_the_divergence_of_the_whole_fit():
    data = normal_data(1)
    fit = eb.npmle(data)

    def own_slope(unit):
        def line(t):
            return eb.npmle(eb.NormalData(data.estimate + t * (np.arange(100) == unit), se=data.se))

        return difference(lambda t: line(t).estimate)[unit]

    slopes = np.array([own_slope(unit) for unit in range(100)])
    risks = (fit.estimate - data.estimate) ** 2 + data.se**2 * (2 * slopes - 1)
    assert_close(fit.sure("unweighted"), risks.mean())
    assert_close(fit.sure(), np.average(risks, weights=data.se**-2))


def test_steins_estimate_is_unbiased_for_the_loss_and_the_plug_in_is_not():
    rng, data = np.random.default_rng(0), normal_data(0)
    truth, errors = 3.0 * (np.arange(100) < 20), []
    for _ in range(150):
        noisy = eb.NormalData(truth + data.se * rng.normal(size=100), se=data.se)
        fit = eb.npmle(noisy)
        loss = eb.realised_loss(noisy, truth, fit.estimate)
        held = (fit.estimate - noisy.estimate) ** 2 + 2 * fit.posterior().sd ** 2 - data.se**2
        errors.append([fit.sure() - loss, np.average(held, weights=data.se**-2) - loss])
    whole, plug_in = np.mean(errors, axis=0) / np.std(errors, axis=0) * len(errors) ** 0.5
    assert abs(whole) < 3
    assert plug_in < -4


def test_steins_estimate_counts_a_weighted_row_as_its_copies():
    data, counts = normal_data(1), np.r_[np.full(50, 2), np.zeros(50)]
    copies = eb.NormalData(np.tile(data.estimate[:50], 2), se=np.tile(data.se[:50], 2))
    assert_close(eb.npmle(data, None, counts).sure(), eb.npmle(copies).sure())
    with pytest.raises(TypeError, match="NormalData"):
        eb.npmle(poisson_data(0)).sure()
