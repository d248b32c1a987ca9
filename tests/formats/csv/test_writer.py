import csv
import json
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path, PurePosixPath
from random import Random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import datafun as dfn

MANY = list(range(1536))


@dataclass
class Point:
    x: int


def written(value):
    dfn.load([{"k": 1, "v": value}]).write("a.csv")
    return dfn.load("a.csv").collect()[0]["v"]


@pytest.mark.parametrize(
    "value, expected",
    [
        pytest.param(np.arange(1536.0), MANY, id="array"),
        pytest.param(np.array([[1 / 3], [2]]), [[1 / 3], [2]], id="matrix"),
        pytest.param(
            np.array(["2024-01-02"], "M8[ns]"), ["2024-01-02T00:00:00.000000000"], id="times"
        ),
        pytest.param(pd.Series(MANY), MANY, id="series"),
        pytest.param(pd.Series({"a": 1}), {"a": 1}, id="labelled series"),
        pytest.param(pd.DataFrame({"a": MANY}), {"a": MANY}, id="frame"),
        pytest.param(pa.array(MANY), MANY, id="arrow"),
        pytest.param(
            {"é": None, 1: [True, np.arange(1536)]}, {"é": None, "1": [True, MANY]}, id="dict"
        ),
        pytest.param(
            ("a", date(2024, 1, 2), Decimal("0.10")), ["a", "2024-01-02", "0.10"], id="tuple"
        ),
        pytest.param({"b", "c", "a"}, ["a", "b", "c"], id="set"),
        pytest.param(deque([1]), [1], id="deque"),
        pytest.param(Point(1), {"x": 1}, id="dataclass"),
    ],
)
def test_several_values_are_written_as_json(value, expected):
    assert json.loads(written(value)) == expected


@pytest.mark.parametrize(
    "value",
    [np.float32(0.1), np.bool_(True), np.datetime64("2024-01-02"), PurePosixPath("a/b"), b"x"],
    ids=["float32", "bool", "datetime64", "path", "bytes"],
)
def test_a_single_value_is_written_as_its_text(value):
    assert written(value) == str(value)


def test_keys_that_are_the_same_as_text_are_refused():
    with pytest.raises(dfn.DataError, match=r"element 1.*Rename one"):
        written({1: "a", "1": "b"})


def test_a_list_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(dfn.DataError, match="holds itself"):
        written(loop)


@pytest.mark.parametrize(
    "value",
    [pd.NaT, pd.NA, np.datetime64("NaT", "s"), np.timedelta64("NaT", "s")],
    ids=["NaT", "NA", "datetime64", "timedelta64"],
)
def test_a_missing_value_is_an_empty_cell(value):
    assert written(value) == ""


@pytest.mark.parametrize("value", [map(int, "1"), [iter("a")]], ids=["alone", "in a list"])
def test_an_iterator_is_refused(value):
    with pytest.raises(dfn.DataError, match=r"iterator.*Make a list"):
        written(value)


@pytest.mark.parametrize("spreadsheet", [False, True])
def test_a_decimal_comma(spreadsheet):
    records = [{"a": -1.5, "b": Decimal("2.50"), "c": "v1.2", "d": [0.5], "e": -3}, {"late": 0.5}]
    dfn.load(records).write("{part}.csv", rows_per_file=1, decimal=",", spreadsheet=spreadsheet)
    lines = Path("000000.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["a;b;c;d;e;late", "-1,5;2,50;v1.2;[0.5];-3;"]


def test_a_decimal_comma_between_commas_is_quoted():
    dfn.load([{"a": -1.5, "b": 2}]).write("a.csv", decimal=",", delimiter=",")
    assert dfn.load("a.csv", types="infer", decimal=",").collect() == [{"a": -1.5, "b": 2}]


def test_a_late_field_leaves_a_spreadsheets_earlier_cells_as_they_were():
    rows = [{"a": float("-inf")}, {"a": "=1"}, {"a": 1, "b": 2}]
    dfn.load(rows).write("{part}.csv", rows_per_file=2, spreadsheet=True)
    assert [row["a"] for row in dfn.load("*.csv")] == ["-inf", "=1", "1"]


RUNNABLE = ['=HYPERLINK("x")', "\t=1", "@SUM(1,2)", "+A1", "-2+3+cmd|' /C calc'!A0", "'=1", "''=1"]
RUNNABLE += ['- HYPERLINK ("x")', "@SUM (A1)"]
HARMLESS = ["+44 20", "+44 (0)20", "@ann", "-5", "- milk", "'tis", "'+44 20", "'", "a=b"]


def raw_cells():
    with open("a.csv", newline="", encoding="utf-8") as file:
        return [row[0] for row in csv.reader(file)]


def test_only_a_cell_that_could_run_is_escaped():
    ds = dfn.load([{"=a": text, "b": -1} for text in RUNNABLE + HARMLESS])
    ds.write("a.csv")
    assert raw_cells() == ["'=a", *(f"'{text}" for text in RUNNABLE), *HARMLESS]
    assert [row["=a"] for row in dfn.load("a.csv")] == RUNNABLE + HARMLESS
    assert [row["'=a"] for row in dfn.load("a.csv", clean=False)] == raw_cells()[1:]
    ds.write("a.csv", spreadsheet=False)
    assert raw_cells() == ["=a", *RUNNABLE, *HARMLESS]
    assert ds.write("a.jsonl", spreadsheet=False).rows == ds.count()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_any_text_reads_back_equal(name):
    chance = Random(1)
    pieces = [*"''==+-@ \t\n\r\xa0\",;|(aé1", "A1", "kg"]
    for _ in range(300):
        texts = ["".join(chance.choices(pieces, k=chance.randint(1, 4))) for _ in range(9)]
        names = list(dict.fromkeys(texts[: chance.randint(1, 3)]))
        records = [dict(zip(names, texts[at:], strict=False)) for at in (3, 0, 6)]
        dfn.load(records).write(name)
        assert dfn.load(name).collect() == records


@pytest.mark.parametrize("first", [["a", "b"], ["cm", "kg"]], ids=["the names", "units"])
def test_a_record_that_looks_like_a_header_reads_back(first):
    records = [dict(zip("ab", row, strict=True)) for row in (first, "12", "34")]
    dfn.load(records).write("a.csv")
    assert dfn.load("a.csv").collect() == records


def test_escapes_are_undone_however_a_large_file_is_read(threads):
    values = ["=1" if n % 2000 == 1999 else "x" for n in range(6000)]
    dfn.load([{"v": value, "pad": "p" * 200} for value in values]).write("a.csv")
    ds = dfn.load("a.csv")
    narrow = ds.map(lambda row: row["v"])
    assert narrow.collect() == narrow.parallel(executor=threads).collect() == values
    ds.write("a.parquet")
    assert [row["v"] for row in dfn.load("a.parquet")] == values
