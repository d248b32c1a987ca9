"""A write that a release began is finished."""

from collections import namedtuple

import pytest

import datafun as dfn
from tests.stored import stored, writes


def without_manifests(names):
    return [name for name in names if "manifest" not in name]


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", writes.CASES)
def test_a_write_goes_on_where_it_stood(name, release):
    write, then = writes.CASES[name], stored.load("writes", name, release)
    writes.restore(then["files"])
    seen = []
    written = write.run(seen.append)

    elements = [write.element(n) for n in range(write.rows) if not write.fails(n)]
    assert seen == list(range(then["done"], write.rows))
    assert (written.rows, written.paths) == (len(elements), then["paths"])
    assert [each for path in written.paths for each in dfn.load(path, **write.reading)] == elements
    assert without_manifests(stored.files_in(".")) == without_manifests(then["left"])
    failed = list(filter(write.fails, range(write.rows)))
    assert dfn.DeadLetters("dead.jsonl").elements().collect() == failed


def test_named_tuples_go_on_as_the_arrays_that_it_made_of_them():
    writes.restore(stored.load("writes", "jsonl")["files"])
    point = namedtuple("Point", "x y")
    points = dfn.load(range(60)).tap(bool).map(lambda n: point(n, 0))
    points.write("a.jsonl", resume=True)
    assert dfn.load("a.jsonl").collect()[-1] == [59, 0]


def test_named_tuples_stay_arrays_after_a_second_crash():
    then = stored.load("writes", "jsonl")
    writes.restore(then["files"])
    point = namedtuple("Point", "x y")

    def write(watch):
        points = dfn.load(range(60)).tap(watch).map(lambda n: point(n, 0))
        points.write("a.jsonl", resume=True, checkpoint_every=0)

    def crash(n):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(crash)
    assert stored.files_in(".")[".a.jsonl.checkpoint"] != then["files"][".a.jsonl.checkpoint"]
    write(bool)
    assert dfn.load("a.jsonl").collect()[then["done"] :] == [
        [n, 0] for n in range(then["done"], 60)
    ]


def test_another_format_is_refused_by_its_name():
    writes.restore(stored.load("writes", "csv in parts")["files"])
    write = writes.Write("{part}.csv", writes.PARTS | {"format": "parquet"})
    with pytest.raises(dfn.CheckpointError, match="begun with format='csv'"):
        write.run(bool)
