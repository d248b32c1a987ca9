"""A record as deep as the JSON reader allows can go everywhere."""

import json

import pytest

import datafun as dfn
from tests.helpers import put


@pytest.fixture(params=[('{"a":', "}"), ("[", "]")], ids=["dicts", "lists"])
def rows(request):
    opening, closing = request.param
    lines = [f'{{"id":{n},"v":{opening * 511}{n % 2}{closing * 511}}}\n' for n in range(4)]
    put("deep.jsonl", "".join(lines))
    return list(map(json.loads, lines))


def deep():
    return dfn.load("deep.jsonl")


KEEPING = {
    "split": lambda ds: ds.split({"all": 1})["all"],
    "parallel": lambda ds: ds.map(dict).parallel(2),
    "processes": lambda ds: ds.map(dict, workers=2, using="processes"),
    "from memory": lambda ds: dfn.load(ds.collect()).map(dict).parallel(2),
    "prefetch": lambda ds: ds.prefetch(2),
    "sort": lambda ds: ds.sort("id", memory=1),
    "unique": lambda ds: ds.unique(),
    "unique, spilled": lambda ds: ds.unique(memory=1),
    "merge": lambda ds: ds.merge(ds, "v", "semi"),
    "merge, spilled": lambda ds: ds.merge(ds, "v", "semi", memory=1),
}


@pytest.mark.parametrize("step", KEEPING.values(), ids=KEEPING)
def test_steps_keep_it(rows, step):
    assert step(deep()).collect() == rows


@pytest.mark.parametrize("memory", ["1GB", 1], ids=["in memory", "spilled"])
def test_it_is_a_group_key(rows, memory):
    groups = deep().group_by("v", memory=memory).agg(n="count").collect()
    assert groups == [{"v": row["v"], "n": 2} for row in rows[:2]]


def test_it_waits_in_a_checkpoint(rows):
    dataset = deep().unique().window(2)
    with dataset.open() as run:
        next(run)
        state = run.state_dict()
    with dataset.open(state) as run:
        assert list(run) == [tuple(rows[1:3]), tuple(rows[2:])]


def test_it_passes_a_resumable_write(rows):
    deep().shuffle(2).write("out.jsonl", resume=True)
    assert dfn.load("out.jsonl").sort("id").collect() == rows


def test_it_is_a_dead_letter(rows):
    letters = dfn.DeadLetters("failed.jsonl")
    deep().map(int, on_error=letters).collect()
    assert letters.elements().collect() == rows


def test_each_branch_gets_a_copy(rows):
    results = deep().fork(a=lambda ds: ds.collect(), b=lambda ds: ds.collect())
    assert results == {"a": rows, "b": rows}


class Echo(dfn.Job):
    def key(self, item):
        return item

    def process(self, item):
        if item["id"] == 3:
            raise ValueError
        yield item


def test_it_is_a_job_item_key_and_result(rows):
    job = Echo("jobs.db")
    job.run(deep())
    assert job.run(deep()).unchanged == 3
    assert job.results().collect() + [each.element for each in job.failures()] == rows
