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


def test_a_mapping_is_refused():
    with pytest.raises(TypeError, match=r"only its keys.*\[data\]"):
        dfn.load({"a": [1]})
    with pytest.raises(TypeError, match="only its keys"):
        dfn.load(lambda: {"a": [1]}).collect()


@pytest.mark.parametrize(
    "index",
    [
        pytest.param(pd.date_range("2024-01-01", periods=2), id="times"),
        pytest.param(pd.Index(["Ely", "Hull"]), id="text"),
        pytest.param(pd.Index([8, 9], name="a"), id="a column's name"),
        pytest.param(
            pd.MultiIndex.from_arrays([[1, 2], ["x", "y"]], names=["a", None]), id="level"
        ),
    ],
)
def test_an_index_that_would_be_lost_is_refused(index):
    frame = pd.DataFrame({"a": [1, 2]}, index)
    with pytest.raises(dfn.DataError, match=r"reset_index\(drop=True\)"):
        dfn.load(frame).collect()
    assert dfn.load(frame.reset_index(drop=True)).collect() == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    "index", [pd.Index([7, 3]), pd.Index([1, 2], name="a")], ids=["filtered", "copy of a column"]
)
def test_an_index_without_data_of_its_own_is_quiet(index):
    assert dfn.load(pd.DataFrame({"a": [1, 2]}, index)).collect() == [{"a": 1}, {"a": 2}]


def test_an_index_that_outlived_a_slice_is_no_field():
    frame = pd.DataFrame({"v": [1, 2]}, pd.RangeIndex(2020, 2022, name="year"))
    assert dfn.load(pa.Table.from_pandas(frame).slice(1)).collect() == [{"v": 2}]


@pytest.mark.parametrize("kind", ["period[M]", "category"])
def test_an_arrow_tables_periods_are_periods(kind):
    month = pd.Period("2024-01")
    table = pa.Table.from_pandas(pd.DataFrame({"v": [month]}).astype(kind))
    assert dfn.load(table).collect() == [{"v": month}]


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match=r"LazyFrame.*\.collect\(\)"):
        dfn.load(pl.LazyFrame({"a": [1]}))
