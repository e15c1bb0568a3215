import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import FAMILIES, log_likelihoods, normal_data
from scipy import special

import jaxeb as eb

NORMAL = eb.NormalData


@pytest.mark.parametrize("make", FAMILIES)
def test_log_prob_matches_scipy(x64, make):
    data, points = make(0), np.array([0, 1e-9, 0.3, 0.5, 0.5005, 0.999, 1])
    values = jax.vmap(lambda unit: jax.vmap(unit.log_prob)(points))(data)
    np.testing.assert_allclose(values, log_likelihoods(data, points), rtol=1e-11, atol=1e-12)


def test_huge_counts_keep_their_digits(x64):
    count, excess = 1e12, np.array([-3e-6, 1e-6])
    values = jax.vmap(eb.PoissonData(count).log_prob)(count * (1 + excess))[:, 0]
    expected = count * (special.log1p(excess) - excess) - 0.5 * np.log(2 * np.pi * count)
    np.testing.assert_allclose(values, expected, atol=1e-8)


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.array([1, np.nan, 3], np.float32),
        jnp.array([1, jnp.nan, 3]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        pl.Series([1, None, 3]),
    ],
)
def test_every_kind_of_column(column):
    data = NORMAL(column, var=4)
    assert data.estimate.dtype == np.float64
    np.testing.assert_array_equal(data.estimate, [1, np.nan, 3])
    np.testing.assert_array_equal(data.se, [2, 2, 2])


def test_data_are_a_frozen_copy_and_fits_can_be_pickled():
    values = normal_data(0).estimate
    data = NORMAL(values, se=1)
    values[0] = 99
    assert data.estimate[0] != 99
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.se = 2
    fit = eb.npmle(data)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).posterior().mean, fit.estimate)


def test_counts_without_exposure_or_trials_are_missing():
    assert eb.PoissonData([0, 0, np.nan], [0, 1, 1]).missing().tolist() == [True, False, True]
    assert eb.BinomialData([0, 0, 1], [0, 1, np.nan]).missing().tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL([1]), "exactly one of se="),
        (lambda: NORMAL([1], se=1, var=1), "exactly one of se="),
        (lambda: NORMAL([1, 2], var=[1, -4]), "var must be positive: see row 1$"),
        (lambda: NORMAL([1, 2], se=[1, -np.inf]), "se must be positive: see row 1$"),
        (lambda: NORMAL(np.ones(9), se=0), "rows 0, 1, 2, 3, 4 and 4 more$"),
        (lambda: NORMAL([1, 2, 3], se=[1]), "estimate has 3, se has 1"),
        (lambda: NORMAL([[1, 2]], se=1), r"estimate.*shape \(1, 2\)"),
        (lambda: NORMAL([1, "two"], se=1), "estimate must be numbers: see row 1$"),
        (lambda: NORMAL(np.array([1j]), se=1), "real numbers"),
        (lambda: NORMAL(pd.Series([1, 2]), se=pd.Series([1, 2], [1, 0])), "same index.*rows 0, 1"),
        (lambda: eb.PoissonData([np.inf]), "counts must be whole"),
        (lambda: eb.BinomialData([0.5], 2), "successes must be whole"),
        (lambda: eb.BinomialData([1], 0), "at most trials"),
        (lambda: eb.npmle(NORMAL([np.nan], se=1)), "no observations"),
        (lambda: eb.npmle(NORMAL([1, 2], se=1), weights=[0, 0]), "every weight is 0"),
        (lambda: eb.npmle(NORMAL([1, 2], se=1), weights=[1, np.nan]), "weights must.*row 1$"),
        (lambda: eb.npmle(NORMAL([1, 2], se=1), weights=[1]), "weights has 1"),
        (lambda: eb.npmle(NORMAL(pd.Series([1]), se=1), weights=pd.Series([1], [7])), "same index"),
        (lambda: eb.npmle(normal_data(0), method="newton"), "method must be one of"),
        (lambda: eb.npmle(normal_data(0), grid=2.5), "must be an integer"),
        (lambda: eb.npmle(normal_data(0), grid=[]), "list of points"),
        (lambda: eb.npmle(normal_data(0), grid=10**9), "the limit is"),
        (lambda: eb.npmle(normal_data(0), grid=[0, np.nan]), "grid must be finite.*row 1$"),
        (lambda: eb.npmle(eb.BinomialData([1], 2), grid=[0.5, 2]), r"in \[0, 1\]: see row 1$"),
        (lambda: eb.npmle(eb.PoissonData([0, 0, 0, 2, 0]), grid=[0]), "the grid.*row 3$"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_plain_arrays_are_pointed_to_a_family():
    with pytest.raises(TypeError, match="NormalData"):
        eb.npmle(np.zeros(3))
