import pickle
import shutil
import subprocess
import sys
import time
from random import Random

import pytest

import datafun as dfn
from tests.helpers import ROOT, Spy, jsonl, put

MODES = {"append": {}, "replace": {"mode": "replace"}, "upsert": {"mode": "upsert", "key": "id"}}
EXPECTED = [{"id": n, "x": n if n < 40 else n + 0.5} for n in range(60)]


def records(fail_at=None, spy=None):
    def make(n):
        if n == fail_at:
            raise KeyboardInterrupt
        return EXPECTED[n]

    return dfn.load(range(60)).map(spy or Spy()).map(make)


def interrupt(url, fail_at, **options):
    with pytest.raises(KeyboardInterrupt):
        records(fail_at).write_sql(url, "t", resume=True, checkpoint_every=0, **options)


@pytest.fixture(autouse=True)
def commits_after_each_chunk(monkeypatch):
    monkeypatch.setattr("datafun.connectors.driver._CHECKPOINT_SHARE", float("inf"))


@pytest.mark.parametrize("options", MODES.values(), ids=MODES)
def test_the_same_call_carries_on(db, options):
    for fail_at in 0, 20, 55:
        interrupt(db.url, fail_at, **options)
    written = records(spy=(spy := Spy())).write_sql(db.url, "t", resume=True, **options)
    assert len(spy.seen) < 30
    assert written.rows == 60
    assert db.rows() == EXPECTED
    assert db.rows("datafun_checkpoints") == []


def test_an_interrupted_replace_leaves_the_old_table(db):
    db.write([{"id": -1}])
    interrupt(db.url, 50, mode="replace")
    assert db.rows() == [{"id": -1}]


WRITER = """
import sys, time, datafun as dfn, datafun.connectors.driver as driver
driver._CHECKPOINT_SHARE = float("inf")
def slowly(record):
    if record["id"] % 100 == 99:
        print(flush=True)
    time.sleep(0.001)
    return record
ds = dfn.load("in.jsonl").map(slowly)
dead = dfn.DeadLetters("dead.jsonl")
ds.write_sql(sys.argv[1], "t", resume=True, checkpoint_every=0, on_error=dead)
"""


def test_each_row_once_after_kills(db):
    put("in.jsonl", jsonl({"id": n, f"c{n // 150}": 1 if n % 50 < 49 else "x"} for n in range(900)))
    chance = Random(0)
    for _ in range(2):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, db.url], stdout=subprocess.PIPE
        ) as run:
            run.stdout.readline()
            run.stdout.readline()
            time.sleep(chance.random() / 10)
            run.kill()
    assert 0 < len(db.rows()) < 882
    ds = dfn.load("in.jsonl").map(lambda record: record)
    written = ds.write_sql(db.url, "t", resume=True, on_error=dfn.DeadLetters("dead.jsonl"))
    assert written.rows == 882
    assert db.column("id") == [n for n in range(900) if n % 50 < 49]
    assert dfn.load("dead.jsonl").count() == 18


def test_one_run_at_a_time(db, monkeypatch):
    for module in "postgres", "mariadb":
        monkeypatch.setattr(f"datafun.connectors.sql.{module}._LOCK_TIMEOUT", 0)

    def intrude(record):
        if record["id"] == 30:
            with pytest.raises(dfn.RunError, match="Another resumable write"):
                records().write_sql(db.url, "t", resume=True)
        return record

    records().map(intrude).write_sql(db.url, "t", resume=True, checkpoint_every=0)
    assert db.rows() == EXPECTED


def test_another_mode_is_refused(sqlite):
    interrupt(sqlite.url, 50)
    with pytest.raises(dfn.CheckpointError, match=r"mode='append'.*datafun_checkpoints"):
        records().write_sql(sqlite.url, "t", mode="replace", resume=True)


def test_another_schema_is_refused(sqlite):
    interrupt(sqlite.url, 50, schema={"x": float})
    with pytest.raises(dfn.CheckpointError, match="begun with another schema"):
        records().write_sql(sqlite.url, "t", resume=True)


def test_a_column_that_was_made_after_the_checkpoint_can_still_widen(db):
    """In MariaDB the column stays, though the rows that it was made for are rolled back."""

    def write(values):
        ds = dfn.load(range(3)).map(lambda n: {"id": n, "x": values[n]})
        return ds.write_sql(db.url, "t", resume=True)

    with pytest.raises(dfn.DataError, match="no number"):
        write([1, 2, "no number"])
    assert write([1, 2, 2.5]).rows == 3
    assert db.column("x") == [1, 2, 2.5]
    assert db.rows("datafun_checkpoints") == []


def test_a_dropped_table_is_noticed(sqlite):
    interrupt(sqlite.url, 50)
    sqlite.run("drop table t")
    with pytest.raises(dfn.CheckpointError, match="is gone"):
        records().write_sql(sqlite.url, "t", resume=True)


def test_a_newer_checkpoint_is_refused(sqlite):
    interrupt(sqlite.url, 50)
    sqlite.run(f"update datafun_checkpoints set data = x'{pickle.dumps({'format': 5}).hex()}'")
    with pytest.raises(dfn.CheckpointError, match="newer datafun"):
        records().write_sql(sqlite.url, "t", resume=True)


@pytest.mark.parametrize("format", [1, 4])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_stored_checkpoint_opens(sqlite, mode, format):
    """The file holds writes to a table named after each mode, interrupted at record 35."""
    shutil.copy(ROOT / f"tests/fixtures/write-sql-{format}.db", "test.db")
    written = records(spy=(spy := Spy())).write_sql(sqlite.url, mode, mode=mode, resume=True)
    assert (written.rows, spy.seen[0]) == (60, 31)
    assert sqlite.rows(mode) == EXPECTED
