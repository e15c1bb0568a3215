"""Derivatives through a panel's fit, against finite differences."""

import jax
import numpy as np
import pytest
from differences import along, assert_forward, assert_reverse, assert_second_order

import jaxeb as eb

pytestmark = pytest.mark.usefixtures("x64")

UNIT = np.repeat(np.arange(60), 6)


def rows(seed):
    rng = np.random.default_rng(seed)
    x, precision = rng.normal(size=360), rng.uniform(0.5, 2, 360)
    noise = rng.normal(size=360) * rng.choice([0.7, 1.5], 60)[UNIT] / precision**0.5
    return 2 * rng.normal(size=60)[UNIT] + x + noise, x, precision


def outputs(fit):
    prior = fit.prior
    return fit.log_likelihood, fit.coef, fit.estimate, prior.weights, prior.means, prior.variances


def test_independent_priors_whose_default_grid_moves():
    line = along(lambda y, x, w: eb.panel_npmle(eb.PanelData(y, UNIT, x, w)), rows(0))
    assert_reverse(lambda t: outputs(line(t)), step=1e-6)
    with pytest.raises(NotImplementedError, match="standard errors"):
        jax.grad(lambda t: line(t).coef_se[0])(0.0)


def test_a_joint_prior_to_second_order():
    grid = np.linspace(-5, 5, 16), np.geomspace(0.3, 4, 4)
    line = along(
        lambda y, x, w: eb.panel_npmle(eb.PanelData(y, UNIT, x, w), "joint", grid), rows(1)
    )
    assert_forward(lambda t: outputs(line(t)), step=1e-6)
    assert_second_order(lambda t: line(t).log_likelihood, step=1e-6)
