"""NumPy's and pandas' values keep their labels, units and digits in every format."""

import numpy as np
import pandas as pd
import pytest

import datafun as dfn


@pytest.fixture(params=["a.jsonl", "a.parquet", "a.arrow", "a.avro"])
def path(request):
    return request.param


def read_back(value, path):
    dfn.load([{"v": value}]).write(path)
    return dfn.load(path).collect()[0]["v"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        pytest.param(pd.Series({"a": 1, "b": 2}), {"a": 1, "b": 2}, id="labelled"),
        pytest.param([pd.Series({"a": 1})], [{"a": 1}], id="nested"),
        pytest.param(pd.Series([1, 2]), [1, 2], id="unlabelled"),
        pytest.param(np.array([(1, 2)], "i4,i4"), [{"f0": 1, "f1": 2}], id="structured"),
        pytest.param(np.longdouble(1.5), 1.5, id="long double"),
    ],
)
def test_a_value_is_written_whole(path, value, expected):
    assert read_back(value, path) == expected


def test_a_label_that_comes_twice_is_refused(path):
    with pytest.raises(dfn.DataError):
        read_back(pd.Series([1, 2], ["a", "a"]), path)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="it is a float here")
def test_a_long_double_that_no_float_holds_is_refused(path):
    with pytest.raises(dfn.DataError, match=r"(holds|is) np\.longdouble"):
        read_back(np.longdouble(1) / 3, path)


def test_a_frames_row_is_a_json_object():
    rows = [row for _, row in pd.DataFrame({"a": [1], "b": [pd.NA]}).iterrows()]
    dfn.load(rows).write("a.jsonl")
    assert dfn.load("a.jsonl").collect() == [{"a": 1, "b": None}]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        pytest.param(np.datetime64(1, "ns"), "1970-01-01T00:00:00.000000001", id="nanoseconds"),
        pytest.param(np.datetime64("12000-01-01"), "12000-01-01", id="far year"),
        pytest.param(np.array([5, "NaT"], "m8[ns]"), ["5 nanoseconds", None], id="durations"),
        pytest.param(pd.Series([pd.Timestamp(1)]), ["1970-01-01T00:00:00.000000001"], id="series"),
    ],
)
def test_numpys_times_are_text_in_json(value, expected):
    assert read_back(value, "a.jsonl") == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.avro"])
def test_a_series_that_loses_its_integer_labels_raises(name):
    with pytest.raises(dfn.DataError, match="to_dict"):
        dfn.load([{"v": pd.Series({2020: 1, 2021: 2})}]).write(name)
    dfn.load([{"v": pd.Series({2020: 1, 2021: 2}).tolist()}]).write(name)
    assert dfn.load(name).collect() == [{"v": [1, 2]}]
