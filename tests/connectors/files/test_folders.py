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
    assert dfn.load("in", hive=False).collect() == [{"n": "1"}]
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


@pytest.mark.parametrize("name", ["b.log", "a.jsonl.1", "part-00000"])
def test_a_file_of_no_format_is_refused(name):
    put("in/a.jsonl", "1\n"), put(f"in/{name}", "2\n")
    with pytest.raises(dfn.DataError, match=rf"{name}.*=None.*=\['jsonl', 'ndjson'\]"):
        dfn.load("in")
    assert dfn.load("in", allowed_extensions=None).collect() == [1, 2]
    assert dfn.load("in", allowed_extensions=["jsonl"]).collect() == [1]


@pytest.mark.parametrize("path", ["in", "in/*", "in.jsonl"])
def test_notes_beside_the_data_need_no_word(path):
    folder = path.removesuffix("/*")
    put(f"{folder}/a.jsonl", "1\n")
    for name in "README", "README.txt", "LICENSE", "docs/readme.md":
        put(f"{folder}/{name}", "words")
    assert dfn.load(path).collect() == [1]


def test_documents_and_programs_need_no_word():
    put("in/a.jsonl", "1\n"), put("in/codebook.pdf", ""), put("in/make.py", "")
    for name in "Makefile", "Dockerfile", "SHA256SUMS", "CITATION.cff":
        put(f"in/{name}", "words")
    assert dfn.load("in").collect() == [1]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json", "arrow", "avro", "xlsx"])
def test_records_of_any_format_get_the_folders_that_were_found(ending):
    for year in "2023", "2024":
        dfn.load([{"n": "1"}]).write(f"in/year={year}/a.{ending}")
    ds = dfn.load("in")
    assert ds.collect() == [{"n": "1", "year": "2023"}, {"n": "1", "year": "2024"}]
    assert ds.map(lambda r: r["year"]).collect() == ["2023", "2024"]
    assert ds.filter(lambda r: not r["n"]).collect() == []
    assert ds.filter(lambda r: r["n"]).collect() == ds.collect()
    assert dfn.load("in", types={"year": int}, columns=["year"]).take(1) == [{"year": 2023}]
    assert dfn.load("in/year=2023").collect() == [{"n": "1"}]


@pytest.mark.parametrize(("name", "element"), [("a.jsonl", 1), ("a.txt", "1")])
def test_an_element_that_is_no_record_stays_as_it_is(name, element):
    put(f"in/year=2023/{name}", "1\n")
    assert dfn.load("in").collect() == [element]
    assert dfn.load("in", hive=True).take(1)[0]["year"] == "2023"


TYPED_TESTS = pytest.mark.parametrize(
    "where",
    [
        lambda part: part["year"] in {2024},
        lambda part: not part["flag"],
        lambda part: part["day"] in {date(2024, 1, 1)},
        lambda part: part["flag"] is False,
        lambda part: part["year"] * 2 == 4048,
        lambda part: part["year"] % 2 == 0,
        lambda part: 2025 - part["year"] == 1,
        lambda part: part["day"].year == 2024,
    ],
    ids=["set", "truth", "set of dates", "is", "product", "remainder", "reflected", "attribute"],
)


def write_typed_lake(ending):
    rows = [{"year": y, "flag": y < 2024, "day": date(y, 1, 1), "n": str(y)} for y in (2023, 2024)]
    dfn.load(rows).write("in/year={year}/flag={flag}/day={day}/a." + ending)


@TYPED_TESTS
def test_where_uses_the_types_that_were_written(where):
    write_typed_lake("parquet")
    assert [row["n"] for row in dfn.load("in", where=where)] == ["2024"]
    assert dfn.load("in", where=lambda part: part["flag"] is False).count() == 1


@TYPED_TESTS
def test_where_asks_for_a_type_that_it_cannot_know(where):
    write_typed_lake("csv")
    with pytest.raises(dfn.DataError, match=r"types=\{'(year': int|flag': bool|day': date)\}"):
        dfn.load("in", where=where).collect()
    typed = dfn.load("in", where=where, types={"year": int, "flag": bool, "day": date})
    assert [row["n"] for row in typed] == ["2024"]


def test_where_takes_text_as_text():
    put("in/town=Ely/zip=007/a.jsonl", '{"n": 1}')
    assert dfn.load("in", where=lambda part: part["zip"] and part["town"] in {"Ely"}).count() == 1
    assert (
        dfn.load("in", where=lambda part: part["zip"] in {"007"}, types={"zip": str}).count() == 1
    )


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
    assert dfn.load("run=1").collect() == ROWS


@pytest.mark.parametrize(
    "where",
    [
        lambda part: part["flag"] == "True",
        lambda part: part["flag"] in [True],
        lambda part: part["flag"].lower() == "true",
        lambda part: part["y"] + "-" + part["m"] == "2024-05",
        lambda part: f"{part['y']}-{part['m']}" == "2024-05",
        lambda part: int(part["m"]) % 2,
    ],
)
def test_where_needs_no_type_that_the_function_shows(where):
    put("in/flag=True/y=2024/m=05/a.csv", "n\n1\n")
    put("in/flag=False/y=2024/m=06/a.csv", "n\n2\n")
    assert [row["n"] for row in dfn.load("in", where=where)] == ["1"]


def test_a_lake_with_a_stray_subfolder_gets_advice_that_works():
    put("in/y=1/a.csv", "n\n1\n"), put("in/late/a.csv", "n\n2\n")
    with pytest.raises(dfn.DataError, match=r"leave it out, in/\*=\*/\*\*\."):
        dfn.load("in").collect()
    assert dfn.load("in/*=*/**").collect() == [{"n": "1", "y": "1"}]
    put("in/a.csv", "n\n0\n")
    with pytest.raises(dfn.DataError, match=r"path=\['in/\*', 'in/\*=\*/\*\*'\]"):
        dfn.load("in", hive=True).collect()
    assert dfn.load(path=["in/*", "in/*=*/**"], hive=True).count() == 2
