"""Timeouts, retries, and how far a step reads ahead of its reader and its source."""

import asyncio
import re
import sqlite3
import threading
import time
from contextlib import closing
from itertools import count
from queue import Queue

import pytest
import requests

import datafun as dfn
from tests.helpers import Spy, python
from tests.servers.web import Reply


def stuck_on_two(n):
    if n == 2:
        re.match("(a+)+$", "a" * 80 + "b")  # never lets another thread run
    return n


async def waits_on_two(n):
    await asyncio.sleep(600 * (n == 2))
    return n


@pytest.mark.parametrize("crew", ["serial", "threads", "async", "processes", "rate", "parallel"])
def test_a_call_that_takes_too_long_is_a_failure(crew):
    gate, failures = threading.Event(), []
    f, options = {
        "serial": (lambda n: n if n != 2 else gate.wait(), {}),
        "threads": (lambda n: n if n != 2 else gate.wait(), {"workers": 1}),
        "async": (waits_on_two, {"workers": 2}),
        "processes": (stuck_on_two, {"workers": 2, "using": "processes"}),
        "rate": (stuck_on_two, {"workers": 2, "using": "processes", "rate": 1000}),
        "parallel": (stuck_on_two, {}),
    }[crew]
    ds = dfn.load(range(5)).map(f, timeout=0.5, on_error=failures.append, **options)
    assert (ds.parallel(2) if crew == "parallel" else ds).collect() == [0, 1, 3, 4]
    gate.set()
    [failure] = failures
    assert (failure.element, type(failure.error)) == (2, TimeoutError)
    assert "timeout=0.5" in str(failure.error)


def test_a_call_that_timed_out_is_tried_again_and_its_late_result_is_dropped():
    gate, tries = threading.Event(), count()

    def expand(n):
        if next(tries) == 0:
            gate.wait()
            yield "late"
        gate.set()
        yield n

    assert dfn.load([1, 2]).flat_map(expand, timeout=0.5, retries=1).collect() == [1, 2]


def test_retry_on_may_be_a_predicate():
    spy, failures = Spy(), []

    def fail(n):
        raise OSError(spy(n))

    options = {"retries": 2, "on_error": failures.append}
    dfn.load([1, 2]).map(fail, retry_on=lambda error: error.args == (2,), **options).collect()
    assert (spy.seen, len(failures)) == ([1, 2, 2, 2], 2)
    with pytest.raises(AttributeError, match="status"):
        dfn.load([1]).map(fail, retry_on=lambda error: error.status, **options).collect()


@pytest.mark.parametrize(
    "options", [{"retry_on": int}, {"retry_on": (OSError, len)}, {"timeout": 0}, {"timeout": "1"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        dfn.load([1]).map(abs, **options)


def test_retry_after_sets_the_wait(serve, monkeypatch):
    waits, asked = [], iter(["7", "86400"])
    server = serve(lambda _: Reply(status=429, headers={"retry-after": next(asked)}))
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": waits.append}))
    ds = dfn.load([server.url]).map(lambda url: requests.get(url).raise_for_status(), retries=5)
    with pytest.raises(requests.HTTPError) as raised:
        ds.collect()
    assert (waits, len(server.requests)) == ([7], 2)
    assert "over an hour" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("first", "most"),
    [
        (lambda d, f: d.map(f, workers=32).take(3), 3),
        (lambda d, f: d.map(f, workers=32).map(int).map(int, workers=2).limit(3).collect(), 3),
        (lambda d, f: d.map(f, workers=32, on_error="skip").limit(3).collect(), 35),
        (lambda d, f: d.filter(f, workers=32).take(3), 35),
    ],
)
def test_taking_a_few_makes_few_calls(first, most):
    spy = Spy()

    def slow_at_first(n):
        time.sleep(0.1 * (spy(n) == 1))
        return n

    assert first(dfn.load(range(1, 1000)), slow_at_first) == [1, 2, 3]
    assert len(spy.seen) <= most


async def same(n):
    return n


def three_then_idle(gate):
    def source():
        yield from range(3)
        if not gate.wait(30):
            raise AssertionError("The results were held back")
        yield 3

    return dfn.load(source)


def slowly(n):
    time.sleep(0.03)
    return n


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.map(slowly, workers=8),
        lambda d: d.map(slowly, workers=8, ordered=False).map(same),
        lambda d: d.map(slowly, workers=2, using="processes"),
        lambda d: d.map(slowly).parallel(2),
        lambda d: d.concat([]).map(slowly).parallel(2),
        lambda d: d.prefetch(2).map(slowly, workers=8),
        lambda d: d.batch(100, timeout=0.01).flat_map(),
        lambda d: d.map(slowly).parallel(2).batch(100, timeout=0.01).flat_map(),
    ],
)
def test_an_idle_source_holds_nothing_back(steps):
    gate = threading.Event()
    with steps(three_then_idle(gate)).open() as run:
        assert {next(run), next(run), next(run)} == {0, 1, 2}
        gate.set()
        assert list(run) == [3]


