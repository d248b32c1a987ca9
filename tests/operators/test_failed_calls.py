"""What a failure leaves behind: the element as it came, and the batch that was being gathered."""

import asyncio
from dataclasses import dataclass
from threading import Event
from types import SimpleNamespace

import numpy
import pytest

import datafun as dfn
from tests.helpers import jsonl, put


def spoil(row):
    row["n"] += 1
    row.get("tags", []).append("x")
    raise ValueError(row["n"])


async def spoil_async(row):
    spoil(row)


def spoil_lazily(row):
    yield spoil(row)


WAYS = {
    "serial": lambda ds, **options: ds.map(spoil, **options),
    "fused": lambda ds, **options: ds.filter(bool).map(spoil, **options).map(str),
    "filter": lambda ds, **options: ds.filter(spoil, **options),
    "flat_map": lambda ds, **options: ds.flat_map(spoil_lazily, **options),
    "random_map": lambda ds, **options: ds.random_map(lambda r, _: spoil(r), seed=1, **options),
    "threads": lambda ds, **options: ds.map(spoil, workers=2, **options),
    "timed": lambda ds, **options: ds.map(spoil, timeout=60, **options),
    "async": lambda ds, **options: ds.map(spoil_async, **options),
    "processes": lambda ds, **options: ds.map(spoil, using="processes", workers=1, **options),
    "parallel": lambda ds, **options: ds.map(spoil, **options).parallel(1),
    "map_batches": lambda ds, **options: ds.map_batches(lambda b: spoil(b[0]), **options),
}


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("row", [{"n": 1}, {"n": 1, "tags": ["a"]}], ids=["flat", "nested"])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_each_try_and_the_failure_have_the_original(way, row, retries):
    failures = []
    ds = dfn.load(put("a.jsonl", jsonl([row])))
    assert way(ds, retries=retries, on_error=failures.append).collect() == []
    assert [(each.element, each.error.args) for each in failures] == [(row, (2,))]


def test_a_dead_letter_has_the_original():
    def convert(row):
        row["n"] = float(row["n"])
        return row.pop("absent")

    dead = dfn.DeadLetters("dead.jsonl")
    dfn.load([{"n": 1}]).map(convert, on_error=dead).collect()
    assert repr(dead.elements().collect()) == "[{'n': 1}]"


def test_records_and_arrays_are_restored():
    @dataclass
    class Image:
        pixels: numpy.ndarray
        scale: int

    def brighten(image):
        image.pixels += 1
        image.scale *= 2
        raise ValueError

    failures = []
    dfn.load([Image(numpy.zeros(2), 1)]).map(brighten, on_error=failures.append).collect()
    assert (failures[0].element.pixels.tolist(), failures[0].element.scale) == ([0, 0], 1)


@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"workers": 2}])
def test_the_changes_of_the_try_that_succeeds_last(options):
    outcomes = iter([0, 1])

    def mark(row):
        row["n"] += 1
        return 1 / next(outcomes)

    assert dfn.load([{"n": 1}]).filter(mark, retries=1, **options).collect() == [{"n": 2}]


def test_a_try_that_has_timed_out_cannot_change_the_element():
    may_go_on, has_changed = Event(), Event()

    def late(row):
        may_go_on.wait(60)
        row["n"] += 1
        has_changed.set()

    async def stuck(row):
        row["n"] += 1
        await asyncio.Event().wait()

    failures = []
    for f in late, stuck:
        dfn.load([{"n": 1}]).map(f, timeout=0.01, on_error=failures.append).collect()
    may_go_on.set()
    assert has_changed.wait(60)
    assert [each.element for each in failures] == [{"n": 1}] * 2


