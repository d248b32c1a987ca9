"""Writes to Parquet that take the source's Arrow batches give what those that take rows give."""

# ruff: noqa: E501

import json
import shutil
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.engine.narrowing.files import MAKERS, ODD_LINES
from tests.engine.narrowing.functions import any_text
from tests.engine.narrowing.test_same_result import SEEDS, THREADS, Case, outcome

ODD_VALUES = [None, 1.5, 2**53 + 1, 2**63, 2**70, True, "2024-01-02", "\ud800", [1], {"a": 1}, float("nan")]  # fmt: skip
STEPS = ["filter", "filter", "rare", "drop", "drop what some lack", "rename", "swap", "select", "skip", "limit"]  # fmt: skip
WRITES = [
    *[("out/a.parquet", {})] * 3,
    ("out/a.parquet", {"columns": ["kind", "never", "n"]}),
    ("out/a.parquet", {"schema": {"n": float, "more": str}}),
    ("out/{part}.parquet", {}),
    ("out/{part}.parquet", {"rows_per_file": 40}),
    ("out/{part}.parquet", {"rows_per_file": 40, "resume": True}),
]


def flat_jsonl(chance, folder):
    rows = [
        {"padding": "x" * 900, "n": chance.randrange(100), "kind": chance.choice("abc"), "tags": "t", "sometimes": chance.choice([1, None]), "unread": 0.5}
        for _ in range(chance.choice([5, 250]))
    ]  # fmt: skip
    at, fault = chance.randrange(1, len(rows)), chance.randrange(6)
    if fault == 0:
        rows[at][chance.choice(["sometimes", "unread", "more"])] = chance.choice(ODD_VALUES)
    if fault == 1:
        rows[at] = dict(reversed(rows[at].items()))
    lines = [json.dumps(row).encode() for row in rows]
    if fault == 2:
        lines[at] = chance.choice(ODD_LINES)
    (folder / "a.jsonl").write_bytes(b"\n".join(lines))
    return {"path": str(folder / "a.jsonl")} | chance.choice([{}, {}, {"include_path": True}, {"columns": ["n", "kind", "more"]}])  # fmt: skip


def written(path, options, is_parallel):
    def run(ds, seen):
        shutil.rmtree("out", ignore_errors=True)
        result = (ds.parallel(executor=THREADS) if is_parallel else ds).write(path, **options)
        seen += [result, *(parquet.read_table(each).to_pylist() for each in result.paths)]

    return run


def before_a_refusal(shown):
    """Rows reach a writer in chunks, so how many calls precede its error varies."""
    seen, warned = shown
    return seen[-1:] if "out/" in seen[-1] and "DataError" in seen[-1] else (seen, warned)


@pytest.mark.parametrize("format", MAKERS)
def test_a_write_shows_the_same(format, tmp_path, monkeypatch):
    monkeypatch.setitem(MAKERS, "jsonl", flat_jsonl)
    for seed in range(SEEDS // 5):
        case, chance, outcomes = Case(seed, format, tmp_path), Random(seed), []
        names = chance.choices(STEPS, k=chance.randrange(4))
        case.steps = [(name, any_text(chance), chance.random() < 0.7) for name in names]
        case.last, case.reads_ahead = ("nothing", *case.last[1:]), chance.random() < 0.25
        write = chance.choice(WRITES)
        for is_on in "01":
            monkeypatch.setenv("DATAFUN_OPTIMIZE", is_on)
            outcomes.append(before_a_refusal(outcome(case, written(*write, case.reads_ahead))))
        assert outcomes[1] == outcomes[0], (seed, case, write)


TYPED = pa.table(
    {
        "n": pa.array([1, 2, 3], pa.int8()),
        "vector": pa.array([[0.1], None, []], pa.list_(pa.float32())),
        "fixed": pa.array([[0.1], [0.2], None], pa.list_(pa.float32(), 1)),
        "price": pa.array([Decimal("1.50"), None, None], pa.decimal128(5, 2)),
        "at": pa.array([datetime(2024, 1, 2), None, None], pa.timestamp("ms", "Asia/Tokyo")),
        "pairs": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.uint16())),
        "inner": pa.array([{"a": 1}, None, {"a": None}], pa.struct({"a": pa.int32()})),
        "empty": pa.array([None] * 3, pa.large_string()),
    }
)


@pytest.mark.parametrize("is_parallel", [False, True], ids=["serial", "parallel"])
def test_a_filtered_copy_keeps_its_types(is_parallel):
    parquet.write_table(TYPED, "a.parquet")
    ds = dfn.load("a.parquet").filter(lambda r: r["n"] != 2).rename({"n": "number"})
    [path] = (ds.parallel(executor=THREADS) if is_parallel else ds).write("{part}.parquet").paths
    expected = TYPED.take([0, 2]).rename_columns(["number", *TYPED.schema.names[1:]])
    assert parquet.read_table(path).equals(expected)


def test_a_later_file_with_wider_types_loses_nothing():
    parquet.write_table(pa.table({"x": pa.array([0.5], pa.float32())}), "a.parquet")
    parquet.write_table(pa.table({"x": [0.1]}), "b.parquet")
    paths = dfn.load("parquet", path="?.parquet").write("out/{part}.parquet", rows_per_file=1).paths
    assert dfn.load("parquet", path=paths).collect() == [{"x": 0.5}, {"x": 0.1}]


def test_a_filter_that_changes_a_list_changes_what_is_written():
    parquet.write_table(pa.table({"tags": [["a"]]}), "a.parquet")
    dfn.load("a.parquet").filter(lambda r: not r["tags"].append("b")).write("b.parquet")
    assert dfn.load("b.parquet").collect() == [{"tags": ["a", "b"]}]


def test_a_category_that_is_filtered_out_is_not_written():
    table = pa.table({"kind": pa.array(["open", "secret"]).dictionary_encode()})
    parquet.write_table(table, "a.parquet")
    dfn.load("a.parquet").filter(lambda r: r["kind"] == "open").write("b.parquet")
    column = parquet.read_table("b.parquet", read_dictionary=["kind"])["kind"]
    assert column.chunk(0).dictionary.to_pylist() == ["open"]


def test_rows_that_are_filtered_out_give_no_column_its_type():
    lines = ['{"keep": false, "x": 1}', *['{"keep": true, "x": null}'] * 5000, '{"keep": true, "x": "a"}']  # fmt: skip
    Path("a.jsonl").write_text("\n".join(lines))
    dfn.load("a.jsonl").filter(lambda r: r["keep"]).write("a.parquet")
    assert dfn.load("a.parquet").collect()[-1] == {"keep": True, "x": "a"}


def test_many_batches_of_few_rows_keep_their_order():
    table = pa.table({"n": range(1200)})
    parquet.write_table(table, "a.parquet", row_group_size=2)
    dfn.load("a.parquet").write("b.parquet")
    assert parquet.read_table("b.parquet").equals(table)
