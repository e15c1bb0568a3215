import jax
import numpy as np
import pytest

import jaxeb as eb

X = np.array([3.0, -1.0, 0.5, 2.0, -4.0, 6.0])


def test_toward_a_center_and_toward_the_weighted_mean():
    se = np.linspace(0.5, 2, 6)
    data, mean = eb.NormalData(X, se=se), np.average(X, weights=se**-2)
    for rule, center, degrees in (eb.james_stein(data, 1), 1, 4), (eb.james_stein(data), mean, 3):
        factor = 1 - degrees / np.sum(((X - center) / se) ** 2)
        np.testing.assert_allclose(rule.to_frame().shrunk_estimate, center + factor * (X - center))
        new = rule.predict(eb.NormalData([10, np.nan], se=1))
        np.testing.assert_allclose(new, [center + factor * (10 - center), center])


def test_the_positive_part():
    data = eb.NormalData(X, se=10)
    assert eb.james_stein(data, 0).estimate.tolist() == [0] * 6
    assert eb.james_stein(data, 0, False).factor == pytest.approx(1 - 400 / (X @ X))
    assert eb.james_stein(eb.NormalData([2] * 5, se=1), None, False).estimate.tolist() == [2] * 5


def test_missing_units_and_too_few():
    with pytest.warns(eb.JaxebWarning, match="get the center.*row 6"):
        rule = eb.james_stein(eb.NormalData([*X, np.nan], se=1))
    rest = eb.james_stein(eb.NormalData(X, se=1))
    np.testing.assert_allclose(rule.estimate, [*rest.estimate, rest.center])
    with pytest.raises(ValueError, match="needs 4 units to shrink toward the mean; got 3"):
        eb.james_stein(eb.NormalData(X[:3], se=1))


def test_the_risk_at_the_center_is_two(x64):
    draws = np.random.default_rng(0).normal(size=(20_000, 10))
    shrink = jax.vmap(lambda x: eb.james_stein(eb.NormalData(x, se=1), 0, False).estimate)
    losses = (jax.jit(shrink)(draws) ** 2).sum(axis=1)
    assert abs(losses.mean() - 2) < 3.5 * losses.std() / len(losses) ** 0.5
