import copy
import os
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import put, unavailable
from tests.integrations.loaders import as_rank

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def needs_torch():
    if not find_spec("torchdata"):
        unavailable("torch and torchdata are not installed")


@pytest.fixture
def ds():
    dfn.load(range(60)).write("{part}.jsonl", rows_per_file=10)
    return dfn.load("0*.jsonl").map(lambda n: n).shuffle(8)


def loader(dataset, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(dataset, batch_size=4, collate_fn=list, **options)


@pytest.mark.parametrize("options", [{}, {"multiprocessing_context": "spawn"}])
def test_workers_do_not_overlap_and_each_epoch_differs(ds, options):
    from torch.utils.data import DataLoader

    dataset, orders = ds.to_torch(), []
    batches = DataLoader(dataset, None, num_workers=2, persistent_workers=True, **options)
    for epoch in 0, 1, 0:
        dataset.set_epoch(epoch)
        orders.append(list(batches))
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(60))
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize(
    "steps", [lambda d: d.limit(21), lambda d: d.repeat(2), lambda d: d.enumerate()]
)
def test_steps_keep_their_meaning(ds, steps):
    got = [each for batch in loader(steps(ds).to_torch(), num_workers=2) for each in batch]
    assert sorted(got) == sorted(steps(ds))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("at", [0, 5, 14])
def test_a_stateful_loader_resumes_exactly(ds, workers, at):
    whole, first, second = (loader(ds.to_torch(), num_workers=workers) for _ in range(3))
    taken = list(islice(iter(first), at))
    second.load_state_dict(first.state_dict())
    assert taken + list(second) == list(whole) == list(second)


@pytest.mark.parametrize(
    "copied", [lambda it: pickle.loads(pickle.dumps(it)), copy.copy, copy.deepcopy]
)
def test_a_copy_keeps_its_options_rank_epoch_and_state(ds, copied):
    with as_rank(1, 4):
        dataset = ds.to_torch(even="drop", divides_itself=False)
        dataset.set_epoch(2)
        whole = list(dataset)
        next(iter(dataset))
        dataset.load_state_dict(dataset.state_dict())
        other = copied(dataset)
    assert len(whole) == 15
    assert (list(other), list(other)) == (whole[1:], whole)


def test_its_pickle_names_only_the_public_entry_point():
    pickled = pickle.dumps(dfn.load([1]).map(abs).to_torch(by_rank=False))
    assert set(re.findall(rb"datafun[a-z_.]*", pickled)) == {b"datafun.dataset"}


def test_ranks_do_not_overlap(ds):
    code = """
import sys, torch, datafun as dfn
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", "file://" + sys.argv[2], world_size=2, rank=rank)
dataset = dfn.load("0*.jsonl").shuffle(8).to_torch()
print(list(torch.utils.data.DataLoader(dataset, None, num_workers=2)))
assert list(dfn.load(range(5)).to_torch(by_rank=False)) == [0, 1, 2, 3, 4]
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
    command, env = (
        [sys.executable, put("rank.py", code)],
        {**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    )
    ranks = [
        subprocess.Popen([*command, rank, os.path.abspath("meet")], stdout=subprocess.PIPE, env=env)
        for rank in "01"
    ]
    first, second = (eval(process.communicate()[0]) for process in ranks)
    assert [process.returncode for process in ranks] == [0, 0]
    assert len(first) == len(second)
    assert sorted(first + second) == list(range(60))
