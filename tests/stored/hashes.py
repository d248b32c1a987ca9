"""The values whose hashes the releases worked out: in a job's store, and in `split`."""

from array import array
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from operator import itemgetter
from uuid import UUID

import numpy

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.stored import objects, stored

Pair = namedtuple("Pair", "a b")


@dataclass
class Point:
    x: int
    y: list


class Colour(Enum):
    RED = 1


PLAIN = [None, True, 0, -1, 2**63, 1.0, 0.1, "", "é😀", [], {}, {"b": [1, {"c": None}], "a": 2.5}]
NOT_PLAIN = [
    2**70,
    "\ud800",
    b"\x00a",
    (1, "a"),
    {3, 1, "a"},
    frozenset({1}),
    {1: "a", (2, 3): "b"},
    OrderedDict(b=1, a=2),
    Pair(1, 2),
    date(2024, 2, 29),
    datetime(2024, 2, 29, 1, 2, 3, tzinfo=UTC),
    Decimal("1.50"),
    Point(1, [2]),
    Colour.RED,
    Point,
    numpy.arange(3),
    numpy.float32(0.5),
    dfn.Outcome("odd", 1),
    dfn.Stream(1),
    dfn.Failure(dfn.DatafunError("said"), 1, "map", "a.txt", 2),
]
#: Each has gained options since.
CONFIGURED = [
    dfn.CONFIGS["text"]("a", strip=True),  # which was the default
    *(dfn.CONFIGS[id]("a") for id in ["csv", "json", "jsonl", "parquet", "gcs-csv"]),
    dfn.CSVDatasetConfig("a", types={"n": int}),
    dfn.ELKDatasetConfig(index="a"),
    dfn.load("a.jsonl"),
    NextUrl("next"),
]
KEYS = [
    "a",
    'é"😀',
    "long" * 60,
    -3,
    2**70,
    True,
    2.0,
    0.1,
    float("inf"),
    Decimal("2.50"),
    (1, "a", None),
    [[1], []],
    {"b": 1, "a": {2: 3}},
    frozenset({10, 9, "a"}),
    date(2024, 2, 29),
    time(1, 2, 3),
    datetime(2024, 2, 29, 1, 2, 3, 4),
    datetime(2024, 2, 29, 1, tzinfo=timezone(timedelta(hours=2))),
    b"\x00\xff",
    UUID(int=7),
    numpy.int64(12),
]


def numbered(values):
    return [{"id": at, "value": value} for at, value in enumerate(values)]


#: The name of each job, its key and its items. A batch of plain items is hashed another way.
JOBS = {
    "Plain": ("id", numbered(PLAIN)),
    "Mixed": ("id", numbered(PLAIN + NOT_PLAIN)),
    "Configured": ("id", numbered(CONFIGURED)),
    "Keyed": ("id", [{"id": key} for key in KEYS]),
    "KeyedByFields": (("id", "value"), numbered("abc")),
    "KeyedByFunction": (itemgetter(0), list(enumerate("abc"))),
}


def _later_items():
    return {
        "Configs": [make() for name, make in objects.CASES_1_1.items() if "config" in name.lower()],
        "Paginators": [
            LinkHeader(carry=["key"]),
            NextUrl("next", has_more="more", carry=["key"]),
            Cursor("next", "at", total="total"),
            Page("p", 0, "pages"),
            Offset("at", 1),
        ],
        "Arrays": [
            numpy.arange(6, dtype="int8").reshape(2, 3),
            numpy.arange(6, dtype="float32").reshape(2, 3).T,
            numpy.array(["a", "bc"]),
            numpy.zeros((0, 2)),
            array("h", [1, 2]),
        ],
        "Sources": [
            dfn.load("a.csv", types={"n": int}, skip_footer=1),
            dfn.load("a.xlsx", sheet=1),
            dfn.load("gs://data/a.parquet", columns=["n"]),
            dfn.load("sql", url="a.db", query="select 1"),
            dfn.load("rest", "http://127.0.0.1:9", paginate=Page()),
        ],
        "Chains": [
            dfn.load([1, 2]),
            dfn.load("a.jsonl").map(abs),
            dfn.load("a.jsonl").select("n").sort("n").limit(3),
        ],
    }


def jobs_of(release):
    later = {} if release == "1.0" else _later_items()
    return JOBS | {name: ("id", numbered(values)) for name, values in later.items()}


HUNDREDTHS = {f"p{n}": 0.01 for n in range(100)}
UNEVEN = {"train": 0.7, "test": 0.2, "dev": 0.1}
SPLITS = {
    "whole elements": lambda: dfn.load(numbered(KEYS)).split(HUNDREDTHS),
    "a field": lambda: dfn.load(numbered(KEYS)).split(HUNDREDTHS, by="value"),
    "fields": lambda: dfn.load(numbered(KEYS)).split(HUNDREDTHS, by=("id", "value")),
    "a seed": lambda: dfn.load(numbered(range(60))).split(UNEVEN, itemgetter("id"), seed=5),
    "a second split": lambda: SPLITS["a seed"]()["train"].split(UNEVEN, "id", seed=5),
}


def run_job(name, store, release):
    def process(self, item):
        yield from ()

    key, items = jobs_of(release)[name]
    job = type(name, (dfn.Job,), {"key": key, "version": 2, "process": process})
    return job(store).run(items)


def parts(name):
    """The ids in each part that is not empty."""
    ids = {part: [row["id"] for row in ds] for part, ds in SPLITS[name]().items()}
    return {part: found for part, found in ids.items() if found}


def record():
    release = stored.recording()
    for name, (_, items) in jobs_of(release).items():
        assert run_job(name, "runs.db", release).processed == len(items), name
    stored.keep("runs.db", "hashes.db")
    stored.save("splits", {name: parts(name) for name in SPLITS})
