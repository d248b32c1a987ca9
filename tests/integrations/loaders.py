"""Real PyTorch loaders, for one rank after another."""

from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec

import pytest

from tests.helpers import unavailable

MARKS = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("error::datafun.DatafunWarning"),
]


def needs(*packages):
    for package in "torchdata", *packages:
        if not find_spec(package):
            unavailable(f"{package} is not installed: run `make models`")


@contextmanager
def as_rank(rank, ranks):
    """In PyTorch's own process group for tests, which needs no other process."""
    from torch import distributed
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _as_it_is(element):
    return element


def loader(dataset, workers, batch_size=None):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(dataset, batch_size, num_workers=workers, collate_fn=_as_it_is)


def of_ranks(ds, ranks, workers, epoch=0, batch_size=None, **options):
    """What each rank gets. `ds` may be a function of the rank."""
    found = []
    for rank in range(ranks):
        with as_rank(rank, ranks):
            dataset = (ds(rank) if callable(ds) else ds).to_torch(**options)
            dataset.set_epoch(epoch)
            found.append(list(loader(dataset, workers, batch_size)))
    return found


def joined(lists):
    return sorted(each for part in lists for each in part)


def assert_resumes(dataset, workers, places):
    whole, states = [], {}
    for element in (first := loader(dataset, workers)):
        whole.append(element)
        if len(whole) in places:
            states[len(whole)] = deepcopy(first.state_dict())
    assert len(states) == len(places)
    for at, state in states.items():
        second = loader(dataset, workers)
        second.load_state_dict(state)
        assert list(second) == whole[at:]
