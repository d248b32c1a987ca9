"""The program in docs/training.md that saves and restores, and the mistake that the page names."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import ROOT, unavailable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("torch"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def needs_torch():
    if not find_spec("torchdata"):
        unavailable("torch and torchdata are not installed")


class Crash(Exception):
    pass


def batches_trained(crash_after=None):
    blocks = re.findall(r"(?s)```python notest\n(.*?)```", (ROOT / "docs/training.md").read_text())
    [program] = [block for block in blocks if "load_state_dict" in block]
    trained = []

    def train(epoch, batch):
        if len(trained) == crash_after:
            raise Crash
        trained.append((epoch, batch))

    names = {"print": train}
    try:
        exec(program, names)
    except Crash:
        assert crash_after is not None
    finally:
        names.clear()  # so that the loader ends its workers
    return trained


@pytest.mark.parametrize("crash_after", [6, 8, 15], ids=["end of epoch", "at a save", "after one"])
def test_a_second_run_goes_on_from_the_last_save(crash_after):
    whole = batches_trained()
    assert [epoch for epoch, _ in whole] == [0] * 6 + [1] * 6 + [2] * 6
    Path("checkpoint.pt").unlink()
    assert batches_trained(crash_after) == whole[:crash_after]
    assert batches_trained() == whole[crash_after // 2 * 2 :]


def test_the_errors_of_a_loader_without_to_torch():
    from torch.utils.data import DataLoader

    with pytest.raises(TypeError, match="not subscriptable"):
        list(DataLoader(dfn.load(range(4))))
    with pytest.raises(TypeError, match="length is not known"):
        list(DataLoader(dfn.load(range(4)).filter(bool)))
