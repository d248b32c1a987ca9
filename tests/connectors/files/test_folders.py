import os
import shutil
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafun as dfn
from tests.helpers import ROOT, put

ROWS = [{"n": 1, "y": "2023", "c": "a/b"}, {"n": 2, "y": "2024", "c": None}]


@pytest.fixture
def lake():
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), "run=1", partition_cols=["y", "c"])


@pytest.mark.parametrize(
    "path, options, fields",
    [
        ("run=1", {}, "n y c"),
        ("run=1/**/*.parquet", {}, "n y c"),
        ("run=1/y=2023/*/*.parquet", {}, "n c"),
        ("run=1", {"hive": True}, "n run y c"),
        ("run=1", {"hive": False}, "n"),
        ("run=1", {"columns": ["c", "n"]}, "c n"),
        ("run=1", {"columns": ["y"]}, "y"),
    ],
)
def test_parquet_gets_the_folders_that_were_found(lake, path, options, fields):
    expected = [(name, (ROWS[0] | {"run": "1"})[name]) for name in fields.split()]
    assert list(dfn.load(path, **options).take(1)[0].items()) == expected


def test_folder_fields_pass_narrowing_workers_and_a_copy(lake):
    ds = dfn.load("run=1")
    assert ds.filter(lambda r: r["y"] > "2023").collect() == ROWS[1:]
    assert ds.map(lambda r: r["c"]).parallel(2).collect() == ["a/b", None]
    ds.write("copy.parquet")
    assert dfn.load("copy.parquet").collect() == ROWS


def test_where_opens_only_its_files(lake):
    put("run=1/y=2020/c=x/damaged.parquet", "no")
    assert dfn.load("run=1", where=lambda part: part["y"] >= "2024").collect() == ROWS[1:]
    typed = dfn.load("run=1", where=lambda part: part["y"] == 2023, types={"y": int})
    assert typed.collect() == [ROWS[0] | {"y": 2023}]
    assert dfn.load("run=1", where=lambda part: False).collect() == []


def test_an_error_in_where_names_the_file(lake):
    with pytest.raises(TypeError, match=r"where=.*y=2024/c=__HIVE"):
        dfn.load("run=1", where=lambda part: part["c"] > "a").collect()


@pytest.mark.parametrize("types, words", [({"c": int}, "c=a/b"), ({"x": int}, "names 'x'")])
def test_types_that_do_not_fit_are_refused(lake, types, words):
    with pytest.raises(dfn.DataError, match=words):
        dfn.load("run=1", types=types).collect()


@pytest.mark.parametrize("name, text", [("a.csv", "n\n1\n"), ("a.jsonl", '{"n": "1"}')])
@pytest.mark.parametrize("columns", [None, ["n", "day"]])
def test_any_format_gets_folders_when_asked(name, text, columns):
    put(f"in/day=2024-05-01/{name}", text)
    assert dfn.load("in").collect() == [{"n": "1"}]
    ds = dfn.load("in", hive=True, types={"day": date}, columns=columns)
    assert ds.collect() == [{"n": "1", "day": date(2024, 5, 1)}]


def test_a_records_own_field_wins():
    dfn.load([{"k": 1, "n": 2}]).write("in/k=x/a.parquet")
    assert dfn.load("in").map(lambda r: r["k"]).collect() == [1]
    assert dfn.load("in").filter(lambda r: r["n"]).collect() == [{"k": 1, "n": 2}]


def test_folder_types_of_format_1_are_read():
    os.makedirs("in/day=2024-05-01")
    shutil.copy(ROOT / "tests/fixtures/folder-types-1.parquet", "in/day=2024-05-01")
    assert dfn.load("in").collect() == [{"n": 1, "day": date(2024, 5, 1)}]


def test_the_format_is_found_from_the_files():
    paths = [put("in/a.jsonl", "1\n"), put("in/b.ndjson", "2\n")]
    put("in/_SUCCESS", "")
    for ds in dfn.load("in"), dfn.load("in/*"), dfn.load(path=paths), dfn.load(path="in"):
        assert ds.collect() == [1, 2]


def test_a_file_of_no_format_is_not_passed_over_in_silence():
    put("in/a.jsonl", "1\n"), put("in/b.log", "2\n")
    with pytest.warns(dfn.DatafunWarning, match="b.log"):
        assert dfn.load("in").collect() == [1]


@pytest.mark.parametrize(
    "names, words",
    [
        (["a.csv", "b.jsonl"], "several formats"),
        (["a.log"], "Name the format"),
        ([], "With no file"),
    ],
)
def test_files_without_one_format_are_refused(names, words):
    for name in names:
        put(f"in/{name}", "1\n")
    with pytest.raises(dfn.UnrecognizedDatasetError, match=words):
        dfn.load("in/*")


@pytest.mark.parametrize(
    "where, expected",
    [
        (lambda part: part["m"] == 9, [9]),
        (lambda part: 9 < part["m"] <= 10.5, [10]),
        (lambda part: part["m"] in ("9", 11), [11, 9]),
        (lambda part: part["day"] >= date(2024, 11, 1), [11]),
    ],
    ids=["equal", "between", "among", "date"],
)
def test_where_compares_text_as_what_it_is_compared_with(where, expected):
    rows = [{"m": m, "day": date(2024, m, 1), "n": m} for m in (9, 10, 11)]
    dfn.load(rows).write("in/m={m}/day={day}/a.parquet")
    assert [row["n"] for row in dfn.load("in", where=where)] == expected


def test_a_readme_does_not_hide_a_lake(lake):
    put("run=1/README.md", "")
    with pytest.warns(dfn.DatafunWarning, match="README"):
        assert dfn.load("run=1").collect() == ROWS
