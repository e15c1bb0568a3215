import jax
import numpy as np
import pytest
from reference import log_likelihoods, normal_data

import jaxeb as eb

GRID = np.linspace(-5, 5, 60)


@pytest.mark.parametrize("method", ["auto", "interior_point", "em"])
def test_indicator_rows_give_the_frequencies(method):
    counts = np.array([5, 0, 2, 13])
    fit = eb.solve_mixture(np.eye(4), weights=counts, method=method)
    np.testing.assert_allclose(fit.weights, counts / 20, atol=1e-10)
    held = counts[counts > 0]
    assert fit.log_likelihood == pytest.approx(held @ np.log(held / 20), abs=1e-10)


def test_plain_log_and_npmle_agree():
    data = normal_data(0)
    logs = log_likelihoods(data, GRID)
    expected = eb.npmle(data, GRID)
    for fit, offset in (
        (eb.solve_mixture(np.exp(logs)), 0),
        (eb.solve_mixture(logs - 1e5, log=True), -1e7),
    ):
        np.testing.assert_allclose(fit.weights, expected.prior.weights, atol=1e-7)
        assert fit.log_likelihood == pytest.approx(expected.log_likelihood + offset, abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_unstructured_matrices_meet_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.random((100, 60)) ** (1 + 8 * seed) * (rng.random((100, 60)) < 0.6)
    fit = eb.solve_mixture(matrix)
    density = matrix @ fit.weights
    assert fit.log_likelihood == pytest.approx(np.log(density).sum(), abs=1e-10)
    assert (
        100 * np.log((matrix / density[:, None]).mean(axis=0).max()) <= fit.convergence.gap < 1e-3
    )
    assert f"{np.count_nonzero(fit.weights)} out of 60 columns" in repr(fit)


@pytest.mark.parametrize(
    ("matrix", "log", "message"),
    [
        ([[1, 2], [1, -1]], False, "finite and at least 0: see row 1"),
        ([[1, np.nan], [1, 1]], False, "finite and at least 0: see row 0"),
        ([[1, 1], [np.inf, 1]], True, "NaN or \\+inf: see row 1"),
        ([[1, 1], [-np.inf, -np.inf]], True, "positive likelihood.*row 1"),
        ([[1e-310, 0], [1, 1]], False, "log=True.*row 0"),
        ([1, 2], False, "must be a matrix"),
        (np.empty((0, 3)), False, "no observations"),
    ],
)
def test_bad_matrices(matrix, log, message):
    with pytest.raises(ValueError, match=message):
        eb.solve_mixture(matrix, log=log)


def test_vmap_keeps_a_bad_matrix_to_itself(x64):
    good = np.array([[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]])
    fits = jax.vmap(eb.solve_mixture)(np.stack([good, good - 0.5]))
    np.testing.assert_allclose(fits.weights, [[1 / 3, 2 / 3], [np.nan, np.nan]], atol=1e-10)
    assert fits.convergence.converged.tolist() == [True, False]
