"""An odd value among many plain ones is written as it is when it stands alone."""

import warnings
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest

import datafun as dfn


@dataclass
class Money:
    cents: int

    def __radd__(self, other):
        raise RuntimeError("Only money can be added to money")


ODD_VALUES = [
    *(float("nan"), float("inf"), -float("inf"), 10**400, None, "null", 1.5, True, b"bytes"),
    *((1, 2), {3}, [float("nan")], {1: "a"}, Decimal("1.10"), Decimal("sNaN"), UUID(int=1)),
    *(date(2024, 5, 1), datetime(2024, 5, 1, tzinfo=UTC), timedelta(1), Money(1), "\ud800"),
    *(Enum("Kind", "a").a, IntEnum("Kind", "a").a, StrEnum("Kind", "a").a, np.float64("nan")),
]


def last_line(records):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dfn.load(records).write("a.jsonl")
        except dfn.DataError as error:
            return str(error).rpartition(": ")[2]
    return Path("a.jsonl").read_bytes().splitlines()[-1], [str(each.message) for each in caught]


@pytest.mark.parametrize("usual", ["text", 1, 0.5, None], ids=str)
def test_an_odd_value(usual):
    for odd in ODD_VALUES:
        record = {"id": 1, "value": odd}
        assert last_line([{"id": 1, "value": usual}] * 500 + [record]) == last_line([record])


@pytest.mark.parametrize(
    "record",
    [{1: 1, "b": 2}, {"a": 1}, {"b": (1,), "a": 1, "c": float("nan")}, {}, (1, 2)],
    ids=str,
)
def test_an_odd_record(record):
    assert last_line([{"a": 1, "b": 2}] * 500 + [record]) == last_line([record])
