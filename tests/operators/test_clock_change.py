"""Eight half-hours across the night when London's clocks go back, as keys."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import datafun as dfn

BEGIN = datetime(2024, 10, 26, 23, tzinfo=UTC)
IN_UTC = [{"t": BEGIN + timedelta(minutes=30 * n), "m": n} for n in range(8)]
ROWS = [
    {"t": row["t"].astimezone(ZoneInfo("Europe/London")), "n": row["m"], "one": 1} for row in IN_UTC
]
LONDON = dfn.load(ROWS)
ways = pytest.mark.parametrize("key", ["t", ("one", "t")], ids=["alone", "in a tuple"])
memories = pytest.mark.parametrize("memory", ["1MB", 1], ids=["in memory", "spilled"])


def numbers(ds):
    return [row["n"] for row in ds]


@ways
@memories
def test_each_instant_is_a_key_of_its_own(key, memory):
    assert numbers(LONDON.repeat(2).unique(key, memory=memory)) == [*range(8)]
    assert numbers(LONDON.repeat(2).group_by(key, memory=memory).agg(n="count")) == [2] * 8
    assert LONDON.merge(LONDON, key, memory=memory).count() == 8
    assert list(map(len, LONDON.join(LONDON, key=key).take(1)[0].values())) == [2] * 8


@ways
@memories
def test_they_sort_by_instant(key, memory):
    assert numbers(dfn.load(ROWS[::-1]).sort(key, memory=memory)) == [*range(8)]


@memories
def test_they_match_the_same_instants_in_utc(memory):
    for merged in (
        LONDON.merge(IN_UTC, "t", memory=memory),
        dfn.load(IN_UTC).merge(LONDON, "t", memory=memory),
    ):
        assert [(row["n"], row["m"]) for row in merged] == [(n, n) for n in range(8)]


def test_the_measures_go_by_instant():
    measures = {kind: ("t", kind) for kind in ("min", "max", "nunique")}
    [found] = dfn.load([ROWS[4], ROWS[3], ROWS[5], ROWS[3]]).group_by("one").agg(**measures)
    assert (found["min"], found["max"], found["nunique"]) == (ROWS[3]["t"], ROWS[5]["t"], 3)
    assert (found["min"].fold, found["max"].fold) == (0, 1)


def test_a_date_is_not_left_unmatched_by_a_numpy_day():
    with pytest.raises(dfn.DataError, match="NumPy datetimes"):
        dfn.load([{"k": BEGIN.date()}]).merge([{"k": np.datetime64(BEGIN.date())}], "k").collect()
