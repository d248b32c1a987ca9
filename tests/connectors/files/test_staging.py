"""Who can read a write's hidden files, and how often it lists their folder."""

import os
import stat
from pathlib import Path

import pytest

import datafun as dfn

ROWS = dfn.load([{"k": n % 2, "n": n} for n in range(6)])


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("path", ["a.jsonl", "{part}.parquet", "k={k}/{part}.jsonl"])
def test_the_rows_of_a_private_output_are_never_open_to_others(
    path, resume, usual_umask, monkeypatch
):
    for each in ROWS.write(path).paths:
        assert mode_of(each) == 0o644
        os.chmod(each, 0o600)
    modes = set()
    sync = os.fsync

    def watch(descriptor):
        hidden = Path().rglob("*.tmp*")
        modes.update(mode_of(each) for each in hidden if ".renames" not in each.name)
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    size = 2 if "{part}" in path else None
    written = ROWS.write(path, rows_per_file=size, resume=resume, checkpoint_every=0)
    assert modes == set(map(mode_of, written.paths)) == {0o600}


@pytest.mark.parametrize("path", ["out/{p}-{part}.jsonl", "out/{part}-{p}.jsonl"])
def test_a_folder_is_not_listed_for_each_partition(path, monkeypatch):
    listdir = os.listdir
    listed = []
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    counts = []
    for partitions in 2, 2, 40:
        listed.clear()
        dfn.load({"p": p} for p in range(partitions)).write(path)
        counts.append(sum("out" in Path(folder).parts for folder in listed))
    assert 0 < counts[1] == counts[2]
