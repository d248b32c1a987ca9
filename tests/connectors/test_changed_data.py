"""Resuming a source that can change, or be used up, with no sign in the checkpoint's inputs."""

import logging
import os
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import datafun as dfn
from tests.helpers import ROOT

MOVED = 'is not what the checkpoint was made from.*resume="anyway"'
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
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        list(ds.open(state))


# The proof covers what was read ahead too, and `parallel` may have read all of so few rows.
@pytest.mark.parametrize(
    ("steps", "resume"),
    list(zip(STEPS, [True, True, "anyway"], strict=True)),
    ids=["serial", "threads", "parallel"],
)
def test_rows_may_change_after_the_position(steps, resume):
    ds = steps(table(1200).tap(lambda row: row.update(id=-row["id"])))
    state = state_after(ds, 500)
    execute("update source set note = 'b' where id = 1199")
    execute("insert into source values (1200, 1200, 'a')")
    with ds.open(state, resume=resume) as run:
        state = run.state_dict()
    assert [-row["id"] for row in ds.open(state, resume=resume)] == list(range(500, 1201))


def test_a_state_that_is_saved_again_at_once_still_notices():
    ds = table(10)
    with ds.open(state_after(ds, 5)) as run:
        state = run.state_dict()
    execute("delete from source where id = 0")
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        list(ds.open(state))


def test_so_are_the_records_of_a_page(serve):
    records = [{"id": n} for n in range(10)]
    url = serve(lambda request: records[int(request.query["offset"]) :][:4]).url
    ds = dfn.load("rest", path=url, items=".", paginate=dfn.paginate.Offset())
    state = state_after(ds, 6)
    assert list(ds.open(state)) == records[6:]
    del records[0]
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        list(ds.open(state))


def test_an_incremental_load_then_reads_it_all_again():
    source = table(50)

    def load(step, resume=True):
        with dfn.Incremental("a.state", by="at", key="id") as new:
            rows = source.pipe(new).tap(step)
            rows.write_sql("b.db", "t", mode="upsert", key="id", resume=resume, checkpoint_every=0)
        return sorted(row["id"] for row in dfn.load("sql", url="b.db", query="select id from t"))

    with pytest.raises(ZeroDivisionError):
        load(lambda row: 1 / (row["id"] - 40))
    execute("update source set at = 99 where id = 0")
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        load(bool)
    assert len(load(bool, resume="anyway")) == 49
    assert load(bool) == list(range(50))


def test_a_resumable_write_refuses_a_pipe():
    os.mkfifo("feed.txt")
    with pytest.raises(dfn.CheckpointError, match=r"feed\.txt is a pipe.*Save it to a file"):
        dfn.load("feed.txt").write("out.txt", resume=True)
    assert not os.path.exists("out.txt")


def test_a_stored_checkpoint_with_a_landmark_resumes_and_notices():
    ds = table(10)
    state = pickle.loads((ROOT / "tests/fixtures/sql-landmark.pickle").read_bytes())
    state["chain"] = state_after(ds, 0)["chain"]  # it holds the database's absolute path
    assert [row["id"] for row in ds.open(state)] == [5, 6, 7, 8, 9]
    execute("delete from source where id = 0")
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        list(ds.open(state))


def rows_of(day, length=20):
    """Two days' rows differ only in one field of the first."""
    return [{"id": n, "day": day if n == 0 else "any"} for n in range(length)]


def stored_rows(rows):
    dfn.load(rows).write_sql("a.db", "source", mode="replace")
    return dfn.load("sql", url="a.db", query="select * from source order by id")


def in_one_part(rows):
    class Parts(dfn.DatasetSource):
        def partitions(self):
            return ["all"]

        def read_partition(self, partition):
            yield from rows

    return Parts()


def from_async(rows):
    async def generate():
        for row in rows:
            yield row

    return dfn.load(generate)


def in_filled_cache(rows):
    cached = dfn.load(lambda: iter(rows)).cache()
    cached.count()
    return cached


class Holder:
    def __init__(self, value):
        self._held = {"value": value, "owner": self, "log": logging.getLogger(), "lock": Lock()}
        self._hash = id(self)


class InSlot:
    __slots__ = ("_held",)

    def __init__(self, value):
        self._held = value


