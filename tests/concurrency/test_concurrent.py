import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import Spy, message, put

CREWS = [
    {"workers": 3},
    {"workers": 2, "using": "processes"},
    {"workers": 2, "using": "processes", "rate": 1000},
]
every_crew = pytest.mark.parametrize("crew", CREWS, ids=str)


class Picky(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


def check(n):
    if n == 3:
        raise Picky(7, "no threes")
    return n


def test_that_many_calls_run_at_once():
    meeting, running, most = threading.Barrier(4, timeout=10), set(), []

    async def wait(n):
        running.add(n)
        most.append(len(running))
        await asyncio.sleep(0.02)
        running.remove(n)
        yield n

    async def in_a_notebook():
        return dfn.load(range(20)).flat_map(wait, workers=5).collect()

    assert dfn.load(range(8)).map(lambda _: meeting.wait(), workers=4).count() == 8
    assert asyncio.run(in_a_notebook()) == list(range(20))
    assert max(most) == 5


def test_unordered_results_do_not_wait_for_a_slow_call():
    gate = threading.Event()
    ds = dfn.load(range(4)).map(lambda n: n or gate.wait(10) * 0, workers=2, ordered=False)
    assert ds.tap(lambda n: n == 3 and gate.set()).collect() == [1, 2, 3, 0]


@every_crew
def test_an_error_arrives_as_itself_after_the_elements_before_it(crew):
    spy, lines = Spy(), dfn.load(put("a.jsonl", "1\n2\n3\n4\n"))
    with pytest.raises(Picky, match="7: no threes") as raised:
        lines.map(check, **crew).tap(spy).collect()
    assert (spy.seen, raised.value.code) == ([1, 2], 7)
    assert "step 'map' (check), on element 3, from a.jsonl, line 3" in message(raised)
    with pytest.raises(Picky):
        lines.map(check).map(abs, **crew).tap(spy).collect()
    assert spy.seen == [1, 2, 1, 2]
    with pytest.raises(Picky) as raised:
        lines.map(abs, **crew).map(check).collect()
    assert "line 3" in message(raised)


@pytest.mark.parametrize("crew", [*CREWS, "prefetch", "parallel", "prefetch, parallel"], ids=str)
def test_handlers_run_in_the_caller_in_serial_order(crew):
    def heard(crew):
        log, lock = [], threading.Lock()

        def handler(failure):
            with lock:
                log.append((failure.step, failure.line, type(failure.error), threading.get_ident()))

        ds = dfn.load(put("a.jsonl", "1\n{\n0\n2\n" * 30), on_error=handler)
        ds = ds.map(lambda n: 2 // n, on_error=handler, **crew if isinstance(crew, dict) else {})
        ds = ds.prefetch(5) if crew in ("prefetch", "prefetch, parallel") else ds
        ds = ds.filter(bool).parallel(2) if "parallel" in crew else ds
        ds.tap(log.append).collect()
        return log

    assert heard(crew) == heard({})


@every_crew
def test_retries(crew):
    def shy(n):
        if not os.path.exists(str(n)):
            raise OSError(put(str(n), ""))
        return n

    assert dfn.load(range(4)).map(shy, retries=1, **crew).collect() == [0, 1, 2, 3]


@pytest.mark.parametrize("crew", [{}, {"workers": 8}, {"workers": 2, "using": "processes"}])
def test_a_rate_holds_over_all_workers(crew):
    began = time.monotonic()
    assert dfn.load(range(21)).map(abs, rate=40, **crew).count() == 21
    assert time.monotonic() - began >= 0.5


def test_work_in_flight_is_bounded():
    spy = Spy()
    endless = dfn.load(count).map(spy)
    for ds, most in (endless.map(abs, workers=2), 40), (endless.prefetch(5), 8):
        spy.seen.clear()
        assert ds.tap(lambda n: time.sleep(0.02)).take(3) == [0, 1, 2]
        assert len(spy.seen) <= most
    assert endless.map(abs, workers=2, using="processes").take(5000)[-1] == 4999


def test_an_executor_of_the_users_stays_open():
    lock = threading.Lock()
    with ThreadPoolExecutor(2) as pool:
        assert dfn.load([1]).map(lambda n: lock.locked(), executor=pool).collect() == [False]
        assert pool.submit(abs, -1).result() == 1


def test_a_function_that_does_not_pickle_is_named():
    lock = threading.Lock()

    def guarded(n):
        return lock.locked()

    ds = dfn.load([1])
    for each in ds.map(guarded, using="processes"), ds.map(abs).map(guarded).parallel(2):
        with pytest.raises(dfn.DatafunError, match=r"guarded.*does not pickle"):
            each.collect()
    with pytest.raises(dfn.DatafunError, match="result cannot be sent back"):
        ds.map(lambda n: threading.Lock()).parallel(2).collect()


def test_a_large_function_reaches_every_worker():
    table = os.urandom(1_000_000)
    ds = dfn.load(range(300)).map(lambda n: table[n], using="processes", workers=2)
    assert ds.collect() == list(table[:300])


@pytest.mark.parametrize(
    "step",
    [
        "map(f, workers=2)",
        "map(f, workers=2, using='processes')",
        "map(f).parallel(2)",
        "map(f).prefetch(2)",
    ],
)
@pytest.mark.parametrize("ending", ["take", "ctrl-c", "kill"])
def test_the_interpreter_and_its_workers_exit_without_finishing_their_calls(step, ending):
    code = f"""
import signal, time, datafun as dfn
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
def f(n):
    return n and (open("busy", "w").close(), time.sleep(600))
dfn.load(range(100)).{step}.take({1 if ending == "take" else 2})
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", code], **options) as process:
        while ending != "take" and not Path("busy").exists():
            time.sleep(0.02)
        if ending == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        elif ending == "kill":
            process.kill()
        # The pipes close only when the workers have gone too.
        errors = process.communicate(timeout=30)[1].decode()
    assert ("KeyboardInterrupt" in errors) == (ending == "ctrl-c")
    assert ending != "take" or not errors


@pytest.mark.parametrize("crew", [{}, {"workers": 2}, {"workers": 2, "using": "processes"}])
def test_a_rate_holds_from_round_to_round(crew):
    began = time.monotonic()
    assert dfn.load([1]).map(abs, rate=20, **crew).repeat(7).count() == 7
    assert time.monotonic() - began >= 0.3


@pytest.mark.parametrize(
    "step",
    [lambda d: d.prefetch(2), lambda d: d.map(time.sleep, workers=2), lambda d: d.cache()],
    ids=["prefetch", "threads", "cache"],
)
def test_a_long_run_of_failures_is_not_held_back(step):
    spy, held = Spy(), []

    def hear(failure):
        held.append(len(spy.seen) - failure.element)

    ds = dfn.load(range(25_000)).map(spy).map(lambda n: 0.1 / (n == 0), on_error=hear)
    assert step(ds).count() == 1
    assert len(held) == 24_999
    assert max(held) < 10_010


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.prefetch(2),
        lambda d: d.prefetch(2).prefetch(2),
        lambda d: d.cache().prefetch(2),
        lambda d: dfn.load([0]).concat(d.skip(1).sort()).prefetch(2),
    ],
    ids=["alone", "twice", "after a cache", "in a later pass"],
)
def test_prefetch_stops_though_no_more_elements_come(steps):
    assert steps(dfn.load(count).filter(lambda n: n == 0)).take(1) == [0]
    for thread in threading.enumerate():
        if thread.name == "datafun-ahead":
            thread.join(20)
            assert not thread.is_alive()


def test_stopping_prefetch_costs_a_cached_iterator_no_element():
    cached = dfn.load(iter(range(9000))).filter(lambda n: n % 3000 == 0).cache()
    assert cached.prefetch(1).take(1) == [0]
    assert cached.collect() == [0, 3000, 6000]
