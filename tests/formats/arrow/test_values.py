"""What Parquet and Arrow share: values that are read and written as they are."""

import subprocess
import sys
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import datafun as dfn

NANOS = pd.Timestamp("2024-01-01 00:00:00.000000001")
YEARS = pd.DataFrame({"v": list("abcde")}, index=pd.RangeIndex(2020, 2030, 2, name="year"))


@pytest.fixture(params=["a.parquet", "a.arrow"])
def path(request):
    return request.param


def store(table, path):
    if path.endswith("parquet"):
        parquet.write_table(table, path, row_group_size=2)
    else:
        feather.write_feather(table, path, chunksize=2)
    return path


def read_back(values, path):
    dfn.load([{"v": value} for value in values]).write(path)
    return [row["v"] for row in dfn.load(path)]


@pytest.mark.parametrize("columns", [None, ["year"], ["year", "v"], ["v"]], ids=str)
def test_an_index_in_the_metadata_is_a_field(path, columns):
    store(pa.Table.from_pandas(YEARS), path)
    expected = YEARS.reset_index()[columns or ["v", "year"]].to_dict("records")
    assert dfn.load(path, columns=columns).collect() == expected


def test_an_index_goes_on_after_a_resume(path):
    dataset = dfn.load(store(pa.Table.from_pandas(YEARS), path))
    with dataset.open() as run:
        for _ in range(3):
            next(run)
        state = run.state_dict()
    with dataset.open(state) as run:
        assert [row["year"] for row in run] == [2026, 2028]


def test_an_index_that_outlived_a_filter_is_no_field(path):
    store(pa.Table.from_pandas(YEARS).slice(3), path)
    assert dfn.load(path).collect() == [{"v": "d"}, {"v": "e"}]


def test_nanoseconds_in_a_time_of_day_raise(path):
    store(pa.table({"t": pa.array([[1001]], pa.list_(pa.time64("ns")))}), path)
    with pytest.raises(dfn.DatafunError, match="column 't' holds a value that Python cannot"):
        dfn.load(path).collect()


COLUMNS = {
    "map": ([[], None, [("a", None)], [("a", 1), ("b", 2)]], pa.map_(pa.string(), pa.int64())),
    "map of maps": (
        [[(1, [])], [(2, [("a", 1.5)])]],
        pa.map_(pa.int64(), pa.map_(pa.string(), pa.float64())),
    ),
    "map in a struct": (
        [{"m": []}, {"m": [("a", 1)]}],
        pa.struct({"m": pa.map_(pa.string(), pa.int64())}),
    ),
    "uint64": ([1, 2**64 - 1, None], pa.uint64()),
    "list of uint64": ([[1], [2**63]], pa.list_(pa.uint64())),
    "nanoseconds": ([NANOS.floor("s"), NANOS], pa.timestamp("ns")),
    "aware nanoseconds": ([NANOS.tz_localize("Europe/Paris")], pa.timestamp("ns", "Europe/Paris")),
    "duration": ([pd.Timedelta(0), pd.Timedelta(1)], pa.duration("ns")),
    "time of day": ([time(1, 2, 3, 4)], pa.time64("ns")),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_copied(path, name):
    values, kind = COLUMNS[name]
    dfn.load(store(pa.table({"v": pa.array(values, kind)}), "in.parquet")).write(path)
    assert [row["v"] for row in dfn.load(path)] == values


def test_pairs_of_one_type_stay_lists(path):
    assert read_back([[(1.5, 2.5)]], path) == [[[1.5, 2.5]]]


@pytest.mark.parametrize("has_zone", [True, False], ids=["zone", "offsets"])
def test_times_on_both_sides_of_a_clock_change(path, has_zone):
    instants = [datetime(2024, 10, 27, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(5)]
    times = [each.astimezone(ZoneInfo("Europe/Paris")) for each in instants]
    if not has_zone:
        times = [each.astimezone(timezone(each.utcoffset())) for each in times]
    assert [each.astimezone(UTC) for each in read_back(times, path)] == instants


def test_arrays_of_two_dimensions_are_nested_lists(path):
    assert read_back([np.eye(2, dtype="float32")] * 2, path) == [[[1, 0], [0, 1]]] * 2


MISFITS = {
    "decimal and float": (Decimal("0.1"), 1.5),
    "in a list": ([Decimal("0.1")], [1.5]),
    "in a struct": ({"a": Decimal("0.1")}, {"a": 1.5}),
    "long integer and float": (2**53 + 1, 1.5),
    "signed and unsigned": (-1, 2**63),
    "naive and aware": (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)),
    "text and bytes": (["a"], [b"a"]),
}


@pytest.mark.parametrize("name", MISFITS)
@pytest.mark.parametrize("before", [1, 2], ids=["between chunks", "within a chunk"])
def test_values_that_fit_no_one_type_raise(name, before):
    first, second = MISFITS[name]
    for values in [first] * before + [second], [second] * before + [first]:
        with pytest.raises(dfn.DatafunError, match=r"field 'v'.*schema="):
            read_back(values, "a.parquet")


PEAK = """
import datafun as dfn
text = "x" * 500_000
for name in "plain.parquet", "nested.parquet", "a.arrow", "views.arrow":
    assert dfn.load(name).count() == 1000
dfn.load({"v": text} for _ in range(600)).write("out.parquet")
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
def test_a_large_value_in_many_rows_is_not_decoded_for_all_at_once():
    texts = ["small", "x" * 500_000]
    places = pa.array([0] + [1] * 999, pa.int32())
    column = pa.DictionaryArray.from_arrays(places, texts)
    nested = pa.ListArray.from_arrays([0, *range(1000)], column)
    _, view, data = pa.array(texts[1:], pa.string_view()).buffers()
    repeated = pa.py_buffer(view.to_pybytes()[:16] * 1000)
    views = pa.Array.from_buffers(pa.string_view(), 1000, [None, repeated, data])
    parquet.write_table(pa.table({"v": column}), "plain.parquet", store_schema=False)
    parquet.write_table(pa.table({"v": nested}), "nested.parquet")
    feather.write_feather(pa.table({"v": column}), "a.arrow")
    feather.write_feather(pa.table({"v": views}), "views.arrow")
    assert int(subprocess.check_output([sys.executable, "-c", PEAK])) < 250 * 1024


MONTHS = pd.DataFrame({"v": pd.PeriodIndex(["2024-01", None], freq="M")})


def test_periods_are_periods(path):
    store(pa.Table.from_pandas(MONTHS), path)
    assert dfn.load(path).collect() == [{"v": pd.Period("2024-01")}, {"v": None}]


@pytest.mark.parametrize(
    ("first", "expected"),
    [("", "Period('2024-01', 'M')"), ("sys.modules['pandas'] = None", "need a pandas")],
    ids=["not yet imported", "not installed"],
)
def test_periods_are_known_without_pandas_own_types(first, expected):
    store(pa.Table.from_pandas(MONTHS), "a.parquet")
    script = f"import sys, datafun\n{first}\nprint(datafun.load('a.parquet').collect())"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert expected in done.stdout + done.stderr


def test_an_interval_keeps_both_ends(path):
    store(pa.Table.from_pandas(pd.DataFrame({"v": [pd.Interval(1, 2)]})), path)
    assert dfn.load(path).collect() == [{"v": {"left": 1, "right": 2}}]
