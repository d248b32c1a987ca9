from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import put, slow


def numbers(heard):
    return dfn.load(["1", "x", "3", "y"]).map(int, on_error=lambda f: heard.append(f.element))


AFTER = {
    "threads, repeated": lambda d: d.map(abs, workers=2).repeat(3),
    "batches, repeated": lambda d: d.batch(5).repeat(3),
    "limited, repeated": lambda d: d.limit(2).repeat(2).concat(d),
    "again after others": lambda d: d.concat([7, 8], d),
    "sorted, and again": lambda d: d.prefetch(4).sort().concat(d),
    "zipped with itself": lambda d: d.prefetch(4).zip(d),
    "cached again": lambda d: d.cache().prefetch(4).interleave(d),
}


@pytest.mark.parametrize("after", AFTER)
def test_a_failure_is_reported_once_however_often_the_run_is_resumed(after):
    expected = AFTER[after](numbers([]).cache()).collect()
    heard, got, state = [], [], None
    for _ in range(len(expected) + 1):
        with AFTER[after](numbers(heard).cache()).open(state) as run:
            got += islice(run, 1)
            state = run.state_dict()
    assert (got, heard) == (expected, ["x", "y"])


def test_a_failure_that_was_only_read_ahead_is_reported_by_a_later_run():
    cached = numbers(heard := []).cache()
    with cached.map(abs, workers=2).prefetch(9).open() as run:
        assert next(run) == 1
        while not_full(cached):
            run.state_dict()
    assert heard == []
    assert cached.collect() == cached.collect() == [1, 3]
    assert heard == ["x", "y"]


def not_full(cached):
    try:
        return len(cached) != 2
    except TypeError:
        return True


def test_a_handler_gets_a_plain_failure():
    heard = []
    dfn.load(["x"]).map(int, on_error=heard.append).cache().collect()
    assert [type(failure) for failure in heard] == [dfn.Failure]


def test_an_element_keeps_its_line_in_later_passes():
    cached, heard = dfn.load(put("a.txt", "1\nx\n")).cache(), []
    cached.map(int, on_error=heard.append).repeat(2).collect()
    assert [(failure.path, failure.line) for failure in heard] == [("a.txt", 2)] * 2


def test_profile_shows_the_steps_before_it():
    ds = dfn.load(range(5)).filter(bool).cache().map(str)

    def counts():
        return [(row["step"], row["out"]) for row in ds.profile()]

    assert counts() == [("iterable", 5), ("filter", 4), ("cache", 4), ("map", 4)]
    assert counts() == [("iterable", 0), ("filter", 0), ("cache", 4), ("map", 4)]


@pytest.mark.parametrize("path", [None, slow("kept")])
def test_a_long_row_of_caches_runs(path):
    ds = dfn.load(range(3))
    for _ in range(40):
        ds = ds.map(abs).cache(path=path)
    assert ds.collect() == [0, 1, 2]
