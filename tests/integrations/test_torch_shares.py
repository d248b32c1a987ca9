"""Which elements each rank and worker gets."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import put
from tests.integrations.loaders import (
    MARKS,
    as_rank,
    assert_resumes,
    joined,
    loader,
    needs,
    of_ranks,
)

pytestmark = MARKS


@pytest.fixture(autouse=True)
def needs_torch():
    needs()


def files(*sizes):
    """The hundreds of a number are its file."""
    for part, size in enumerate(sizes):
        put(f"in/{part:02}.jsonl", "".join(f"{part * 100 + n}\n" for n in range(size)))
    return dfn.load("in/*.jsonl")


def of_processes(ds, **options):
    """For equal shares, which a loader takes from its two workers in turn."""
    return [got[worker::2] for got in of_ranks(ds, 2, 2, **options) for worker in (0, 1)]


@pytest.mark.parametrize(
    "shuffled", [lambda d: d.shuffle(5), lambda d: d.prefetch(2).shuffle(None)]
)
def test_files_are_divided_afresh_each_epoch(shuffled):
    ds, groups = files(*[2] * 16), set()
    for epoch in range(3):
        shares = of_processes(shuffled(ds), epoch=epoch)
        assert joined(shares) == ds.collect()
        groups |= {frozenset(n // 100 for n in share) for share in shares}
    assert [len(group) for group in groups] == [4] * 12


def test_ranks_with_seeds_of_their_own_stay_disjoint():
    ds = files(*[2] * 7)
    assert joined(of_ranks(lambda rank: ds.shuffle(5, seed=rank), 2, 2, epoch=3)) == ds.collect()


DRAWING = {
    "shuffle": lambda d: d.shuffle(9),
    "full shuffle": lambda d: d.shuffle(None),
    "interleave": lambda d: d.interleave(d + 50, weights=[1, 1]),
    "random_map": lambda d: d.random_map(lambda n, rng: int(rng.integers(100))),
}


@pytest.mark.parametrize("step", DRAWING)
def test_each_worker_of_each_rank_has_its_own_draws(step):
    shares = of_processes(DRAWING[step](files(12, 12, 12, 12)))
    assert len({tuple(n % 100 for n in share) for share in shares}) == 4


@pytest.mark.parametrize("even", [None, "pad"])
def test_under_parallel_the_shares_are_complete(even):
    ds = files(5, 1, 3, 2, 2).map(abs).random_map(lambda n, rng: (n, rng.random()))
    with ThreadPoolExecutor(2) as threads:
        found = of_ranks(ds.parallel(2, threads).shuffle(3), 2, 0, epoch=1, even=even)
    assert {n for n, _ in joined(found)} == set(files())
    assert len(joined(found)) == (14 if even else 13)
    if not even:
        assert found == of_ranks(ds.shuffle(3), 2, 0, epoch=1)


def test_ranks_agree_though_only_one_has_filled_its_cache():
    filled, empty = (files(3, 4).cache() for _ in range(2))
    whole = filled.collect()
    assert joined(of_ranks(lambda rank: [filled, empty][rank].shuffle(3), 2, 0, epoch=1)) == whole


def test_draws_before_the_shard_are_alike_everywhere():
    ds = files(9, 9, 9, 9).shuffle(9).limit(20)
    assert joined(of_ranks(ds, 2, 2)) == sorted(ds)


@pytest.mark.parametrize(
    ("sizes", "ranks", "steps"),
    [
        ([5, 5, 5], 1, lambda d: d.repeat()),
        ([5, 5, 5], 2, lambda d: d.shuffle(3).repeat()),
        ([9, 1, 0, 2, 3], 2, lambda d: d.shuffle(3).repeat()),
        ([1], 2, lambda d: d.repeat()),
        ([3], 1, lambda d: d.repeat(1000)),
    ],
)
def test_repeat_gives_every_element_equally_often(sizes, ranks, steps):
    ds, seen = files(*sizes), Counter()
    for rank in range(ranks):
        with as_rank(rank, ranks):
            batches = loader(steps(ds).to_torch(), 2, batch_size=10 * sum(sizes))
            seen.update(joined(islice(batches, 2)))
    assert seen.keys() == set(ds)
    assert all(abs(count - 20 * ranks) <= 1 for count in seen.values())


def test_each_round_of_a_repeat_is_complete_and_an_empty_one_ends():
    ds = files(4, 1, 3)
    assert joined(of_ranks(ds.shuffle(3).repeat(5), 2, 2, epoch=1)) == sorted(ds.repeat(5))
    assert of_ranks(dfn.load([]).repeat(), 1, 2) == [[]]


class Passes(dfn.DatasetNode):
    def compute(self, stream, state):
        return stream


class Shardable(Passes):
    shardable = True


def noted(n):
    with open("calls", "a") as calls:
        calls.write(".")
    return n


@pytest.mark.parametrize(
    "steps",
    [
        lambda d: d.then(Shardable()),
        lambda d: d.map(lambda n: [n]).pack(1).flat_map(),
        lambda d: d.random_map(lambda n, rng: n),
        lambda d: d.shard(1, 0),
    ],
)
def test_before_a_shardable_step_no_work_is_repeated(steps):
    ds = files(3, 3, 3, 3)
    assert joined(of_ranks(steps(ds.map(noted)), 1, 2)) == ds.collect()
    assert os.path.getsize("calls") == 12


@pytest.mark.parametrize("steps", [lambda d: d.then(Passes()), lambda d: d.cache().repeat(2)])
def test_a_step_that_forces_repeated_work_warns(steps):
    ds = steps(files(3, 3).map(abs, name="tokenize"))
    said = "2 processes runs step 'tokenize' on every element, as '(Passes|cache)' needs"
    with pytest.warns(dfn.DatafunWarning, match=said):
        assert joined(of_ranks(ds, 2, 0)) == sorted(ds)
    assert of_ranks(ds, 1, 0) == [ds.collect()]


UNEVEN = {
    "files": lambda: files(17, 1, 0, 9, 2),
    "filter": lambda: files(9, 9, 9, 8).filter(lambda n: n < 205).shuffle(4),
    "prefetch": lambda: files(17, 3, 3).map(abs).prefetch(2),
    "lists": lambda: dfn.load(range(10)).concat(range(10, 23)),
    "fewer than ranks": lambda: files(1),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("even", ["drop", "pad"])
@pytest.mark.parametrize("name", UNEVEN)
def test_even_gives_every_rank_as_many_batches_and_changes_little(name, even, workers):
    ds = UNEVEN[name]()
    ranks = of_ranks(ds, 3, workers, epoch=1, batch_size=2, even=even)
    assert len({tuple(map(len, batches)) for batches in ranks}) == 1
    got, whole = Counter(joined(map(joined, ranks))), Counter(ds)
    more, fewer = (got, whole) if even == "pad" else (whole, got)
    assert more >= fewer
    assert more.total() - fewer.total() <= 2 * max(workers, 1)
    assert got.keys() <= whole.keys()


def test_even_counts_without_running_the_last_maps():
    ranks = of_ranks(files(9, 1).map(noted).shuffle(3), 2, 0, even="drop")
    assert list(map(len, ranks)) == [5, 5]
    assert os.path.getsize("calls") == 10


def test_even_reports_each_failure_once():
    put("a.jsonl", "1\n{\n2\n3\n{\n4\n{\n")
    put("b.jsonl", "5\n{\n")
    failures = []
    ds = dfn.load("*.jsonl", on_error=failures.append)
    assert of_ranks(ds, 2, 0, even="pad") == [[1, 2, 3], [5, 4, 1]]
    assert sorted(each.line for each in failures) == [2, 2, 5, 7]


def test_even_leaves_an_endless_dataset_as_it_is():
    with as_rank(1, 2):
        assert list(islice(files(1, 2).repeat().to_torch(even="drop"), 3)) == [100, 101, 0]


def test_even_refuses_what_it_cannot_count():
    with pytest.raises(ValueError, match="Did you mean 'drop'"):
        dfn.load([]).to_torch(even="dorp")
    with pytest.raises(ValueError, match="by_rank=False"):
        dfn.load([]).to_torch(even="drop", by_rank=False)
    with pytest.raises(ValueError, match="one-shot"):
        dfn.load(iter([])).to_torch(even="drop")
    with pytest.raises(ValueError, match="Give it a seed"):
        dfn.load([]).sampling(0.5, seed=None).to_torch(even="drop")
    lengths = iter([4, 4, 8])
    with pytest.raises(dfn.RunError, match="counted another number"):
        of_ranks(dfn.load(lambda: range(next(lengths))), 2, 0, even="drop")


@pytest.mark.parametrize(("even", "lengths"), [(None, [8, 6]), ("drop", [7, 7]), ("pad", [7, 7])])
def test_len_is_what_the_rank_gets(even, lengths):
    ds = dfn.load(range(7)).shuffle(3).repeat(2).map(str)
    for rank in 0, 1:
        with as_rank(rank, 2):
            dataset = ds.to_torch(even=even)
            dataset.set_epoch(1)
            assert len(dataset) == len(list(loader(dataset, 2))) == lengths[rank]
    assert len(ds.to_torch(even=even)) == 14


def test_len_is_refused_where_it_could_be_wrong():
    assert files(1).to_torch()
    with pytest.raises(TypeError, match="not known"):
        len(files(1).to_torch())
    with pytest.raises(TypeError, match="depends on the number of workers"):
        len(dfn.load(range(9)).batch(4).to_torch())


@pytest.mark.parametrize("even", [None, "pad"])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_rank_resumes_exactly(even, workers):
    ds = files(17, 1, 2, 9, 1).shuffle(3).repeat(2).random_map(lambda n, rng: [n, rng.random()])
    for rank in 0, 1:
        with as_rank(rank, 2):
            dataset = ds.pack(3).to_torch(even=even)
            dataset.set_epoch(2)
            assert_resumes(dataset, workers, places=(1, 9, 18))


def test_a_rank_resumes_at_every_place_in_what_it_takes_from_others():
    with as_rank(2, 3):
        assert_resumes(files(9, 8, 2).to_torch(even="pad"), 0, places=range(1, 8))


def test_a_state_of_another_rank_is_refused():
    dataset = files(3, 3).to_torch()
    with as_rank(0, 2):
        next(iter(dataset))
    dataset.load_state_dict(dataset.state_dict())
    with as_rank(1, 2), pytest.raises(dfn.CheckpointError, match="index=0"):
        iter(dataset)
