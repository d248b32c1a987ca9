import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import astuple, dataclass
from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

import datafun as dfn
from tests.helpers import ROOT, put

RAISES = {"fail": ValueError, "skip": dfn.Skip, "stop": dfn.Stop, "abort": dfn.Abort}


class Words(dfn.Job):
    """Yields an item's words, up to one that names something to raise."""

    key = "id"

    def process(self, item):
        for word in item.pop("text").split():
            if word in RAISES:
                raise RAISES[word](f"at item {item['id']}")
            if word == "return":
                return
            yield word


def items(*texts, first=0):
    return [{"id": n, "text": text} for n, text in enumerate(texts, first)]


def counts(report):
    """Processed, unchanged, skipped, failed."""
    return astuple(report)


def test_only_what_is_new_or_changed_is_processed(database):
    job = Words(database)
    assert job.results().collect() == job.failures().collect() == []
    assert counts(job.run(items("a b", "", "c return x", "d skip"))) == (3, 0, 1, 0)
    assert counts(job.run([{"text": "a b", "id": 0}, *items("d skip", first=3)])) == (0, 2, 0, 0)
    assert counts(job.run(items("e", first=9) + items("f", "g"))) == (3, 0, 0, 0)
    assert job.results().collect() == ["f", "g", "c", "e"]
    assert job.run(items("f"), reprocess=True).processed == 1
    job.version = "2"
    assert counts(job.run(items("f", "skip"))) == (1, 0, 1, 0)
    assert job.results(version="any").collect() == ["f", "c", "e"]


@pytest.mark.parametrize(
    "options", [{}, {"workers": 3}, {"workers": 2, "using": "processes"}], ids=str
)
def test_failures_are_kept_until_a_success(database, options, monkeypatch):
    job = Words(database)
    job.run(items("old", "b"))
    assert counts(job.run(items("new fail", "b", "fail", "d"), **options)) == (1, 1, 0, 2)
    assert job.results().collect() == ["old", "b", "d"]
    first, _ = job.failures()
    assert (type(first), type(first.error), first.step) == (dfn.Failure, ValueError, "Words")
    assert first.element == {"id": 0, "text": "new fail"}
    assert "raise RAISES[word]" in first.traceback
    assert job.status()["causes"] == {"ValueError: at item 0": 2}
    assert counts(job.retry(**options)) == (0, 0, 0, 2)
    monkeypatch.delitem(RAISES, "fail")
    assert counts(job.retry()) == (2, 0, 0, 0)
    assert job.results().collect() == ["new", "fail", "b", "fail", "d"]
    assert job.failures().collect() == []


def test_keys_that_repeat_or_are_missing(database):
    job, filler = Words(database), items(*"x" * 5000, first=10)
    for expected in (5001, 1, 0, 2), (0, 5002, 0, 2):
        given = (
            items("a") + items("a") + [dict(each) for each in filler] + items("b") + [{"text": "c"}]
        )
        assert counts(job.run(given)) == expected
        assert counts(job.retry()) == (0, 0, 0, 2)
        assert job.results().take(2) == ["a", "x"]
    assert sorted(str(failure.error)[:16] for failure in job.failures()) == [
        "Another item in ",
        "The record has n",
    ]
    job.run(items("a"))
    assert job.failures().count() == 1


@pytest.mark.parametrize("options", [{"retries": 3}, {"workers": 2, "using": "processes"}], ids=str)
def test_stop_and_abort(database, options):
    job = Words(database)
    assert counts(job.run(items("a", "fail", "c stop"), **options)) == (1, 0, 0, 1)
    assert job.status()["state"] == "stopped"

    def slowly():
        yield from items("new", "mended", "c", "fail")
        while job.status()["failed"] + job.status()["processed"] < 4:  # until they are committed
            time.sleep(0.05)
        yield from items("abort", first=9)

    with pytest.raises(dfn.Abort, match="at item 9"):
        job.run(slowly, **options)
    assert job.results().collect() == ["a"]
    assert [failure.element["id"] for failure in job.failures()] == [1]
    assert counts(job.run(items("a", "mended"))) == (1, 1, 0, 0)


@dataclass
class Point:
    x: int


