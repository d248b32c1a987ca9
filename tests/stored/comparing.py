"""Runs that release 1.1 began, with steps that now refuse their input or give other elements."""

import warnings
from decimal import Decimal

import pyarrow

import datafun as dfn
from tests.stored import stored


def rows(*values):
    return dfn.load([{"k": at % 2, "v": value} for at, value in enumerate(values)])


def batches():
    return pyarrow.table({"n": range(6)}).to_reader(max_chunksize=2)


def numerals():
    return rows("9", "8", "10", "11")


CASES = {
    "sort": lambda: numerals().sort("v"),
    "max": lambda: numerals().group_by("k").agg(most=("v", "max")),
    "pivot": lambda: numerals().group_by("k").pivot("k", "v", "min"),
    "map_groups": lambda: numerals().group_by("k").map_groups(lambda _, all: all, order_by="v"),
    "sum": lambda: rows(*map(Decimal, (0, 10**30, 0, 1))).group_by("k").agg(all=("v", "sum")),
    "merge": lambda: rows("a", "", "").merge(rows("", "a"), on="v"),
    "join": lambda: dfn.load([0]).concat(rows("1").join(rows(1), key="v")),
    "batches": lambda: dfn.load(batches).map(len),
}


def record():
    found = {}
    for name, make in CASES.items():
        with warnings.catch_warnings(action="ignore"), make().open() as run:
            next(run)
            found[name] = run.state_dict(), list(run)
    stored.save("comparing", found)
