import pickle

import pytest

import datafun as dfn
from tests.helpers import put


def files(folder, *sizes):
    numbers = iter(range(sum(sizes)))
    for at, size in enumerate(sizes):
        put(f"{folder}/{at}.jsonl", "".join(f"{next(numbers)}\n" for _ in range(size)))
    return dfn.load(f"{folder}/*.jsonl")


@pytest.fixture
def ds():
    return files("d", 3, 3, 3, 3)


ELSEWHERE = {
    "prefetch, parallel": lambda d: d.prefetch(2).parallel(2),
    "parallel twice": lambda d: d.parallel(2).parallel(2),
    "prefetch, parallel, prefetch": lambda d: d.prefetch(2).parallel(2).prefetch(2),
}


@pytest.mark.parametrize("between", ELSEWHERE)
def test_shard_and_shuffle_see_the_partitions_through_workers(ds, between):
    assert ELSEWHERE[between](ds).shard(2, 0).collect() == [0, 1, 2, 6, 7, 8]
    assert ELSEWHERE[between](ds).shuffle(2, seed=1).collect() == ds.shuffle(2, seed=1).collect()


def test_zipped_shards_that_went_by_element_in_1_0_still_pair_up(ds):
    shard = ds.prefetch(2).parallel(2).shard(2, 0)
    other = files("e", 1, 5, 2, 4).prefetch(2).parallel(2).shard(2, 0)
    assert shard.zip(other).collect() == [(n, n) for n in range(0, 12, 2)]


def filled(cached):
    cached.collect()
    return cached


CACHED = {
    "filling": lambda d: d.cache(),
    "full": lambda d: filled(d.cache()),
    "full, and pickled": lambda d: pickle.loads(pickle.dumps(filled(d.cache()))),
    "twice": lambda d: filled(d.cache()).cache(),
    "later in a concat": lambda d: dfn.load([0]).concat(d).cache(),
}


@pytest.mark.parametrize("cached", CACHED)
def test_zipping_shards_of_partitions_raises_through_a_cache(ds, cached):
    left, right = (CACHED[cached](each.shard(2, 0)) for each in (ds, files("e", 1, 5, 2, 4)))
    with pytest.raises(dfn.RunError, match="by_element=True"):
        left.zip(right).collect()
    assert left.collect()[-3:] == [6, 7, 8]


@pytest.mark.parametrize(
    "combine",
    [
        lambda once, cached: once.merge(cached, "k"),
        lambda once, cached: cached.concat(once),
        lambda once, cached: once.cache().zip(once),
    ],
    ids=["merge", "concat", "also cached"],
)
def test_schema_does_not_use_up_an_iterator_beside_a_cache(combine):
    once = dfn.load(iter([{"k": 1}]))
    with pytest.raises(dfn.RunError, match="one-shot"):
        combine(once, dfn.load([{"k": 1}]).cache()).schema()
    assert once.collect() == [{"k": 1}]


def test_schema_reads_a_cached_iterator():
    cached = dfn.load(iter([{"k": 1}])).cache()
    assert cached.concat(cached).schema() == {"features": {"k": int}}


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("filter", lambda d: d.filter(bool)),
        ("assign", lambda d: d.assign(a=len)),
        ("tap", lambda d: d.tap(len)),
    ],
)
def test_a_function_that_parallel_leaves_serial_warns(ds, name, step):
    with pytest.warns(dfn.DatafunWarning, match=f"'{name}' is left serial: 'limit'"):
        step(ds.limit(3)).parallel(2)
    with pytest.warns(dfn.DatafunWarning, match=f"'{name}' is left serial.*before 'repeat'"):
        step(ds).repeat(2).parallel(2)


def test_a_run_that_did_not_reduce_in_workers_resumes_as_one_that_could(ds):
    def total(**options):
        return ds.parallel(2).aggregate(int, int.__add__, **options)

    with total().open() as run:
        state = run.state_dict()
    assert list(total(combine=int.__add__).open(state)) == [66]
