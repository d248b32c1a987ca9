"""The steps before a cache count in the run that fills it."""

import pytest

import datafun as dfn

pytestmark = pytest.mark.parametrize("options", [{}, {"path": "kept", "version": 1}])


def odd(source, options):
    return dfn.load(source).filter(lambda n: n % 2).cache(**options)


def counts(stats):
    return [(row["in"], row["out"]) for row in stats[:2]]


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds,
        lambda ds: ds.zip(ds).map(list),
        lambda ds: ds.shuffle(2).prefetch(2).repeat(2),
    ],
)
def test_they_count_once_and_not_when_it_is_full(options, then):
    ds = then(odd(range(10), options))
    assert counts(ds.write("a.jsonl").stats) == [(10, 10), (10, 5)]
    assert counts(ds.write("a.jsonl").stats) == [(0, 0), (0, 0)]


def test_a_resumed_run_that_fills_it_again_counts_once(options):
    with odd(range(1000), options).open() as run:
        next(run)
        state = run.state_dict()
    with odd(range(1000), options).open(state) as resumed:
        assert len(list(resumed)) == 499
    assert counts(resumed.stats) == [(1000, 1000), (1000, 500)]


def test_runs_that_fill_it_in_turn_each_count_their_part(options):
    ds = odd(iter(range(10_000)), options)
    with ds.open() as first:
        next(first)
    rest = ds.write("a.jsonl").stats
    assert 0 < first.stats[1]["out"] == 5000 - rest[1]["out"] < 5000