SOURCES = {
    "filled cache": in_filled_cache,
    "list": dfn.load,
    "tuple": lambda rows: dfn.load(tuple(rows)),
    "generator": lambda rows: dfn.load(lambda: (yield from rows)),
    "async": from_async,
    "frame": lambda rows: dfn.load(pd.DataFrame(rows)),
    "partitioned": in_one_part,
    "sql": stored_rows,
}
CHAINS = {
    "plain": lambda ds: ds,
    "threads": lambda ds: ds.map(dict, workers=2),
    "prefetch": lambda ds: ds.prefetch(4),
    "sort": lambda ds: ds.sort("id"),
    "cache": lambda ds: ds.cache(),
    "shuffle": lambda ds: ds.shuffle(100, seed=1),
    "ended": lambda ds: ds.limit(2).concat(dfn.load(range(9))),
    "repeat": lambda ds: ds.limit(4).repeat(3),
    "parallel": pytest.param(lambda ds: ds.map(dict).parallel(2), marks=pytest.mark.slow),
}


@pytest.mark.parametrize("chain", CHAINS.values(), ids=list(CHAINS))
@pytest.mark.parametrize("source", SOURCES.values(), ids=list(SOURCES))
def test_only_the_same_input_resumes(source, chain):
    monday = chain(source(rows_of("Monday")))
    with monday.open(state_after(monday, 5)) as run:
        state = run.state_dict()
    assert list(chain(source(rows_of("Monday"))).open(state)) == monday.collect()[5:]
    tuesday = chain(source(rows_of("Tuesday")))
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        tuesday.open(state)
    assert len(list(tuesday.open(state, resume="anyway"))) == tuesday.count() - 5


@pytest.mark.parametrize("name", ["list", "generator", "frame"])
def test_a_write_of_other_data_is_refused_before_any_row(name, monkeypatch):
    monkeypatch.setattr("datafun.connectors.driver._CHECKPOINT_SHARE", float("inf"))

    def write(day, crash_at=-1, resume=True):
        rows = SOURCES[name](rows_of(day)).tap(lambda row: 1 / (row["id"] - crash_at))
        rows.write_sql("b.db", "t", resume=resume, checkpoint_every=0)

    written = dfn.load("sql", url="b.db", query="select * from t")
    with pytest.raises(ZeroDivisionError):
        write("Monday", crash_at=18)
    before = written.collect()
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        write("Tuesday")
    assert written.collect() == before != []
    write("Tuesday", resume="anyway")
    assert written.collect() == rows_of("Monday")


@pytest.mark.parametrize(
    "data",
    [
        lambda n: range(n, n + 3),
        lambda n: [n, 5, 6],
        lambda n: [Holder(n)] * 3,
        lambda n: lambda: [InSlot([Holder({n})])] * 3,
        lambda n: [ElementTree.fromstring(f"<a><b>{n}</b></a>")] * 3,
        lambda n: np.array([n, 5, 6]),
        lambda n: lambda: [np.full(2, n)] * 3,
        lambda n: lambda: [pd.DataFrame({"a": [n]})] * 3,
        lambda n: lambda: [SimpleNamespace(a=n)] * 3,
        lambda n: lambda: [{1: 10**30 + n, None: "\ud800"}] * 3,
    ],
)
def test_many_kinds_of_element_show_a_change(data):
    state = state_after(dfn.load(data(0)), 1)
    assert len(list(dfn.load(data(0)).open(state))) == 2
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        dfn.load(data(1)).open(state)


def test_a_source_that_had_ended_may_not_have_grown():
    def chain(length):
        return SOURCES["generator"](rows_of("Monday", length)).sort("id", reverse=True)

    with pytest.raises(dfn.CheckpointError, match=MOVED):
        chain(21).open(state_after(chain(20), 3))


@pytest.mark.parametrize("is_same_list", [True, False])
def test_steps_may_change_the_rows_of_a_list(is_same_list):
    def chain(rows):
        return dfn.load(rows).tap(lambda row: row.update(day="seen")).batch(3)

    rows = rows_of("Monday")
    state = state_after(chain(rows), 2)
    if not is_same_list:
        rows = rows_of("Monday")
    assert len(list(chain(rows).open(state))) == 5
    rows[0]["day"] = "Tuesday"
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        chain(rows).open(state)


