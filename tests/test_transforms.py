"""Precision, jit, vmap and derivatives."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_certified, normal_data, poisson_data

import jaxeb as eb

batched_npmle = jax.jit(jax.vmap(eb.npmle, (0, None)), static_argnums=1)


def stack(data_sets):
    return jax.tree.map(lambda *columns: np.stack(columns), *data_sets)


def test_importing_is_light_and_changes_no_setting():
    script = (
        "import sys, jax; from jaxeb import *; assert not jax.config.jax_enable_x64; "
        "assert not {'pandas', 'numpyro', 'optax', 'matplotlib', 'polars'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_results_are_numpy_float64_with_x64_off_and_jax_with_it_on():
    def results():
        fit = eb.npmle(normal_data(0))
        return fit.estimate, fit.prior.atoms, fit.log_likelihood, fit.posterior().sd, fit.prior.sd

    off = results()
    with jax.enable_x64(True):
        on = results()
    for host, device in zip(off, on, strict=True):
        assert isinstance(host, np.ndarray | np.float64)
        assert isinstance(device, jax.Array)
        assert host.dtype == device.dtype == np.float64
        np.testing.assert_array_equal(host, device)


@pytest.mark.parametrize("estimator", [eb.npmle, eb.ebml, eb.point_normal, eb.james_stein])
def test_a_fit_made_with_x64_on_keeps_its_digits_outside(estimator):
    x, se = normal_data(0).estimate + 1e9, normal_data(0).se
    expected = estimator(eb.NormalData(x, se=se))
    with jax.enable_x64(True):
        fit = estimator(eb.NormalData(jnp.asarray(x), se=jnp.asarray(se)))
    np.testing.assert_array_equal(fit.to_frame(), expected.to_frame())
    assert repr(fit) == repr(expected)
    if isinstance(fit, eb.Fit):
        lower, upper = fit.interval()
        assert lower.dtype == np.float64 and (upper - lower).min() > 1
        np.testing.assert_array_equal(fit.posterior().sd, expected.posterior().sd)
        assert float(fit.prior.mean) == expected.prior.mean


def test_a_users_arrays_come_back_as_they_were_given(x64):
    data = eb.NormalData(jnp.arange(9), se=1.0)
    assert isinstance(data.estimate, jax.Array) and data.estimate.dtype == np.float64
    fit = eb.npmle(data)
    assert fit.data is data and fit.calibrated().data is data


def test_a_thread_may_fit_after_the_main_one_has_ended():
    script = (
        "import threading, numpy as np, jaxeb as eb; data = eb.NormalData([3] * 70_000, se=1);"
        "posterior, main = eb.Posterior(eb.Normal(0, sd=1), data), threading.main_thread();"
        "threading.Thread(target=lambda: print(main.join() or posterior.mean.min())).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.5\n"


FORKED = """
import multiprocessing, numpy as np, jaxeb as eb

def fit(seed):
    return eb.ebmm(eb.NormalData(np.arange(9.0), se=1.0)).mu

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(fit, [0]).get(100) == [fit(0)]
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(fit, [0]).get(100)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")
def test_a_worker_forked_after_a_fit_names_the_remedy():
    run = subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True)
    assert "get_context('spawn')" in run.stderr.splitlines()[-1]
    assert run.stderr.count("AssertionError") == 0 and "line 10" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("grid", [None, 60])
def test_jit_reduces_a_family_without_stand_ins_of_its_own(x64, grid):
    normal = normal_data(0, n=5000)
    data = eb.StudentData(normal.estimate, se=normal.se, df=np.resize([4.0, 30.0], 5000))
    traced, eager = jax.jit(eb.npmle, static_argnums=1)(data, grid), eb.npmle(data, grid)
    assert traced.convergence.converged and eager.convergence.converged
    assert traced.log_likelihood == pytest.approx(float(eager.log_likelihood), abs=1e-3)
    np.testing.assert_allclose(traced.estimate, eager.estimate, atol=1e-3)


