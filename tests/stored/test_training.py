"""Training goes on from a stored state."""

import pickle
from copy import deepcopy
from importlib.util import find_spec

import pytest

from tests.helpers import unavailable
from tests.stored import revision_2, stored, training

pytestmark = [
    pytest.mark.xdist_group("torch"),
    pytest.mark.usefixtures("among_inputs"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def needs_torch():
    if not find_spec("torchdata"):
        unavailable("torch and torchdata are not installed")


@pytest.mark.parametrize("name", training.CASES)
def test_a_dataset_resumes(name):
    for state, rest in stored.load("training", name):
        assert training.resume_dataset(name, state) == rest


@pytest.mark.parametrize(("name", "workers"), training.LOADERS, ids=str)
def test_a_stateful_loader_resumes(name, workers):
    state, rest = stored.load("training", (name, workers))
    assert training.resume_loader(name, workers, state) == rest


def test_the_pass_after_a_resumed_one_follows_the_new_rules():
    state, rest = stored.load("training", ("shuffle", 2))
    resumed = training.loader("shuffle", 2, epoch=1)
    resumed.load_state_dict(deepcopy(state))
    assert list(resumed) == rest
    assert list(resumed) == list(training.loader("shuffle", 2, epoch=1))


@pytest.mark.parametrize("even", revision_2.EVEN)
def test_a_rank_resumes_from_revision_2(even, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entries = pickle.loads(revision_2.FIXTURE.read_bytes())
    stored.put_files(entries["inputs"])
    state, rest = entries["to_torch", even]
    with revision_2.second_rank(even) as dataset:
        dataset.load_state_dict(state)
        assert list(dataset) == rest != []
