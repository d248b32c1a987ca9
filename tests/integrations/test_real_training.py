"""A real tokenizer and a tiny model, on two ranks of two loader workers."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import mean

import pytest

import datafun as dfn
from tests.models import TOKENIZER, needs_model

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("torch")]
NEVER = 0
SENTENCES = [
    "The ferry leaves the harbour at seven.",
    "Nobody had watered the tomatoes since June.",
    "A checkpoint is only as good as its resume.",
    "Rain fell on the hills all afternoon.",
]


def train(folder, killed_at):
    """Each rank's exit code."""
    os.makedirs(folder, exist_ok=True)
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "TOKENIZERS_PARALLELISM": "false"}
    script = [sys.executable, Path(__file__).with_name("train.py")]
    ranks = [
        subprocess.Popen([*script, rank, folder, str(killed_at)], env=env, start_new_session=True)
        for rank in "01"
    ]
    try:
        return [process.wait() for process in ranks]
    finally:
        for process in ranks:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def test_a_run_that_is_killed_resumes_to_the_same_loss():
    needs_model(TOKENIZER)
    chance = Random(0)
    texts = [" ".join(chance.choices(SENTENCES, k=chance.randint(1, 5))) for _ in range(250)]
    dfn.load({"text": text} for text in texts).write("corpus/{part}.jsonl", rows_per_file=37)

    assert train("whole", NEVER) == [0, 0]
    wholes = [dfn.load(f"whole/{rank}.jsonl").collect() for rank in "01"]
    first_epoch = [row["loss"] for row in wholes[0] if row["epoch"] == 0]
    assert mean(row["loss"] for row in wholes[0][-10:]) < mean(first_epoch[:10]) - 0.5
    assert len(wholes[0]) == len(wholes[1])
    assert wholes[0] != wholes[1]

    # Two steps after a checkpoint, in the middle of the first epoch.
    saved_at = len(first_epoch) // 10 * 5
    assert saved_at > 0
    assert train("killed", saved_at + 2) == [-signal.SIGKILL] * 2
    assert train("killed", NEVER) == [0, 0]
    for rank, whole in enumerate(wholes):
        assert (
            dfn.load(f"killed/{rank}.jsonl").collect() == whole[: saved_at + 2] + whole[saved_at:]
        )
