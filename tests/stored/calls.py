"""Each method and source of release 1.1, with its defaults and with every option changed.

The cases are frozen, and are made as those in `chains` are. Release 1.1 stored a pickle of each,
its checkpoints, and the name of its cache on disk.
"""

# ruff: noqa: E501

from concurrent.futures import Executor, Future
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from operator import add, itemgetter, neg
from pathlib import Path

import datafun as dfn
from datafun import Stream
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.stored import chains
from tests.stored.chains import HALVES, RIGHT, N, four, numbers, picky, rest, rows, spoiled
from tests.stored.inputs import NUMBERS


class Inline(Executor):
    """An executor that can be pickled."""

    def submit(self, f, /, *arguments, **options):
        future = Future()
        try:
            future.set_result(f(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


@dataclass
class Times(dfn.DatasetNode):
    by: int
    unit: str = "m"

    def compute(self, stream, state):
        return Stream(stream.data * self.by)


class Adder:
    def __init__(self, first, second=0):
        self.amount = first + second

    def __call__(self, n):
        return n + self.amount


@dataclass
class CountedConfig(dfn.Config):
    stop: int = 3


class Counted(dfn.DatasetSource):
    config_class = CountedConfig

    def _generate_examples(self):
        yield from range(self.config.stop)


class Indexed:
    def __len__(self):
        return len(NUMBERS)

    def __getitem__(self, at):
        return NUMBERS[at]


def generate():
    yield from NUMBERS


def nested():
    return dfn.load([{"k": n % 3, "n": n, "in": {"list": [str(n)] * (n % 3), "deep": {"x": n}}} for n in NUMBERS])  # fmt: skip


def gaps():
    return dfn.load([{"n": n or None, "m": at % 2} for at, n in enumerate(NUMBERS)])


def texts():
    return dfn.load([{"price": f"1.{n:03},5", "day": f"0{n % 9 + 1}/02/2024" if n else "-"} for n in NUMBERS])  # fmt: skip


def tokens():
    return dfn.load([[n] * (n % 4) for n in NUMBERS])


def array():
    import numpy

    return numpy.arange(12)


def is_transient(error):
    return isinstance(error, OSError)


def is_first(folders):
    return folders["k"] in (1, "1")


def picky_batch(batch):
    return [picky(n) for n in batch]


def jitter(n, rng):
    return picky(n) + int(rng.integers(1000))


def same(value):
    return value


def group_size(key, records):
    yield key, records.count()


def group_rows(key, records):
    return records


def tail(ds, n, *, by):
    return ds.skip(n) * by


def sign(request):
    return request


def read_text(path):
    return Path(path).read_text()


def called(g):
    """The options of a method that calls a function, but for where it runs."""
    return {"name": "mine", "on_error": g.hear, "retries": 1, "retry_on": is_transient, "timeout": 600, "rate": 1e6, "workers": 2}  # fmt: skip


def listed(g, extension):
    """The options of every file source."""
    return {"name": "mine", "missing_ok": True, "on_error": g.hear, "allowed_extensions": [extension], "include_path": "file", "hive": True, "where": is_first, "types": {"k": int}}  # fmt: skip


def local(g, id, extension, **options):
    options = listed(g, extension) | {"storage_options": {"auto_mkdir": True}} | options
    return dfn.load(id, ["local://kinds", "local://none"], **options)


def remote(g, id, extension, **options):
    return dfn.load(f"gcs-{id}", "gs://data/kinds", **listed(g, extension) | BUCKET | options)


def search(g, **options):
    hits = dfn.load("elk", host=g.search_url, index=[chains.INDEX], **options)
    return hits.map(itemgetter("_source"))


BUCKET = {"download_path": "copies", "project": "p", "anonymous": True, "user_project": "u", "cache": False, "timeout": 7, "retries": 1}  # fmt: skip
TEXT = {"encoding": "cp1252", "max_record_bytes": 9999}
CELLS = {"types": {"k": int, "price": Decimal, "day": date}, "decimal": ",", "thousands": ".", "date_format": "%d/%m/%Y", "null_values": ["-"], "header": ["n", "price", "day"], "columns": ["day", "price"], "skip_rows": 1, "clean": False, "skip_footer": 1}  # fmt: skip
#: For each format, its extension and its own options.
FORMATS = {
    "text": ("txt", TEXT | {"strip": False}),
    "csv": ("csv", TEXT | CELLS | {"delimiter": ";", "quotechar": "'", "escapechar": "\\"}),
    "json": ("json", TEXT | {"columns": ["n"], "items": "rows", "multiple": True}),
    "jsonl": ("jsonl", TEXT | {"columns": ["n"]}),
    "parquet": ("parquet", {"columns": ["n"]}),
    "arrow": ("arrow", {"columns": ["n"]}),
    "avro": ("avro", {"columns": ["n"]}),
    "xlsx": ("xlsx", CELLS | {"sheet": 0, "max_sheet_bytes": 999_999}),
    "tar": ("tar", {"max_record_bytes": 9999}),
}
MEASURES = chains.MEASURES | {kind: ("m", kind) for kind in ("median", "std", "p95")}
MEASURES |= {"rows": "count", "own": (N, sorted)}
#: For each method that calls a function, one that fails for some elements.
CALLERS = {"map": picky, "filter": picky, "flat_map": chains.slow_twice, "map_batches": picky_batch, "random_map": jitter}  # fmt: skip
KEYS = {"a field": "n", "a path": "in.deep.x", "fields": ("k", "n"), "fields and a path": ("k", "in.deep.x"), "a function": N}  # fmt: skip

# fmt: off
SOURCES = {
    "arrow file": lambda g: dfn.load("a.arrow"),
    "avro": lambda g: dfn.load("a.avro"),
    "xlsx": lambda g: dfn.load("a.xlsx"),
    "tar": lambda g: dfn.load("a.tar"),
    "zip archive": lambda g: dfn.load("jsonl", path="a.zip", on_error=g.hear),
    "member of an archive": lambda g: dfn.load("zip://1.jsonl::a.zip", on_error=g.hear),
    "files": lambda g: dfn.load("files", path="four/*.jsonl"),
    "files, every option": lambda g: dfn.load("files", ["local://four", "local://none"], missing_ok=True, on_error=g.hear, storage_options={"auto_mkdir": True}, allowed_extensions=["csv"]),
    **{f"{id}, every option": lambda g, id=id, own=own: local(g, id, own[0], **own[1]) for id, own in FORMATS.items()},
    "inferred csv": lambda g: dfn.load("a.csv", types="infer", skip_footer=1),
    "csv of every type": lambda g: dfn.load("types.csv", types={"a": int, "b": float, "c": Decimal, "d": bool, "e": date, "f": datetime, "g": str, "h": len}),
    "csv, header in doubt": lambda g: dfn.load("doubt.csv"),
    "several JSON values": lambda g: dfn.load("json", "a.jsonl.gz", multiple=True),
    "lake": lambda g: dfn.load("lake"),
    "lake, folders picked": lambda g: dfn.load("lake", where=is_first),
    "lake without folders": lambda g: dfn.load("lake", hive=False),
    "range of paths": lambda g: dfn.load("four/{1..2}.jsonl"),
    "a Path": lambda g: dfn.load(Path("a.jsonl")),
    "a config": lambda g: dfn.load("csv", config=dfn.CSVDatasetConfig("a.csv", columns=["m"])),
    "a source's class": lambda g: dfn.JSONLinesDataset(dfn.JSONLinesDatasetConfig("a.jsonl", columns=["m"]), name="mine"),
    "custom with a config": lambda g: Counted(CountedConfig(stop=5)),
    "IterableDataset": lambda g: dfn.IterableDataset(NUMBERS),
    "named list": lambda g: dfn.load(NUMBERS, name="mine"),
    "keys of a dict": lambda g: dfn.load(list({"a": 1, "b": 2})),
    "named generator function": lambda g: dfn.load(generate),
    "indexed object": lambda g: dfn.load(Indexed()),
    "numpy": lambda g: dfn.load(array()).map(int),
    "sql with a list": lambda g: dfn.load("sql", url="a.db", query="select * from t where n in :some order by m", params={"some": [3, 7]}, name="mine"),
    "dead letters of a step": lambda g: dfn.DeadLetters("dead.jsonl").elements("map"),
}

METHODS = {
    "agg": lambda g: rows().agg(rows="count"),
    "agg, every measure": lambda g: rows().agg(**MEASURES),
    "agg of a path": lambda g: nested().agg(x=("in.deep.x", "sum")),
    "aggregate, defaults": lambda g: numbers().aggregate(int, add),
    "aggregate, every option": lambda g: numbers().aggregate(int, add, str, "mine", combine=add),
    "assign a function": lambda g: rows().assign(k=N),
    "assign constants": lambda g: rows().assign(k={"a": 1}, name="x", j=len),
    "batch, every option": lambda g: numbers().batch(3, True, "mine", max_weight=15, weight=int, timeout=600),
    "batch by weight": lambda g: tokens().batch(3, max_weight=4),
    "batch by time": lambda g: numbers().batch(5, timeout=600),
    "named cache": lambda g: numbers().cache("mine"),
    "disk cache": lambda g: numbers().cache(path="kept"),
    "disk cache, every option": lambda g: dfn.load(generate).cache("mine", path="kept", version="one"),
    "divided disk cache": lambda g: dfn.load(range(20)).cache(path="kept").shuffle(3).shard(2, 1),
    "cache, read ahead": lambda g: spoiled(g).cache().map(abs, workers=2).repeat(2),
    "cast": lambda g: rows().cast({"n": str}),
    "cast, every option": lambda g: texts().concat([{"price": "x"}]).cast({"price": Decimal, "day": date, "none": int}, "mine", decimal=",", thousands=".", date_format="%d/%m/%Y", null_values=["-"], missing_ok=True, on_error=g.hear),
    "cast with a format for each": lambda g: texts().cast({"day": datetime}, date_format={"day": "%d/%m/%Y"}, null_values={"-"}),
    "cast to every type": lambda g: dfn.load("types.csv").cast({"a": int, "b": float, "c": Decimal, "d": bool, "e": date, "f": datetime, "g": str, "h": len}),
    "cast a path": lambda g: nested().cast({"in.deep.x": float}),
    "clone": lambda g: numbers().map(abs).clone(),
    "named concat": lambda g: numbers().concat(four(), name="mine"),
    "drop": lambda g: rows().drop("n"),
    "drop, every option": lambda g: nested().drop("in.deep", "none", name="mine", missing_ok=True),
    "enumerate, defaults": lambda g: numbers().enumerate(),
    "enumerate, every option": lambda g: numbers().enumerate(5, "mine"),
    "explode": lambda g: tokens().map(lambda list: {"list": list}).explode("list"),
    "explode, every option": lambda g: nested().explode("in.list", True, "mine"),
    **{f"{method}, every option": lambda g, method=method, f=f: getattr(numbers(), method)(f, using="threads", **called(g)) for method, f in CALLERS.items()},
    **{f"{method} on an executor": lambda g, method=method, f=f: getattr(numbers(), method)(f, executor=Inline(), workers=2, on_error="skip") for method, f in CALLERS.items()},
    "flat_map, defaults": lambda g: tokens().flat_map(),
    "flatten": lambda g: nested().flatten(),
    "flatten, every option": lambda g: nested().flatten("_", 1, "mine"),
    **{f"group_by {name}": lambda g, key=key: nested().group_by(key).agg(rows="count") for name, key in KEYS.items() if name != "fields"},
    "group_by, every option": lambda g: rows().group_by("n", "mine", memory=500).agg(**MEASURES),
    "groups aggregated": lambda g: numbers().group_by(bool).aggregate(int, add),
    "groups aggregated, every option": lambda g: numbers().group_by(bool, "groups").aggregate(int, add, str, "mine", combine=add),
    "map_groups": lambda g: nested().group_by("k").map_groups(group_size),
    "map_groups, every option": lambda g: nested().group_by("k", "groups", memory=900).map_groups(group_rows, "n", "mine"),
    "map_groups by fields": lambda g: nested().group_by(("k", "n")).map_groups(group_rows, ("n", "k")),
    "map_groups by functions": lambda g: rows().group_by(len).map_groups(group_rows, N),
    "pivot": lambda g: rows().assign(k=1).group_by("k").pivot("n", "m"),
    "pivot, every option": lambda g: nested().group_by("k", memory=900).pivot(N, "in.deep.x", "list", "mine"),
    "pivot by a function": lambda g: nested().group_by("k").pivot("n", N, len),
    "interleave, every option": lambda g: numbers().interleave(range(5), four(), weights=[3, 1, 2], seed=7, name="mine", stop="first"),
    "interleave to the first end": lambda g: numbers().interleave([1, 2], stop="first"),
    "join, defaults": lambda g: rows().join(RIGHT, key="n"),
    "join, every option": lambda g: rows().join(dfn.load(RIGHT), N, "n", type="left", name="mine"),
    "join on fields": lambda g: rows().join(RIGHT, key=("n", "m")),
    "named limit": lambda g: numbers().limit(4, "mine"),
    "map_batches": lambda g: numbers().map_batches(same),
    **{f"map_batches of {format}": lambda g, format=format: rows().map_batches(same, 5, format=format) for format in ("rows", "columns", "numpy", "arrow", "pandas")},
    "map_batches of a Parquet file": lambda g: dfn.load("a.parquet").map_batches(itemgetter("n"), 5, format="arrow"),
    "map that retries one error": lambda g: numbers().map(picky, retries=1, retry_on=OSError, on_error="skip"),
    "map with a timeout": lambda g: numbers().map(abs, timeout=600),
    "per_worker": lambda g: numbers().map(dfn.per_worker(Adder, 1, second=2)),
    "per_worker on threads": lambda g: numbers().map(dfn.per_worker(partial, max, 4), workers=2),
    "merge, defaults": lambda g: rows().merge(RIGHT, "n"),
    "merge, every option": lambda g: nested().merge(dfn.load(RIGHT).unique("n"), None, "outer", "in.deep.x", "n", "_2", "mine", validate="m:1", memory=900),
    "merge on fields": lambda g: rows().merge(RIGHT, ("n", "m"), "left", validate="1:1"),
    "merge with a table": lambda g: rows().merge(chains.arrow_table(), "m", validate="1:m"),
    "merge on mixed keys": lambda g: dfn.load([{"k": key} for key in (b"a", b"b", 1)]).merge([{"k": 1}], "k", "left"),
    "pack": lambda g: tokens().pack(4),
    "pack, every option": lambda g: nested().pack(5, "in.list", drop_last=False, name="mine"),
    "parallel, every option": lambda g: four().map(abs).parallel(2, Inline(), "mine"),
    "pipe with arguments": lambda g: numbers().pipe(tail, 2, by=3).map(abs),
    "named prefetch": lambda g: numbers().prefetch(2, "mine"),
    "named progress": lambda g: numbers().progress("mine"),
    "random_map": lambda g: dfn.load([1, 2, 3, 5, 6]).random_map(jitter),
    "random_map with a seed": lambda g: four().random_map(jitter, 7, on_error=g.hear),
    "rename": lambda g: rows().rename({"n": "k"}),
    "rename, every option": lambda g: nested().rename({"in.deep.x": "x", "none": "y"}, "mine", missing_ok=True),
    "repeat, every option": lambda g: numbers().repeat(3, "mine"),
    "sample": lambda g: numbers().sample(5),
    "sample, every option": lambda g: numbers().sample(7, 3, "mine", memory=300),
    "sampling, defaults": lambda g: numbers().sampling(0.5),
    "sampling, every option": lambda g: numbers().sampling(0.5, 7, "mine"),
    "sample without a seed": lambda g: dfn.load([1] * 9).sample(4, None).sampling(1, None),
    "select": lambda g: rows().select("n"),
    "select, every option": lambda g: nested().select("in.deep.x", "none", name="mine", missing_ok=True),
    "select from a file": lambda g: dfn.load("a.parquet").select("m"),
    "shard, every option": lambda g: four().shard(3, 2, "mine", by_element=True),
    "shuffle, defaults": lambda g: four().shuffle(),
    "shuffle, every option": lambda g: four().shuffle(None, 7, "mine", memory="1KB"),
    "named skip": lambda g: numbers().skip(2, "mine"),
    "sort, defaults": lambda g: numbers().sort(),
    "sort, every option": lambda g: gaps().sort(("m", "n"), (True, False), "mine", nulls="last", memory=900),
    "sort with nulls first": lambda g: gaps().sort("n", True, nulls="first"),
    **{f"sort on {name}": lambda g, key=key: nested().sort(key) for name, key in KEYS.items()},
    "split, defaults": lambda g: numbers().split(HALVES)["b"],
    "split, every option": lambda g: rows().split({"x": 0.7, "y": 0.3}, "m", 7, "mine")["x"],
    **{f"split on {name}": lambda g, key=key: nested().split(HALVES, key)["a"] for name, key in KEYS.items()},
    "named tap": lambda g: numbers().tap(neg, "mine"),
    "then a dataclass": lambda g: numbers().then(Times(2)),
    "then, every option": lambda g: numbers().then(Times(2, "km"), "mine"),
    "unique, every option": lambda g: nested().unique("k", "mine", keep="last", memory=900),
    **{f"unique on {name}": lambda g, key=key: nested().unique(key) for name, key in KEYS.items()},
    "unpivot": lambda g: rows().unpivot(["n"]),
    "unpivot, every option": lambda g: nested().unpivot(("k", "n"), "what", "much", "mine"),
    "value_counts": lambda g: numbers().value_counts(),
    "value_counts, every option": lambda g: nested().value_counts("k", "mine", memory=500),
    **{f"value_counts of {name}": lambda g, key=key: nested().value_counts(key) for name, key in KEYS.items()},
    "window, defaults": lambda g: numbers().window(3),
    "window, every option": lambda g: numbers().window(3, 4, "mine"),
    "named zip": lambda g: numbers().zip(four(), name="mine"),
}

#: A run of these cannot be resumed.
UNORDERED = {
    f"{method} in no order": lambda g, method=method, f=f: getattr(numbers(), method)(f, workers=2, ordered=False, on_error="skip").sort() for method, f in CALLERS.items()
}

IN_PROCESSES = {
    "map_batches in processes": lambda g: numbers().map_batches(picky_batch, 5, using="processes", **called(g)),
    "random_map in processes": lambda g: numbers().random_map(jitter, using="processes", **called(g)),
    "per_worker in processes": lambda g: numbers().map(dfn.per_worker(Adder, 1), workers=2, using="processes"),
    "parallel lake": lambda g: dfn.load("lake").map(N).parallel(2),
    "parallel disk cache": lambda g: dfn.load(range(9)).cache(path="kept").map(abs).parallel(2),
    "parallel before agg": lambda g: dfn.load("a.parquet").parallel(2).agg(**MEASURES),
    "parallel before value_counts": lambda g: four().parallel(2).value_counts(bool),
    "parallel, defaults": lambda g: four().map(abs).parallel(),
}

FROM_BUCKET = {
    **{f"gcs-{id}, every option": lambda g, id=id, own=own: remote(g, id, own[0], **own[1]) for id, own in FORMATS.items()},
    "gcs, every option": lambda g: dfn.load("gcs", "gs://data/kinds/**", missing_ok=True, on_error=g.hear, allowed_extensions=["jsonl"], **BUCKET).map(read_text),
    "a bucket's options as storage options": lambda g: dfn.load("gs://data/a.csv", storage_options={"cache": False, "anonymous": True}),
}

FROM_API = {
    "rest, every option": lambda g: rest(g, Cursor("cursor", "at", has_more="more", total="total"), name="mine", headers={"A": "b"}, auth_headers={"C": "d"}, method="POST", json={"at": None}, idempotent=True, timeout=7, retries=1, rate=1e6, download_path="pages"),
    "rest by LinkHeader, every option": lambda g: rest(g, LinkHeader(has_more="more", total="total", carry=["key"])),
    "rest by NextUrl, every option": lambda g: rest(g, NextUrl("next", has_more="more", total="total", carry=["key"])),
    "rest by Page, every option": lambda g: rest(g, Page("page", 2, "pages", has_more="more")),
    "rest by Offset, every option": lambda g: rest(g, Offset("at", 5, has_more="more")),
}

FROM_INDEX = {
    "elk, every option": lambda g: search(g, name="mine", username="u", password="made-up", query={"query": {"match_all": {}}}, date_field="day", date_field_separator="/", start_isodate=date(2024, 1, 2), end_isodate="2024-01-11", page_size=5, keep_alive="30s", tiebreaker="m", timeout=7, retries=1),
    "elk with a key": lambda g: search(g, api_key=("id", "made-up"), tiebreaker="m"),
    "elk in signed slices": lambda g: search(g, auth=sign, slices=2).sort("m"),
}

#: They reach no server, so only their pickles and summaries are stored.
UNREAD = {
    "gcs with a key file": lambda g: dfn.load("gcs-csv", "gs://data/a.csv", service_account="key.json"),
    "elk with a port and certificates": lambda g: dfn.load("elk", host="127.0.0.1", port=9, index="a", ca_certs="a.txt"),
    "elk in a cloud": lambda g: dfn.load("elk", cloud_id="a:MTI3LjAuMC4xOjkkYSRi", index="a", api_key="made-up"),
}
# fmt: on

LOCAL = SOURCES | METHODS
CASES = LOCAL | IN_PROCESSES | FROM_BUCKET | FROM_API | FROM_INDEX
