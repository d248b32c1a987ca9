"""The job store of version 2, Incremental's state of format 2, and a shard's latest write.

Each sample was written once, by the first run that its test describes.
"""

import shutil
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import ROOT

SAMPLES = ROOT / "tests" / "fixtures" / "release-2.0"
LAKE = "lake/d={d}/{part}.jsonl"


class Doubling(dfn.Job):
    key = "n"

    def process(self, item):
        yield item["n"] * 2


def numbered(count):
    return [{"n": n} for n in range(count)]


def new_among(rows):
    with dfn.Incremental("incremental-2.json", by="n") as new:
        return dfn.load(rows).pipe(new).collect()


def write_shard(index):
    return dfn.load([{"d": "a", "n": 0}, {"d": "a", "n": 1}]).shard(2, index).write(LAKE)


def test_a_job_store_knows_the_two_items_of_its_first_run():
    job = Doubling(shutil.copy(SAMPLES / "jobs-2.db", "."))
    assert job.run(numbered(3)).processed == 1
    assert job.results().collect() == [0, 2, 4]


def test_a_state_knows_the_two_records_of_its_first_run():
    shutil.copy(SAMPLES / "incremental-2.json", ".")
    assert new_among(numbered(3)) == [{"n": 2}]


def test_a_shard_joins_the_part_of_the_other_shards_latest_write():
    write_shard(0)
    [record] = Path("lake").rglob("*.latest")
    record.write_text("")
    with pytest.raises(dfn.DataError, match="earlier run"):
        write_shard(1)
    shutil.copy(SAMPLES / "shard-1.latest", record)
    write_shard(1)
    assert [row["n"] for row in dfn.load("lake")] == [0, 1]
