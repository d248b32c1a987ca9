import os
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Thread

import pytest

import datafun as dfn
from tests.helpers import jsonl, put

ARRANGED = pytest.mark.parametrize(
    "arrange",
    [
        pytest.param(lambda ds: ds, id="serial"),
        pytest.param(lambda ds: ds.parallel(2), id="parallel", marks=pytest.mark.slow),
        pytest.param(lambda ds: ds.shard(2, 0), id="shard"),
        pytest.param(lambda ds: ds.limit(1), id="limit"),
    ],
)
FORMATS = pytest.mark.parametrize(
    "ending", ["jsonl", "json", "csv", "parquet", "arrow", "avro", "xlsx"]
)
FILLED = [{"amount": None, "id": "1"}, {"amount": "5", "id": "2"}]


def write_old_and_new(ending):
    dfn.load([{"id": "1"}]).write(f"in/1.{ending}")
    dfn.load([{"id": "2", "amount": "5"}]).write(f"in/2.{ending}")


@FORMATS
@ARRANGED
def test_a_name_that_no_file_has_raises_before_the_first_record(ending, arrange):
    write_old_and_new(ending)
    with pytest.raises(dfn.DataError, match="amuont"):
        arrange(dfn.load("in", columns=["id", "amuont"])).take(1)


@FORMATS
@ARRANGED
def test_a_column_that_only_some_files_lack_is_none(ending, arrange):
    write_old_and_new(ending)
    ds = dfn.load("in", columns=["amount", "id"])
    assert arrange(ds).collect() == arrange(dfn.load(FILLED)).collect()


@FORMATS
def test_such_a_column_passes_narrowing_a_copy_and_resuming(ending):
    write_old_and_new(ending)
    ds = dfn.load("in", columns=["amount", "id"])
    assert ds.map(lambda r: r["amount"]).collect() == [None, "5"]
    assert dfn.load("in", columns=["amount"]).collect() == [{"amount": None}, {"amount": "5"}]
    ds.write("copy.parquet")
    assert dfn.load("copy.parquet").collect() == FILLED
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    assert list(ds.open(state)) == FILLED[1:]


@pytest.mark.parametrize("types", ["infer", {"amount": int}])
def test_such_a_column_may_be_typed(types):
    write_old_and_new("csv")
    ds = dfn.load("in", columns=["id", "amount"], types=types)
    assert [row["amount"] for row in ds] == [None, 5]


@pytest.mark.parametrize("header", ["id,amount_", "shop,town"])
def test_a_file_with_another_spelling_or_none_of_the_columns_is_refused(header):
    put("in/1.csv", "id,amount\nx,y\n"), put("in/2.csv", f"{header}\nx,y\n")
    with pytest.raises(dfn.DataError, match=r"2\.csv"):
        dfn.load("in", columns=["id", "amount"]).collect()


def test_a_field_of_one_record_deep_in_a_file_is_found():
    rows = [{"id": n} for n in range(30_000)]
    rows[20_000]["rare"] = 1
    put("in/1.jsonl", jsonl(rows)), put("in/2.jsonl", jsonl(rows[:1]))
    assert dfn.load("in", columns=["rare"]).take(1) == [{"rare": None}]


def test_nothing_is_published():
    before = Path(put("a.jsonl", jsonl([{"amount": n} for n in range(5000)]))).read_bytes()
    ds = dfn.load("a.jsonl", columns=["amuont"])
    with pytest.raises(dfn.DataError, match="'amuont', which no record has"):
        ds.write("a.jsonl")
    assert Path("a.jsonl").read_bytes() == before
    with pytest.raises(dfn.DataError, match="amuont"):
        ds.write_sql("a.db", "t", resume=True, checkpoint_every=0)
    with closing(sqlite3.connect("a.db")) as database:
        assert not database.execute("select * from sqlite_master where name = 't'").fetchall()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_a_pipe_raises_at_its_end():
    os.mkfifo("a.jsonl")
    Thread(target=Path("a.jsonl").write_text, args=['{"amount": 1}\n'], daemon=True).start()
    with pytest.raises(dfn.DataError, match="amuont"):
        dfn.load("a.jsonl", columns=["amuont"]).write("b.jsonl")
    assert not Path("b.jsonl").exists()
