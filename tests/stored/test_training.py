"""Training goes on from a stored state."""

from copy import deepcopy
from importlib.util import find_spec

import pytest

from tests.helpers import unavailable
from tests.integrations.loaders import as_rank, loader, needs
from tests.stored import iterables, stored, training

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("torch"),
    pytest.mark.usefixtures("among_inputs"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def needs_torch():
    if not find_spec("torchdata"):
        unavailable("torch and torchdata are not installed")


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize("name", training.CASES)
def test_a_dataset_resumes(name, release):
    for state, rest in stored.load("training", name, release):
        assert training.resume_dataset(name, state) == rest


@pytest.mark.parametrize("release", stored.RELEASES)
@pytest.mark.parametrize(("name", "workers"), training.LOADERS, ids=str)
def test_a_stateful_loader_resumes(name, workers, release):
    state, rest = stored.load("training", (name, workers), release)
    assert training.resume_loader(name, workers, state) == rest


def test_the_pass_after_a_resumed_one_follows_the_new_rules():
    state, rest = stored.load("training", ("shuffle", 2))
    resumed = training.loader("shuffle", 2, epoch=1)
    resumed.load_state_dict(deepcopy(state))
    assert list(resumed) == rest
    assert list(resumed) == list(training.loader("shuffle", 2, epoch=1))


@pytest.mark.parametrize(("name", "workers", "rank", "even"), training.RANKS, ids=str)
def test_a_rank_resumes(name, workers, rank, even):
    state, rest = stored.load("training", (name, workers, rank, even), "1.1")
    with training.as_rank(rank, 3):
        assert training.resume_loader(name, workers, state, even=even) == rest != []


def dataset_of_today(name):
    if name.startswith("hugging face"):
        needs("datasets")
    if name == "webdataset":
        needs("webdataset")
    _, options = iterables.CHAINS[name]
    return iterables.dataset(name, **options)


@pytest.mark.parametrize("case", iterables.RESUMED, ids=str)
def test_a_dataset_that_may_divide_itself_resumes(case):
    name, ranks, workers, _ = case
    state, rest = stored.load("iterables", case, "1.1")
    with as_rank(ranks - 1, ranks):
        resumed = loader(dataset_of_today(name), workers)
        resumed.load_state_dict(state)
        assert list(resumed) == rest != []
