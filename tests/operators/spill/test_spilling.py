import sqlite3
import tempfile
import tracemalloc
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

import datafun as dfn
from tests.helpers import corpus, message, open_files, put, python

memories = st.sampled_from([1, 2000, "1GB"])
keys = st.sampled_from([None, -2, -1, 0, 1, 1.0, 2])  # -1 and -2 have one hash
values = st.none() | st.integers(-5, 5)


def table(*fields):
    return st.lists(
        st.fixed_dictionaries({"k": keys, **dict.fromkeys(fields, values)}), max_size=14
    )


def sqlite(query, **tables):
    with closing(sqlite3.connect(":memory:")) as db:
        for name, (fields, rows) in tables.items():
            db.execute(f"create table {name} ({fields})")
            marks = ", ".join(f":{field}" for field in fields.split(", "))
            db.executemany(f"insert into {name} values ({marks})", rows)
        cursor = db.execute(query)
        return [dict(zip([c[0] for c in cursor.description], row, strict=True)) for row in cursor]


@settings(max_examples=300)
@given(
    table("j", "a"),
    table("j", "b", "a"),
    st.sampled_from(["inner", "left", "right", "outer", "semi", "anti"]),
    st.booleans(),
    memories,
)
def test_merge_equals_sqlite(left, right, how, two_keys, memory):
    match = "l.k = r.k" + " and l.j = r.j" * two_keys
    j = "coalesce(l.j, r.j) j" if two_keys else "l.j, r.j j_right"
    columns = f"coalesce(l.k, r.k) k, {j}, l.a, r.b, r.a a_right"
    join = "full" if how == "outer" else how
    query = f"select {columns} from l {join} join r on {match} order by l.rowid nulls last, r.rowid"
    if how in ("semi", "anti"):
        query = f"select * from l where exists (select 1 from r where {match}) = {how == 'semi'}"
    expected = sqlite(query, l=("k, j, a", left), r=("k, j, b, a", right))
    got = dfn.load(left).merge(right, ("k", "j") if two_keys else "k", how, memory=memory).collect()
    if left and right:
        assert got == expected
    else:  # an empty side has no fields to tell of
        assert len(got) == len(expected)


@settings(max_examples=200)
@given(table("v"), memories)
def test_group_by_equals_sqlite(rows, memory):
    query = """select k, count(*) n, count(v) count, sum(v) sum, avg(v) mean, min(v) min,
        max(v) max, count(distinct v) nunique from t group by k order by min(rowid)"""
    expected = sqlite(query, t=("k, v", rows))
    for group in expected:
        own = [r["v"] for r in rows if r["k"] == group["k"] and r["v"] is not None]
        group |= {"list": own, "first": next(iter(own), None), "last": next(reversed(own), None)}
    kinds = "count", "sum", "mean", "min", "max", "nunique", "list", "first", "last"
    grouped = dfn.load(rows).group_by("k", memory=memory)
    assert grouped.agg(n="count", **{kind: ("v", kind) for kind in kinds}).collect() == expected


@pytest.mark.parametrize("memory", [1, 3000, 100_000])
def test_spilling_changes_nothing(memory):
    @dataclass(frozen=True)
    class Local:
        n: int

    chance = Random(0)
    pool = [1, 1.0, True, "1", (1,), [1], {"a": 1}, None, date(2024, 1, 1), Local(1), Local(2)]
    rows = [
        {"k": chance.choice([*pool, float("nan"), (float("nan"),), n % 200]), "v": chance.random()}
        for n in range(700)
    ]
    ds = dfn.load(rows)
    for step in (
        lambda **m: ds.unique("k", **m),
        lambda **m: ds.sort(lambda row: round(row["v"], 1), reverse=True, **m),
        lambda **m: ds.shuffle(None, **m),
        lambda **m: ds.group_by("k", **m).agg(total=("v", "sum")),
        lambda **m: ds.group_by("k", **m).aggregate(list, lambda row, seen: [*seen, row["v"]]),
        lambda **m: ds.limit(60).merge(ds.filter(lambda row: row["v"] < 0.2), "k", "outer", **m),
    ):
        assert repr(step(memory=memory).collect()) == repr(step().collect())
    assert {type(row["k"]) for row in ds.unique("k", memory=memory)} >= {Local, date, tuple}


