"""Groups and reports, against pandas and SQLite, in memory and on disk."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from math import inf, isnan, nan
from random import Random

import pandas
import pytest

import datafun as dfn
from tests.helpers import jsonl, put

chance = Random(1)
ROWS = [
    {
        "at": at,
        "user": chance.choice([None, *(f"u{n}" for n in range(90))]),
        "day": chance.choice("xyz"),
        "v": chance.choice([None, chance.randrange(9), chance.random()]),
    }
    for at in range(400)
]
FRAME = pandas.DataFrame(ROWS).fillna({"user": "none"})
rows = dfn.load(ROWS)
in_memory_and_on_disk = pytest.mark.parametrize("memory", ["50MB", 2000])


def places(query):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t (at, user, day, v)")
        db.executemany("insert into t values (:at, :user, :day, :v)", ROWS)
        return [at for (at,) in db.execute(query)]


def approx(values):
    return pytest.approx([None if value != value else value for value in values])


@in_memory_and_on_disk
@pytest.mark.parametrize("nulls", ["first", "last"])
@pytest.mark.parametrize("reverse", [(False, False), (False, True), (True, False), (True, True)])
def test_sort_agrees_with_sqlite(reverse, nulls, memory):
    user, v = (f"{'desc' * each} nulls {nulls}" for each in reverse)
    ds = rows.sort(("user", "v"), reverse, nulls=nulls, memory=memory).map(lambda r: r["at"])
    expected = places(f"select at from t order by user {user}, v {v}, at")
    assert ds.collect() == expected
    assert ds.take(3) == expected[:3]


def test_a_descending_part_of_mixed_numbers_and_nan():
    keys = [(0, value) for value in (1, Decimal("2.5"), nan, 3.5, Decimal(1))]
    ordered = dfn.load(keys).sort(reverse=(False, True), nulls="first").collect()
    assert repr(ordered) == repr([keys[at] for at in (2, 3, 1, 0, 4)])


def test_directions_must_fit_the_key():
    with pytest.raises(ValueError, match="for each part"):
        rows.sort("user", (True, False))
    with pytest.raises(dfn.DataError, match="2 directions"):
        rows.sort(lambda r: r["at"], (True, False)).collect()


@in_memory_and_on_disk
def test_unique_last_agrees_with_sqlite(memory):
    kept = [row["at"] for row in rows.unique("user", keep="last", memory=memory)]
    assert kept == places("select max(at) from t group by user order by 1")


@in_memory_and_on_disk
def test_measures_agree_with_pandas(memory):
    measures = {name: ("v", name) for name in ("median", "std", "p95", "p0.5")}
    found = rows.group_by("user", memory=memory).agg(**measures, n=("v", len)).collect()
    groups = FRAME.groupby("user", sort=False)["v"]
    expected = groups.median(), groups.std(), groups.quantile(0.95), groups.quantile(0.005)
    for name, values in zip([*measures, "n"], [*expected, groups.count()], strict=True):
        assert [row[name] for row in found] == approx(values)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_values_of_one_large_group_go_to_disk(workers):
    values = [chance.random() for _ in range(5000)]
    paths = [put(f"{at}.jsonl", jsonl(values[at::2])) for at in range(2)]
    ds = dfn.load("jsonl", paths).parallel(workers) if workers else dfn.load("jsonl", paths)
    [found] = ds.group_by(bool, memory=20_000).agg(m=(float, "median"), s=(float, "std"))
    [in_memory] = dfn.load(values).agg(m=(float, "median"), s=(float, "std"))
    assert found == {"key": True, **in_memory}
    assert in_memory["m"] == pytest.approx(pandas.Series(values).median())


@pytest.mark.parametrize(
    ("values", "median"),
    [
        ([1, nan, 2], 1.5),
        ([Decimal("0.1"), Decimal("0.2")], Decimal("0.15")),
        ([2**60 + 1], 2**60 + 1),
        ([inf, inf], inf),
        ([datetime(2024, 1, 1), datetime(2024, 1, 2)], datetime(2024, 1, 1, 12)),
        ([], None),
    ],
)
def test_medians(values, median):
    assert dfn.load(values).agg(m=(lambda v: v, "median")).collect() == [{"m": median}]


def test_the_deviation_of_an_infinity():
    assert isnan(dfn.load([1.0, inf]).agg(s=(float, "std")).take(1)[0]["s"])


def test_text_is_not_measured():
    with pytest.raises(dfn.DataError, match="types="):
        rows.agg(m=("day", "median")).collect()
    with pytest.raises(ValueError, match="p95"):
        rows.agg(m=("v", "p101"))


def test_agg_of_nothing():
    assert dfn.load([]).agg(n="count", top=("v", "max")).collect() == [{"n": 0, "top": None}]


@in_memory_and_on_disk
def test_value_counts(memory):
    expected = Counter(row["user"] for row in ROWS).most_common()
    found = rows.value_counts("user", memory=memory).collect()
    assert found == [{"user": user, "count": count} for user, count in expected]


@in_memory_and_on_disk
def test_pivot_agrees_with_pandas_and_unpivot_undoes_it(memory):
    wide = rows.group_by("user", memory=memory).pivot("day", "at", "max")
    expected = FRAME.pivot_table("at", "user", "day", "max").loc[FRAME["user"].unique()]
    assert {tuple(row) for row in wide} == {("user", *FRAME["day"].unique())}
    for day in "xyz":
        assert [row[day] for row in wide] == approx(expected[day])
    long = wide.unpivot(["x", "y", "z"]).filter(lambda r: r["value"] is not None)
    assert sorted(row["value"] for row in long) == places(
        "select max(at) from t group by user, day order by 1"
    )


def test_the_fields_of_a_pivot_are_text_and_distinct():
    ds = dfn.load([{"k": 1, "c": 2024, "v": 5}, {"k": 1, "c": "2024", "v": 6}])
    assert ds.limit(1).group_by("k").pivot("c", "v").collect() == [{"k": 1, "2024": 5}]
    with pytest.raises(dfn.DataError, match="second field '2024'"):
        ds.group_by("k").pivot("c", "v").collect()


@in_memory_and_on_disk
@pytest.mark.parametrize("order_by", [None, "day"])
def test_map_groups_agrees_with_sqlite(order_by, memory):
    def checked(user, records):
        for record in records:
            assert record["user"] == user
            yield record["at"]

    found = rows.group_by("user", memory=memory).map_groups(checked, order_by).collect()
    first = "min(at) over (partition by user)"
    assert found == places(f"select at from t order by {first}, {order_by or 'at'}, at")


def test_a_group_is_a_dataset_that_need_not_be_read_to_its_end():
    top = rows.group_by("day").map_groups(lambda _, group: group.sort("at", True).limit(1))
    assert sorted(row["at"] for row in top) == places(
        "select max(at) from t group by day order by 1"
    )
    assert rows.group_by("day").map_groups(lambda _, group: group.take(1)).count() == 3


@pytest.mark.parametrize(
    ("f", "error", "clue"),
    [
        (lambda _, group: [group.count(), group.count()], dfn.RunError, "only once"),
        (lambda _, group: [group], dfn.RunError, "after the next group"),
        (lambda _, group: [iter(group)], dfn.RunError, "after the next group"),
        (lambda _, group: {"n": 1}, TypeError, "in a list"),
        (lambda day, _: day, TypeError, "in a list"),
    ],
)
def test_a_misused_group_raises(f, error, clue):
    with pytest.raises(error, match=clue):
        list(rows.group_by("day").map_groups(f).collect()[0])


def test_an_error_names_its_group():
    with pytest.raises(ZeroDivisionError, match=f"in the group '{ROWS[0]['day']}'"):
        rows.group_by("day").map_groups(lambda *_: 1 / 0).collect()
    with pytest.raises(TypeError, match="order_by="):
        rows.group_by("day").map_groups(lambda _, group: group, "v").collect()


def test_a_sample_is_uniform_and_in_order():
    samples = [dfn.load(range(10)).sample(3, seed).collect() for seed in range(600)]
    assert all(sample == sorted(set(sample)) and len(sample) == 3 for sample in samples)
    counts = Counter(n for sample in samples for n in sample)
    assert all(140 < counts[n] < 220 for n in range(10))


@pytest.mark.parametrize("n", [0, 5, 300, 500])
def test_a_sample_is_the_same_on_disk(n):
    assert rows.sample(n, memory=2000).collect() == rows.sample(n).collect()
    assert rows.sample(n).count() == min(n, 400)


@in_memory_and_on_disk
@pytest.mark.parametrize("how", ["inner", "semi", "outer"])
def test_a_repeated_key_is_named(how, memory):
    once = dfn.load([{"k": k} for k in [None, None, *range(200)]])
    twice = once.concat([{"k": 7}])

    def count(left, right, validate):
        return left.merge(right, "k", how, validate=validate, memory=memory).count()

    for left, right, validate in (twice, once, "m:1"), (once, twice, "1:m"), (once, once, "1:1"):
        assert count(left, right, validate) == count(left, right, None)
    for left, right, side in (twice, once, "left"), (once, twice, "right"):
        with pytest.raises(dfn.DataError, match=f"key 7 is on the {side} side"):
            count(left, right, "1:1")


def test_a_resumed_merge_remembers_the_keys_that_it_has_seen():
    ds = dfn.load([{"k": 1}, {"k": 1}]).merge([{"k": 1}], "k", validate="1:m")
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    with pytest.raises(dfn.DataError, match="more than once"):
        list(ds.open(state))


def test_a_function_of_a_group_may_give_a_frame():
    ds = dfn.load([{"u": 1, "v": 2}])
    assert ds.group_by("u").map_groups(lambda _, group: group.to_pandas()).collect() == ds.collect()
