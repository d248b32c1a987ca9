"""Iterables that may divide themselves among workers or ranks."""

import os
import random

import pytest

import datafun as dfn
from tests.integrations.loaders import MARKS, as_rank, assert_resumes, joined, needs, of_ranks

pytestmark = MARKS
ROWS = list(range(40))


@pytest.fixture(autouse=True)
def needs_torch():
    needs()


def by_worker(rows):
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    return rows[info.id :: info.num_workers] if info else rows


def by_rank(rows):
    from torch.distributed import get_rank, get_world_size

    return rows[get_rank() :: get_world_size()]


def seeded_by_worker(rows):
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    return random.Random(info.seed if info else 0).sample(rows, len(rows))


def counting_workers(rows):
    from torch.utils.data import get_worker_info

    info = get_worker_info()
    return rows if info and info.num_workers else list(rows)


def iterable(divide):
    from torch.utils.data import IterableDataset

    class Rows(IterableDataset):
        def __iter__(self):
            yield from divide(ROWS)

    return Rows()


DIVISIONS = {
    "none": list,
    "none, with a seed": seeded_by_worker,
    "none, but counts the workers": counting_workers,
    "worker": by_worker,
    "rank": by_rank,
    "rank, then worker": lambda rows: by_worker(by_rank(rows)),
    "worker, then rank": lambda rows: by_rank(by_worker(rows)),
}


@pytest.mark.parametrize(("ranks", "workers"), [(1, 3), (2, 0), (2, 2)])
@pytest.mark.parametrize("division", DIVISIONS)
def test_every_row_comes_once(division, ranks, workers):
    found = of_ranks(dfn.load(iterable(DIVISIONS[division])).shuffle(5), ranks, workers, 1, 5)
    assert joined(map(joined, found)) == ROWS
    assert {len(joined(batches)) for batches in found} == {40 // ranks}


def test_one_that_divides_itself_may_have_any_order():
    data = iterable(lambda rows: sorted(by_worker(rows), key=lambda _: random.random()))
    assert joined(of_ranks(dfn.load(data), 2, 2)) == ROWS


def test_one_that_takes_its_rank_from_the_environment(monkeypatch):
    def by_variables(rows):
        return rows[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])]

    def of_rank(rank):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        return dfn.load(iterable(by_variables))

    assert joined(of_ranks(of_rank, 2, 2)) == ROWS


class Wraps(dfn.DatasetSource):
    def _generate_examples(self):
        yield from iterable(by_worker)


INDIRECT = {
    "limit": lambda data: dfn.load(data).limit(99),
    "zip": lambda data: dfn.load(ROWS).zip(data).flat_map(set),
    "cache": lambda data: dfn.load(data).cache(),
    "concat": lambda data: dfn.load([]).concat(data).prefetch(2),
    "function": lambda data: dfn.load(lambda: (n for n in data)),
    "custom source": lambda data: Wraps(),
}


@pytest.mark.filterwarnings("ignore:Each of the loader's")
@pytest.mark.parametrize("way", INDIRECT)
def test_every_row_comes_once_wherever_the_iterable_stands(way):
    assert joined(of_ranks(INDIRECT[way](iterable(by_worker)), 2, 2)) == ROWS


def test_a_one_shot_iterator_over_it_gives_every_row_once():
    from torch.utils.data import DataLoader

    dataset = dfn.load(iter(iterable(by_worker))).to_torch()
    assert list(DataLoader(dataset, None, num_workers=2)) == ROWS


def test_later_steps_still_see_their_own_worker():
    from torch.utils.data import get_worker_info

    ds = dfn.load(iterable(list)).prefetch(2).map(lambda _: get_worker_info().id)
    assert of_ranks(ds, 1, 2) == [[0, 1] * 20]


@pytest.mark.parametrize("division", ["none", "worker"])
def test_it_resumes_and_can_be_evened(division):
    ds = dfn.load(iterable(DIVISIONS[division])).filter(lambda n: n % 2 or n < 8).shuffle(3)
    found = of_ranks(ds, 2, 2, even="drop")
    assert (joined(found), len(found[0])) == (sorted(ds), 12)
    with as_rank(0, 2):
        assert_resumes(ds.to_torch(even="drop"), 2, places=(3, 10))


def by_id_alone(rows):
    from torch.utils.data import get_worker_info

    return rows[get_worker_info().id :: 2]


def counting_ranks(rows):
    from torch.distributed import get_world_size

    return rows * bool(get_world_size())


def test_one_that_only_counts_the_ranks_is_divided_as_the_warning_says():
    def of_rank(rank):
        return dfn.load(iterable(counting_ranks)).shard(2, rank)

    assert joined(of_ranks(of_rank, 2, 2, by_rank=False)) == ROWS


