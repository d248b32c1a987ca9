"""Random chains over several files: against a list model, and with their work moved elsewhere."""

# ruff: noqa: E501

import os
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice

import pytest
from hypothesis import given, settings, strategies as st

import datafun as dfn
from tests.catalogue import OPERATORS, RECORDS, REORDERING, N, rows
from tests.helpers import put

BROKEN = "{"
#: The lines of each file.
FILES = st.lists(
    st.lists(st.integers(0, 30) | st.sampled_from([BROKEN, 4, 7]), max_size=7),
    min_size=1,
    max_size=5,
)
#: `parallel` on threads keeps these quick. The catalogue's own steps use processes.
THREADS = ThreadPoolExecutor(2, "chains")


@pytest.fixture(autouse=True)
def steps_may_be_left_serial():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is left serial", dfn.DatafunWarning)
        yield


def examples(count):
    """`make test` tries a seeded sample of them."""
    tries_all = os.environ.get("DATAFUN_TEST_EVERYTHING")
    return settings(max_examples=count if tries_all else count // 10)


def written(files):
    folder = os.path.relpath(tempfile.mkdtemp(dir="."))
    for number, lines in enumerate(files):
        put(f"{folder}/{number}.jsonl", "".join(f"{line}\n" for line in lines))
    return f"{folder}/*.jsonl"


#: After these, a shard still sees the files.
KEEP_PARTITIONS = {
    *("map", "filter", "flat_map", "lazy flat_map", "on_error", "scalar", "tap", "reshaping"),
    *("threads", "async filter", "processes", "prefetch", "progress", "parallel", "pipe"),
    *("nested", "unpivot"),
}
SHARDS = {"first of 2": (2, 0), "second of 3": (3, 1)}


#: The most rounds that each makes, and the most elements that it gives.
REPEATS = {"repeat": (2, None), "endless repeat": (15, 15)}


def modelled(ds, parts, name, is_reordered):
    """The next dataset, and its elements by partition."""
    flat = list(chain.from_iterable(parts))
    if name in SHARDS:
        count, index = SHARDS[name]
        shares = parts[index::count] if len(parts) >= count else [flat[index::count]]
        return ds.shard(count, index), shares
    if name in REORDERING:
        ds = REORDERING[name](ds)
        reordered = ds.collect()
        assert sorted(reordered) == sorted(flat)
        return ds, [reordered]
    apply, model = OPERATORS[name]
    if name in REPEATS and is_reordered:  # each round has the order of its own epoch
        rounds, most = REPEATS[name]
        later = (element for epoch in range(1, rounds) for element in ds.open(epoch=epoch))
        return apply(ds), [list(islice(chain(flat, later), most))]
    return apply(ds), list(map(model, parts)) if name in KEEP_PARTITIONS else [model(flat)]


STEPS = [*OPERATORS, *REORDERING, *[*SHARDS] * 5, *["shuffle"] * 3]


@examples(250)
@given(FILES, st.lists(st.sampled_from(STEPS), max_size=4), st.integers(0, 12))
def test_any_chain_over_files_equals_its_list_model_also_when_resumed(files, names, at):
    ds = dfn.load(written(files), on_error=bool)
    parts = [[line for line in lines if line != BROKEN] for lines in files]
    try:
        for done, name in enumerate(names):
            ds, parts = modelled(ds, parts, name, not REORDERING.keys().isdisjoint(names[:done]))
        expected = list(chain.from_iterable(parts))
        assert ds.collect() == expected
    except dfn.RunError as error:
        assert "zip would pair" in str(error)
        assert {"zip", "d + d"} & set(names) and SHARDS.keys() & set(names)
        return
    with ds.open() as run:
        first, state = list(islice(run, at)), run.state_dict()
    assert first + list(ds.open(state)) == expected


@dataclass
class Way:
    """How a chain's work is done."""

    hear: object
    workers: int | None = None
    memory: int | str = "1GB"


#: Steps that take workers or may spill, or that can fail.
VARIED = {
    "failing map": lambda d, way: d.map(lambda x: x + 0 // (x % 4), workers=way.workers, on_error=way.hear),
    "failing filter": lambda d, way: d.filter(lambda x: 5 // (x % 7), workers=way.workers, on_error=way.hear),
    "failing flat_map": lambda d, way: d.flat_map(lambda x: [x] * (3 // (x % 5)), workers=way.workers, on_error=way.hear),
    "unique": lambda d, way: d.unique(memory=way.memory),
    "sort": lambda d, way: d.sort(lambda x: x % 4, memory=way.memory),
    "full shuffle": lambda d, way: d.shuffle(None, memory=way.memory),
    "group_by": lambda d, way: d.group_by(lambda x: x % 5, memory=way.memory).agg(n=(int, "sum")).map(N),
    "merge": lambda d, way: rows(d).merge(RECORDS, "n", "left", memory=way.memory).map(N),
}  # fmt: skip
PLAIN = {
    **{name: apply for name, (apply, _) in OPERATORS.items()},
    **REORDERING,
    **{name: lambda d, shard=shard: d.shard(*shard) for name, shard in SHARDS.items()},
}
ELSEWHERE = {
    "prefetch": lambda d: d.prefetch(3),
    "parallel": lambda d: d.parallel(2, THREADS),
    "cache": lambda d: d.cache(),
}
CHAINS = st.lists(
    st.tuples(
        st.sampled_from([*VARIED]) | st.sampled_from(STEPS),
        st.lists(st.sampled_from([*ELSEWHERE]), max_size=2),
    ),
    min_size=1,
    max_size=4,
)
WAYS = st.fixed_dictionaries(
    {"workers": st.sampled_from([None, 2]), "memory": st.sampled_from(["1GB", 1])}
)


def build(path, links, way, moves):
    return extended(dfn.load(path, on_error=way.hear), links, way, moves)


def extended(ds, links, way, moves):
    for name, inserted in links:
        for each in inserted:
            if moves:
                ds = ELSEWHERE[each](ds)
            elif each == "cache":
                ds = ds.skip(0)  # like a cache, it is one partition to a later shard or shuffle
        ds = VARIED[name](ds, way) if name in VARIED else PLAIN[name](ds)
    return ds


def hearing(heard):
    return lambda failure: heard.append((repr(failure.element), type(failure.error), failure.line))


def outcome(path, links, moves, **way):
    """The elements and the failures, in the order in which they come."""
    events = []
    try:
        build(path, links, Way(hearing(events), **way), moves).tap(events.append).collect()
    except dfn.RunError as error:
        assert "zip would pair" in str(error)
        return None
    return events


def apart(events):
    return [e for e in events if type(e) is int], [e for e in events if type(e) is not int]


@examples(400)
@given(FILES, CHAINS, WAYS)
def test_moving_the_work_or_spilling_changes_neither_elements_nor_failures(files, links, way):
    path = written(files)
    serial = outcome(path, links, moves=False)
    if serial is None:
        return
    moved = outcome(path, links, moves=True, **way)
    if any("cache" in inserted for _, inserted in links):
        # Where a later step reads its input twice, a cache spares the second report.
        assert apart(moved)[0] == apart(serial)[0]
        assert set(apart(moved)[1]) == set(apart(serial)[1])
        assert len(moved) <= len(serial)
    else:
        assert moved == serial


@examples(150)
@given(FILES, CHAINS, WAYS, st.lists(st.integers(0, 6), min_size=1, max_size=3))
def test_resuming_changes_neither_elements_nor_failures(files, links, way, strides):
    path = written(files)
    expected = outcome(path, links, moves=True, **way)
    if expected is None:
        return
    events, state = [], None
    for stride in *strides, None:
        with build(path, links, Way(hearing(events), **way), moves=True).open(state) as run:
            for element in islice(run, stride):
                events.append(element)
            state = run.state_dict()
    assert events == expected


class Interrupted(Exception):
    pass


class Interrupter:
    def __init__(self, after):
        self.left = after

    def __call__(self, element):
        self.left -= 1
        if self.left == 0:
            raise Interrupted


@examples(100)
@given(FILES, CHAINS, WAYS, st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_a_write_that_takes_every_checkpoint_it_can_resumes_to_the_same_rows(
    files, links, way, interruptions
):
    path = written(files)
    expected = outcome(path, links, moves=True, **way)
    if expected is None:
        return
    output = os.path.join(tempfile.mkdtemp(dir="."), "out.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("datafun.connectors.driver._CHECKPOINT_SHARE", float("inf"))
        patch.setattr("datafun.engine.stages._MOST_ELEMENTS", 2)
        patch.setattr("datafun.connectors.driver._CHUNK_SECONDS", 0)
        patch.setattr("os.fsync", lambda file: None)
        for after in *interruptions, -1:
            source = dfn.load(path, on_error=bool).tap(Interrupter(after))
            try:
                ds = extended(source, links, Way(bool, **way), moves=True)
                ds.write(output, resume=True, checkpoint_every=0)
                break
            except Interrupted:
                continue
    assert dfn.load(output).collect() == apart(expected)[0]
