"""Inputs large enough to be compressed, streamed or to outgrow the first working set."""

import numpy as np
import pytest
from reference import FAMILIES, assert_certified, normal_data
from scipy import stats

import jaxeb as eb
from jaxeb.solvers.mixture import kiefer_wolfowitz


@pytest.mark.parametrize("make", FAMILIES)
def test_compressed_fits_are_certified_on_the_real_units(make):
    for seed in (0, 4, 8) if make is normal_data else (0,):
        assert_certified(eb.npmle(make(seed, n=4000)))


@pytest.mark.parametrize("grid", [40, 300, 6000])
def test_compressed_fits_on_coarse_and_fine_grids(grid):
    fit = eb.npmle(normal_data(0, n=4000), grid)
    assert_certified(fit, fit.prior.atoms[:: 1 + grid // 2000])


def test_order_offset_weights_and_missing_rows_do_not_matter():
    data = normal_data(0, n=3000)
    fit = eb.npmle(data)
    x, se = np.r_[data.estimate[::-1] + 1e7, np.nan, 1e12], np.r_[data.se[::-1], 1, 1]
    with pytest.warns(eb.JaxebWarning, match="no information in 1 of"):
        other = eb.npmle(eb.NormalData(x, se=se), weights=np.r_[np.full(3001, 2), 0])
    assert other.log_likelihood == pytest.approx(2 * fit.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(other.estimate[:3000][::-1] - 1e7, fit.estimate, atol=1e-3)


def test_outliers_among_many_units_keep_their_atoms():
    data = normal_data(0, n=3998)
    fit = eb.npmle(eb.NormalData(np.r_[-1e6, 300, data.estimate], se=np.r_[1, 0.01, data.se]))
    assert_certified(fit, np.r_[-1e6, 300, np.linspace(-8, 8, 1000)])
    np.testing.assert_allclose(fit.estimate[:2], [-1e6, 300], atol=1e-6)


def test_a_family_without_compression_is_fitted_through_some_of_its_units(monkeypatch):
    monkeypatch.delattr(kiefer_wolfowitz, "_solve_directly")
    normal, df = normal_data(0, n=8000), np.resize([3.0, 8.0, 50.0], 8000)
    fit = eb.npmle(eb.StudentData(normal.estimate, se=normal.se, df=df))

    def log_likelihoods(data, points):
        return stats.t.logpdf(data.estimate[:, None], df[:, None], points, data.se[:, None])

    assert_certified(fit, np.linspace(-8, 8, 500), log_likelihoods)


def test_precise_estimates_need_many_atoms():
    rng = np.random.default_rng(0)
    data = eb.NormalData(rng.normal(size=1000), se=0.004)
    fit = eb.npmle(data)
    assert len(fit.prior.atoms) > 250
    assert_certified(fit)
    with pytest.raises(ValueError, match="raise max_atoms, or pass a grid"):
        eb.npmle(data, max_atoms=16)


def test_dense_methods_refuse_what_they_cannot_hold():
    with pytest.raises(ValueError, match="too large for method='interior_point'"):
        eb.npmle(normal_data(0), grid=6000, method="interior_point")


@pytest.mark.parametrize("se", [1, 3])
def test_evenly_spaced_data_whose_maximum_is_nearly_flat(se):
    fit = eb.npmle(eb.NormalData(np.arange(100.0), se=se))
    assert_certified(fit)
    assert len(fit.prior.atoms) <= 100
