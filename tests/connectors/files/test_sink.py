import math
import os
import warnings
from contextlib import nullcontext
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import datafun as dfn
from tests.helpers import put

ROWS = [{"id": str(n), "the text": f'é, "{n}"\n'} for n in range(700)]


@pytest.mark.parametrize(
    "name",
    ["a.parquet", "a.tsv", "a.ndjson"]
    + [
        f"a.{kind}{z}"
        for kind in ("csv", "json", "jsonl")
        for z in ("", ".gz", ".bz2", ".xz", ".zst")
    ],
)
@pytest.mark.parametrize("rows", [ROWS, []], ids=["rows", "empty"])
def test_what_is_written_reads_back(name, rows):
    written = dfn.load(rows).write(name)
    assert (written.rows, written.paths, os.listdir()) == (len(rows), [name], [name])
    assert dfn.load(name, **({"items": "."} if ".json." in name + "." else {})).collect() == rows


CELLS = st.text(' \t\r\n,;|"#a1=:\ufeff\u2028\x00', max_size=6) | st.sampled_from(
    ["sep=;", "a b c"]
)


@pytest.mark.slow
@settings(max_examples=1000)
@given(
    st.data(),
    st.lists(
        CELLS.filter(lambda name: name and "\0" not in name), min_size=1, max_size=3, unique=True
    ),
)
def test_any_csv_cells_read_back(data, names):
    row = st.fixed_dictionaries(dict.fromkeys(names, CELLS))
    rows = data.draw(st.lists(row, min_size=1, max_size=4))
    name = data.draw(st.sampled_from(["a.csv", "a.tsv"]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dfn.DatafunWarning)
        dfn.load(rows).write(name)
    assert dfn.load(name).collect() == rows


def test_parts_and_a_rerun_with_fewer():
    put("out/part-notes.csv", "mine"), put("out/part-7.csv", "mine")
    paths = dfn.load(ROWS).write("out/part-{part}.csv", rows_per_file=100).paths
    assert paths == [f"out/part-00000{n}.csv" for n in range(7)]
    paths = dfn.load(ROWS).write("out/part-{part}.csv", rows_per_file=400).paths
    assert [dfn.load(path).count() for path in paths] == [400, 300]
    assert len(os.listdir("out")) == 4


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("kind", ["jsonl.gz", "parquet"])
def test_an_error_leaves_the_earlier_output(error, kind):
    pattern = "p{part}." + kind
    dfn.load(ROWS[:3]).write(pattern, rows_per_file=2)
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def failing():
        yield from ROWS
        assert dfn.load(f"*.{kind}").count() == 3
        raise error

    with pytest.raises(error):
        dfn.load(failing).write(pattern, rows_per_file=300)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_writing_over_the_input():
    dfn.load(range(50_000)).write("a.jsonl")
    (dfn.load("a.jsonl") + 1).write("a.jsonl")
    assert dfn.load("a.jsonl").collect() == list(range(1, 50_001))


def test_json_keeps_what_it_can_and_says_what_it_cannot():
    moment = datetime(2024, 1, 2, 3, 4)
    row = {"nan": math.nan, "none": None, "big": 2**70, "odd": "\ud800", "deep": [{"a": -math.inf}]}
    dfn.load([row, [date(2024, 1, 2), moment, Decimal("0.10")]]).write("a.jsonl")
    texts = ["2024-01-02", "2024-01-02T03:04:00", "0.10"]
    assert repr(dfn.load("a.jsonl").collect()) == repr([row, texts])
    dfn.load([{1: "a"}]).write("a.jsonl")
    assert dfn.load("a.jsonl").collect() == [{"1": "a"}]
    with pytest.raises(ValueError, match=r"element 2.*JSON has no bytes"):
        dfn.load([1, b"x"]).write("a.jsonl")


def test_text_refuses_what_would_not_read_back():
    dfn.load(["\ufeffa", "", "b"]).write("a.txt")
    assert dfn.load("a.txt").collect() == ["\ufeffa", "", "b"]
    for element, words in ("a\nb", "line break"), (1, r"map\(str\)"):
        with pytest.raises(ValueError, match=words):
            dfn.load([element]).write("a.txt")


def test_a_late_csv_field_is_kept():
    dfn.load([{"a": None}, {"b": 2}]).write("a.csv")
    assert dfn.load("a.csv").collect() == [{"a": "", "b": ""}, {"a": "", "b": "2"}]
    late = dfn.load([{"a": 1}] * 5000 + [{"b": 2}])
    for options in {}, {"columns": ["b", "a"]}:
        late.write("a.csv", **options)
        assert dfn.load("a.csv").collect()[-1] == {"b": "2", "a": ""}


@pytest.mark.parametrize(
    "first, last, schema",
    [(None, "x", str), (1, 1.5, float), ({"a": 1}, {"a": 1, "b": 2}, None), (1, "x", None)],
)
def test_a_late_parquet_type_is_kept_or_raises(first, last, schema):
    ds = dfn.load([{"v": first}] * 300 + [{"v": last}])
    with pytest.raises(ValueError, match="schema=") if last == "x" and first else nullcontext():
        ds.write("p{part}.parquet", rows_per_file=200)
    if schema:
        ds.write("a.parquet")
        ds.write("p{part}.parquet", rows_per_file=200, schema={"v": schema})
        assert dfn.load("a.parquet").collect() == dfn.load("p*.parquet").collect() == list(ds)


def test_parquet_keeps_types_and_picks_columns():
    row = {"d": date(2024, 1, 2), "m": Decimal("1.50"), "l": [1, None], "s": {"a": b"x"}, "f": 0.5}
    dfn.load([row]).write("a.parquet")
    assert dfn.load("a.parquet").collect() == [row]
    assert list(dfn.load("a.parquet", columns=["f", "d"]).take(1)[0]) == ["f", "d"]
    with pytest.raises(ValueError, match="'x', which the file lacks"):
        dfn.load("a.parquet", columns=["x"]).count()


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(1,2)", "\t=1", "\r=1", "-1+1"])
def test_formulas(formula):
    ds = dfn.load([{"n": -1, "v": "-2.5"}] * 2000 + [{"n": 1, "v": formula}] * 2)
    ds.write("a.csv")
    assert Path("a.csv").read_bytes().startswith(b"n,v")
    assert dfn.load("a.csv").collect()[-1]["v"] == formula
    ds.write("a.csv", spreadsheet=True)
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbfn,v\r\n-1,-2.5\r\n")
    assert dfn.load("a.csv", clean=False).collect()[-1]["v"] == "'" + formula
