from itertools import islice
from operator import itemgetter

import numpy
import pandas
import polars
import pyarrow
import pytest
from pyarrow import compute, parquet

import datafun as dfn
from tests.helpers import jsonl, put

ROWS = [{"n": n, "t": f"t{n}"} for n in range(10)]
FORMATS = {
    "rows": list,
    "columns": dict,
    "numpy": dict,
    "arrow": pyarrow.Table,
    "pandas": pandas.DataFrame,
}
WORKERS = [{}, {"workers": 3}, {"workers": 2, "using": "processes"}]
with_any_workers = pytest.mark.parametrize(
    "workers", WORKERS, ids=["serial", "threads", "processes"]
)


@pytest.mark.parametrize("format", FORMATS)
def test_a_batch_of_each_kind_comes_back_as_it_was(format):
    def same(batch):
        assert type(batch) is FORMATS[format]
        return batch

    rows = [
        {"n": 2**60 + 1, "t": "a\0", "l": [1]},
        {"n": None, "t": None, "l": [1, 2]},
        {"n": 1, "t": "", "l": []},
    ]
    assert repr(dfn.load(rows).map_batches(same, 2, format=format).collect()) == repr(rows)


@pytest.mark.parametrize(
    ("result", "rows"),
    [
        ((1, 2), [1, 2]),
        ({"a": range(2), "b": numpy.array([0.5, 1])}, [{"a": 0, "b": 0.5}, {"a": 1, "b": 1.0}]),
        ({}, []),
        (numpy.array([3, 4]), [3, 4]),
        (pandas.Series([5]), [5]),
        (polars.DataFrame({"a": [1]}), [{"a": 1}]),
        (pyarrow.record_batch({"a": [1]}), [{"a": 1}]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_a_function_may_give(result, rows):
    assert repr(dfn.load([0]).map_batches(lambda _: result).collect()) == repr(rows)


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (None, "a value for each row"),
        ("ab", "a value for each row"),
        ({"a": "xy", "b": [1, 2]}, "column 'a' must hold"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
    ],
)
def test_what_it_may_not(result, problem):
    with pytest.raises((TypeError, dfn.DataError), match=problem):
        dfn.load([0]).map_batches(lambda _: result).collect()


def test_vectors_are_stacked_and_a_reused_array_is_copied():
    buffer = numpy.zeros((2, 2), "float32")

    def doubled(batch):
        return {"v": numpy.multiply(batch["v"], 2, out=buffer)}

    rows = dfn.load([{"v": [n, n]} for n in range(4)]).map_batches(doubled, 2, format="numpy")
    assert [row["v"].tolist() for row in rows.collect()] == [[2 * n, 2 * n] for n in range(4)]
    assert rows.to_arrow().schema.field("v").type == pyarrow.list_(pyarrow.float32())


@with_any_workers
@pytest.mark.parametrize("format", FORMATS)
def test_one_bad_record_costs_one(format, workers):
    def inverse(batch):
        column = [row["n"] for row in batch] if format == "rows" else list(map(str, batch["n"]))
        return [12 // int(n) for n in column]

    failures, path = [], put("a.csv", "n,t\n" + "".join(f"{n},x\n" for n in (1, 2, 0, 3, 4)))
    ds = dfn.load(path).map_batches(inverse, 4, format=format, on_error=failures.append, **workers)
    assert ds.collect() == [12, 6, 4, 3]
    assert [(f.element, f.path, f.line) for f in failures] == [({"n": "0", "t": "x"}, path, 4)]


def test_what_a_failed_call_changed_does_not_last():
    def changing(rows):
        for row in rows:
            row["n"] = 12 // row["n"]
        return rows

    ds = dfn.load([{"n": 4}, {"n": 0}]).map_batches(changing, on_error=bool)
    assert ds.collect() == [{"n": 3}]


def test_an_error_says_where_its_batch_begins():
    ds = dfn.load(put("a.jsonl", jsonl([1, 2, 3, 0]))).map_batches(lambda ns: [1 / min(ns)], 2)
    with pytest.raises(ZeroDivisionError, match=r"batch of 2 that begins at a\.jsonl, line 3"):
        ds.collect()


def test_only_the_batches_that_are_needed_are_made():
    calls = []
    assert dfn.load(range(99)).map_batches(lambda ns: calls.append(ns) or ns, 2).take(3) == [
        0,
        1,
        2,
    ]
    assert calls == [[0, 1], [2, 3]]


def test_an_async_function():
    async def sums(ns):
        return [sum(ns)]

    assert dfn.load(range(5)).map_batches(sums, 2, workers=2).collect() == [1, 5, 4]


def typed_file(path="a.parquet", rows=10):
    table = pyarrow.table({"n": pyarrow.array(range(rows), "int16")})
    parquet.write_table(table, path, row_group_size=4)
    return path


def described(table):
    return [(str(table["n"].type), table["n"].to_pylist())]


@with_any_workers
def test_batches_keep_a_files_types_also_after_a_resume(workers):
    ds = dfn.load(typed_file()).map_batches(described, 3, format="arrow", **workers)
    expected = [("int16", list(range(10))[at : at + 3]) for at in range(0, 10, 3)]
    for at in range(5):
        with ds.open() as run:
            first, state = list(islice(run, at)), run.state_dict()
        assert first + list(ds.open(state)) == expected


@pytest.mark.parametrize("workers", WORKERS[:2], ids=["serial", "threads"])
def test_from_parquet_to_parquet_with_no_rows(workers, monkeypatch):
    def negated(table):
        return table.append_column("m", compute.negate(table["n"]))

    monkeypatch.delattr("datafun.operators.map_batches.result_rows")
    ds = dfn.load(typed_file()).map_batches(negated, 3, format="arrow", **workers)
    ds.write("b.parquet", compression="zstd")
    assert parquet.read_table("b.parquet") == negated(parquet.read_table("a.parquet"))
    assert parquet.read_metadata("b.parquet").row_group(0).column(0).compression == "ZSTD"


def test_under_parallel_batches_end_with_each_partition():
    paths = [put(f"{name}.csv", "n,m\n" + "1,2\n" * 7) for name in "ab"]
    sizes = dfn.load("csv", paths).map_batches(lambda rows: [len(rows)], 5)
    assert sizes.collect() == [5, 5, 4]
    assert sizes.parallel(2).collect() == [5, 2, 5, 2]


@pytest.mark.parametrize("source", ["list", "csv", "concat", "arrow"])
def test_one_partition_under_parallel_has_the_batches_of_a_serial_run(source):
    rows = [{"n": n} for n in range(300)]
    if source in ("csv", "arrow"):
        dfn.load(rows).write(f"a.{source}")
        ds = dfn.load(f"a.{source}")
    else:
        ds = dfn.load(rows) if source == "list" else dfn.load(rows[:9]).concat(rows[9:])
    batches = ds.map_batches(lambda table: [table["n"].to_pylist()], 7, format="arrow")
    expected, in_workers = batches.collect(), batches.parallel(2)
    with in_workers.open() as run:
        first, state = list(islice(run, 13)), run.state_dict()
        assert first + list(run) == expected
    assert first + list(in_workers.open(state)) == expected


def test_a_write_of_parts_in_workers():
    ds = dfn.load(typed_file()).map_batches(lambda table: table, format="arrow").parallel(2)
    paths = ds.write("b-{part}.parquet").paths
    assert [parquet.read_schema(path).field("n").type for path in paths] == ["int16"] * 3
    assert dfn.load("parquet", paths).map(itemgetter("n")).collect() == list(range(10))


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("format", ["rows", "numpy"])
def test_a_tuple_of_columns_is_refused(rows, format):
    labelled = dfn.load(range(rows)).map_batches(lambda b: (b, [0] * len(b)), format=format)
    with pytest.raises(TypeError, match=r"tuple of 2 columns.*dict of the columns"):
        labelled.collect()


@pytest.mark.parametrize(
    ("rows", "row"), [(2, 7), (2, "ab"), (2, (1, 2)), (2, {"a": 1, "b": 2}), (4, [1, 2, 3, 4])]
)
def test_a_tuple_of_rows_is_taken(rows, row):
    assert dfn.load(range(rows)).map_batches(lambda b: (row,) * len(b)).collect() == [row] * rows


def test_batched_points_to_map_batches():
    with pytest.raises(TypeError, match=r"no option 'batched'.*map_batches"):
        dfn.load([1]).map(str, batched=True)