@pytest.mark.parametrize(
    ("make", "workers", "said"),
    [
        (lambda: dfn.load(iterable(lambda rows: random.sample(rows, 40))), 0, "global random"),
        (lambda: dfn.load(iterable(by_id_alone)), 1, "must use num_workers too"),
        (lambda: dfn.load(iterable(counting_ranks)), 0, "does not ask for its rank"),
    ],
)
def test_what_cannot_be_divided_safely_warns(make, workers, said):
    with pytest.raises(dfn.DatafunWarning, match=said):
        of_ranks(make(), 2, workers)


def test_one_that_divides_itself_by_rank_is_not_divided_again():
    ds = dfn.load(iterable(by_rank)).limit(99)
    with pytest.raises(dfn.RunError, match="Give by_rank=False"):
        of_ranks(ds, 2, 0)
    assert joined(of_ranks(ds, 2, 0, by_rank=False)) == ROWS


@pytest.mark.parametrize("divides", [True, False])
@pytest.mark.parametrize("way", ["limit", "cache", "function"])
def test_a_disk_cache_refuses_a_ranks_share(way, divides):
    ds = INDIRECT[way](iterable(by_rank)).cache(path="kept", version=1)
    with as_rank(0, 2), pytest.raises(dfn.RunError, match=r"world size.*Fill the cache first"):
        list(ds.to_torch(by_rank=divides))
    assert os.listdir("kept") == []


def test_a_disk_cache_refuses_a_workers_share():
    from torch.utils.data import DataLoader

    ds = dfn.load(iterable(by_worker)).cache(path="kept", version=1)

    def tried(rows):
        try:
            return ds.collect()
        except dfn.RunError as error:
            return [str(error)]

    said = list(DataLoader(iterable(tried), None, num_workers=2))
    assert ["asks which worker it is in" in str(each) for each in said] == [True, True]
    assert joined(of_ranks(ds, 2, 2)) == ds.collect() == ROWS


def test_ranks_fill_a_disk_cache_from_what_does_not_divide_itself():
    async def rows():
        for row in ROWS:
            yield row

    for number, data in enumerate([rows, rows(), iter(ROWS), iterable(list)]):
        with as_rank(1, 2):
            assert dfn.load(data).cache(path="kept", version=number).collect() == ROWS
    inner = dfn.load(iterable(list)).cache(path="inner", version=1)
    assert joined(of_ranks(dfn.load(iterable(lambda _: inner)), 2, 2)) == ROWS


def test_one_that_divides_itself_by_rank_cannot_be_evened():
    with pytest.raises(dfn.RunError, match="cannot count the other ranks"):
        of_ranks(dfn.load(iterable(by_rank)), 2, 0, even="pad")


def hugging_face(shards):
    needs("datasets")
    from datasets import Dataset

    return Dataset.from_dict({"n": ROWS}).to_iterable_dataset(shards)


def numbers(data):
    return dfn.load(data).map(lambda row: row["n"])


@pytest.mark.parametrize(("ranks", "workers"), [(1, 4), (2, 0), (2, 2)])
@pytest.mark.parametrize("shards", [1, 8])
def test_hugging_face(shards, ranks, workers):
    found = of_ranks(numbers(hugging_face(shards).shuffle(seed=1)), ranks, workers)
    assert joined(found) == ROWS
    assert set(map(len, found)) == {40 // ranks}


@pytest.mark.parametrize("shards", [1, 8])
def test_hugging_face_split_by_node(shards):
    data = hugging_face(shards)
    from datasets.distributed import split_dataset_by_node

    assert joined(of_ranks(lambda r: numbers(split_dataset_by_node(data, r, 2)), 2, 2)) == ROWS
    with pytest.raises(dfn.RunError, match="by_rank=False"):
        of_ranks(dfn.load(split_dataset_by_node(data, 0, 2)).skip(1), 2, 0)


def test_hugging_face_resumes():
    assert_resumes(numbers(hugging_face(8)).shuffle(4).to_torch(), 2, places=(7,))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # it leaves its files open
@pytest.mark.parametrize("ranks", [1, 2])
def test_webdataset(ranks):
    needs("webdataset")
    import webdataset

    with webdataset.ShardWriter("%d.tar", maxcount=5, verbose=0) as writer:
        for n in ROWS:
            writer.write({"__key__": str(n), "txt": "a"})
    options = {"shardshuffle": False, "nodesplitter": webdataset.split_by_node}
    data = webdataset.WebDataset("{0..7}.tar", **options).shuffle(5)
    assert joined(of_ranks(dfn.load(data).map(lambda row: int(row["__key__"])), ranks, 2)) == ROWS
