"""A source that waits for input holds up no later step, and still gives the same elements."""

import os
import re
import sqlite3
import threading
import time
import warnings
from contextlib import closing
from itertools import count, islice
from queue import Queue

import psycopg
import pytest

import datafun as dfn
from tests.helpers import Spy, same, slowly
from tests.servers import postgres


def three_then_idle(gate):
    def source():
        yield from range(3)
        if not gate.wait(30):
            raise AssertionError("The results were held back")
        yield 3

    return dfn.load(source)


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.prefetch(2).map(slowly, workers=8),
        lambda d: d.prefetch(2).map(slowly, workers=8, ordered=False).map(same),
        lambda d: d.prefetch(2).map(slowly, workers=2, using="processes"),
        lambda d: d.prefetch(2).map(slowly).parallel(2),
        lambda d: d.prefetch(2).cache().map(slowly, workers=8),
        lambda d: d.prefetch(2).cache(path="kept", version=1).map(slowly, workers=8),
        lambda d: d.batch(100, timeout=0.01).flat_map(),
        lambda d: d.map(slowly, workers=8).batch(100, timeout=0.01).flat_map(),
        lambda d: d.map(slowly).parallel(2).batch(100, timeout=0.01).flat_map(),
        lambda d: d.cache().batch(100, timeout=0.01).flat_map(),
        lambda d: d.cache(path="kept", version=1).batch(100, timeout=0.01).flat_map(),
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

    assert three_then_idle(gate).prefetch(2).fork(only=reader) == {"only": [0, 1, 2, 3]}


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


AFTER_IDLE = [
    lambda d: d.map(slowly, workers=8),
    lambda d: d.batch(100, timeout=0.01).flat_map(),
    lambda d: d.map(slowly).parallel(2),
]


def second_page_waits(serve, gate):
    def answer(request):
        if "cursor" not in request.query:
            return {"data": [0, 1, 2], "next": "more"}
        return {"data": [3 if gate.wait(30) else "held back"], "next": None}

    return serve(answer).url


def paged(url, **options):
    pages = dfn.paginate.Cursor("next", "cursor")
    return dfn.load("rest", path=url, items="data", paginate=pages, **options)


@pytest.mark.parametrize("steps", AFTER_IDLE)
def test_nor_does_a_slow_page(serve, steps):
    gate = threading.Event()
    ds = steps(paged(second_page_waits(serve, gate)))
    with ds.open() as run:
        first, state = [next(run), next(run), next(run)], run.state_dict()
        gate.set()
        assert first + list(run) == [0, 1, 2, 3]
    assert list(ds.open(state)) == [3]


@pytest.mark.parametrize("taken", range(5))
def test_checkpoints_between_slow_pages_resume_exactly(serve, taken):
    def answer(request):
        time.sleep(0.01)
        if "cursor" in request.query:
            return {"data": [3, 4], "next": None}
        return {"data": [0, 1, 2], "next": "more"}

    ds = paged(serve(answer).url).batch(1, timeout=0.001).flat_map()
    seen, state = [], None
    for n in taken, 1, 5:
        with ds.open(state) as run:
            seen += islice(run, n)
            state = run.state_dict()
    assert seen == [0, 1, 2, 3, 4]


def test_a_checkpoint_keeps_the_records_that_wait_for_their_batch_in_parallel(serve):
    gate = threading.Event()

    def answer(request):
        if "cursor" not in request.query:
            return {"data": list(range(70)), "next": "more"}
        gate.wait(30)
        return {"data": [70], "next": None}

    # The workers get 64 at a time, so six wait for the second page.
    in_workers = paged(serve(answer).url).map_batches(list, 64).parallel(2)
    ds = in_workers.batch(1000, timeout=0.05)
    seen = []
    with ds.open() as run:
        while len(seen) < 64:
            seen += next(run)
        state = run.state_dict()
        gate.set()
    for batch in ds.open(state):
        seen += batch
    assert seen == list(range(71))


@pytest.mark.parametrize("steps", AFTER_IDLE)
@pytest.mark.parametrize("header", ["", "n\n"])
def test_nor_does_a_pipe(steps, header):
    gate, name = threading.Event(), "feed.csv" if header else "feed.jsonl"
    os.mkfifo(name)
    line = "{}\n" if header else '{{"n": {}}}\n'
    # More than a reader looks at before it gives the first record.
    many = 20_000

    def write():
        with open(name, "w") as pipe:
            pipe.write(header + "".join(map(line.format, range(many))))
            pipe.flush()
            pipe.write(line.format(many if gate.wait(30) else many + 1))

    writer = threading.Thread(target=write)
    writer.start()
    last = dfn.load(name).map(lambda row: int(row["n"]) - many + 3).filter(lambda n: n >= 0)
    with closing(iter(steps(last))) as results:
        assert list(islice(results, 3)) == [0, 1, 2]
        gate.set()
        assert list(results) == [3]
    writer.join()


