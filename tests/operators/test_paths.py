"""Paths such as "actor.login", and objects as records."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pandas
import polars
import pyarrow
import pydantic
import pytest

import datafun as dfn

EVENTS = [
    {"id": 1, "actor": {"login": "bo", "age": 4}, "items": [{"sku": "a"}, {"sku": "b"}]},
    {"id": 2, "actor": None, "items": [{"sku": "c"}]},
    {"id": 3, "actor": {"login": "bo", "age": 6}, "items": []},
]
events = dfn.load(EVENTS)


@pytest.mark.parametrize(
    ("record", "name", "value"),
    [
        ({"a": {"b": 1}}, "a.b", 1),
        ({"a": {"b": 1}, "a.b": 2}, "a.b", 2),
        ({"a": None}, "a.b.c", None),
        ({"a": [5, {"b": 6}]}, "a.1.b", 6),
        ({"a": [5, 6]}, "a.-1", 6),
        ({"a": {"0": 5}}, "a.0", 5),
        ({"a": {2024: 5}}, "a.2024", 5),
        ({"a": {"b.c": 1}}, "a.b.c", 1),
        ({"a.b": {"c": 1}, "a": {}}, "a.b.c", 1),
    ],
)
def test_what_a_path_reads(record, name, value):
    ds = dfn.load([record])
    assert ds.select(name).collect() == [{name: value}]
    assert ds.group_by(name).agg(n="count").collect() == [{name: value, "n": 1}]


@pytest.mark.parametrize(
    ("name", "clue"),
    [("a.c", "'a' has 'b'"), ("l.2", r"'l' is \[1\]"), ("t.0", "'t' is 'xy'"), ("z.b", "are: 'a'")],
)
def test_a_path_that_leads_nowhere(name, clue):
    ds = dfn.load([{"a": {"b": 1}, "l": [1], "t": "xy"}])
    for failing in ds.select(name), ds.sort(name), ds.drop(name), ds.cast({name: int}):
        with pytest.raises(dfn.MissingFieldError, match=clue):
            failing.collect()
    assert ds.select(name, missing_ok=True).collect() == [{name: None}]
    assert ds.drop(name, missing_ok=True).collect() == ds.collect()
    assert ds.rename({name: "x"}, missing_ok=True).collect() == ds.collect()
    assert ds.cast({name: int}, missing_ok=True).collect() == ds.collect()


def test_missing_ok_does_not_excuse_what_is_no_record():
    with pytest.raises(TypeError, match="dict records"):
        dfn.load([5]).select("a", missing_ok=True).collect()


@pytest.mark.parametrize("memory", ["1MB", 100])
def test_keys_and_measures(memory):
    many = events.repeat(30)
    totals = many.group_by("actor.login", memory=memory).agg(age=("actor.age", "sum"))
    assert totals.collect() == [
        {"actor.login": "bo", "age": 300},
        {"actor.login": None, "age": None},
    ]
    assert many.unique("actor.login", memory=memory).collect() == EVENTS[:2]
    towns = [{"actor": {"login": "bo"}, "town": "Ely"}] + [{"actor": None}] * 60
    merged = events.merge(towns, "actor.login", memory=memory).select("id", "town", "actor.age")
    assert merged.collect() == [
        {"id": 1, "town": "Ely", "actor.age": 4},
        {"id": 3, "town": "Ely", "actor.age": 6},
    ]


def test_dropping_and_renaming_leave_the_input_alone():
    before = json.dumps(EVENTS)
    assert events.drop("actor.age", "items.0", "items.-1", "id").take(1) == [
        {"actor": {"login": "bo"}, "items": []}
    ]
    assert events.drop("items").rename({"actor.login": "user"}).take(2) == [
        {"id": 1, "actor": {"age": 4}, "user": "bo"},
        {"id": 2, "actor": None, "user": None},
    ]
    assert json.dumps(EVENTS) == before


@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet", "arrow", "avro"])
def test_columns_of_a_file(ending):
    events.write(f"a.{ending}")
    options = {"items": "."} if ending == "json" else {}
    ds = dfn.load(f"a.{ending}", columns=["items.0.sku", "id", "actor.login"], **options)
    expected = [
        {"items.0.sku": "a", "id": 1, "actor.login": "bo"},
        {"items.0.sku": "c", "id": 2, "actor.login": None},
        {"items.0.sku": None, "id": 3, "actor.login": "bo"},
    ]
    assert json.dumps(ds.collect()) == json.dumps(expected)
    assert ds.map(lambda r: r["actor.login"]).collect() == ["bo", None, "bo"]
    assert ds.filter(lambda r: r["id"] > 1).collect() == expected[1:]
    ds.write("b.parquet")
    assert dfn.load("b.parquet").collect() == expected
    narrowed = dfn.load(f"a.{ending}", **options).select("actor.age")
    assert narrowed.collect() == [{"actor.age": age} for age in (4, None, 6)]


def test_a_misspelt_path_in_columns():
    events.write("a.jsonl"), events.write("a.parquet")
    with pytest.raises(dfn.DataError, match=r"'actor\.name', which no record has"):
        dfn.load("a.jsonl", columns=["actor.name"]).collect()
    with pytest.raises(dfn.DataError, match=r"a\.parquet.*'actor' has 'login', 'age'"):
        dfn.load("a.parquet", columns=["actor.name"]).collect()


def test_paths_in_writes():
    events.write("a.csv", columns=["id", "actor.login"])
    assert Path("a.csv").read_text().splitlines()[1:] == ["1,bo", "2,", "3,bo"]
    events.write("out/user={actor.login}/a.jsonl")
    assert dfn.load("out/user=bo/a.jsonl").collect() == EVENTS[::2]
    events.skip(2).write_sql("a.db", "t", mode="upsert", key="actor.login")
    with closing(sqlite3.connect("a.db")) as db:
        assert db.execute('select id, "actor.login" from t').fetchall() == [(3, "bo")]


def test_a_key_of_a_job():
    job = type("Copy", (dfn.Job,), {"key": "actor.age"})("a.db")
    job.run(EVENTS[::2])
    job.run(EVENTS[:1])
    assert job.results().collect() == EVENTS[::2]


@dataclass
class Plain:
    n: int
    inner: Any = None


class Named(NamedTuple):
    n: int
    inner: Any = None


class Model(pydantic.BaseModel):
    n: int
    inner: Any = None


class Struct(msgspec.Struct):
    n: int
    inner: Any = None


every_kind = pytest.mark.parametrize("kind", [Plain, Named, Model, Struct])


@every_kind
@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet", "arrow", "avro", "csv"])
def test_objects_are_written_as_records(kind, ending):
    dfn.load([kind(n=1, inner=[Model(n=2)])]).write(f"k={{n}}/a.{ending}")
    [read] = dfn.load(f"k=1/a.{ending}", **({"items": "."} if ending == "json" else {}))
    if ending == "csv":
        read = {name: json.loads(cell) for name, cell in read.items()}
    assert read == {"n": 1, "inner": [{"n": 2, "inner": None}]}


@pytest.mark.parametrize("kind", [Plain, Model, Struct])
@pytest.mark.parametrize("ending", ["parquet", "avro", "csv"])
def test_an_object_inside_a_dict(kind, ending):
    dfn.load([{"a": kind(n=1, inner="x")}]).write(f"a.{ending}")
    [read] = dfn.load(f"a.{ending}")
    assert (json.loads(read["a"]) if ending == "csv" else read["a"]) == {"n": 1, "inner": "x"}


@every_kind
def test_objects_have_fields(kind):
    objects = [kind(n=2, inner=kind(n=5)), kind(n=1, inner=None)]
    ds = dfn.load(objects)
    assert ds.sort("n").collect() == objects[::-1]
    assert ds.select("n", "inner.n").collect() == [
        {"n": 2, "inner.n": 5},
        {"n": 1, "inner.n": None},
    ]
    assert ds.drop("inner").rename({"n": "m"}).assign(k=0).take(1) == [{"m": 2, "k": 0}]
    assert ds.group_by("n").agg(top=("inner.n", "max")).take(1) == [{"n": 2, "top": 5}]
    assert ds.flatten().take(1) == [{"n": 2, "inner.n": 5, "inner.inner": None}]
    merged = ds.merge([kind(n=1, inner="x"), kind(n=7)], "n", "outer").drop("inner")
    assert [tuple(row.values()) for row in merged] == [(2, None), (1, "x"), (7, None)]
    assert ds.to_pandas()["n"].tolist() == [2, 1]
    assert ds.skip(1).write_sql("a.db", "t").rows == 1


@pytest.mark.parametrize("kind", [Plain, Model, Struct])
def test_one_object_that_is_changed_and_given_again(kind):
    def counting():
        record = kind(n=0)
        for record.n in range(3):
            yield record

    dfn.load(counting).write("a.jsonl")
    assert [row["n"] for row in dfn.load("a.jsonl")] == [0, 1, 2]


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_table_as_the_other_side(make):
    table, ds = make({"id": [1], "town": ["Ely"]}), dfn.load([{"id": 1}])
    row = {"id": 1, "town": "Ely"}
    assert ds.merge(table, "id").collect() == [row]
    assert ds.concat(table).collect() == [{"id": 1}, row]
    assert ds.zip(table).collect() == [({"id": 1}, row)]


def test_a_path_reaches_into_an_arrow_map():
    ds = dfn.load([{"m": [("a", "1"), ("b", "2")]}, {"m": []}])
    assert ds.select("m.b", missing_ok=True).collect() == [{"m.b": "2"}, {"m.b": None}]
    assert ds.limit(1).drop("m.a").cast({"m.b": int}).collect() == [{"m": [("b", 2)]}]


def test_objects_are_written_as_their_libraries_dump_them():
    class User(pydantic.BaseModel):
        role: Enum("Role", {"ADMIN": "a"})
        password: str = pydantic.Field(exclude=True)

        @pydantic.computed_field
        def n(self) -> int:
            return 2

    dfn.load([User(role="a", password="p"), Struct(n=1, inner=msgspec.UNSET)]).write("a.csv")
    assert dfn.load("a.csv").collect() == [{"role": "a", "n": "2"}, {"role": "", "n": "1"}]
