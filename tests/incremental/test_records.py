"""Which records are new, and what `since` is."""

import json
import os
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random

import numpy as np
import pandas as pd
import pytest

import datafun as dfn
from tests.helpers import jsonl, message, put

HOUR = timedelta(hours=1)


def run(rows, **options):
    with dfn.Incremental("a.state", **{"by": "at", **options}) as new:
        return dfn.load(rows).pipe(new).collect()


def at(*values):
    return [{"at": value} for value in values]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("seed", range(12))
def test_each_record_once_over_any_series_of_runs(seed, key):
    chance = Random(seed)
    lag = chance.choice([0, 1, 5])
    table, delivered, highest = [], [], 10

    def spelled(second):
        hours = chance.randrange(3)
        return f"2024-05-01T0{hours}:{second // 60:02}:{second % 60:02}+0{hours}:00"

    for _ in range(12):
        for _ in range(chance.randrange(5)):
            row = len(table), max(highest + chance.randint(-lag, 3), 0)
            table += [row] * (1 if key else chance.randint(1, 2))
        if not key and table and table[-1][1] >= highest - lag:
            table.append(table[-1])
        chance.shuffle(shuffled := table[:])
        with dfn.Incremental("a.state", by="at", key=key, lag=lag) as new:
            rows = [{"id": number, "at": spelled(second)} for number, second in shuffled]
            if new.since and chance.random() < 0.5:
                since = datetime.fromisoformat(new.since)
                rows = [row for row in rows if datetime.fromisoformat(row["at"]) >= since]
            piped = dfn.load(rows).pipe(new)
            if chance.random() < 0.3:
                piped.sort("id").limit(1).collect()
                continue
            delivered += [row["id"] for row in piped]
        highest = max([second for _, second in table], default=highest)
        assert Counter(delivered) == Counter(number for number, _ in table)


@pytest.mark.parametrize(
    ("value", "lag", "since"),
    [
        ("2024-05-01T00:30:00Z", HOUR, "2024-04-30T23:30:00Z"),
        ("2024-05-01 00:30", 1, "2024-05-01 00:29"),
        ("2024-05-01T00:30:00.123456789+0530", 0.5, "2024-05-01T00:29:59.623456789+0530"),
        ("2024-05-01 00:30:00 UTC", 60, "2024-05-01 00:29:00 UTC"),
        ("2024-05-01", HOUR, "2024-04-30"),
        (date(2024, 5, 1), HOUR, date(2024, 4, 30)),
        (datetime(2024, 5, 1, 3), HOUR, datetime(2024, 5, 1, 2)),
        (datetime(2024, 5, 1, 3, tzinfo=UTC), None, datetime(2024, 5, 1, 3, tzinfo=UTC)),
        (2**70 + 1, 1, 2**70),
        (np.int64(5), 0.5, 4),
        (np.float64(0.3), 0.1, 0.2),
        (Decimal("1." + "1" * 40), 1, Decimal("0." + "1" * 40)),
        ("10", 1, "9"),
        ("0010", 1, "0009"),
        ("01HX5", None, "01HX5"),
    ],
    ids=str,
)
def test_since_has_the_form_of_the_value(value, lag, since):
    assert run(at(value), lag=lag) == at(value)
    found = dfn.Incremental("a.state", by="at", lag=lag).since
    assert (found, type(found)) == (since, type(since))
    assert run(at(value), lag=lag) == []


@pytest.mark.parametrize(
    ("lower", "higher"),
    [
        ("2024-05-01T12:00:00+05:00", "2024-05-01T08:00:00Z"),
        ("2024-05-01T08:00:00.1234567Z", "2024-05-01T08:00:00.1234568Z"),
        ("2024-05-01T08:00:00.0000000001", "2024-05-01T08:00:00.0000000002"),
        (pd.Timestamp("2024-05-01 08:00:00.000000001"), pd.Timestamp(1714550400000000002)),
        (np.datetime64("2024-05-01T08"), np.datetime64("2024-05-01T08:00:00.000000001")),
        ("2024-05-01T09:00:00+02:00", datetime(2024, 5, 1, 8)),
        (date(2024, 5, 1), "2024-05-01T00:00:01Z"),
        ("9", "10"),
        (9.5, "10"),
    ],
    ids=str,
)
def test_order(lower, higher):
    run(at(lower))
    assert run(at(higher, lower)) == at(higher)
    assert run(at(higher, lower)) == []


def test_start_is_the_lowest_of_the_first_run():
    rows = at("2023-12-31T23:00:00Z", "2024-01-01T00:00:00Z")
    assert run(rows, start="2024-01-01") == rows[1:]
    assert run(rows, start="2024-01-01") == []


def test_an_empty_run_leaves_since_at_start():
    run([], start=3)
    assert dfn.Incremental("a.state", by="at", start=3).since == 3


@pytest.mark.parametrize(
    ("key", "change", "is_new"),
    [("id", {"at": 6}, True), ("id", {"v": 2}, False), (None, {"v": 2}, True)],
    ids=["key and by", "key and content", "content"],
)
def test_a_changed_record(key, change, is_new):
    row = {"id": 1, "at": 5, "v": 1}
    run([row], key=key, lag=3)
    assert run([row | change], key=key, lag=3) == [row | change] * is_new