def test_tracing_with_x64_off_names_the_fix():
    data = normal_data(0)
    for call in (
        lambda: jax.vmap(lambda x: eb.NormalData(x, se=1))(np.ones((2, 9))),
        lambda: jax.jit(eb.npmle)(data),
        lambda: jax.jit(lambda: eb.npmle(data).estimate)(),
    ):
        with pytest.raises(RuntimeError, match="jax_enable_x64"):
            call()


@pytest.mark.parametrize("grid", [None, 60])
def test_vmap_matches_eager_and_isolates_bad_data(x64, grid):
    good = [normal_data(seed) for seed in range(3)]
    good.append(eb.NormalData(8 * good[0].estimate, se=1))  # outgrows the first working set
    bad = good[0].replace(se=np.r_[-1, good[0].se[1:]])
    missing = good[0].replace(estimate=np.r_[np.nan, good[0].estimate[1:]])
    nothing = good[0].replace(se=np.full(100, np.inf))
    fits = batched_npmle(stack([*good, missing, bad, nothing]), grid)
    with pytest.warns(eb.JaxebWarning, match="no information"):
        expected = [eb.npmle(data, grid) for data in [*good, missing]]
    np.testing.assert_allclose(fits.estimate[:5], [fit.estimate for fit in expected], atol=1e-6)
    np.testing.assert_allclose(fits.log_likelihood[:5], [fit.log_likelihood for fit in expected])
    assert fits.convergence.status.tolist() == [0] * 5 + [eb.Status.BAD_INPUT] * 2
    assert fits.convergence.converged.tolist() == [True] * 5 + [False] * 2
    assert np.isnan(fits.estimate[5:]).all()
    assert np.isnan(fits.log_likelihood[5:]).all()
    assert "batched" in repr(fits)
    for question in fits.posterior().lfsr, lambda: fits.prior.quantile(0.5):
        with pytest.raises(ValueError, match=r"inside jax\.vmap"):
            question()


def test_a_trace_says_when_its_budget_of_atoms_is_too_small(x64):
    data = eb.NormalData(np.arange(100.0), se=0.01)
    fit = jax.jit(lambda data: eb.npmle(data, max_atoms=16))(data)
    assert not fit.convergence.converged
    assert "raise max_atoms" in fit.convergence.message


@pytest.mark.parametrize(("make", "grid"), [(normal_data, None), (poisson_data, 300)])
def test_jit_compresses_large_data_too(x64, make, grid):
    fit = jax.jit(eb.npmle, static_argnums=1)(make(1, n=4000), grid)
    assert_certified(fit, None if grid is None else np.asarray(fit.prior.atoms))


def test_posterior_summaries_under_jit(x64):
    def summaries(posterior):
        draws = posterior.sample(jax.random.key(1), 3)
        return posterior.sd, posterior.cdf(0.1), posterior.quantile(0.4), posterior.lfsr(), draws

    posterior = eb.npmle(normal_data(0)).posterior()
    for traced, eager in zip(jax.jit(summaries)(posterior), summaries(posterior), strict=True):
        np.testing.assert_allclose(traced, eager, atol=1e-12)


def test_the_slope_of_the_posterior_mean_is_tweedies_variance(x64):
    fit = eb.npmle(normal_data(3), grid=60)
    x, se = fit.data.estimate, fit.data.se
    slopes = jax.grad(lambda x: fit.posterior(eb.NormalData(x, se=se)).mean.sum())(x)
    np.testing.assert_allclose(slopes, (fit.posterior().sd / se) ** 2, atol=1e-12)


def test_a_fit_can_be_held_fixed(x64):
    data = normal_data(0)

    def total(x):
        moved = eb.NormalData(x, se=data.se)
        return eb.npmle(jax.lax.stop_gradient(moved), grid=60).posterior(moved).mean.sum()

    expected = (eb.npmle(data, 60).posterior().sd / data.se) ** 2
    np.testing.assert_allclose(jax.grad(total)(jnp.asarray(data.estimate)), expected, atol=1e-7)
