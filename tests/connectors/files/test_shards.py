"""Shards that write to one path."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import datafun as dfn
from tests.connectors.files.test_removal import folder, names  # noqa: F401

PARTS = "out/part-{part}.jsonl"
NUMBERS = dfn.load(range(6))


def read(path="out"):
    return sorted(dfn.load(path))


@pytest.mark.parametrize("resume", [False, True])
def test_each_shard_replaces_its_own_parts_and_a_whole_write_all(folder, resume):  # noqa: F811
    path = folder + "e-{part}.jsonl"
    for index in range(2):
        NUMBERS.shard(2, index).write(path, rows_per_file=1, resume=resume)
    written = NUMBERS.shard(2, 1).map(lambda n: -n).write(path, resume=resume)
    assert written.paths == [folder + "e-00001-of-00002-000000.jsonl"]
    assert read(folder + "*.jsonl") == [-5, -3, -1, 0, 2, 4]
    NUMBERS.write(path, resume=resume)
    assert names(folder) == ["e-000000.jsonl"]


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("path", [PARTS, "out/k={k}/{part}.jsonl"])
def test_shards_write_at_the_same_time(path, resume):
    together = Barrier(2, timeout=60)

    def write(index):
        rows = NUMBERS.shard(2, index).tap(lambda n: together.wait())
        rows.map(lambda n: {"k": n // 3, "n": n}).write(path, rows_per_file=1, resume=resume)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, range(2)))
    assert sorted(row["n"] for row in dfn.load("out")) == list(range(6))


def test_a_shard_resumes_after_another_has_written():
    def write(index, watch):
        NUMBERS.shard(2, index).tap(watch).write(PARTS, resume=True, checkpoint_every=0)

    with pytest.raises(ZeroDivisionError):
        write(0, lambda n: 1 / (4 - n))
    write(1, bool)
    seen = []
    write(0, seen.append)
    assert 0 not in seen
    assert read() == list(range(6))


def test_shards_of_shards_and_under_parallel_and_in_a_flow():
    NUMBERS.write("in/{part}.jsonl", rows_per_file=1)
    half = dfn.load("in").shard(2, 0)
    half.shard(2, 0).parallel(2).write(PARTS)
    half.shard(2, 1).cache().write(PARTS)
    for index in range(2):
        flow = dfn.Flow("[rows] --> save", {"save": lambda ds: ds.write(PARTS)})
        flow.run({"rows": dfn.load("in").shard(2, 1).shard(2, index)})
    assert read() == list(range(6))


@pytest.mark.parametrize("earlier", [1, 3])
def test_parts_of_another_number_of_shards_are_refused(earlier):
    NUMBERS.shard(earlier, 0).write(PARTS)
    before = os.listdir("out")
    with pytest.raises(dfn.DataError, match="not written by 2 shards"):
        NUMBERS.shard(2, 0).write(PARTS)
    assert os.listdir("out") == before


def test_a_shard_does_not_rewrite_what_the_others_read():
    for index in range(2):
        NUMBERS.shard(2, index).write(PARTS)
    with pytest.raises(dfn.DataError, match="cannot rewrite"):
        dfn.load("out").shard(2, 0).write(PARTS)
    assert dfn.load("out").write(PARTS).rows == 6
    assert read() == list(range(6))


def test_one_file_is_not_taken_from_another_shard():
    for _ in range(2):
        assert NUMBERS.shard(2, 0).write("a.jsonl").paths == ["a.jsonl"]
    if not hasattr(os, "listxattr") or not os.listxattr("a.jsonl"):
        pytest.skip("this file system has no extended attributes")
    with pytest.raises(dfn.DataError, match="holds shard 0 of 2"):
        NUMBERS.shard(2, 1).write("a.jsonl")
    assert read("a.jsonl") == [0, 2, 4]


def test_a_fork_keeps_the_shard_and_the_written_path_loads():
    for index in range(2):
        NUMBERS.shard(2, index).fork(saved=lambda ds: ds.write(PARTS))
    assert read(PARTS) == list(range(6))


LAKE = "lake/d={d}/p-{part}.jsonl"


def night(days, first=0):
    return dfn.load([{"n": n, "d": day} for n, day in enumerate(days, first)])


def write_by_shards(rows, path=LAKE, order=(0, 1), **options):
    for index in order:
        rows.shard(2, index).write(path, **options)


def in_lake(root=""):
    return sorted(row["n"] for row in dfn.load(root + "lake"))


@pytest.mark.parametrize("resume", [False, True])
def test_shards_add_partitions_to_a_lake_and_replace_none(folder, resume):  # noqa: F811
    write_by_shards(night("aa"), folder + LAKE, resume=resume)
    write_by_shards(night("bbc", 2), folder + LAKE, order=(1, 0), resume=resume)
    with pytest.raises(dfn.DataError, match=r"d=a/p-0000.* earlier run"):
        write_by_shards(night("ad", 5), folder + LAKE, resume=resume)
    assert in_lake(folder) == [0, 1, 2, 3, 4]


def test_a_shard_does_not_join_a_part_that_another_has_left_behind():
    write_by_shards(night("ba"))
    with pytest.raises(dfn.DataError, match=r"d=a/p-00001-of-00002-000000\.jsonl is from"):
        write_by_shards(night("ac", 2), order=(1, 0))
    assert 2 not in in_lake()


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("remedy", ["delete", "spell out", "no shards"])
def test_the_ways_to_replace_a_partition_that_shards_wrote(remedy, resume):
    write_by_shards(night("aa"), resume=resume)
    rows = night("a", 2)
    with pytest.raises(dfn.DataError, match="earlier run"):
        write_by_shards(rows, resume=resume)
    if remedy == "delete":
        shutil.rmtree("lake/d=a")
        write_by_shards(rows, resume=resume)
    elif remedy == "spell out":
        write_by_shards(rows, "lake/d=a/p-{part}.jsonl", resume=resume)
    else:
        rows.parallel(2).write(LAKE, resume=resume)
    assert in_lake() == [2]


@pytest.mark.filterwarnings("ignore:.*is now finished")
@pytest.mark.parametrize("resume", [False, True])
def test_a_shard_that_stopped_among_its_renames_is_run_again(resume, monkeypatch):
    rename = os.replace

    def failing(old, new):
        if "d=b" in str(new):
            raise OSError("The disk is gone")
        rename(old, new)

    rows = night("aabb")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", failing)
        with pytest.raises(OSError, match="disk is gone"):
            write_by_shards(rows, resume=resume)
    write_by_shards(rows, order=(1, 0), resume=resume)
    assert in_lake() == [0, 1, 2, 3]
