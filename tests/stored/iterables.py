"""Loaders' states of release 1.1, over datasets that may divide themselves. They are frozen."""

import warnings
from copy import deepcopy
from itertools import islice

import datafun as dfn
from tests.integrations.loaders import as_rank, loader
from tests.stored import stored

ROWS = list(range(24))


def _block(rows, count, index):
    """A division that differs from taking every nth element."""
    size = len(rows) // count
    return rows[index * size : (index + 1) * size]


def _iterable(by_rank, by_worker):
    from torch import distributed
    from torch.utils.data import IterableDataset, get_worker_info

    class Rows(IterableDataset):
        def __iter__(self):
            rows = ROWS
            if by_rank:
                rows = _block(rows, distributed.get_world_size(), distributed.get_rank())
            if by_worker and (info := get_worker_info()):
                rows = _block(rows, info.num_workers, info.id)
            yield from rows

    return dfn.load(Rows())


def _hugging_face(shards, is_split=False):
    from datasets import Dataset
    from datasets.distributed import split_dataset_by_node

    data = Dataset.from_dict({"n": ROWS}).to_iterable_dataset(shards).shuffle(seed=1)
    return dfn.load(split_dataset_by_node(data, 1, 2) if is_split else data)


def _webdataset():
    import webdataset

    shards = webdataset.SimpleShardList([str(n) for n in ROWS])
    splitters = webdataset.split_by_node, webdataset.split_by_worker
    return dfn.load(webdataset.DataPipeline(shards, *splitters))


#: Each chain, and the options that `to_torch` needs for it today.
CHAINS = {
    "undivided": (lambda: _iterable(False, False).shuffle(3), {"divides_itself": False}),
    "undivided, limit": (lambda: _iterable(False, False).limit(20), {"divides_itself": False}),
    "by worker": (lambda: _iterable(False, True), {"divides_itself": False}),
    "by worker, shard": (lambda: _iterable(False, True).shard(2, 1), {"divides_itself": True}),
    "by both": (lambda: _iterable(True, True), {"divides_itself": True}),
    "by both, shuffle": (lambda: _iterable(True, True).shuffle(3), {"divides_itself": True}),
    "by both, repeat": (lambda: _iterable(True, True).repeat(3), {"divides_itself": True}),
    "function": (lambda: dfn.load(lambda: iter(ROWS)).shuffle(3), {}),
    "hugging face": (lambda: _hugging_face(8), {}),
    "hugging face, one shard": (lambda: _hugging_face(1), {}),
    "hugging face, split": (lambda: _hugging_face(8, is_split=True), {}),
    "hugging face, limit": (lambda: _hugging_face(8).limit(20), {}),
    "webdataset": (lambda: _webdataset().shuffle(3), {}),
}
#: Each has a chain, the numbers of ranks and of workers, and an epoch.
RESUMED = [
    ("undivided", 2, 0, 1),
    ("undivided", 2, 2, 3),
    ("undivided, limit", 2, 2, 0),
    ("by worker", 2, 0, 0),
    ("by both", 2, 2, 3),
    ("by both, shuffle", 2, 2, 1),
    ("by both, shuffle", 1, 2, 2),
    ("by both, repeat", 2, 1, 1),
    ("function", 2, 2, 3),
    ("hugging face", 1, 2, 1),
    ("hugging face", 2, 0, 1),
    ("hugging face, split", 2, 0, 0),
    ("hugging face, split", 2, 2, 0),
    ("hugging face, limit", 2, 1, 0),
    ("webdataset", 2, 2, 1),
    # In these, the release gave the dataset a false worker's id or number of workers.
    ("by worker", 2, 1, 0),
    ("by worker, shard", 1, 2, 0),
    ("by both, shuffle", 1, 2, 1),
    ("by both, repeat", 1, 2, 0),
    ("hugging face", 2, 2, 0),
    ("hugging face, one shard", 1, 2, 0),
    ("hugging face, limit", 1, 2, 0),
    ("webdataset", 2, 2, 2),
]


def dataset(name, **options):
    return CHAINS[name][0]().to_torch(by_rank=name != "by worker, shard", **options)


def record():
    states = {}
    for name, ranks, workers, epoch in RESUMED:
        with as_rank(ranks - 1, ranks), warnings.catch_warnings(action="ignore"):
            made = dataset(name)
            made.set_epoch(epoch)
            batches = loader(made, workers)
            running = iter(batches)
            list(islice(running, 3))
            state = deepcopy(batches.state_dict())
            states[name, ranks, workers, epoch] = state, list(running)
    stored.save("iterables", states)
