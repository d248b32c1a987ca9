"""Resuming a source that can change, or be used up, with no sign in the checkpoint's inputs."""

import os
import pickle
import sqlite3
import threading
from contextlib import closing
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import ROOT

MOVED = "is not at its place"
STEPS = [lambda d: d, lambda d: d.map(dict, workers=2), lambda d: d.map(dict).parallel(2)]


def execute(statement):
    with closing(sqlite3.connect("a.db")) as db, db:
        db.execute(statement)


def table(rows, columns="id, at, note"):
    dfn.load({"id": n, "at": n, "note": "a"} for n in range(rows)).write_sql("a.db", "source")
    return dfn.load("sql", url="a.db", query=f"select {columns} from source order by at")


def state_after(ds, n):
    with ds.open() as run:
        list(islice(run, n))
        return run.state_dict()


@pytest.mark.parametrize("columns", ["id, at, note", "at, note"])
@pytest.mark.parametrize("taken", [1, 1000, 1001])
@pytest.mark.parametrize(
    "change",
    [
        "update source set at = 9999 where id = 0",
        "insert into source values (-1, -1, 'a')",
        "delete from source",
    ],
)
def test_rows_that_have_moved_are_noticed(change, taken, columns):
    ds = table(1200, columns)
    state = state_after(ds, taken)
    execute(change)
    with pytest.warns(dfn.DatafunWarning, match=MOVED):
        list(ds.open(state))


@pytest.mark.parametrize("steps", STEPS, ids=["serial", "threads", "parallel"])
def test_other_changes_are_no_cause_for_a_warning(steps):
    ds = steps(table(1200).tap(lambda row: row.update(id=-row["id"])))
    state = state_after(ds, 500)
    execute("update source set note = 'b'")
    execute("insert into source values (1200, 1200, 'a')")
    with ds.open(state) as run:
        state = run.state_dict()
    assert [-row["id"] for row in ds.open(state)] == list(range(500, 1201))


def test_a_state_that_is_saved_again_at_once_still_notices():
    ds = table(10)
    with ds.open(state_after(ds, 5)) as run:
        state = run.state_dict()
    execute("delete from source where id = 0")
    with pytest.warns(dfn.DatafunWarning, match=MOVED):
        list(ds.open(state))


def test_so_are_the_records_of_a_page(serve):
    records = [{"id": n} for n in range(10)]
    url = serve(lambda request: records[int(request.query["offset"]) :][:4]).url
    ds = dfn.load("rest", path=url, items=".", paginate=dfn.paginate.Offset())
    state = state_after(ds, 6)
    assert list(ds.open(state)) == records[6:]
    del records[0]
    with pytest.warns(dfn.DatafunWarning, match=MOVED):
        list(ds.open(state))


def test_an_incremental_load_then_reads_it_all_again():
    source = table(50)

    def load(step):
        with dfn.Incremental("a.state", by="at", key="id") as new:
            rows = source.pipe(new).tap(step)
            rows.write_sql("b.db", "t", mode="upsert", key="id", resume=True, checkpoint_every=0)
        return sorted(row["id"] for row in dfn.load("sql", url="b.db", query="select id from t"))

    with pytest.raises(ZeroDivisionError):
        load(lambda row: 1 / (row["id"] - 40))
    execute("update source set at = 99 where id = 0")
    with pytest.warns(dfn.DatafunWarning) as caught:
        assert len(load(bool)) == 49
    assert MOVED in str(caught[0].message)
    assert load(bool) == list(range(50))


def test_a_checkpoint_over_a_pipe_warns_that_it_cannot_resume():
    os.mkfifo("feed.txt")

    def feed():
        with open("feed.txt", "w") as pipe:
            pipe.write("a\nb\n")

    writer = threading.Thread(target=feed)
    writer.start()
    with pytest.warns(dfn.DatafunWarning, match="feed.txt is a pipe.*cannot resume"):
        assert dfn.load("feed.txt").write("out.txt", resume=True, checkpoint_every=0).rows == 2
    writer.join()


def test_a_stored_checkpoint_with_a_landmark_resumes_and_notices():
    ds = table(10)
    state = pickle.loads((ROOT / "tests/fixtures/sql-landmark.pickle").read_bytes())
    state["chain"] = state_after(ds, 0)["chain"]  # it holds the database's absolute path
    assert [row["id"] for row in ds.open(state)] == [5, 6, 7, 8, 9]
    execute("delete from source where id = 0")
    with pytest.warns(dfn.DatafunWarning, match=MOVED):
        list(ds.open(state))