def test_nor_does_a_query_that_waits(postgres_url):
    url = postgres.new_database(postgres_url)
    query = (
        "select n, case when n > 1500 then pg_advisory_xact_lock_shared(1)::text end as waited "
        "from generate_series(1, 2000) as n"
    )
    rows = dfn.load("sql", url=url, query=query).map(lambda row: row["n"])
    with psycopg.connect(url.replace("+psycopg", "")) as holder:
        holder.execute("set idle_in_transaction_session_timeout = '30s'")
        holder.execute("select pg_advisory_xact_lock(1)")
        with closing(iter(rows.batch(5000, timeout=0.01).flat_map())) as numbers:
            assert list(islice(numbers, 1000)) == list(range(1, 1001))
            holder.commit()  # which fails if the server had to end the wait
            assert list(numbers) == list(range(1001, 2001))


def test_a_function_for_the_next_page_that_is_bound_to_its_thread_stays_there(serve):
    with closing(sqlite3.connect(":memory:")) as db:
        url = serve(lambda request: {"n": 1}).url
        ds = dfn.load("rest", path=url, next_url_f=lambda _: db.execute("select ''").fetchone()[0])
        assert ds.map(dict, workers=2).collect() == [{"n": 1}]


class Table:
    def __init__(self, db):
        self.db = db

    def __iter__(self):
        time.sleep(0)
        yield from self.db.execute("select 1 union select 2")


@pytest.mark.parametrize(
    "steps", [lambda d: d.map(tuple, workers=2), lambda d: d.map(tuple).parallel(2)]
)
def test_workers_leave_an_iterator_on_its_thread(steps):
    with closing(sqlite3.connect(":memory:")) as db:

        def polling():
            time.sleep(0)
            yield from Table(db)

        cursor = db.execute("select 1 union select 2")
        for source in cursor, Table(db), polling, (row for row in polling()):
            assert steps(dfn.load(source)).collect() == [(1,), (2,)]


def test_however_it_reaches_what_needs_that_thread():
    with closing(sqlite3.connect(":memory:")) as db:
        things = dict.fromkeys(range(1000)) | {"db": db}

        def source():
            time.sleep(0)
            yield from things["db"].execute("select 1")

        assert dfn.load(source).map(sum, workers=2).collect() == [1]


def test_the_steps_after_an_iterator_stay_on_the_callers_thread():
    local = threading.local()
    local.n = 1

    def waits():
        time.sleep(0.01)
        yield 1

    assert dfn.load(waits).map(lambda _: local.n).batch(5, timeout=60).collect() == [[1]]


def test_a_source_on_a_thread_is_not_read_past_an_element_that_it_changes():
    def reusing():
        record = {}
        for record["n"] in range(500):
            time.sleep(0)
            yield record
        raise OSError("the end")

    spy = Spy()
    with pytest.raises(OSError, match="the end"):
        dfn.load(reusing).map(lambda r: r["n"]).batch(1, timeout=60).flat_map().tap(spy).collect()
    assert spy.seen == list(range(500))


def test_an_element_that_comes_after_an_early_end_is_not_dropped_in_silence():
    queue, is_waiting, readers = Queue(), threading.Event(), set()

    def get():
        readers.add(threading.current_thread())
        if queue.empty():
            is_waiting.set()
        return queue.get()

    queue.put("first")
    with dfn.load(iter(get, None)).batch(5, timeout=0.5).open() as run:
        assert next(run) == ["first"]
        assert is_waiting.wait(30)
    with pytest.warns(dfn.DatafunWarning, match="'late', was taken and dropped"):
        queue.put("late")
        readers.pop().join()


def test_an_error_says_that_a_timeout_moved_the_iterator():
    local = threading.local()
    local.n = 1
    with pytest.raises(AttributeError, match="was read on another thread"):
        dfn.load(local.n for _ in "a").batch(5, timeout=60).collect()


def test_a_warning_names_prefetch_while_results_wait_for_an_iterator(monkeypatch):
    monkeypatch.setattr("datafun.concurrency.idle_sources._WARNING_SECONDS", 0.05)
    is_asked_again, messages, seen = threading.Event(), Queue(), []

    def source():
        yield 1
        is_asked_again.set()
        seen.append(messages.get(timeout=30))

    def call(n):
        is_asked_again.wait(30)
        return n

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *place: messages.put(str(message))
        assert dfn.load(source).map(call, workers=2, name="late").collect() == [1]
    assert re.match(r"Step 'late' has results that it cannot hand on.*prefetch\(n\)", seen[0])


def test_there_is_none_if_no_result_waits_or_only_the_loop_is_slow(monkeypatch):
    monkeypatch.setattr("datafun.concurrency.idle_sources._WARNING_SECONDS", 0.01)

    def source():
        time.sleep(0.1)
        yield 1

    assert dfn.load(source).map(abs, workers=2).collect() == [1]
    with dfn.load(count).map(abs, workers=2).open() as run:
        assert next(run) == 0
        time.sleep(0.1)
        assert next(run) == 1