def test_a_generator_that_changes_its_row_resumes_from_the_original():
    def tags(row):
        yield from row.pop("tags")

    ds = dfn.load(lambda: [{"tags": ["a", "b"]}]).flat_map(tags)
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    assert list(ds.open(state)) == ["b"]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"on_error": "skip"}])
@pytest.mark.parametrize("text", ["ab", b"ab"])
def test_flat_map_refuses_text(text, options):
    ds = dfn.load([text])
    with pytest.raises(TypeError, match=r"flat_map was given b?'ab'.*\[value\].*list\(value\)"):
        ds.flat_map(lambda each: each, **options).collect()
    assert ds.flat_map(lambda each: [each], **options).collect() == [text]
    assert ds.flat_map(list, **options).collect() == list(text)


def five_and_an_error():
    yield from range(5)
    raise OSError("cut")


def until_error(ds):
    given = []
    with pytest.raises(OSError, match="cut"):
        given.extend(ds)
    return given


def tokens(ds):
    return ds.map(lambda n: [n])


GATHERING = {
    "batch": lambda ds: ds.batch(3),
    "by weight": lambda ds: ds.batch(9, max_weight=3, weight=lambda _: 1),
    "by time": lambda ds: ds.batch(3, timeout=60),
    "prefetched": lambda ds: ds.prefetch(2).batch(3).prefetch(2),
    "pack": lambda ds: tokens(ds).pack(3, drop_last=False),
    "map_batches": lambda ds: ds.map_batches(lambda batch: [batch], size=3),
    "on threads": lambda ds: ds.map_batches(lambda batch: [batch], size=3, workers=2),
    "in parallel": lambda ds: ds.map_batches(lambda batch: [batch], size=3).parallel(1),
}


def fail_at_five(n):
    if n == 5:
        raise OSError("cut")
    return n


@pytest.mark.parametrize("gather", GATHERING.values(), ids=GATHERING)
def test_the_short_batch_comes_before_the_error(gather):
    assert until_error(gather(dfn.load(five_and_an_error))) == [[0, 1, 2], [3, 4]]
    assert until_error(gather(dfn.load(range(9)).map(fail_at_five))) == [[0, 1, 2], [3, 4]]


def test_what_gives_no_short_batch_at_the_end_gives_none_at_an_error():
    ds = dfn.load(five_and_an_error)
    assert until_error(ds.batch(3, drop_last=True)) == [[0, 1, 2]]
    assert until_error(tokens(ds).pack(3, drop_last=True)) == [[0, 1, 2]]
    assert until_error(ds.window(3, step=3)) == [(0, 1, 2)]


@pytest.mark.parametrize("gather", GATHERING.values(), ids=GATHERING)
def test_a_short_batch_never_hides_the_error(gather):
    batches = gather(dfn.load(range(9)).map(fail_at_five))
    with pytest.raises(OSError, match="cut"):
        batches.take(2)
    for ds in batches.limit(2), batches.cache().limit(2), dfn.load([1, 2]).zip(batches):
        with pytest.raises(OSError, match="cut"):
            ds.collect()


@pytest.mark.parametrize("name", ["batch", "by weight", "pack", "map_batches"])
def test_no_checkpoint_follows_a_short_batch(name):
    with GATHERING[name](dfn.load(range(9)).map(fail_at_five)).open() as run:
        assert [next(run), next(run)] == [[0, 1, 2], [3, 4]]
        with pytest.raises(OSError, match="cut"):
            run.state_dict()


@pytest.mark.parametrize("name", ["batch", "pack", "map_batches"])
def test_a_resumable_write_commits_no_short_batch(name):
    def write(f):
        batches = GATHERING[name](dfn.load(range(9)).map(f))
        batches.write("a.jsonl", resume=True, checkpoint_every=1e-9)

    with pytest.raises(OSError, match="cut"):
        write(fail_at_five)
    write(abs)
    assert dfn.load("a.jsonl").collect() == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


def test_a_timed_try_that_fails_leaves_a_plain_object_as_it_came():
    tries = []

    def add_one(counter):
        counter.n += 1
        tries.append(counter.n)
        if len(tries) == 1:
            raise OSError("try again")
        return counter.n

    assert dfn.load([SimpleNamespace(n=0)]).map(add_one, retries=1, timeout=60).collect() == [1]
