import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import normal_data

import jaxeb as eb

DATA, DAY = normal_data(0), datetime.date(2020, 1, 1)
TERMS = {"<b>dose</b>": np.arange(100) % 7, "size": np.arange(100) % 3 / 2}
FRAMES = [
    lambda columns: pd.DataFrame(columns).convert_dtypes(),
    lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    pl.DataFrame,
    pa.table,
]


@pytest.mark.parametrize("frame", FRAMES, ids=range(4))
def test_nulls_and_decimals(frame):
    table = frame({"x": [1, None, 3], "se": [decimal.Decimal("0.5")] * 3, "day": [DAY, None, DAY]})
    data = eb.NormalData(table["x"], se=table["se"])
    np.testing.assert_array_equal([data.estimate, data.se], [[1, np.nan, 3], [0.5] * 3])
    with pytest.raises(ValueError, match=r"estimate must be (real )?numbers"):
        eb.NormalData(table["day"], se=1)


@pytest.mark.parametrize("frame", FRAMES, ids=range(4))
def test_covariates_keep_their_names_as_text(frame):
    fit = eb.ebml(DATA, mean_terms=frame(TERMS))
    plain = eb.ebml(DATA, mean_terms=np.column_stack(list(TERMS.values())))
    np.testing.assert_array_equal(fit.coef, plain.coef)
    assert "coef[<b>dose</b>]  " in repr(fit)
    assert "coef[&lt;b&gt;dose&lt;/b&gt;]</th>" in fit._repr_html_()


@pytest.mark.parametrize("frame", FRAMES[1:], ids=range(3))
def test_long_ids_stay_apart(frame):
    table = frame({"id": [2**60 + 1, None, 2**60], "share": [0.5] * 3})
    assert eb.PanelData([1, None, 3], unit=table["id"]).labels.tolist() == [2**60 + 1, 2**60]
    labels = eb.PanelData([1, None, 3], unit=table).labels
    assert (labels.tolist(), labels.names) == ([(2**60 + 1, 0.5), (2**60, 0.5)], ["id", "share"])


def test_new_units_have_a_table_under_their_own_labels():
    fit, new = eb.npmle(DATA), eb.NormalData(pd.Series(DATA.estimate, np.arange(100)[::-1]), se=1)
    table = fit.to_frame(new, level=0.8)
    assert table.index.equals(new.labels)
    np.testing.assert_array_equal(table.posterior_mean, fit.posterior(new).mean)
    np.testing.assert_array_equal(table.posterior_upper, fit.interval(0.8, new)[1])


def test_a_new_unit_far_beyond_the_prior_keeps_near_its_own_estimate():
    with pytest.warns(eb.JaxebWarning, match="cannot explain some new units.*see row 1"):
        far = eb.npmle(DATA).to_frame(eb.NormalData([0.0, 50.0], se=[1, 0.1])).iloc[1]
    ends = far[["posterior_lower", "posterior_mean", "posterior_upper"]]
    np.testing.assert_allclose(ends, [49.804, 50, 50.196], atol=0.005)


def test_input_past_a_limit_is_refused_before_it_is_copied():
    endless = np.broadcast_to(1.0, 10**12)
    for build in eb.PoissonData, lambda y: eb.PanelData(y, unit=y):
        with pytest.raises(ValueError, match="the limit is 50,000,000; fit a random sample"):
            build(endless)
    with pytest.raises(ValueError, match="take fewer draws"):
        eb.Posterior(eb.Normal(0, sd=1), DATA).sample(0, 10**10)
    with pytest.raises(TypeError, match=r"frame.collect\(\)"):
        eb.ebml(DATA, mean_terms=pl.LazyFrame(TERMS))
