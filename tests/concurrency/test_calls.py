"""Timeouts, retries, and how far a step reads ahead of its reader and its source."""

import asyncio
import re
import threading
import time
from itertools import count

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
