import duckdb
import polars
import pyarrow
import pytest

import datafun as dfn

ROWS = [{"n": 1, "late": None}, {"n": 2.5, "late": "a"}]


@pytest.fixture
def duck():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield connection


@pytest.fixture
def drifting(monkeypatch):
    """Its second record comes after a table has been made of the first."""
    monkeypatch.setattr("datafun.formats.arrow.table_writer._TABLE_ROWS", 1)
    return dfn.load([{"n": 1}, ROWS[1]])


def test_others_take_a_dataset_whose_schema_drifts(drifting):
    assert drifting.to_arrow().to_pylist() == ROWS
    assert pyarrow.table(drifting).to_pylist() == ROWS
    assert polars.DataFrame(drifting).to_dicts() == ROWS


def test_a_query_runs_the_dataset_once_and_the_next_runs_it_anew(duck):
    rows, seen = [{"n": 1}], []
    ds = dfn.load(rows).tap(seen.append)  # noqa: F841  (the query names it)
    assert duck.sql("select sum(n) from ds").fetchall() == [(1,)]
    assert len(seen) == 1
    rows.append({"n": 2})
    assert duck.sql("select sum(n) from ds").fetchall() == [(3,)]


def test_an_empty_result_has_the_sources_columns():
    dfn.load(ROWS).write("a.parquet")
    empty = dfn.load("a.parquet").filter(lambda row: False)
    assert empty.to_arrow().schema == pyarrow.schema({"n": "double", "late": "string"})


def test_an_error_of_the_dataset_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        pyarrow.table(dfn.load([0]).map(lambda n: {"n": 1 / n}))


def test_a_query_is_streamed_for_each_pass(duck):
    ds = dfn.load(duck.sql("select range as n from range(10_000_000_000)"))
    assert ds.take(2) == ds.take(2) == [{"n": 0}, {"n": 1}]


def test_a_reader_gives_rows_once():
    ds = dfn.load(pyarrow.Table.from_pylist(ROWS).to_reader())
    assert ds.collect() == ROWS
    with pytest.raises(dfn.RunError, match="one-shot"):
        ds.collect()


def test_a_column_still_gives_its_values():
    assert dfn.load(polars.Series([1, 2])).collect() == [1, 2]


def test_an_unread_pass_does_not_serve_once_its_file_has_changed():
    dfn.load([{"n": 1}, {"n": 2}]).write("in.jsonl")
    ds = dfn.load("in.jsonl")
    ds.__arrow_c_stream__()
    dfn.load([{"n": 3}]).write("in.jsonl")
    assert pyarrow.table(ds).to_pylist() == [{"n": 3}]
