"""User code that gives out one object again and again, changed. A loop sees each state."""

# ruff: noqa: E501

import copy
from dataclasses import dataclass
from types import SimpleNamespace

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
    "map_batches": lambda ds: ds.map_batches(list, size=5),
    "merge": lambda ds: dfn.load([{"z": 1}]).merge(ds, left_on=len, right_on=len),
    "join": lambda ds: ds.join([], key=len).flat_map(lambda groups: groups[1]),
}
ENDS = {
    "collect": lambda ds: ds.collect(),
    "take": lambda ds: ds.take(5),
    "take_while": lambda ds: ds.take_while(bool),
}
REFUSAL = "holds its elements, but got the same dict again, changed.*copy.deepcopy"


@pytest.mark.parametrize("reusing", REUSING)
@pytest.mark.parametrize("step", HOLDERS.values(), ids=HOLDERS)
def test_a_step_that_holds_elements_refuses_one_that_is_reused(step, reusing):
    with pytest.raises(dfn.DataError, match=REFUSAL):
        step(REUSING[reusing]().concat(REUSING[reusing]())).count()
    copies = REUSING[reusing]().map(copy.deepcopy).repeat(2)
    assert step(copies).collect() == step(dfn.load(EXPECTED * 2)).collect()


@pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)
def test_a_list_of_elements_refuses_one_that_is_reused(end):
    with pytest.raises(dfn.DataError, match=REFUSAL):
        end(REUSING["a generator function"]())
    assert end(REUSING["a generator function"]().map(copy.deepcopy)) == EXPECTED


@pytest.mark.parametrize("step", HOLDERS.values(), ids=HOLDERS)
def test_an_object_that_stays_the_same_may_come_again(step):
    row = {"a": [float("nan"), numpy.array([numpy.nan, 1])]}
    assert step(dfn.load(range(40)).map(lambda _: row).limit(40)).count() >= 40


def test_a_holder_hands_on_the_very_objects():
    rows = [{"n": n} for n in range(20)]
    dfn.load(range(20)).map(rows.__getitem__).map(lambda row: row.update(n=0), workers=2).count()
    assert rows == [{"n": 0}] * 20


def test_reuse_that_begins_late_is_refused():
    ds = dfn.load([*"x" * 100, "abc"]).flat_map(letters).batch(200)
    with pytest.raises(dfn.DataError, match=REFUSAL):
        next(iter(ds))


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ([], list.append),
        (set(), set.add),
        (numpy.zeros(2), numpy.ndarray.fill),
        (Point(0), lambda point, n: setattr(point, "x", n)),
    ],
)
def test_a_reused_part_of_a_fresh_element_is_refused(part, change):
    ds = dfn.load([1, 2]).map(lambda n: change(part, n) or {"part": part}).enumerate()
    with pytest.raises(dfn.DataError, match=f"'batch' .* the same {type(part).__name__} again"):
        ds.batch(2).count()


@pytest.mark.parametrize("reusing", REUSING)
def test_a_cache_keeps_each_state(reusing):
    cached = REUSING[reusing]().cache()
    assert cached.collect() == cached.collect() == EXPECTED


def double(row):
    row["n"] *= 2
    if "list" in row:
        row["list"].append(0)
    return row


@pytest.mark.parametrize("more", [{}, {"list": [1]}])
def test_each_pass_over_a_cache_gets_rows_of_its_own(more):
    expected = [double(copy.deepcopy({"n": 1, **more}))]
    cached = dfn.load([{"n": 1, **more}]).cache()
    assert [cached.map(double).collect() for _ in range(3)] == [expected] * 3
    assert cached.map(double).repeat(2).collect() == expected * 2
    assert cached.fork(a=lambda ds: ds.map(double).collect(), b=list) == {
        "a": expected,
        "b": [{"n": 1, **more}],
    }


@pytest.mark.parametrize("memory", ["1GB", 1])
def test_measures_keep_each_state(memory):
    def rows():
        held = [0]
        for held[0] in range(3000):
            yield {"k": held[0] // 3, "v": held}

    measures = {name: ("v", name) for name in ("list", "first", "last", "min", "max")}
    groups = dfn.load(rows).group_by("k", memory=memory).agg(**measures, own=("v", tuple))
    for group in groups:
        a, b, c = ([group["k"] * 3 + n] for n in range(3))
        assert list(group.values())[1:] == [[a, b, c], a, c, a, c, (a, b, c)]


@pytest.mark.parametrize("memory", ["1GB", 1])
@pytest.mark.parametrize("matches", [1, 3])
def test_each_merged_row_has_its_own_lists(matches, memory):
    def tag(row):
        row["left"].append(1)
        row["right"].append(1)
        return row["left"] + row["right"]

    left = dfn.load(lambda: ({"k": 1, "left": []} for _ in range(3)))
    right = [{"k": k, "right": []} for k in [1] * matches + list(range(2, 2000))]
    tagged = left.merge(right, on="k", memory=memory).map(tag)
    with tagged.open() as run:
        first = next(run)
        state = run.state_dict()
    assert [first, *tagged.open(state)] == tagged.collect() == [[1, 1]] * 3 * matches


class Plain:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Slotted(Plain):
    __slots__ = ("added", "n")


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
@pytest.mark.parametrize("kind", [SimpleNamespace, Plain, Slotted])
def test_a_retry_gets_an_object_as_it_came(kind, options):
    tries = []

    def change(thing):
        tries.append((thing.n, list(thing.items), hasattr(thing, "added")))
        thing.n *= 2
        thing.items.append(1)
        thing.added = True
        return 1 / (len(tries) - 1)

    dfn.load([kind(n=1, items=[])]).map(change, retries=1, **options).collect()
    assert tries == [(1, [], False)] * 2
