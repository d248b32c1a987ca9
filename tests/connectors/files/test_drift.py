import os
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafun as dfn
from tests.helpers import jsonl, put

DRIFTS = {
    "late field": ({"a": 1}, {"a": 2, "b": "x"}, {"a": 1, "b": None}),
    "none until then": ({"a": None}, {"a": date(2024, 1, 2)}, None),
    "integers to floats": ({"a": 1}, {"a": 0.5}, None),
    "a struct gains": ({"a": {"x": 1}}, {"a": {"x": 2, "y": "z"}}, {"a": {"x": 1, "y": None}}),
    "an empty struct gains": ({"a": {}}, {"a": {"y": 1}}, {"a": {"y": None}}),
    "empty lists fill": ({"a": []}, {"a": [0.5]}, None),
    "more decimals": ({"a": Decimal("1.5")}, {"a": Decimal("12345.678")}, None),
    "unsigned": ({"a": 1}, {"a": 2**63}, None),
}


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr("datafun.formats.arrow.table_writer._TABLE_ROWS", 100)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow.gz", "p/{part}.parquet"])
@pytest.mark.parametrize("drift", DRIFTS)
def test_a_schema_widens(name, drift):
    early, late, early_read = DRIFTS[drift]
    options = {"rows_per_file": 250} if "{part}" in name else {}
    paths = dfn.load([early] * 700 + [late]).write(name, **options).paths
    assert dfn.load(name).collect() == [early_read or early] * 700 + [late]
    assert sorted(path.as_posix() for path in Path().rglob("*.*")) == paths
    if options:
        assert len({pq.read_schema(path) for path in paths}) == 1


def test_a_field_first_comes_at_record_150_000(monkeypatch):
    monkeypatch.undo()
    dfn.load(range(150_001)).map(lambda n: {"n": n} | ({"m": 1} if n == 150_000 else {})).write(
        "memory://late.parquet"
    )
    ends = dfn.load("memory://late.parquet").filter(lambda r: r["n"] % 150_000 == 0).collect()
    assert ends == [{"n": 0, "m": None}, {"n": 150_000, "m": 1}]


@pytest.mark.parametrize(
    "early, late", [(1, "x"), (2**53 + 1, 0.5), ({}, 1)], ids=["text", "digits", "empty struct"]
)
def test_a_real_conflict_raises_and_leaves_the_earlier_output(early, late):
    dfn.load([{"a": 0}]).write("a.parquet")
    with pytest.raises(dfn.DataError, match="schema="):
        dfn.load([{"a": early}] * 700 + [{"a": late}]).write("a.parquet")
    assert (os.listdir(), dfn.load("a.parquet").collect()) == (["a.parquet"], [{"a": 0}])


@pytest.mark.parametrize(
    "name, options",
    [
        ("a.csv", {}),
        ("a.tsv.gz", {"spreadsheet": True}),
        ("a.csv", {"encoding": "utf-16"}),
        ("a.csv", {"resume": True}),
        ("memory://drift/{part}.csv", {"rows_per_file": 1100}),
    ],
)
def test_csv_is_as_if_the_fields_had_been_known(name, options):
    rows = [{"a": 'x,"\n'}, {"a": None}] * 800 + [{"b": 2}] * 900 + [{"c": 3, "a": "é"}]

    def content(**more):
        paths = dfn.load(rows).write(name, **options, **more).paths
        encoding = options.get("encoding", "utf-8")
        return [dfn.load("text", path, encoding=encoding).collect() for path in paths]

    assert content() == content(columns=["a", "b", "c"])


@pytest.mark.parametrize("kind, read", [("parquet", pd.read_parquet), ("csv", pd.read_csv)])
def test_the_parts_of_workers_share_their_fields(kind, read):
    rows = [{"a": 1}, {"b": "x", "a": 0.5}, {"a": None}]
    inputs = [put(f"{n}.jsonl", jsonl([row])) for n, row in enumerate(rows)]
    paths = dfn.load("jsonl", inputs).parallel(2).write("out/{part}." + kind).paths
    assert [list(read(path).columns) for path in paths] == [["a", "b"]] * 3
    if kind == "parquet":
        assert read("out")["a"].tolist()[:2] == [1, 0.5]


@pytest.mark.parametrize("name", ["a.csv", "{part}.parquet"])
@pytest.mark.parametrize("stop", [1300, 2500], ids=["before", "after"])
def test_drift_survives_a_resume(name, stop):
    stops = [stop]

    def record(n):
        if n in stops:
            raise KeyboardInterrupt(stops.pop())
        return {"n": str(n)} | ({"m": "x"} if n == 2000 else {})

    ds = dfn.load(range(3000)).map(record)
    options = {"resume": True, "checkpoint_every": 0, "rows_per_file": 900 if "{" in name else None}
    with pytest.raises(KeyboardInterrupt):
        ds.write(name, **options)
    ds.write(name, **options)
    read = [(row["n"], row["m"] or None) for row in dfn.load(name)]
    assert read == [(str(n), "x" if n == 2000 else None) for n in range(3000)]


TYPED = pa.table({"a": pa.array([1], pa.int32()), "b": pa.array([None], pa.date32()), "c": ["x"]})


@pytest.mark.parametrize("source", ["in.parquet", "in.arrow"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda ds: ds,
        lambda ds: ds.sort("a").prefetch(2),
        lambda ds: ds.parallel(2),
        lambda ds: ds.limit(0),
    ],
    ids=["straight", "held", "parallel", "never read"],
)
def test_an_empty_result_has_its_sources_columns(source, steps):
    pq.write_table(TYPED, "in.parquet")
    dfn.load("in.parquet").write("in.arrow")
    empty = steps(dfn.load(source).drop("c").filter(lambda r: r["a"] > 1))
    [path] = empty.write("out/{part}.parquet").paths
    assert pq.read_schema(path) == TYPED.drop(["c"]).schema
    empty.rename({"a": "z"}).write("a.csv")
    assert Path("a.csv").read_text() == "z,b\n"


@pytest.mark.parametrize(
    "first, kind, second",
    [(None, "string", 2), (None, "double", 2**53 + 1), (2, "uint64", -1), (0.5, "float", 0.1)],
)
@pytest.mark.parametrize("is_glob", [True, False], ids=["glob", "concat"])
def test_one_files_types_do_not_bind_another(first, kind, second, is_glob):
    pq.write_table(pa.table({"a": pa.array([first], kind)}), "1.parquet")
    pq.write_table(pa.table({"a": [second]}), "2.parquet")
    ds = dfn.load("*.parquet") if is_glob else dfn.load("1.parquet").concat(dfn.load("2.parquet"))
    ds.write("out/a.parquet")
    assert dfn.load("out/a.parquet").collect() == [{"a": first}, {"a": second}]