def test_nor_does_an_idle_branch():
    gate = threading.Event()

    def reader(ds):
        return ds.map(slowly, workers=8).tap(lambda n: n == 2 and gate.set()).collect()

    assert three_then_idle(gate).fork(only=reader) == {"only": [0, 1, 2, 3]}


def test_a_checkpoint_does_not_wait_for_an_idle_source():
    gate = threading.Event()
    ds = three_then_idle(gate).batch(100, timeout=0.01).flat_map()
    with ds.open() as run:
        first, state = [next(run), next(run), next(run)], run.state_dict()
        gate.set()
    assert first + list(ds.open(state)) == [0, 1, 2, 3]


def test_a_batch_ends_in_time_on_a_queue_and_behind_a_filter():
    queue = Queue()
    queue.put(1)
    batches = iter(dfn.load(iter(queue.get, None)).batch(5, timeout=0.01))
    assert next(batches) == [1]
    queue.put(None)
    assert list(batches) == []
    assert dfn.load(count).filter(lambda n: n == 5).batch(5, timeout=0.01).take(1) == [[5]]


class Table:
    def __init__(self, db):
        self.db = db

    def __iter__(self):
        time.sleep(0)
        yield from self.db.execute("select 1 union select 2")


@pytest.mark.parametrize(
    "steps", [lambda d: d.map(tuple, workers=2), lambda d: d.batch(5, timeout=60).flat_map()]
)
def test_a_source_that_is_bound_to_its_thread_stays_there(steps):
    with closing(sqlite3.connect(":memory:")) as db:

        def polling():
            time.sleep(0)
            yield from Table(db)

        cursor = db.execute("select 1 union select 2")
        for source in cursor, Table(db), polling, (row for row in polling()):
            assert steps(dfn.load(source)).collect() == [(1,), (2,)]


def test_so_do_one_that_might_be_and_the_steps_after_any():
    local = threading.local()
    local.n = 1

    def reads_local():
        time.sleep(0)
        yield local.n

    def waits():
        time.sleep(0.01)
        yield 1

    assert dfn.load(reads_local).map(abs, workers=2).collect() == [1]
    assert dfn.load(waits).map(lambda _: local.n).map(abs, workers=2).collect() == [1]


def test_a_source_on_a_thread_is_not_read_past_an_element_that_it_changes():
    def reusing():
        record = {}
        for record["n"] in range(500):
            time.sleep(0)
            yield record
        raise OSError("the end")

    spy = Spy()
    with pytest.raises(OSError, match="the end"):
        dfn.load(reusing).map(lambda r: r["n"]).map(int, workers=2).tap(spy).collect()
    assert spy.seen == list(range(500))


def test_batches_by_weight():
    words = dfn.load(["ab", "c", "heavy", "", "d", "e", "f", "g"])
    expected = [["ab", "c"], ["heavy"], ["", "d", "e"], ["f", "g"]]
    assert words.batch(3, max_weight=3).collect() == expected
    assert words.batch(3, True, max_weight=3).collect() == expected[:-1]
    with pytest.raises(TypeError, match="weight must give a number"):
        words.batch(3, max_weight=3, weight=str).collect()
    with pytest.raises(ValueError, match="0 or more"):
        words.batch(3, max_weight=3, weight=lambda _: float("nan")).collect()
    with pytest.raises(ValueError, match="without max_weight"):
        words.batch(3, weight=ord)


def test_exit_with_iterators_unfinished_is_quiet():
    code = """
import asyncio, sys, time, datafun as dfn
sys.stderr = sys.stdout
async def slow(n):
    await asyncio.sleep(600 * (n > 0))
    return n
async def ticks():
    while True:
        yield 0
def idle():
    yield 0
    time.sleep(600)
class Model:
    __call__ = staticmethod(abs)
    def close(self):
        print("closed")
ds = dfn.load(range(10_000))
datasets = [
    ds.map(abs, workers=2), ds.map(slow, workers=2), ds.map(abs, workers=2, using="processes"),
    ds.map(abs).prefetch(2), ds.map(abs).parallel(2), ds.map(slow).prefetch(2), dfn.load(ticks),
    dfn.load(idle).map(abs, workers=2), ds.map(abs, timeout=60), ds.map(abs, workers=2).cache(),
    dfn.load(iter(range(99))).map(slow).cache(),
]
unfinished = [iter(each) for each in datasets] + [each.open() for each in datasets[:2]]
unfinished.append(iter(ds.map(dfn.per_worker(Model), workers=1)))
assert not any(map(next, unfinished))
"""
    assert python(code, timeout=120) == "closed"
