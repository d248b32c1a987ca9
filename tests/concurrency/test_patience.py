"""An idle iterator that must stay on its thread holds back no result either."""

import re
import sqlite3
import threading
import time
import warnings
from contextlib import closing
from itertools import islice
from queue import Queue

import pytest
import zmq

import datafun as dfn
from datafun.concurrency import patience
from tests.helpers import same, slowly


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t as select 0 as n union select 1 union select 2")
        yield connection


@pytest.fixture
def patient(monkeypatch):
    """So that no test depends on how fast the machine is."""
    monkeypatch.setattr(patience, "_FIRST_ALLOWANCE", 60)
    monkeypatch.setattr(patience, "_MOST_ALLOWANCE", 60)


def polling(db, seen):
    """Three rows, and then how many results the loop had when the source was asked for more."""

    def source():
        time.sleep(0)
        yield from (n for [n] in db.execute("select n from t"))
        yield len(seen)

    return dfn.load(source)


STEPS = [
    lambda d: d.map(slowly, workers=8),
    lambda d: d.map(slowly, workers=8, ordered=False).map(same),
    lambda d: d.map(slowly, workers=2, using="processes"),
    lambda d: d.map_batches(lambda rows: list(map(slowly, rows)), 1, workers=2),
    lambda d: d.map(slowly).parallel(2),
    lambda d: d.concat([]).map(slowly).parallel(2).map(slowly, workers=2),
    lambda d: d.zip(range(9)).map(lambda pair: slowly(pair[0]), workers=8),
    lambda d: d.cache().map(slowly, workers=8),
    lambda d: d.cache(path="kept", version=1).map(slowly, workers=8),
]


@pytest.mark.parametrize("steps", STEPS)
def test_results_are_handed_on_before_the_source_is_asked_again(db, patient, steps):
    seen = []
    for n in steps(polling(db, seen)):
        seen.append(n)
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize("taken", range(4))
@pytest.mark.parametrize("steps", [STEPS[0], STEPS[4]])
def test_a_checkpoint_between_the_waits_resumes_exactly(db, patient, steps, taken):
    ds = steps(polling(db, "abc"))
    with ds.open() as run:
        first, state = list(islice(run, taken)), run.state_dict()
    assert first + list(ds.open(state)) == [0, 1, 2, 3]


def test_a_client_for_one_thread_is_known_to_wait(patient):
    seen = []
    with zmq.Context() as context, context.socket(zmq.PULL) as feed:
        feed.bind("inproc://feed")
        with context.socket(zmq.PUSH) as sender:
            sender.connect("inproc://feed")
            sender.send_json(0)

        def source():
            yield feed.recv_json()
            yield len(seen)

        for n in dfn.load(source).map(slowly, workers=8):
            seen.append(n)
    assert seen == [0, 1]


def test_what_came_before_an_error_of_the_source_is_given(db, patient):
    def source():
        time.sleep(0)
        yield from db.execute("select 1")
        yield from db.execute("select n from missing")

    results = iter(dfn.load(source).map(sum, workers=2))
    assert next(results) == 1
    with pytest.raises(sqlite3.OperationalError, match="missing"):
        next(results)


def test_idle_time_earns_the_waits(db, monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_ALLOWANCE", 0)
    monkeypatch.setattr(patience, "_EARNED_SHARE", 1000)
    seen = []

    def source():
        time.sleep(0.06)
        yield from (n for [n] in db.execute("select n from t"))
        yield len(seen)

    for n in dfn.load(source).map(slowly, workers=8):
        seen.append(n)
    assert seen == [0, 1, 2, 3]


def meeting(parties):
    barrier = threading.Barrier(parties, timeout=30)
    return lambda n: (barrier.wait(), n)[1]


def test_calls_overlap_once_the_allowance_is_spent(db, monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_ALLOWANCE", 0.01)
    assert polling(db, []).map(meeting(4), workers=4).collect() == [0, 1, 2, 0]


def test_they_overlap_at_once_behind_a_source_that_has_nothing_to_wait_for(db, patient):
    rows = dfn.load(db.execute("select n from t"))
    assert rows.map(meeting(3), workers=3).collect() == [(0,), (1,), (2,)]


def test_the_sources_of_one_step_share_an_allowance(db, monkeypatch):
    monkeypatch.setattr(patience, "_FIRST_ALLOWANCE", 0.05)
    naps = []
    monkeypatch.setattr(patience, "sleep", lambda seconds: naps.append(time.sleep(0.05)))
    first, *others = (polling(db, []) for _ in range(3))
    assert first.concat(*others).map(meeting(12), workers=12).count() == 12
    assert len(naps) <= 1


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_warning_comes_while_results_are_held_back(db, monkeypatch, is_batch):
    monkeypatch.setattr(patience, "_FIRST_ALLOWANCE", 0)
    monkeypatch.setattr(patience, "_WARNING_SECONDS", 0.1)
    is_asked_again, messages, seen = threading.Event(), Queue(), []

    def source():
        yield from db.execute("select 1")
        is_asked_again.set()
        seen.append(messages.get(timeout=30))

    def call(row):
        is_asked_again.wait(30)
        return [row]

    ds = dfn.load(source)
    ds = ds.batch(5, timeout=0.5, name="late") if is_batch else ds.map(call, workers=2, name="late")
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *place: messages.put(str(message))
        assert ds.collect() == [[(1,)]]
    assert re.match(r"Step 'late' has results that it cannot hand on.*prefetch\(n\)", seen[0])


def test_an_idle_source_with_nothing_held_back_gives_none(db, patient, monkeypatch):
    monkeypatch.setattr(patience, "_WARNING_SECONDS", 0.01)

    def source():
        yield from db.execute("select 1")
        time.sleep(0.1)

    assert dfn.load(source).map(sum, workers=2).collect() == [1]
