import os
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.helpers import put

ROWS = [{"n": n} for n in range(6)]


def test_row_groups_are_the_pieces():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet", row_group_size=2)
    assert dfn.load("a.parquet").shard(2, 0).collect() == ROWS[:2] + ROWS[4:]


def test_a_suffix_that_names_its_own_compression_is_passed_over():
    parquet.write_table(pa.Table.from_pylist(ROWS), "a.parquet.gzip", compression="gzip")
    assert dfn.load("a.parquet.gzip").collect() == ROWS


def test_a_column_that_is_there_twice_raises():
    parquet.write_table(pa.table([[1], [2]], names=["n", "n"]), "a.parquet")
    with pytest.raises(dfn.DatafunError, match="'n' twice"):
        dfn.load("a.parquet").collect()


def test_a_malformed_file():
    with pytest.raises(dfn.DatafunError, match=r"a\.parquet.*cannot be read as Parquet"):
        dfn.load(put("a.parquet", "not parquet")).collect()


def file_of(numbers, has_index):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table({"n": numbers}), sink, write_page_index=has_index)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("has_index", [False, True], ids=["plain", "with a page index"])
def test_files_joined_end_to_end_are_refused(has_index):
    first, second = file_of([1, 2], has_index), file_of([3, 4], has_index)
    assert dfn.load(put("one.parquet", first)).count() == 2
    with pytest.raises(dfn.DataError, match="joined end to end"):
        dfn.load(put("both.parquet", first + second)).collect()


FAR = [datetime(2024, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999), None, datetime(1, 1, 1)]


@pytest.mark.parametrize(
    "values",
    [FAR, [FAR, []], [{"at": each, "n": 1} for each in FAR]],
    ids=["plain", "list", "struct"],
)
def test_int96_times_of_any_year(values):
    table = pa.table({"a.b": values, "n": range(len(values))})
    parquet.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True)
    assert dfn.load("a.parquet").collect() == table.to_pylist()


def test_int96_nanoseconds_beside_a_far_year():
    times = [pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2000-01-01")]
    table = pa.table({"at": pa.array(times, pa.timestamp("ns"))})
    plain = {"compression": None, "use_dictionary": False}
    parquet.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, **plain)
    old, new = (julian_day.to_bytes(4, "little") for julian_day in (2451545, 5373484))
    put("a.parquet", Path("a.parquet").read_bytes().replace(old, new))
    assert [row["at"] for row in dfn.load("a.parquet")] == [times[0], datetime(9999, 12, 31)]


def test_a_changed_page_raises():
    parquet.write_table(pa.table({"text": ["unmistakable"]}), "a.parquet", write_page_checksum=True)
    put("a.parquet", Path("a.parquet").read_bytes().replace(b"unmis", b"UNMIS", 1))
    with pytest.raises(dfn.DatafunError, match=r"a\.parquet.*checksum"):
        dfn.load("a.parquet").collect()


def test_folder_types_of_a_later_format_are_refused():
    os.makedirs("in/day=1")
    table = pa.table({"n": [1]}, metadata={"datafun.folders": '{"format": 2}'})
    parquet.write_table(table, "in/day=1/a.parquet")
    with pytest.raises(dfn.DataError, match=r"newer datafun.*hive=False"):
        dfn.load("in").collect()
    assert dfn.load("in/*/*.parquet", hive=False).collect() == [{"n": 1}]