def test_after_anyway_the_new_input_is_the_one_to_prove():
    reads = count()
    ds = dfn.load(lambda: ({"n": n, "fetched": next(reads)} for n in range(4)))
    with pytest.raises(dfn.CheckpointError, match=r"differs on each read.*anyway"):
        ds.open(state_after(ds, 1))

    tuesday = SOURCES["generator"](rows_of("Tuesday"))
    state = state_after(SOURCES["generator"](rows_of("Monday")), 5)
    with tuesday.open(state, resume="anyway") as run:
        next(run)
        state = run.state_dict()
    assert list(tuesday.open(state)) == rows_of("Tuesday")[6:]


def test_anyway_accepts_a_changed_file_but_no_other_files_or_chain():
    Path("b.txt").write_text("1\n2\n")
    ds = dfn.load("*.txt")
    state = state_after(ds, 1)
    Path("b.txt").write_text("1\n2\n3\n")
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        ds.open(state)
    assert list(ds.open(state, resume="anyway")) == ["2", "3"]
    with pytest.raises(dfn.CheckpointError, match="another chain"):
        ds.limit(5).open(state, resume="anyway")
    Path("a.txt").write_text("0\n")
    with pytest.raises(dfn.CheckpointError, match="its position means nothing"):
        ds.open(state, resume="anyway")


ODD_ELEMENTS = """
import pickle, sys, threading, types
import datafun as dfn

def odd():
    loop = []
    loop.append(loop)
    names = set("abcdefgh")
    holder = types.SimpleNamespace(_names=names, by_name={n: [n] * 200 for n in names}, loop=loop)
    yield object(), holder
    yield from [threading.Lock(), odd, names, dict.fromkeys(names), loop, {1: names}]
    yield "last"

ds = dfn.load(list(odd())).zip(dfn.load(odd))
if sys.argv[1] == "1":
    with ds.open() as run:
        [next(run) for _ in range(7)]
        open("state", "wb").write(pickle.dumps(run.state_dict()))
else:
    print(list(ds.open(pickle.loads(open("state", "rb").read()))))
"""


@pytest.mark.slow
def test_addresses_and_hash_orders_are_no_change():
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-c", ODD_ELEMENTS, seed]
        printed = subprocess.check_output(command, env=environment, text=True)
    assert printed == "[('last', 'last')]\n"


@pytest.mark.slow
def test_partitions_that_workers_read_are_proven():
    class Parts(dfn.DatasetSource):
        def partitions(self):
            return [0, 1, 2]

        def read_partition(self, partition):
            yield from [Path(day).read_text()] * 4

    day = os.path.abspath("day")
    Path(day).write_text("Monday")
    ds = Parts().map(str.upper).parallel(2)
    state = state_after(ds, 6)
    assert list(ds.open(state)) == ["MONDAY"] * 6
    Path(day).write_text("Tuesday")
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        ds.open(state)


@pytest.mark.slow
def test_training_resumes_over_random_elements():
    ds = dfn.load(lambda: (os.urandom(8) for _ in range(3)))
    first = ds.to_torch()
    elements = iter(first)
    next(elements)
    second = ds.to_torch()
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 2


@pytest.mark.parametrize("expand", [dfn.load, lambda rows: (row for row in rows)])
def test_a_flat_map_proves_the_outputs_that_it_skips(expand):
    def chain(day, length=20):
        return dfn.load([1]).flat_map(lambda _: expand(rows_of(day, length)))

    with chain("Monday").open(state_after(chain("Monday"), 4)) as run:
        next(run)
        state = run.state_dict()
    assert list(chain("Monday").open(state)) == rows_of("Monday")[5:]
    for other in chain("Tuesday"), chain("Monday", 3):
        with pytest.raises(dfn.CheckpointError, match=MOVED):
            next(other.open(state))
    assert list(chain("Tuesday").open(state, resume="anyway")) == rows_of("Tuesday")[5:]


def test_a_cache_that_was_filled_resumes_where_it_is_not():
    state = state_after(in_filled_cache(rows_of("Monday")), 5)
    unfilled = SOURCES["generator"](rows_of("Monday")).cache()
    assert list(unfilled.open(state)) == rows_of("Monday")[5:]
    with pytest.raises(dfn.CheckpointError, match=MOVED):
        SOURCES["generator"](rows_of("Tuesday")).cache().open(state)
