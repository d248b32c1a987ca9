"""`flatten`, `explode`, `unpivot`, `cast` and constants."""

from datetime import date, datetime
from decimal import Decimal
from itertools import islice

import numpy
import pandas
import pytest
from hypothesis import given, strategies as st

import datafun as dfn
from tests.helpers import jsonl, put

names = st.sampled_from("abc")
values = st.recursive(
    st.integers(0, 9) | st.lists(st.just({"x": 1}), max_size=1),
    lambda inner: st.dictionaries(names, inner, min_size=1),
)


@given(st.dictionaries(names, values, min_size=1), st.none() | st.integers(0, 3))
def test_flatten_agrees_with_pandas(record, depth):
    expected = pandas.json_normalize(record, sep="_", max_level=depth).to_dict("records")
    assert dfn.load([record, record]).flatten("_", depth).collect() == expected * 2


def test_flatten_keeps_empty_dicts_and_names_any_key():
    records = [{"a": {}, "b": {1: 2}}, {"b": {True: 3}}]
    assert dfn.load(records).flatten().collect() == [{"a": {}, "b.1": 2}, {"b.True": 3}]


@pytest.mark.parametrize(
    "record",
    [{"a.b": 1, "a": {"b": 1}}, {"a": {"b": 1}, "a.b": 2}, {"a": {"b": 1, "c": 0}, "a.b": {}}],
)
def test_two_values_for_one_name_raise_though_neither_is_used(record):
    with pytest.raises(dfn.DataError, match=r"field 'a\.b'.*sep="):
        dfn.load(put("a.jsonl", jsonl([record]))).flatten().count()


def test_explode():
    lists = [[1, None], [], None, (3,), numpy.array([4])]
    ds = dfn.load([{"v": v, "at": at} for at, v in enumerate(lists)])
    pairs = [(1, 0), (None, 0), (None, 1), (None, 2), (3, 3), (4, 4)]
    assert [tuple(row.values()) for row in ds.explode("v", keep_empty=True)] == pairs
    assert [tuple(row.values()) for row in ds.explode("v")] == pairs[:2] + pairs[4:]


@pytest.mark.parametrize("value", ["ab", {"a": 1}, 5])
def test_only_a_list_explodes(value):
    with pytest.raises(dfn.DataError, match="no list"):
        dfn.load([{"v": value}]).explode("v").collect()


@pytest.mark.parametrize(
    "expand",
    [lambda ds: ds.explode("v"), lambda ds: ds.unpivot(["a", "b"])],
    ids=["list", "fields"],
)
def test_records_stay_whole_when_only_some_fields_are_decoded(expand):
    records = [{"a": n, "v": [1, 2, 3], "b": 0, "id": n, "z": "kept"} for n in range(60)]
    file = put("a.jsonl", jsonl(records))
    ds, plain = (expand(dfn.load(each)).filter(lambda r: r["id"] > 57) for each in (file, records))
    expected = plain.collect()
    assert [list(row.items()) for row in ds] == [list(row.items()) for row in expected]
    with ds.open() as run:
        first, state = list(islice(run, 1)), run.state_dict()
    assert first + list(ds.open(state)) == expected
    failures = []
    ds.map(lambda r: 1 / 0, on_error=failures.append).count()
    assert [failure.element for failure in failures] == expected


def test_unpivot_overwrites_nothing():
    ds = dfn.load([{"name": "Ann", "q1": 1}])
    with pytest.raises(dfn.DataError, match=r"'name' already.*name_to="):
        ds.unpivot(["q1"]).collect()
    assert ds.unpivot("q1", "q", "n").collect() == [{"name": "Ann", "q": "q1", "n": 1}]


def test_cast_is_the_types_of_csv():
    file = put("a.csv", "n;day;ok\n1.234,5;02/01/2024;yes\nNA;;n\n")
    types = {"n": Decimal, "day": date, "ok": bool}
    options = {"decimal": ",", "thousands": ".", "date_format": "%d/%m/%Y", "null_values": ["NA"]}
    expected = [
        {"n": Decimal("1234.5"), "day": date(2024, 1, 2), "ok": True},
        {"n": None, "day": None, "ok": False},
    ]
    assert dfn.load(file).cast(types, **options).collect() == expected
    assert dfn.load(file, types=types, **options).collect() == expected


@pytest.mark.parametrize(
    ("value", "kind", "made"),
    [
        (3.0, int, 3),
        (3, float, 3.0),
        (0.1, Decimal, Decimal("0.1")),
        (Decimal("0.1"), float, 0.1),
        (Decimal("2.00"), int, 2),
        (1, bool, True),
        (7, str, "7"),
        (date(2024, 1, 2), str, "2024-01-02"),
        (date(2024, 1, 2), datetime, datetime(2024, 1, 2)),
        (datetime(2024, 1, 2), date, date(2024, 1, 2)),
        (numpy.int8(3), int, 3),
        (numpy.datetime64("2024-01-02", "ns"), date, date(2024, 1, 2)),
        (None, int, None),
        (pandas.NA, int, None),
        (2.6, round, 3),
    ],
)
def test_cast_from_other_values(value, kind, made):
    [row] = dfn.load([{"a": {"v": value}}]).cast({"a.v": kind})
    assert repr(row) == repr({"a": {"v": made}})


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (2.5, int),
        (2**53 + 1, float),
        (10**400, float),
        (Decimal("0.12345678901234567890"), float),
        (2, bool),
        (float("nan"), int),
        (float("inf"), int),
        (datetime(2024, 1, 2, 3), date),
        (20240102, date),
        ([1], str),
        ("x", int),
    ],
    ids=lambda each: type(each).__name__,
)
def test_cast_loses_nothing(value, kind):
    with pytest.raises(dfn.DataError, match=r"field 'v' holds .* does not convert"):
        dfn.load([{"v": value}]).cast({"v": kind}).collect()


def test_the_options_of_cast_apply_to_numbers():
    ds = dfn.load([{"day": 20240102, "n": -999}])
    cast = ds.cast({"day": date, "n": float}, date_format="%Y%m%d", null_values=["-999"])
    assert cast.collect() == [{"day": date(2024, 1, 2), "n": None}]


def test_a_bad_value_costs_its_record():
    file, failures = put("a.jsonl", jsonl([{"v": "1", "z": 0}, {"v": "x", "z": 0}])), []
    assert dfn.load(file).cast({"v": int}, on_error=failures.append).count() == 1
    assert [(each.element, each.line) for each in failures] == [({"v": "x", "z": 0}, 2)]


def test_each_record_gets_its_own_constant():
    first, second = dfn.load([{}, {}]).assign(source="api", tags=[])
    first["tags"].append(1)
    assert second == {"source": "api", "tags": []}


@pytest.mark.parametrize("value", [1122024, 1122024.0, numpy.int32(1122024)], ids=repr)
def test_a_date_as_a_number_has_lost_its_leading_zero(value):
    ds = dfn.load([{"d": value}, {"d": float("nan")}]).cast({"d": date}, date_format="%d%m%Y")
    assert ds.collect() == [{"d": date(2024, 12, 1)}, {"d": None}]


def test_resuming_with_another_constant_is_refused():
    with dfn.load([{}]).assign(day="mon").open() as run:
        state = run.state_dict()
    with pytest.raises(dfn.CheckpointError, match=r"another day.*anyway"):
        list(dfn.load([{}]).assign(day="tue").open(state))
