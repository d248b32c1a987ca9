import hashlib
import os
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest

import datafun as dfn
from tests.helpers import Spy, message, put, python

HALVES = {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(
    "step",
    [
        lambda d: d.select("x"),
        lambda d: d.drop("x"),
        lambda d: d.rename({"x": "y"}),
        lambda d: d.assign(y=lambda row: row["x"]),
        lambda d: d.sort("x"),
        lambda d: d.group_by("x").agg(),
        lambda d: d.group_by("a").agg(n=("x", "sum")),
        lambda d: d.merge([{"x": 1}], "x"),
        lambda d: dfn.load([{"x": 1}]).merge(d, "x"),
    ],
)
def test_a_missing_field_lists_the_others_and_the_line(step):
    with pytest.raises(KeyError) as raised:
        step(dfn.load(put("a.csv", "a,b\n1,2\n"))).collect()
    assert "fields are: 'a', 'b'" in message(raised)
    assert "a.csv, line 2" in message(raised)


def test_records_are_never_changed_in_place():
    record = {"a": 1, "b": 2}
    ds = dfn.load([record])
    assert ds.assign(a=len, name=lambda row: row["a"]).collect() == [{"a": 2, "b": 2, "name": 2}]
    assert ds.rename({"a": "b", "b": "a"}).drop("a").collect() == [{"b": 1}]
    assert record == {"a": 1, "b": 2}
    with pytest.raises(dfn.DatafunError, match="'b' already"):
        ds.rename({"a": "b"}).collect()


@pytest.fixture
def large_file():
    return dfn.load(put("a.txt", "".join(f"{n:0999}\n" for n in range(13_000)))).map(int)


def test_shards_of_one_file_read_only_their_share(large_file):
    spy = Spy()
    shards = [large_file.map(spy).shard(3, index).collect() for index in range(3)]
    assert sorted(n for shard in shards for n in shard) == sorted(spy.seen) == list(range(13_000))
    assert large_file.shard(9, 2).collect() == list(range(2, 13_000, 9))
    assert large_file.skip(1).shard(2, 0).take(2) == [1, 3]
    assert sorted(large_file.shard(3, 1).shuffle(10)) == shards[1]
    with pytest.raises(dfn.DatafunError, match="by_element=True"):
        large_file.shard(2, 0).repeat(1).zip(large_file.shard(2, 0)).take(1)


def test_shuffle_moves_partitions_and_changes_with_the_round(large_file):
    assert max(large_file.shuffle(2, seed).take(1)[0] for seed in range(5)) > 4000
    assert max(large_file.skip(1).shuffle(2, seed).take(1)[0] for seed in range(5)) < 3
    for buffer in 10, None:
        ds = dfn.load(range(50)).shuffle(buffer)
        first, second = ds.repeat(2).batch(50)
        assert first == ds.collect() != second


@pytest.mark.parametrize("buffer", [3, None])
def test_a_full_shuffle_is_uniform(buffer):
    orders = Counter(map(tuple, dfn.load(range(3)).shuffle(buffer).repeat(3000).batch(3)))
    assert len(orders) == 6
    assert all(420 < times < 580 for times in orders.values())


def test_interleave_follows_its_weights():
    ds = dfn.load(["a"]).repeat().interleave(dfn.load(["b"]).repeat(), weights=[3, 1])
    assert 2900 < ds.take(4000).count("a") < 3100


def test_concat_in_a_loop():
    ds = dfn.load([])
    for n in range(1500):
        ds = ds.concat([n])
    assert ds.collect() == list(range(1500))


def test_split_uses_the_documented_hash():
    def documented(n):
        text = f'[7,0,["a","b"]]{{"id":{n},"t":["\\u00e9",null,0.5]}}'
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) / 2**64

    records = [{"t": ("é", None, 0.5), "id": float(n)} for n in range(100)]
    parts = dfn.load(records).split({"b": 0.7, "a": 0.3}, seed=7)
    assert list(parts) == ["b", "a"]
    assert [r["id"] for r in parts["a"]] == [n for n in range(100) if documented(n) < 0.3]


def test_split_is_the_same_in_every_process():
    code = "import datafun as d; print(d.load([{'x', str(n)} for n in range(40)]).split({'a': .5, 'b': .5})['a'].map(min).collect())"  # noqa: E501
    assert len({python(code, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"}) == 1


def test_equal_keys_stay_together_and_a_part_splits_again():
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    for seed in range(10):
        for keys in (1, 1.0, True), (noon, noon.astimezone(timezone(timedelta(hours=2)))):
            assert dfn.load(keys).split(HALVES, seed=seed)["a"].count() in (0, len(keys))
    again = dfn.load(range(4000)).split(HALVES)["a"].split(HALVES)
    assert 900 < again["a"].count() < 1100
    with pytest.raises(TypeError, match="Give by="):
        dfn.load([object()]).split(HALVES)["a"].collect()


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (lambda d: d.split({"a": 0.5, "b": 0.6}), "sum to 1"),
        (lambda d: d.shard(2, 2), "below 2"),
        (lambda d: d.batch(0), "size"),
        (lambda d: d.sort(memory="lots"), "512MB"),
        (lambda d: d.interleave([], weights=[1]), "needs 2"),
        (lambda d: d.assign(a=d), "function"),
        (lambda d: d.group_by("a").agg(n=("b", "summ")), "Did you mean 'sum'"),
        (lambda d: d.group_by("a").agg(a="count"), "name of the key"),
        (lambda d: d.merge([]), "left_on"),
        (lambda d: d.merge([], "a", how="lef"), "Did you mean 'left'"),
    ],
)
def test_mistakes_fail_at_the_call(step, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        step(dfn.load([]))


def test_interleave_can_stop_with_the_first_input_to_end():
    endless = dfn.load(["a", "b"]).repeat()
    assert dfn.load([1, 2]).interleave(endless, stop="first").collect() == [1, "a", 2, "b"]
    mixed = dfn.load(range(50)).interleave(endless, weights=[1, 3], stop="first").collect()
    assert [each for each in mixed if type(each) is int] == list(range(50))
    with pytest.raises(ValueError, match="The choices are: all, first"):
        endless.interleave([], stop="first_exhausted")
