"""A write that a release began ends with the files that it would have made."""

import datafun as dfn
from tests.stored import outputs, stored


def test_a_shard_keeps_the_names_that_it_began_with():
    stored.put_files(stored.load("outputs", "shard", "1.1"))
    seen = []
    assert outputs.write("shard", seen.append).paths == ["000000.jsonl", "000001.jsonl"]
    assert 1 not in seen
    assert [row["n"] for row in dfn.load("*.jsonl")] == [1, 3, 5, 7]


def test_a_column_that_no_record_has_is_accepted():
    stored.put_files(stored.load("outputs", "absent column", "1.1"))
    assert outputs.write("absent column", bool).rows == 8
    assert [row["n"] for row in dfn.load("*.jsonl")] == list(range(8))
