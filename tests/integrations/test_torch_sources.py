"""Iterables that may divide themselves among workers or ranks."""

import os
import pickle
import random
from collections import Counter
from itertools import product

import pytest

import datafun as dfn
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
ROWS = list(range(40))
RANKS_AND_WORKERS = pytest.mark.parametrize(("ranks", "workers"), [(1, 3), (2, 0), (2, 2)])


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


def by_both(rows):
    return by_worker(by_rank(rows))


def iterable(divide):
    from torch.utils.data import IterableDataset

    class Rows(IterableDataset):
        def __iter__(self):
            yield from divide(ROWS)

    return Rows()


def hugging_face(shards):
    needs("datasets")
    from datasets import Dataset

    return Dataset.from_dict({"n": ROWS}).to_iterable_dataset(shards)


def split_by_node(data, rank, ranks):
    from datasets.distributed import split_dataset_by_node

    return split_dataset_by_node(data, rank, ranks)


def numbers(data):
    return dfn.load(data).map(lambda row: row["n"])


class Returns(dfn.DatasetSource):
    def partitions(self):
        return [0]

    def read_partition(self, partition):
        return self.config


#: Places where the loader's shard cannot stand straight after the iterable.
READ_WHOLE = {
    "limit": lambda data: dfn.load(data).limit(99),
    "zip": lambda data: dfn.load(ROWS).zip(data).map(lambda pair: pair[1]),
    "cache": lambda data: dfn.load(data).cache(),
    "concat and skip": lambda data: dfn.load([]).concat(data).skip(0),
}
RETURNED = {"function": lambda data: dfn.load(lambda: data), "custom source": Returns}
READ_IN_SHARES = {
    "concat": lambda data: dfn.load([]).concat(data).prefetch(2),
    "interleave": lambda data: dfn.load(data).interleave(dfn.load([])),
    "repeat": lambda data: dfn.load(data).repeat(1).shuffle(3),
}


def refusal_in_workers(dataset):
    """What `iter` raises in each of two workers. A loader is slow to end once it has raised."""

    def tried(rows):
        try:
            return [next(iter(dataset))]
        except dfn.RunError as error:
            return [str(error)]

    first, second = loader(iterable(tried), 2)
    assert first == second
    return first


