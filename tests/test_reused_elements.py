"""User code that gives out one object again and again, changed. A loop sees each state."""

# ruff: noqa: E501

import numpy
import pytest

import datafun as dfn
from tests.helpers import jsonl, put

EXPECTED = [{"letter": letter} for letter in "abc"]


def letters(word):
    row = {}
    for row["letter"] in word:
        yield row


class Reusing(dfn.DatasetNode):
    def compute(self, stream, state):
        state["letter"] = stream.data
        return dfn.Stream(state)


def through_one_dict():
    row = {}
    return dfn.load(list("abc")).map(lambda letter: row.update(letter=letter) or row)


REUSING = {
    "flat_map": lambda: dfn.load(["abc"]).flat_map(letters),
    "a generator function": lambda: dfn.load(lambda: letters("abc")),
    "a map": through_one_dict,
    "a node": lambda: dfn.load(list("abc")).then(Reusing()),
    "inside a concat": lambda: dfn.load([]).concat(REUSING["flat_map"]()),
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.arrow", "a.avro"])
@pytest.mark.parametrize("reusing", REUSING)
def test_a_file_holds_what_a_loop_sees(reusing, name):
    REUSING[reusing]().write(name)
    assert dfn.load(name).collect() == EXPECTED


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_values_inside_a_fresh_record_are_held_too(name):
    def growing():
        seen, buffer = [], numpy.zeros(1)
        for n in range(5):
            seen.append(n)
            buffer[0] = n
            yield {"so_far": {"seen": seen}, "buffer": buffer}

    dfn.load(growing).write(name, **{"resume": True} if name == "a.jsonl" else {})
    expected = [{"so_far": {"seen": list(range(n + 1))}, "buffer": [n]} for n in range(5)]
    assert dfn.load(name).collect() == expected


def test_a_frame_holds_what_a_loop_sees():
    assert REUSING["flat_map"]().to_pandas().to_dict("records") == EXPECTED


def test_workers_write_what_a_loop_sees():
    paths = [put(name, jsonl(["abc"])) for name in ("a.jsonl", "b.jsonl")]
    dfn.load("jsonl", paths).flat_map(letters).parallel(2).write("out/{part}.jsonl")
    assert dfn.load("out/*.jsonl").collect() == EXPECTED * 2


HOLDING = {
    "in parallel": lambda: REUSING["flat_map"]().parallel(2),
    "sent to parallel": lambda: dfn.load(lambda: letters("abc" * 200)).parallel(2),
    "gathered for parallel": lambda: dfn.load(lambda: letters("abc" * 200)).concat().map(dict).parallel(2),
    "with on_error": lambda: dfn.load(["abc"]).flat_map(letters, on_error="skip"),
    "on threads": lambda: dfn.load(["abc"]).flat_map(letters, workers=2),
}  # fmt: skip


@pytest.mark.parametrize("holding", HOLDING)
def test_moving_the_work_keeps_each_state(holding):
    seen = [dict(row) for row in HOLDING[holding]()]
    assert seen in (EXPECTED, EXPECTED * 200)


@pytest.mark.parametrize("reusing", REUSING)
def test_each_branch_of_a_fork_gets_each_state(reusing):
    assert REUSING[reusing]().fork(a=list, b=list) == {"a": EXPECTED, "b": EXPECTED}


def test_a_job_processes_each_state():
    job = type("Copy", (dfn.Job,), {"key": "letter"})("a.db")
    assert job.run(REUSING["flat_map"]()).processed == 3
    assert job.results().collect() == EXPECTED


HOLDERS = {
    "prefetch": lambda ds: ds.prefetch(5),
    "threads": lambda ds: ds.map(len, workers=2),
    "sort": lambda ds: ds.sort(len),
    "shuffle": lambda ds: ds.shuffle(5),
    "batch": lambda ds: ds.batch(5).flat_map(list),
    "window": lambda ds: ds.window(5).flat_map(list),
    "cache": lambda ds: ds.cache(),
    "merge": lambda ds: dfn.load([{"z": 1}]).merge(ds, left_on=len, right_on=len),
    "join": lambda ds: ds.join([], key=len).flat_map(lambda groups: groups[1]),
}


@pytest.mark.parametrize("step", HOLDERS.values(), ids=HOLDERS)
def test_a_step_that_cannot_copy_warns_but_not_of_an_object_that_stays_the_same(step):
    with pytest.warns(dfn.DatafunWarning, match="Yield a copy"):
        step(REUSING["flat_map"]()).collect()
    assert step(dfn.load([{"a": 1}] * 5)).count() == 5
