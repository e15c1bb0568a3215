"""The approximations inside the solvers, against exact values."""

import jax
import numpy as np
import pytest

import jaxeb as eb
from jaxeb.core.fast_exp import capped_exp
from jaxeb.reduce.cells import reduce
from jaxeb.reduce.units import Units
from jaxeb.solvers.mixture.curve import Curve, nodes

pytestmark = pytest.mark.usefixtures("x64")


def test_capped_exp():
    x = np.r_[np.linspace(-700, 200, 10_001), -np.inf, -1e300, np.nan]
    np.testing.assert_allclose(jax.jit(capped_exp)(x), np.exp(x), rtol=2e-13)
    assert np.isfinite(capped_exp(np.array(1e9)))


def test_a_curve_finds_a_peak_between_its_nodes_within_its_error():
    def bump(u):
        return np.exp(-0.5 * (u - 3.217) ** 2)

    edges = np.array([0.0, 5.0, 10.0, 10.0])
    curve = Curve.through(edges, 2, bump(np.asarray(nodes(edges))))
    points = np.linspace(0, 10, 999)
    assert np.abs(curve(points) - bump(points)).max() < curve.errors.max() < 1e-8
    positions, heights = curve.maxima()
    assert abs(heights.max() - 1) < curve.errors.max()
    assert positions.ravel()[heights.argmax()] == pytest.approx(3.217, abs=1e-7)


def test_stand_ins_keep_the_low_moments():
    rng = np.random.default_rng(0)
    x, se, weights = rng.normal(size=4096), rng.uniform(1, 2, 4096), rng.dirichlet(np.ones(4096))
    few = reduce(Units.of(eb.NormalData(x, se=se), weights, x, se), 512).stand_ins
    assert few.used < 400
    for power in range(4):
        assert few.weights @ few.location**power == pytest.approx(weights @ x**power, abs=1e-12)
        assert few.weights @ few.width**power == pytest.approx(weights @ se**power, abs=1e-12)