def test_values_come_back_equal_and_any_change_is_seen(database):
    class Same(dfn.Job):
        def key(self, item):
            return item[0]

    values = [
        (1, 2),
        [1, 2],
        {1: "a"},
        {"1": "a"},
        date(2024, 1, 1),
        "2024-01-01",
        Decimal(1),
        Point(1),
    ]
    values += [Point(2), 2**80, "\0\ud800", {"b", "a"}, b"x", float("inf"), None, 1.5, True]
    job = Same(database)
    for value in values:
        assert job.run([["k" * 9000, value]]).processed == 1
        assert job.run([[1, object], ["k" * 9000, value]]).unchanged >= 1
        [(_, back)] = job.results().take(1)
        assert (back, type(back)) == (value, type(value))


class GradualSum(dfn.Job):
    key, incremental = staticmethod(int), False

    def prepare(self, items):
        self.context.total = 0
        return super().prepare(items)

    def process(self, item):
        self.context.total += item
        self.total = self.context.total
        yield self.total


class DiscountSum(GradualSum):
    def process(self, item):
        yield from super().process(item)
        self.context.total *= 0.99


class Share(dfn.Job):
    key, depends = int, (GradualSum,)

    def process(self, item):
        yield item / self.context.total


def test_state_carried_from_item_to_item(database):
    job = DiscountSum(database)
    for _ in range(2):
        assert job.run([1, 2, 3], workers=4).processed == 3
        assert job.results().collect() == pytest.approx([1, 2.99, 5.9601])
    assert not hasattr(job, "total")
    Share(database).run([1])
    Share(database).run([1, 2])
    assert Share(database).results().collect() == [1 / 3, 2 / 3]
    with pytest.raises(dfn.DatafunError, match="Call run again"):
        job.retry()


def test_the_context_is_read_only_in_an_incremental_job():
    job = type("Wrong", (GradualSum,), {"incremental": True})("a.db")
    assert job.run([1]).failed == 1
    assert "incremental = False" in str(job.failures().take(1)[0].error)


def test_prepare_finish_and_triggers(database):
    class Lengths(dfn.Job):
        key = lambda word: word  # noqa: E731

        def process(self, word):
            if word == "UNDO":
                raise dfn.Abort
            yield len(word) * self.context.factor

    class Loud(Words):
        triggers = (Lengths,)

        def prepare(self, items):
            self.context.factor, self.change = 10, str.upper
            return items.filter(lambda item: item["text"] != "quiet")

        def process(self, item):
            yield from map(self.change, super().process(item))

        def finish(self, results):
            self.finished = results.collect()

    job = Loud(database)
    job.run(items("a", "quiet"))
    job.run(items("a", "bb"))
    assert job.finished == ["BB"]
    with pytest.raises(dfn.Abort):
        job.run(items("ccc", "undo"))
    assert (job.results().collect(), Lengths(database).results().collect()) == (
        ["A", "BB"],
        [10, 20],
    )
    Lengths.depends = [Loud]
    with pytest.raises(ValueError, match="Loud -> Lengths -> Loud"):
        job.run([])


def test_mistakes():
    assert list(Words().process({"id": 1, "text": "a b"})) == ["a", "b"]
    assert os.listdir() == []
    with pytest.raises(TypeError, match='key = "id"'):
        dfn.Job().run([1])
    with pytest.raises(TypeError, match="Did you mean 'workers'"):
        Words().run([], worker=2)
    job = type("Returns", (Words,), {"process": lambda self, item: item})("a.db")
    job.run(items("a"))
    assert "must yield" in str(job.failures().take(1)[0].error)
    with pytest.raises(dfn.DatafunError, match="not a database"):
        Words(put("notes.db", "some text, " * 50)).run([])


