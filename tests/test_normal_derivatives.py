"""Derivatives through the fits of a normal prior, against finite differences."""

import functools

import jax
import numpy as np
import pytest
from differences import (
    along,
    assert_close,
    assert_forward,
    assert_reverse,
    assert_second_order,
    difference,
    slope,
)
from reference import normal_data

import jaxeb as eb

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore:no information")]

FIELDS = "mu", "coef", "components", "log_likelihood", "risk", "estimate", "coef_se"


def inputs(base, slope):
    """The first unit is missing, and so are its terms."""
    rng = np.random.default_rng(4)
    se, z, m = rng.uniform(0.5, 1.5, 100), rng.uniform(0.2, 3, 100), rng.normal(size=100)
    x = 1 + m + np.sqrt(se**2 + base + slope * z**2) * rng.normal(size=100)
    x[0] = z[0] = m[0] = np.nan
    return x, se, z**2, m


def outputs(estimator, x, se, z, m):
    fit = estimator(eb.NormalData(x, se=se), z, mean_terms=m)
    return {
        name: getattr(fit, name)[1:] if "estimate" in name else getattr(fit, name)
        for name in FIELDS
    }


@pytest.mark.parametrize("estimator", [eb.sure, eb.ebml, eb.ebmm])
def test_both_modes_inside_and_on_the_bounds(estimator):
    zeros = set()
    for variances in (3, 1), (-0.24, 3), (4, -0.45), (-0.2, 0):
        line = along(functools.partial(outputs, estimator), inputs(*variances))
        zeros.add(int(np.sum(line(0.0)["components"] == 0)))
        assert_forward(line)
        assert_reverse(line)
    assert zeros == {0, 1, 2}


@pytest.mark.parametrize(
    "estimator", [eb.sure, eb.ebml, eb.ebmm, functools.partial(eb.ebml, restricted=True)]
)
def test_the_curvature_of_the_log_likelihood(estimator):
    data = normal_data(1)
    line = along(lambda x, se: estimator(eb.NormalData(x, se=se)), (data.estimate, data.se))
    assert_second_order(lambda t: line(t).log_likelihood)


def test_fixed_hyperparameters_and_the_base_under_jit_and_vmap():
    data, z = normal_data(1), np.linspace(1, 2, 100)

    def line(t):
        return eb.ebmm(data, z, 1 + t * z, mu=0.3 + t, delta=2 - t).estimate.sum()

    slopes = jax.grad(lambda t: jax.jit(jax.vmap(line))(t).sum())(np.array([0.0, 0.5]))
    assert_close(slopes, np.array([difference(lambda t, at=at: line(at + t)) for at in (0.0, 0.5)]))


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_any_units(scale, shift):
    def slopes(scale, shift):
        def fit(x, se, z, m):
            return outputs(eb.sure, scale * x + shift, scale * se, z / scale, m * scale)["estimate"]

        return slope(along(fit, inputs(3, 1))) / scale

    assert_close(slopes(scale, shift), slopes(1, 0))


def test_steins_estimate_with_equal_errors_has_a_closed_form():
    """The estimate is James and Stein's with n in place of n - 3."""
    data = normal_data(1, common_se=True)
    squares = 100 * data.estimate.var()
    assert_close(eb.ebml(data).sure(), 1 + (100 - 2 * 97) / squares)
