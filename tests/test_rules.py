"""The kernel and monotone rules, against direct sums and an independent convex solver."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy import stats

import jaxeb as eb

RULES = [eb.kernel_rule, eb.monotone_rule]


def draws(seed, n=100):
    rng = np.random.default_rng(seed)
    effects = [2 * rng.normal(size=n), 4.0 * (rng.random(n) < 0.2), rng.standard_t(1, n)]
    return effects[seed % 3] + rng.normal(size=n)


def direct_kernel_rule(x, at, se, bandwidth):
    z = (at[:, None] - x) / bandwidth
    kernels = np.exp(-(z**2) / 2)
    return at - se**2 / bandwidth * (z * kernels).sum(axis=1) / kernels.sum(axis=1)


@pytest.mark.parametrize("bandwidth", [None, 0.01, 5.0])
@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_rule_is_tweedies_formula(seed, bandwidth):
    x = 3 * draws(seed)
    rule = eb.kernel_rule(eb.NormalData(x, se=3), bandwidth)
    assert rule.bandwidth == pytest.approx(bandwidth or 3 / np.log(100) ** 0.5)
    expected = direct_kernel_rule(x, x, 3, rule.bandwidth)
    np.testing.assert_allclose(rule.estimate, expected, atol=1e-7 * 9 / rule.bandwidth)


def test_the_kernel_rule_at_new_points_near_and_far():
    x, near = draws(0), np.linspace(-2, 2, 9)
    rule = eb.kernel_rule(eb.NormalData(x, se=1))
    expected = [*direct_kernel_rule(x, near, 1, rule.bandwidth), 50, -1e9]
    np.testing.assert_allclose(
        rule.predict(eb.NormalData([*near, 50, -1e9], se=1)), expected, 0, 1e-7
    )


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_the_monotone_rule_agrees_with_cvxpy(seed):
    x = draws(seed, 60)
    grid = np.arange(x.min() - 6, x.max() + 6, step := 0.02)
    log_density = cp.Variable(len(grid))
    convex = log_density + grid**2 / 2
    cell, part = np.divmod((x - grid[0]) / step, 1)
    cell = cell.astype(int)
    at_data = cp.multiply(1 - part, convex[cell]) + cp.multiply(part, convex[cell + 1]) - x**2 / 2
    problem = cp.Problem(
        cp.Maximize(cp.sum(at_data) - 60 * (step * cp.sum(cp.exp(log_density)) - 1)),
        [cp.diff(convex, 2) / step >= 0],
    )
    problem.solve(solver=cp.CLARABEL)
    rule = eb.monotone_rule(eb.NormalData(x, se=1))
    assert rule.convergence.converged
    # The grid rounds the knots, and its sums are not quite the integrals.
    assert rule.log_likelihood == pytest.approx(problem.value, abs=5e-3)
    clear = abs(x[:, None] - rule.knots).min(axis=1) > 2 * step
    slopes = np.diff(convex.value)[cell] / step
    np.testing.assert_allclose(rule.estimate[clear], slopes[clear], atol=0.03)


@pytest.mark.parametrize(("seed", "n"), [(0, 100), (1, 100), (2, 100), (0, 8000), (2, 8000)])
def test_the_monotone_rule_meets_the_conditions_of_the_optimum(seed, n):
    x = np.sort(draws(seed, n))
    rule = eb.monotone_rule(eb.NormalData(x, se=1))
    edges, levels = np.r_[-np.inf, rule.knots], rule.levels
    pieces = stats.truncnorm(edges[:-1] - levels, edges[1:] - levels, levels)
    group = np.searchsorted(rule.knots, x)
    shares = np.bincount(group) / n
    assert (np.diff(levels) > 0).all()
    np.testing.assert_allclose(pieces.mean(), np.bincount(group, x) / n / shares, atol=1e-5)
    left, right = (
        np.log(shares) + pieces.logpdf(at) for at in (edges[:-1] + 1e-9, edges[1:] - 1e-9)
    )
    close = np.diff(levels) < 14
    np.testing.assert_allclose(left[1:][close], right[:-1][close], atol=1e-5)
    own = stats.truncnorm(*(a[group] for a in pieces.args))
    assert rule.log_likelihood == pytest.approx(np.sum(np.log(shares)[group] + own.logpdf(x)))
    assert rule.convergence.gap < 1e-6


def test_the_monotone_rule_with_ties_and_outliers():
    assert eb.monotone_rule(eb.NormalData([2.5] * 6, se=1)).estimate == pytest.approx([2.5] * 6)
    x = np.round(draws(0))
    plain, wild = (eb.monotone_rule(eb.NormalData(y, se=1)) for y in (x, [*x, -1e12, 1e6]))
    np.testing.assert_allclose(wild.estimate, [*plain.estimate, -1e12, 1e6], rtol=1e-12, atol=1e-6)


@pytest.mark.parametrize("estimator", RULES)
@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e8), (0, 1e-8)])
def test_units_and_new_points(estimator, shift, scale):
    x = draws(1)
    moved = eb.NormalData(shift + scale * x, se=scale)
    rule = estimator(moved)
    expected = estimator(eb.NormalData(x, se=1)).estimate
    np.testing.assert_allclose((rule.estimate - shift) / scale, expected, atol=3e-6)
    np.testing.assert_allclose(rule.predict(moved), rule.estimate, atol=1e-9 * scale)


@pytest.mark.parametrize("estimator", RULES)
def test_one_standard_error_is_needed_and_missing_units_get_the_mean(estimator):
    x = draws(0)
    with pytest.raises(ValueError, match=r"needs one standard error.*row 99$"):
        estimator(eb.NormalData(x, se=[1] * 99 + [2]))
    with pytest.warns(eb.JaxebWarning, match="no information in 2 of 102"):
        rule = estimator(eb.NormalData([np.nan, 0, *x], se=[7, np.inf] + [1] * 100))
    expected = [x.mean(), x.mean(), *estimator(eb.NormalData(x, se=1)).estimate]
    np.testing.assert_allclose(rule.estimate, expected, atol=1e-8)
    with pytest.raises(ValueError, match="needs the standard error of its fit"):
        rule.predict(eb.NormalData([0], se=2))


@pytest.mark.parametrize("estimator", RULES)
def test_vmap_matches_eager_and_isolates_bad_data(x64, estimator):
    x, se = np.array([draws(seed) for seed in range(4)]), np.ones((4, 100))
    se[3, 5] = 2
    estimates = jax.jit(jax.vmap(lambda x, se: estimator(eb.NormalData(x, se=se)).estimate))(x, se)
    for index in range(3):
        eager = estimator(eb.NormalData(x[index], se=1)).estimate
        np.testing.assert_allclose(estimates[index], eager, atol=1e-6)
    assert np.isnan(estimates[3]).all()


def test_a_constant_standard_error_under_jit(x64):
    shrink = jax.jit(lambda x: eb.kernel_rule(eb.NormalData(x, se=1.0)).estimate)
    np.testing.assert_allclose(shrink(draws(0)), shrink.__wrapped__(draws(0)), atol=1e-9)
