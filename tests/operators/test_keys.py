"""Keys that are NaN, and keys that cannot match."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum, StrEnum
from fractions import Fraction
from itertools import permutations
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import datafun as dfn

DAY, MOMENT = date(2024, 1, 1), datetime(2024, 1, 1)
NANS = {
    "float": lambda: float("nan"),
    "float16": lambda: np.float16("nan"),
    "float32": lambda: np.float32("nan"),
    "longdouble": lambda: np.longdouble("nan"),
    "datetime64": lambda: np.datetime64("NaT", "s"),
    "timedelta64": lambda: np.timedelta64("NaT", "s"),
    "NaT": lambda: pd.NaT,
    "NA": lambda: pd.NA,
    "Decimal": lambda: Decimal("NaN"),
    "signalling": lambda: Decimal("sNaN"),
}
each_nan = pytest.mark.parametrize("nan", NANS.values(), ids=NANS)
each_memory = pytest.mark.parametrize("memory", ["1GB", 1], ids=["in memory", "spilled"])


def keyed(*keys):
    return dfn.load([{"k": key} for key in keys])


def extremes(rows, **options):
    return rows.group_by("g", **options).agg(low=("v", "min"), high=("v", "max")).collect()


@each_nan
@each_memory
def test_min_and_max_pass_over_nan(nan, memory):
    orders = list(permutations([nan(), 1.0, 2]))
    rows = dfn.load([{"g": g, "v": v} for g, order in enumerate(orders) for v in order])
    assert extremes(rows, memory=memory) == [{"g": g, "low": 1, "high": 2} for g in range(6)]


def test_min_and_max_pass_over_nan_in_workers():
    values = [*(nan() for nan in NANS.values()), "b", "a"] * 5
    rows = dfn.load(values).map(lambda v: {"g": 0, "v": v}).parallel(2)
    assert extremes(rows) == [{"g": 0, "low": "a", "high": "b"}]


def test_the_min_of_only_nan_is_nan():
    assert np.isnan(extremes(dfn.load([{"g": 0, "v": np.nan}]))[0]["low"])


@each_nan
@each_memory
def test_nans_are_one_key(nan, memory):
    rows = keyed(1, nan(), nan(), float("nan"), (1, nan()), (1, nan()))
    assert rows.unique("k", memory=memory).count() == 3
    assert [g["n"] for g in rows.group_by("k", memory=memory).agg(n="count")] == [1, 3, 2]
    assert rows.group_by(len, memory=memory).agg(n=("k", "nunique")).take(1)[0]["n"] == 3


@each_nan
@each_memory
def test_nan_matches_nothing_in_merge(nan, memory):
    rows = keyed(nan(), "a", ("a", nan()))
    assert rows.merge(rows, "k", memory=memory).collect() == [{"k": "a"}]


@pytest.mark.parametrize("name", ["float", "float32", "datetime64", "NA", "Decimal"])
def test_nans_are_one_key_in_join(name):
    nan = NANS[name]
    [joined] = keyed(nan(), nan()).join(keyed(nan()), key="k")
    assert list(map(len, joined.values())) == [3]


@each_nan
def test_nan_has_no_order(nan):
    with pytest.raises(dfn.DataError, match="no order"):
        keyed((1, nan()), (1, nan())).sort("k").collect()


@each_nan
def test_nan_is_missing_in_describe(nan):
    field = keyed(nan(), 2).describe()["k"]
    assert (field["missing"], field["min"], field["mean"]) == (1, 2, 2)


@pytest.mark.parametrize("name", ["float32", "longdouble", "NA", "signalling"])
def test_split_puts_a_nan_with_the_others(name):
    rows = keyed(NANS[name](), float("nan"))
    parts = rows.split(dict.fromkeys("abcdefghij", 0.1), by="k")
    assert max(part.count() for part in parts.values()) == 2


class Colour(Enum):
    RED = "red"


class Word(StrEnum):
    RED = "red"


class Numeral(str):
    def __eq__(self, other):
        return int(self) == other

    def __hash__(self):
        return hash(int(self))


UNLIKE = {
    "date, text": (DAY, "2024-01-01"),
    "date, datetime": (DAY, MOMENT),
    "date, Timestamp": (DAY, pd.Timestamp(MOMENT)),
    "naive, aware": (MOMENT, MOMENT.replace(tzinfo=UTC)),
    "naive, aware times": (time(1), time(1, tzinfo=UTC)),
    "bytes, text": (b"a", "a"),
    "UUID, text": (UUID(int=1), str(UUID(int=1))),
    "enum, text": (Colour.RED, "red"),
    "tuple, scalar": ((1,), 1),
    "tuple, list": ((1,), [1]),
    "lengths": ((1, 2), (1, 2, 3)),
    "in a tuple": ((1, DAY), (1, "2024-01-01")),
}
ALIKE = {
    "int, Decimal": (1, Decimal(1)),
    "bool, Fraction": (True, Fraction(1)),
    "float, NumPy": (1.0, np.int8(1)),
    "int, NumPy bool": (1, np.True_),
    "Timestamp": (MOMENT, pd.Timestamp(MOMENT)),
    "datetime64": (MOMENT, np.datetime64(MOMENT)),
    "str enum": ("red", Word.RED),
    "own __eq__": (1, Numeral("1")),
    "bytearray": (b"a", bytearray(b"a")),
}


@each_memory
@pytest.mark.parametrize("pair", UNLIKE.values(), ids=UNLIKE)
def test_merge_refuses_kinds_that_cannot_match(pair, memory):
    for left, right in permutations(pair):
        with pytest.raises(dfn.DataError, match="none can match"):
            keyed(None, left).merge(keyed(right, np.nan), "k", memory=memory).collect()


@each_memory
@pytest.mark.parametrize("pair", ALIKE.values(), ids=ALIKE)
def test_merge_matches_kinds_that_can(pair, memory):
    for left, right in permutations(pair):
        assert keyed(left).merge(keyed(right), "k", memory=memory).count() == 1


@each_memory
def test_a_mixed_column_matches_what_it_can(memory):
    for left, right in permutations([keyed("n/a", DAY, b""), keyed(DAY)]):
        assert left.merge(right, "k", memory=memory).collect() == [{"k": DAY}]


def resumed_after_one(dataset):
    with dataset.open() as run:
        next(run)
        state = run.state_dict()
    with dataset.open(state) as run:
        return list(run)


def test_a_resumed_merge_remembers_that_keys_matched():
    assert resumed_after_one(keyed(DAY, "n/a").merge(keyed(DAY), "k", "left")) == [{"k": "n/a"}]


def test_a_resumed_merge_remembers_that_none_could():
    with pytest.raises(dfn.DataError, match="none can match"):
        resumed_after_one(keyed("a", "b").merge(keyed(DAY), "k", "left"))


def test_join_refuses_kinds_that_cannot_match():
    with pytest.raises(dfn.DataError, match="dates on the left, but text"):
        keyed(DAY).join(keyed("2024-01-01"), key="k", type="inner").collect()
    with pytest.raises(dfn.DataError, match=r"text on the left, but numbers.*types="):
        keyed("1", "").join(keyed(1, ""), key="k").collect()
    assert list(keyed("1").cast({"k": int}).join(keyed(1), key="k")) == [{1: [{"k": 1}] * 2}]


@pytest.mark.parametrize("memory", [1, "1GB"])
@pytest.mark.parametrize("on", ["k", ("k", "c")])
def test_a_blank_key_matches_nothing(on, memory):
    left = keyed("", "a", "").assign(c=0, x=1)
    right = keyed("", "", "a").assign(c=0, y=2)
    merged = left.merge(right, on, "outer", validate="1:1", memory=memory)
    assert [(row["k"], row["x"], row["y"]) for row in merged] == [
        *[("", 1, None), ("a", 1, 2), ("", 1, None)],
        *[("", None, 2), ("", None, 2)],
    ]


def test_a_blank_key_has_no_kind_but_zero_is_a_key():
    assert keyed("", 0).merge(keyed(0, ""), "k").collect() == [{"k": 0}]
    with pytest.raises(dfn.DataError, match="none can match"):
        keyed("", "1").merge(keyed(1, ""), "k").collect()


@pytest.mark.parametrize(
    ("values", "total"),
    [
        (np.array([3, 4, 5, 0]) > 0, 3),
        (np.ones(3000, "float16"), 3000),
        (np.array([2**24, 1, 1], "float32"), 2**24 + 2),
        (np.array([200, 200], "uint8"), 400),
        (np.array([[True], [True]]), 2),
    ],
    ids=["bool", "float16", "float32", "uint8", "arrays"],
)
def test_a_sum_is_not_held_in_a_narrow_numpy_type(values, total):
    rows = dfn.load([{"k": 1, "v": value} for value in values])
    [found] = rows.group_by("k").agg(sum=("v", "sum"), mean=("v", "mean"))
    assert (np.float64(found["sum"].item()), found["mean"]) == (total, total / len(values))


@pytest.mark.parametrize("memory", ["1KB", "1GB"])
def test_a_numpy_time_is_one_key_in_every_unit(memory):
    keys = [datetime(2024, 1, 1), *(np.datetime64("2024-01-01", unit) for unit in ("D", "s", "ns"))]
    rows = [{"k": key} for key in keys]
    assert dfn.load(rows).merge(rows * 60, "k", memory=memory).count() == 4 * 4 * 60


def test_a_decimal_and_a_numpy_integer_are_one_key():
    assert dfn.load([Decimal(1), np.int64(1)]).unique().count() == 1


@pytest.mark.parametrize("workers", [0, 2], ids=["serial", "parallel"])
def test_a_sum_of_decimals_keeps_every_digit(workers):
    dfn.load({"n": str(n)} for n in (10**30, 1, 1, 1)).write("in/{part}.csv", rows_per_file=2)
    rows = dfn.load("in/*.csv", types={"n": Decimal})
    rows = rows.parallel(workers) if workers else rows
    assert rows.agg(total=("n", "sum")).collect() == [{"total": Decimal(10**30 + 3)}]


def test_unique_shows_its_key():
    shown = repr(dfn.load([1]).unique(lambda n: n % 2).unique())
    assert shown.endswith("unique(lambda n: n % 2) -> unique()>")


@each_memory
@pytest.mark.parametrize(
    ("key", "measure", "blamed"),
    [
        (lambda r: r["a"], (lambda r: r["q"], "sum"), 'lambda r: r["q"]'),
        (lambda r: r["b"], (lambda r: r["q"], "sum"), 'lambda r: r["b"]'),
        (lambda r: r["a"], ("a", lambda values: values[9]), "lambda values: values[9]"),
    ],
)
def test_an_error_names_the_function_of_the_group_that_raised(memory, key, measure, blamed):
    rows = dfn.load([{"a": n, "b": n, "q": n} for n in range(300)] + [{"a": 0}])
    with pytest.raises(LookupError) as raised:
        rows.group_by(key, memory=memory).agg(s=measure).collect()
    assert f"in step 'group_by' ({blamed})" in raised.value.__notes__[0]


@pytest.mark.parametrize("key", ["k", lambda row: row["k"]], ids=["field", "function"])
def test_new_keys_may_follow_a_long_run_of_one(key):
    late = ["b", [1], float("nan"), None]
    rows = [{"k": "a"}] * 20_000 + [{"k": each} for each in late * 2]
    assert [row["n"] for row in dfn.load(rows).group_by(key).agg(n="count")] == [20_000, 2, 2, 2, 2]
    with pytest.raises(KeyError):
        dfn.load([*rows[:20_000], {}]).group_by(key).agg(n="count").collect()
