import math

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import datafun as dfn


@pytest.mark.parametrize(
    "kind", ["float64", "Int64", "datetime64[ns]", "timedelta64[ns]", "str", "category", "object"]
)
def test_what_pandas_counts_as_missing_is_none(kind):
    frame = pd.DataFrame({"n": [1, 2], "v": pd.Series([1, math.nan]).astype(kind)})
    assert dfn.load(frame).collect() == [{"n": 1, "v": frame.v[0]}, {"n": 2, "v": None}]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame], ids=["arrow", "polars"])
def test_nan_is_a_value_where_null_is_apart(make):
    [row] = dfn.load(make({"v": [math.nan]}))
    assert math.isnan(row["v"])


def test_an_arrow_tables_index_is_a_field():
    table = pa.Table.from_pandas(pd.DataFrame({"v": [1]}, pd.RangeIndex(2020, 2021, name="year")))
    assert dfn.load(table).collect() == [{"v": 1, "year": 2020}]


def test_polars_keeps_its_nanoseconds():
    frame = pl.DataFrame({"at": pl.Series([1001]).cast(pl.Datetime("ns")), "n": [1]})
    assert dfn.load(frame).collect() == [{"at": pd.Timestamp(1001), "n": 1}]


def test_a_dict_gives_its_keys_and_a_warning():
    with pytest.warns(dfn.DatafunWarning, match=r"only its keys.*\[data\]"):
        assert dfn.load({"a": [1]}).collect() == ["a"]