def test_an_error_in_the_source_keeps_what_was_done():
    job = Words("a.db")
    with pytest.raises(ZeroDivisionError):
        job.run(dfn.load([1, 0]).map(lambda n: {"id": 1 // n, "text": "a"}))
    assert (job.results().collect(), job.status()["state"]) == (["a"], "interrupted")


def test_async_and_dask(dask_client):
    class Later(Words):
        async def process(self, item):
            yield item["text"]

    assert Later("a.db").run(items(*"abc"), workers=2).processed == 3
    assert Words("a.db").run(items(*"abc"), executor=dask_client).processed == 3
    assert Later("a.db").results().collect() == Words("a.db").results().collect() == [*"abc"]


IDLING = """
import sys, time, datafun as dfn
class Words(dfn.Job):
    key = "id"
    def process(self, item):
        yield item["text"] * (1 // (item["id"] != 7))
def source():
    yield from ({"id": n, "text": "x"} for n in range(50))
    time.sleep(600)
Words(sys.argv[1]).run(source, workers=eval(sys.argv[2]))
"""


@pytest.mark.parametrize("workers", [None, 4])
def test_an_idle_run_commits_is_visible_and_can_be_killed(database, workers):
    job = Words(database)
    with subprocess.Popen([sys.executable, "-c", IDLING, database, str(workers)]) as process:
        try:
            while job.status()["processed"] < 49:
                assert process.poll() is None
                time.sleep(0.05)
            assert job.status()["state"] == "running"
            shown = subprocess.check_output(
                [sys.executable, "-m", "datafun", "jobs", database], text=True
            )
            assert all(
                part in shown for part in ("Words", "running", "49", "items/s", "ZeroDivisionError")
            )
            with pytest.raises(dfn.DatafunError, match="running already"):
                job.run([])
            assert type("Other", (Words,), {})(database).run(items("a")).processed == 1
        finally:
            process.kill()
    assert counts(job.run(items(*"x" * 50))) == (1, 49, 0, 0)
    assert job.results().count() == 50


def stored_items():
    """`fixtures/jobs-1.db` is a run of `Words` over these."""
    return [*items("a b", "skip", "fail"), {"id": ("é", 1.5), "text": "c", "day": date(2024, 1, 1)}]


def test_a_stored_store_opens_and_a_newer_one_is_refused():
    job = Words(shutil.copy(ROOT / "tests/fixtures/jobs-1.db", "a.db"))
    assert job.results().collect() == ["a", "b", "c"]
    assert [(type(f.error), f.element["id"]) for f in job.failures()] == [(ValueError, 2)]
    assert counts(job.run(stored_items())) == (0, 3, 0, 1)
    with closing(sqlite3.connect("a.db")) as db, db:
        db.execute("update datafun_meta set schema_version = 3")
    before = Path("a.db").read_bytes()
    for call in job.status, job.retry, job.results().collect:
        with pytest.raises(dfn.DatafunError, match="newer datafun"):
            call()
    assert Path("a.db").read_bytes() == before


def test_a_result_is_stored_as_it_was_when_yielded():
    class Reuses(Words):
        def process(self, item):
            for item["text"] in "a", ("b",):
                yield item

    job = Reuses("a.db")
    job.run(items(""))
    assert [result["text"] for result in job.results()] == ["a", ("b",)]


def test_a_retry_refuses_to_prepare_from_some_of_the_items():
    class Counts(Words):
        def prepare(self, items):
            self.total = items.count()
            return items

    Counts("a.db").run(items("a", "fail"))
    with pytest.raises(dfn.DatafunError, match="Call run again"):
        Counts("a.db").retry()


def test_a_dependency_leaves_the_items_as_they_were():
    job = type("Second", (Words,), {"depends": [Words]})("a.db")
    assert counts(job.run(items("a"))) == (1, 0, 0, 0)
    with pytest.raises(dfn.DatafunError, match="reads the items twice"):
        job.run(iter(items("b")))


def test_ctrl_c_inside_a_statement():
    def interrupt_once(connection, cursor, statement, *details):
        if statement.startswith("SELECT datafun_items.") and next(lookups) == 2:
            raise KeyboardInterrupt

    job, lookups = Words("a.db"), count()
    event.listen(Engine, "after_cursor_execute", interrupt_once)
    try:
        with pytest.raises(KeyboardInterrupt):
            job.run(items(*"x" * 9000))
    finally:
        event.remove(Engine, "after_cursor_execute", interrupt_once)
    assert job.status()["state"] == "interrupted"
    assert job.results().count() == job.status()["processed"] > 0


def test_a_returned_data_frame_gives_its_rows_as_results():
    import pandas

    class Frames(dfn.Job):
        key = "id"

        def process(self, item):
            return pandas.DataFrame({"n": [item["id"], 0]})

    job = Frames("frames.db")
    job.run([{"id": 7}])
    assert job.results().collect() == [{"n": 7}, {"n": 0}]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=str)
def test_a_result_that_is_returned_twice_ends_the_run_and_is_not_retried(options, is_async):
    calls = []

    def process(self, item):
        calls.append(item["id"])
        return {"n": 1} if item["id"] else [0]

    async def process_async(self, item):
        return process(self, item)

    job = type("Paid", (Words,), {"process": process_async if is_async else process})("a.db")
    with pytest.raises(dfn.DatafunError, match=r"Paid\.process.*yield in place of return"):
        job.run(items("a", "b", "c"), retries=3, **options)
    assert (sorted(calls), job.results().collect()) == ([0, 1, 2], [0])
    failures = [(type(failure.error), failure.element["id"]) for failure in job.failures()]
    assert failures == [(TypeError, 1), (TypeError, 2)]