class TestAnyIterableDataset:
    @RANKS_AND_WORKERS
    @pytest.mark.parametrize("divides_itself", [True, False])
    def test_every_row_comes_once(self, divides_itself, ranks, workers):
        ds = dfn.load(iterable(by_both if divides_itself else list)).shuffle(5)
        found = of_ranks(ds, ranks, workers, epoch=3, divides_itself=divides_itself)
        assert joined(found) == ROWS
        assert set(map(len, found)) == {40 // ranks}

    @pytest.mark.parametrize("way", READ_WHOLE | RETURNED | READ_IN_SHARES)
    def test_it_needs_the_option_wherever_it_stands(self, way):
        ds = (READ_WHOLE | RETURNED | READ_IN_SHARES)[way](iterable(list))
        remedy = "Give load that dataset itself" if way in RETURNED else "divides_itself=True"
        with as_rank(0, 2), pytest.raises(dfn.RunError, match=remedy):
            next(iter(ds.to_torch()))
        assert joined(of_ranks(ds, 2, 0, divides_itself=False)) == ROWS

    def test_one_that_a_function_returns_is_to_be_loaded_itself(self):
        data = iterable(by_worker)
        said = refusal_in_workers(dfn.load(lambda: data).to_torch())
        assert "Give load that dataset itself" in said
        assert "divides_itself" not in said
        assert joined(of_ranks(dfn.load(data), 1, 2, divides_itself=True)) == ROWS

    def test_it_is_refused_before_an_earlier_input_gives_anything(self):
        dataset = dfn.load([1, 2]).concat(iterable(list)).to_torch()
        assert "divides_itself=False" in refusal_in_workers(dataset)

    def test_the_right_side_of_a_merge_needs_the_option(self):
        right = dfn.load(iterable(list)).map(lambda n: {"n": n})
        ds = dfn.load([{"n": 1}, {"n": 2}]).merge(right, on="n")
        with as_rank(0, 2), pytest.raises(dfn.RunError, match="divides_itself=True"):
            iter(ds.to_torch())

    @pytest.mark.parametrize("workers", [0, 1])
    def test_one_process_needs_no_option(self, workers):
        assert of_ranks(dfn.load(iterable(by_both)).limit(99), 1, workers) == [ROWS]

    def test_one_that_divides_itself_may_have_any_order(self):
        data = iterable(lambda rows: sorted(by_both(rows), key=lambda _: random.random()))
        assert joined(of_ranks(dfn.load(data), 2, 2, divides_itself=True)) == ROWS

    @pytest.mark.parametrize("way", READ_IN_SHARES)
    def test_one_that_divides_itself_may_be_combined(self, way):
        ds = READ_IN_SHARES[way](iterable(by_both)).concat(range(40, 50))
        assert joined(of_ranks(ds, 2, 2, epoch=1, divides_itself=True)) == list(range(50))

    @pytest.mark.parametrize("way", READ_WHOLE)
    def test_one_that_divides_itself_is_not_divided_again(self, way):
        ds = READ_WHOLE[way](iterable(by_rank))
        with pytest.raises(dfn.RunError, match=r"needs its whole input.*by_rank=False"):
            of_ranks(ds, 2, 0, divides_itself=True)
        found = of_ranks(lambda _: READ_WHOLE[way](iterable(by_rank)), 2, 0, by_rank=False)
        assert joined(found) == ROWS

    def test_one_that_divides_itself_only_among_ranks(self):
        ds = dfn.load(iterable(by_rank))
        assert joined(of_ranks(ds, 2, 2, by_rank=False, divides_itself=False)) == ROWS

    def test_one_that_divides_itself_only_among_workers(self):
        def of_rank(rank):
            return dfn.load(iterable(by_worker)).shard(2, rank).shuffle(3)

        assert joined(of_ranks(of_rank, 2, 2, by_rank=False, divides_itself=True)) == ROWS

    def test_a_cache_that_was_filled_before_the_workers_needs_no_option(self):
        ds = dfn.load(iterable(by_worker)).cache()
        ds.count()
        assert joined(of_ranks(ds, 1, 2)) == ROWS
        with pytest.raises(dfn.RunError, match="divides_itself=True"):
            of_ranks(ds, 2, 0)

    def test_one_that_is_its_own_iterator(self):
        from torch.utils.data import IterableDataset

        class Rows(IterableDataset):
            def __init__(self):
                self._rest = iter(ROWS)

            def __iter__(self):
                return self

            def __next__(self):
                return next(self._rest)

        assert joined(of_ranks(lambda _: dfn.load(Rows()), 2, 0, divides_itself=False)) == ROWS

    def test_it_resumes_and_can_be_evened(self):
        ds = dfn.load(iterable(list)).filter(lambda n: n % 2 or n < 8).shuffle(3)
        found = of_ranks(ds, 2, 2, even="drop", divides_itself=False)
        assert (joined(found), len(found[0])) == (sorted(ds), 12)
        with as_rank(0, 2):
            assert_resumes(ds.to_torch(even="drop", divides_itself=False), 2, places=(3, 10))

    def test_one_that_divides_itself_resumes_but_cannot_be_evened(self):
        ds = dfn.load(iterable(by_both)).shuffle(3)
        with as_rank(1, 2):
            assert_resumes(ds.to_torch(divides_itself=True), 2, places=(3, 10))
        with pytest.raises(dfn.RunError, match="cannot count the other ranks"):
            of_ranks(ds, 2, 0, even="pad", divides_itself=True)


class TestOtherSources:
    def test_they_are_read_whole_and_divided(self):
        async def awaited():
            for row in ROWS:
                yield row

        for data in awaited, lambda: (row for row in ROWS):
            assert joined(of_ranks(dfn.load(data), 2, 2)) == ROWS
        assert joined(of_ranks(lambda _: dfn.load(iter(ROWS)), 2, 0)) == ROWS

    def test_they_cannot_be_said_to_divide_themselves(self):
        ds = dfn.load(lambda: iterable(by_both))
        with pytest.raises(ValueError, match="give load the IterableDataset itself"):
            ds.to_torch(divides_itself=True)
        with pytest.raises(TypeError, match="divides_itself must be True or False"):
            ds.to_torch(divides_itself="workers")
        assert list(dfn.load(ROWS).to_torch(divides_itself=False)) == ROWS


@pytest.mark.slow
class TestDiskCache:
    @pytest.mark.parametrize("divides", [True, False])
    @pytest.mark.parametrize("way", ["limit", "cache"])
    def test_it_refuses_a_ranks_share(self, way, divides):
        ds = READ_WHOLE[way](iterable(by_rank)).cache(path="kept", version=1)
        with as_rank(0, 2), pytest.raises(dfn.RunError, match="Fill the cache first"):
            list(ds.to_torch(by_rank=divides))
        assert os.listdir("kept") == []

    def test_it_knows_of_ranks_by_the_environment(self, monkeypatch):
        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(dfn.RunError, match="Fill the cache first"):
            dfn.load(iterable(list)).cache(path="kept", version=1).count()

    def test_it_refuses_a_workers_share_until_it_has_been_filled(self):
        ds = dfn.load(iterable(by_worker)).cache(path="kept", version=1)
        assert "Fill the cache first" in refusal_in_workers(ds)
        assert ds.count() == 40
        assert joined(of_ranks(ds, 2, 2)) == ROWS

    def test_workers_fill_it_from_hugging_faces_only_under_to_torch(self):
        ds = numbers(hugging_face(4).map(dict)).cache(path="kept", version=1)
        assert "Fill the cache first" in refusal_in_workers(ds)
        assert joined(of_ranks(ds, 2, 2)) == ROWS

    def test_ranks_fill_it_from_what_does_not_divide_itself(self):
        async def rows():
            for row in ROWS:
                yield row

        with as_rank(1, 2):
            for number, data in enumerate([rows, rows(), iter(ROWS)]):
                assert dfn.load(data).cache(path="kept", version=number).collect() == ROWS
            assert numbers(hugging_face(4)).cache(path="kept", version=1).collect() == ROWS

    def test_each_rank_keeps_its_own_split_of_hugging_faces(self):
        def of_rank(rank):
            return numbers(split_by_node(data, rank, 2)).cache(path="kept", version=1)

        data = hugging_face(4)
        with pytest.raises(dfn.RunError, match="by_rank=False"):
            of_ranks(of_rank, 2, 0)
        with pytest.warns(dfn.DatafunWarning, match="made again"):
            assert joined(of_ranks(of_rank, 2, 0, by_rank=False)) == ROWS


class TestHuggingFace:
    @RANKS_AND_WORKERS
    @pytest.mark.parametrize("shards", [1, 3, 8])
    def test_every_row_comes_once_and_no_process_is_idle(self, shards, ranks, workers):
        from torch.utils.data import get_worker_info

        data = hugging_face(shards).shuffle(seed=1, buffer_size=8)
        data.set_epoch(2)
        ds = numbers(data).shuffle(3).map(lambda n: (n, getattr(get_worker_info(), "id", 0)))
        found = of_ranks(ds, ranks, workers, epoch=3)
        assert [n for n, _ in joined(found)] == ROWS
        assert [len({worker for _, worker in got}) for got in found] == [workers or 1] * ranks

    def test_no_process_reads_anothers_shards(self):
        def noted(row):
            with open("calls", "a") as calls:
                calls.write(".")
            return row

        assert joined(of_ranks(numbers(hugging_face(5).map(noted)), 2, 2)) == ROWS
        assert os.path.getsize("calls") == 40

    def test_its_own_epoch_still_reorders_a_ranks_share(self):
        data = hugging_face(4).shuffle(seed=1)
        first = of_ranks(numbers(data), 2, 0)
        data.set_epoch(1)
        assert of_ranks(numbers(data), 2, 0) != first

    @pytest.mark.filterwarnings("ignore:Each of the loader's")
    @pytest.mark.parametrize("way", READ_WHOLE | RETURNED | READ_IN_SHARES)
    def test_it_may_stand_anywhere(self, way):
        ds = (READ_WHOLE | RETURNED | READ_IN_SHARES)[way](hugging_face(4).shuffle(seed=1))
        assert joined(of_ranks(ds.map(lambda row: row["n"]), 2, 2)) == ROWS

    def test_a_column(self):
        assert joined(of_ranks(dfn.load(hugging_face(4)["n"]), 2, 2)) == ROWS

    @pytest.mark.parametrize(
        ("format", "mapped"),
        [("numpy", False), *product([None, "torch", "arrow", "pandas"], [False, True])],
    )
    def test_rows_that_are_read_whole_keep_their_form(self, format, mapped):
        needs("datasets")
        from datasets import Dataset

        rows = [{"n": n, "text": "a", "list": [n, 1], "dict": {"x": 0.5}} for n in range(4)]
        data = Dataset.from_list(rows).to_iterable_dataset(2)
        data = (data.map(dict) if mapped else data).with_format(format)
        assert of_ranks(dfn.load(data).limit(9).map(repr), 1, 2) == [list(map(repr, data))]

    @pytest.mark.parametrize("options", [{}, {"by_rank": False}])
    @pytest.mark.parametrize("shards", [1, 3, 8])
    def test_one_that_is_split_by_node(self, shards, options):
        data = hugging_face(shards)
        found = of_ranks(lambda rank: numbers(split_by_node(data, rank, 2)), 2, 2, **options)
        assert joined(found) == ROWS

    @pytest.mark.parametrize("strategy", ["auto", "shards", "examples"])
    def test_one_that_is_split_by_node_is_not_divided_again(self, strategy):
        data = hugging_face(4)
        from datasets.distributed import split_dataset_by_node

        ds = dfn.load(split_dataset_by_node(data, 0, 2, strategy=strategy).map(dict))
        with pytest.raises(dfn.RunError, match="by_rank=False"):
            of_ranks(ds.skip(1), 2, 0)
        with pytest.raises(dfn.RunError, match="cannot count the other ranks"):
            of_ranks(ds, 2, 0, even="drop")

    @pytest.mark.parametrize(
        "split", [lambda data, rank, ranks: data, lambda data, rank, ranks, strategy=None: data]
    )
    def test_a_version_that_cannot_show_a_split_needs_the_option(self, split, monkeypatch):
        ds = numbers(hugging_face(4))
        monkeypatch.setattr("datasets.distributed.split_dataset_by_node", split)
        with pytest.raises(dfn.RunError, match="divides_itself=True"):
            of_ranks(ds, 2, 0)
        assert joined(of_ranks(ds, 2, 2, divides_itself=False)) == ROWS
        assert joined(of_ranks(ds, 1, 2)) == ROWS

    @pytest.mark.parametrize("shards", [1, 3, 5])
    def test_it_can_be_evened(self, shards):
        ds = numbers(hugging_face(shards)).shuffle(3)
        found = of_ranks(ds, 2, 2, epoch=3, batch_size=3, even="pad")
        assert len({tuple(map(len, batches)) for batches in found}) == 1
        counts = Counter(joined(map(joined, found)))
        assert sorted(counts) == ROWS
        assert counts.total() <= 42

    @pytest.mark.parametrize("shards", [1, 8])
    def test_it_resumes(self, shards):
        with as_rank(1, 2):
            assert_resumes(numbers(hugging_face(shards)).shuffle(4).to_torch(), 2, places=(7,))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # it leaves its files open
class TestWebDataset:
    @pytest.fixture
    def wds(self):
        needs("webdataset")
        import webdataset

        with webdataset.ShardWriter("%d.tar", maxcount=10, verbose=0) as writer:
            for n in ROWS:
                writer.write({"__key__": str(n), "txt": "a"})
        return webdataset

    def dataset(self, wds, **options):
        options = {"nodesplitter": wds.split_by_node, "empty_check": False} | options
        return wds.WebDataset("{0..3}.tar", shardshuffle=4, **options).shuffle(5)

    def keys(self, data):
        return dfn.load(data).map(lambda row: int(row["__key__"]))

    @pytest.mark.parametrize(("ranks", "workers"), [(1, 2), (2, 0), (2, 2), (3, 2)])
    def test_every_row_comes_once(self, wds, ranks, workers):
        ds = self.keys(self.dataset(wds)).shuffle(3)
        assert joined(of_ranks(ds, ranks, workers, epoch=3)) == ROWS

    def test_its_default_splitters_serve_one_rank(self, wds):
        ds = self.keys(self.dataset(wds, nodesplitter=wds.single_node_only))
        assert joined(of_ranks(ds, 1, 2)) == ROWS
        with pytest.raises(dfn.RunError, match=r"lacks webdataset\.split_by_node"):
            of_ranks(ds, 2, 0)

    @pytest.mark.parametrize("divides_itself", [None, False])
    def test_one_without_a_splitter_is_refused(self, wds, divides_itself):
        ds = self.keys(self.dataset(wds, workersplitter=None))
        said = refusal_in_workers(ds.to_torch(divides_itself=divides_itself))
        assert "lacks webdataset.split_by_worker" in said

    def test_a_splitter_counts_only_while_the_order_is_one(self, wds):
        def pipeline(shuffle):
            shards = wds.SimpleShardList("{0..3}.tar")
            return wds.DataPipeline(shards, shuffle, wds.split_by_node, wds.tarfile_to_samples())

        with pytest.raises(dfn.RunError, match="straight after its list of shards"):
            of_ranks(self.keys(pipeline(wds.shuffle(4))), 2, 0)
        assert joined(of_ranks(lambda _: self.keys(pipeline(wds.detshuffle(4))), 2, 0)) == ROWS

    def test_a_splitter_of_ones_own_needs_the_option(self, wds):
        ds = self.keys(self.dataset(wds, nodesplitter=lambda urls: by_rank(list(urls))))
        with pytest.raises(dfn.RunError, match="divides_itself=True"):
            of_ranks(ds, 2, 0)
        assert joined(of_ranks(ds, 2, 2, divides_itself=True)) == ROWS

    def test_it_is_never_divided_again(self, wds):
        data = self.dataset(wds)
        with pytest.raises(dfn.RunError, match="needs its whole input"):
            of_ranks(dfn.load(data).limit(9), 2, 0)
        with pytest.raises(dfn.RunError, match="Give load that dataset itself"):
            of_ranks(dfn.load(lambda: data), 2, 0)

    @pytest.mark.slow
    def test_a_disk_cache_of_it_is_divided_once_it_has_been_filled(self, wds):
        ds = self.keys(self.dataset(wds, seed=0)).cache(path="kept", version=1)
        with pytest.raises(dfn.RunError, match="Fill the cache first"):
            of_ranks(ds, 2, 0)
        assert ds.count() == 40
        assert joined(of_ranks(ds, 2, 2, even="drop")) == ROWS

    def test_a_worker_that_cannot_see_the_ranks_is_refused(self, wds, monkeypatch):
        with as_rank(1, 2):
            as_in_a_spawned_worker = pickle.loads(
                pickle.dumps(self.keys(self.dataset(wds)).to_torch())
            )
        with pytest.raises(dfn.RunError, match="Set RANK and WORLD_SIZE"):
            iter(as_in_a_spawned_worker)
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        assert sorted(as_in_a_spawned_worker) == ROWS[10:20] + ROWS[30:]