def test_a_larger_lag_warns_and_doubles_nothing():
    run(at(1, 5, 9))
    with pytest.warns(dfn.DatafunWarning, match="lag has grown"):
        assert run(at(1, 5, 9, 12), lag=10) == at(12)
    assert run(at(1, 5, 9, 10, 12), lag=10) == at(10)


def test_a_smaller_lag_doubles_nothing():
    run(at(1, 5, 9), lag=10)
    assert run(at(1, 5, 9, 12), lag=1) == at(12)
    assert run(at(1, 5, 9, 11, 12), lag=1) == at(11)


@pytest.mark.parametrize("options", [{"by": "id"}, {"key": "id"}, {"by": None}], ids=str)
def test_another_by_or_key_is_refused(options):
    run(at(1))
    with pytest.raises(dfn.CheckpointError, match="was written with"):
        run([], **options)


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([{"id": 1}], {}, "no field 'at'"),
        (at(None), {}, "by is None"),
        (at(""), {}, "by is ''"),
        (at(float("nan")), {}, "by is nan"),
        (at(True), {}, "must be a time"),
        (at("2024-13-01"), {}, "is not a time"),
        (at("05/01/2024"), {}, "not an ISO 8601 time"),
        (at("2024-05-01 01:00 PM"), {}, "not an ISO 8601 time"),
        (at("Wed, 01 May 2024 10:00:00 GMT"), {}, "not an ISO 8601 time"),
        (at("a9", "a10"), {}, "another length"),
        (at(1, "2024-05-01"), {}, "have no order"),
        (at(1), {"start": "2024-05-01"}, "have no order"),
        (at(1), {"lag": HOUR}, "lag as a number"),
        ([{"at": 1, "id": None}], {"key": "id"}, "key is None"),
    ],
    ids=str,
)
def test_a_record_that_cannot_be_placed_raises(rows, options, words):
    with pytest.raises(dfn.DatafunError) as raised:
        run(dfn.load(put("a.jsonl", jsonl(rows))), **options)
    assert words in message(raised)
    assert not os.path.exists("a.state")


@pytest.mark.parametrize(
    "options",
    [{"key": "id"}, {"by": ("a", "b")}, {"by": "a", "lag": -1}, {"by": "a", "start": []}],
    ids=str,
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=[*options][-1]):
        dfn.Incremental("a.state", **options)


@pytest.mark.parametrize("key", [None, "id"])
def test_narrowing_keeps_what_tells_records_apart(key):
    rows = [{"id": n, "at": 1, "v": n, "w": 0} for n in range(3)]
    run(rows[:2], key=key)
    with dfn.Incremental("a.state", by="at", key=key) as new:
        piped = dfn.load(put("a.jsonl", jsonl(rows))).pipe(new)
        assert piped.count() == 1
        assert piped.select("w").collect() == [{"w": 0}]
        assert piped.collect() == rows[2:]
    assert run(rows, key=key) == []


def test_only_the_records_within_lag_are_stored():
    run(at(*range(3000)), lag=2)
    with open("a.state") as file:
        assert list(json.load(file)["records"]["seen"]) == ["2997", "2998", "2999"]


def test_a_record_is_the_same_after_its_source_has_widened():
    def night(rows):
        dfn.load(rows).write("source.parquet")
        with dfn.Incremental("widened.state", by="t") as new:
            return [row["id"] for row in dfn.load("source.parquet").pipe(new)]

    first = {"t": 1, "id": 1, "v": 1}
    assert night([first]) == [1]
    assert night([first, {"t": 1, "id": 2, "v": 1.5, "late": "x"}]) == [2]


@pytest.mark.parametrize("form", [datetime.isoformat, datetime.date, lambda time: time])
def test_a_time_in_the_future_raises_and_moves_no_state(form):
    now = datetime.now(UTC)
    mistyped, today = at(form(now + timedelta(days=3650)), form(now))
    with pytest.raises(dfn.DataError, match="later runs would drop all records before it"):
        run([today, mistyped])
    assert run([today]) == [today]


def test_so_does_a_state_that_holds_one(monkeypatch):
    now = datetime.now(UTC)
    with monkeypatch.context() as patch:
        patch.setattr("datafun.incremental.new_records.is_in_future", lambda value: False)
        run(at(now + timedelta(days=3650)))
    with pytest.raises(dfn.DataError, match=r"dropped as old.*delete the state file"):
        run(at(now))


def test_real_times_to_come_can_be_given_as_numbers():
    rows = at(datetime.now(UTC) + timedelta(days=3650))
    for expected in rows, []:
        with dfn.Incremental("due.state", by=lambda row: row["at"].timestamp()) as new:
            assert dfn.load(rows).pipe(new).collect() == expected


def test_a_local_time_east_of_utc_is_not_in_the_future():
    rows = at((datetime.now(UTC) + 14 * HOUR).replace(tzinfo=None))
    assert run(rows) == rows