@pytest.mark.parametrize(
    "step",
    [
        lambda d: d.sort("k", memory="1MB"),
        lambda d: d.unique("v", memory="1MB"),
        lambda d: d.group_by("k", memory="1MB").agg(n=("v", "nunique")),
        lambda d: d.group_by("v", memory="1MB").agg(n="count"),
        lambda d: dfn.load([{"k": 0}]).merge(d, "k", memory="1MB"),
    ],
)
def test_one_frequent_key_does_not_defeat_the_limit(step):
    ds = dfn.load(range(12_000)).map(lambda n: {"k": 0, "v": f"{n:01000}"})
    tracemalloc.start()
    try:
        last = step(ds).enumerate(1).aggregate(tuple, lambda pair, _: pair).take(1)[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 12_000 in (last[0], last[1].get("n"))
    assert peak < 6e6  # of 15 MB


def test_temporary_files_go(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    elements = iter(dfn.load(range(5000)).sort(memory="50KB"))
    next(elements)
    assert open_files()
    elements.close()
    assert open_files() == list(tmp_path.iterdir()) == []


def test_a_full_disk_names_the_folder(tmp_path):
    code = """
import resource, signal, tempfile, datafun as dfn
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
tempfile.tempdir = "."
try:
    dfn.load(range(50_000)).sort(memory="1MB").count()
except dfn.DatafunError as error:
    print(error)
"""
    assert "in .: File too large" in (said := python(code))
    assert "TMPDIR" in said


def test_what_cannot_spill_says_so():
    with pytest.raises(dfn.DatafunError, match="__eq__"):
        dfn.load([object(), object()]).unique(memory=1).collect()
    with pytest.raises(dfn.DatafunError, match="do not pickle"):
        dfn.load([(n for n in "ab")]).sort(id, memory=1).collect()


def test_text_that_looks_like_numbers():
    ds = dfn.load(put("a.csv", "k,n\n1,9\n1,10\n"))
    for step in ds.sort("n").repeat(2), ds.group_by("k").agg(a=("n", "max"), b=("n", "min")):
        with pytest.raises(dfn.DataError, match="types="):
            step.collect()
    mixed = dfn.load([{"k": 1, "n": 1}, {"k": 1, "n": "2"}])
    for memory in 1, "1GB":
        for step in (
            ds.group_by("k", memory=memory).agg(a=("n", "sum")),
            mixed.group_by("k", memory=memory).agg(a=("n", "mean")),
            ds.merge([{"k": 1}], "k", memory=memory),
            mixed.merge(ds, ("k", "n"), "anti", memory=memory),
        ):
            with pytest.raises(dfn.DatafunError, match="types="):
                step.collect()


@pytest.mark.parametrize(
    ("keys", "problem"), [([1, None], "value is None"), ([1.0, float("nan")], "NaN")]
)
def test_keys_with_no_order(keys, problem):
    with pytest.raises((TypeError, ValueError)) as raised:
        dfn.load(keys).sort().collect()
    assert problem in message(raised)


def test_merge_streams_its_left_side_and_loses_no_field():
    ds = (
        dfn.load([{"id": 1, "a": 0}]).repeat().merge([{"n": 1, "a": 5}], left_on="id", right_on="n")
    )
    assert ds.take(1) == [{"id": 1, "a": 0, "n": 1, "a_right": 5}]
    with pytest.raises(dfn.DatafunError, match="another suffix"):
        ds.merge([{"id": 1, "a": 6}], "id").take(1)


@pytest.mark.parametrize("memory", ["512MB", "1KB"])
def test_merge_takes_another_suffix_and_refuses_one_that_is_taken(memory):
    left = dfn.load([{"id": 1, "a": 0, "a_right": 2}])
    right = [{"id": n, "a": 5} for n in range(500)]
    merged = left.merge(right, on="id", suffix="_2", memory=memory)
    assert merged.collect() == [{"id": 1, "a": 0, "a_right": 2, "a_2": 5}]
    with pytest.raises(dfn.DatafunError, match="Give another suffix="):
        left.merge(right, on="id", memory=memory).collect()


@pytest.mark.parametrize("memory", ["512MB", "50KB"])
def test_flights_by_state(memory):
    flights = dfn.load(corpus("real/flights-airport.csv"), types={"count": int})
    joined = flights.merge(
        dfn.load(corpus("real/airports.csv")), left_on="origin", right_on="iata", memory=memory
    )
    top = joined.group_by("state", memory=memory).agg(n=("count", "sum")).sort("n", reverse=True)
    assert [tuple(row.values()) for row in top.take(3)] == [
        ("CA", 824597),
        ("TX", 747650),
        ("FL", 466998),
    ]


STREAMING = {
    "unique": lambda d, memory: d.unique("k", memory=memory),
    "merge": lambda d, memory: d.merge([{"k": k} for k in range(9)], "k", memory=memory),
}


@pytest.mark.parametrize("step", STREAMING)
@pytest.mark.parametrize("ending", ["limit", "error"])
def test_failures_and_an_error_come_in_their_turn_after_spilling(step, ending):
    path = put("a.jsonl", "".join(f'{{"k": {k}}}\n{{\n' for k in range(9)) + "[]\n")

    def story(memory):
        told = []

        def hear(failure):
            told.append((failure.step, failure.line))

        ds = STREAMING[step](dfn.load(path, on_error=hear), memory)
        ds = ds.map(lambda row: 1 / (row["k"] - 4), on_error=hear).tap(told.append)
        if ending == "limit":
            ds.limit(6).collect()
        else:
            with pytest.raises(TypeError, match="dict records"):
                ds.collect()
        return told

    assert story(1) == story("1GB")
    assert ("map", 9) in story(1)


@pytest.mark.parametrize("how", ["right", "outer"])
def test_a_spilled_merge_with_no_left_rows_gives_every_right_row(how):
    right = [{"n": n} for n in range(50)]
    assert dfn.load([]).merge(right, "n", how, memory=500).collect() == right
