"""The chains whose checkpoints are stored. They are frozen: add a case rather than change one.

Each case takes a `Given` and makes a dataset, through the public API alone.
"""

# ruff: noqa: E501

import os
import re
import time
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from operator import add, itemgetter
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import datafun as dfn
from datafun.paginate import Cursor, LinkHeader, NextUrl, Offset, Page
from tests.stored import inputs, stored
from tests.stored.inputs import API, NUMBERS, RECORDS

N = itemgetter("n")
INDEX = "release-1"


@dataclass
class Given:
    """The servers that a case may use, and its `on_error` function."""

    session: object = None
    search_url: str | None = None
    failures: list = field(default_factory=list)

    def hear(self, failure):
        self.failures.append(failure)


def numbers():
    return dfn.load(NUMBERS)


def rows():
    return dfn.load(RECORDS)


def four():
    return dfn.load("four/*.jsonl")


def spoiled(given, path="spoiled.jsonl"):
    return dfn.load(path, on_error=given.hear)


def twice(n):
    yield from (n, n + 100)


def thrice(n):
    return [n, n + 100, n + 200]


def picky(n):
    return n + 0 // (n % 4)


def slow(n):
    """Like `picky`, but calls are still under way when the checkpoint is taken."""
    time.sleep(0.002)
    return picky(n)


def slow_test(n):
    return slow(n) % 5


def slow_twice(n):
    yield from twice(slow(n))


async def awaited(n):
    return slow(n)


async def awaited_test(n):
    return slow_test(n)


async def awaited_twice(n):
    for each in slow_twice(n):
        yield each


class Generated(dfn.DatasetSource):
    def _generate_examples(self):
        yield from NUMBERS


class Partitioned(dfn.DatasetSource):
    def partitions(self):
        return [0, 3, 6, 9]

    def read_partition(self, partition):
        return NUMBERS[partition : partition + 3]


class InSlices(dfn.DatasetSource):
    """Its partitions are not JSON, so a checkpoint has no hash of them."""

    def partitions(self):
        return [slice(0, 5), slice(5, None)]

    def read_partition(self, partition):
        return NUMBERS[partition]


class OwnText(dfn.TextDataset):
    pass


class Pairs(dfn.DatasetNode):
    """Sums each two elements; an odd one out is given three times at the end."""

    def compute(self, stream, state):
        if "held" in state:
            return dfn.Stream(state.pop("held") + stream.data)
        state["held"] = stream.data
        return dfn.PullStream()

    def finish(self, state):
        yield from [*state.values()] * 3


class RunningTotal(dfn.DatasetNode):
    def compute(self, stream, state):
        state["total"] = state.get("total", 0) + stream.data
        return dfn.Stream(state["total"])


def pandas_table():
    import pandas

    return pandas.DataFrame(RECORDS)


def arrow_table():
    import pyarrow

    return pyarrow.Table.from_pylist(RECORDS)


def polars_table():
    import polars

    return polars.DataFrame(RECORDS)


def filled(ds):
    ds.collect()
    return ds


def joined(how, **keys):
    """A dict is equal in any order, so its items are listed."""
    return rows().join(RIGHT, type=how, **keys).flat_map(dict.items)


def rest(given, paginate=None, **options):
    options = {"items": "data", "params": {"key": "k"}, **options}
    return dfn.load("rest", f"{API}/numbers", paginate=paginate, session=given.session, **options)


def cached_rest(given):
    return rest(given, NextUrl("next"), cache=True, download_path=mkdtemp(dir="."))


def downloaded(**options):
    paths = dfn.load("gcs", "gs://data/parts/*", download_path=mkdtemp(dir="."), **options)
    return paths.map(lambda path: Path(path).read_text())


def elk(given, **options):
    hits = dfn.load(
        "elk", host=given.search_url, index=INDEX, tiebreaker="m", page_size=5, **options
    )
    return hits.map(lambda hit: hit["_source"]["n"])


def fill_index(url):
    from tests.servers.opensearch import fill

    documents = [{**record, "day": f"2024-01-{record['m'] + 1:02}"} for record in RECORDS]
    fill(url, INDEX, documents, {"day": {"type": "date"}}, shards=1)


RIGHT = [{"n": n, "m": -at} for at, n in enumerate([3, 7, 3, 20, 99, 5, 98, 97, 96, 95, 94])]
EXPORT = {
    "encoding": "cp1252",
    "delimiter": ";",
    "skip_rows": 1,
    "types": {"n": int, "price": Decimal, "day": date, "mark": lambda text: text.upper()},
    "decimal": ",",
    "thousands": ".",
    "date_format": "%d/%m/%Y",
    "null_values": ["-"],
}
MEASURES = {
    kind: ("m", kind)
    for kind in ("count", "sum", "mean", "min", "max", "first", "last", "list", "nunique")
}
MERGES = ["inner", "left", "right", "outer", "semi", "anti"]
JOINS = ["inner", "left", "right", "outer", "full"]
HALVES = {"a": 0.5, "b": 0.5}

# fmt: off
SOURCES = {
    "list": lambda g: numbers(),
    "tuple": lambda g: dfn.load(tuple(NUMBERS)),
    "range": lambda g: dfn.load(range(12)),
    "empty": lambda g: dfn.load([]),
    "generator function": lambda g: dfn.load(lambda: (n for n in NUMBERS)),
    "pandas": lambda g: dfn.load(pandas_table()),
    "arrow": lambda g: dfn.load(arrow_table()),
    "arrow batch": lambda g: dfn.load(arrow_table().to_batches()[0]),
    "polars": lambda g: dfn.load(polars_table()),
    "custom": lambda g: Generated(),
    "custom in partitions": lambda g: Partitioned(),
    "custom in slices": lambda g: InSlices(),
    "subclass of text": lambda g: OwnText(dfn.TextDatasetConfig("a.txt")),
    "text": lambda g: dfn.load("a.txt"),
    "text with options": lambda g: dfn.load("wide.txt", encoding="utf-16-le", strip=False, include_path=True),
    "long text": lambda g: dfn.load("long.txt"),
    "folder": lambda g: dfn.load("text", path="parts"),
    "list of paths": lambda g: dfn.load("text", ["parts/c.txt", "none.txt", "a.txt"], missing_ok=True),
    "csv": lambda g: dfn.load("a.csv"),
    "tsv": lambda g: dfn.load("a.tsv"),
    "typed csv": lambda g: dfn.load("a.csv", types={"n": int}, columns=["n"], include_path="file"),
    "quoted csv": lambda g: dfn.load("quoted.csv", types={"n": int}),
    "exported csv": lambda g: dfn.load("export.csv", **EXPORT),
    "csv with a set and a mapping": lambda g: dfn.load("export.csv", **EXPORT | {"null_values": {"-"}, "date_format": {"day": "%d/%m/%Y"}}),
    "csv without a header": lambda g: dfn.load("bare.csv", header=("n", "m"), delimiter="|", clean=False),
    "spoiled csv": lambda g: dfn.load("spoiled.csv", types={"n": int}, on_error=g.hear),
    "long csv": lambda g: spoiled(g, "long.csv").map(N),
    "json": lambda g: dfn.load("a.json").flat_map(),
    "json files": lambda g: dfn.load("four/*.json", include_path=True),
    "json items": lambda g: dfn.load("nested.json", items="a.rows", columns=["m"]),
    "long json": lambda g: dfn.load("long.json", items=".").map(N),
    "jsonl": lambda g: dfn.load("a.jsonl"),
    "jsonl with options": lambda g: dfn.load("a.jsonl", columns=("m", "n"), include_path=True),
    "spoiled jsonl": spoiled,
    "long jsonl": lambda g: spoiled(g, "long.jsonl").map(N),
    "ranges": lambda g: spoiled(g, "ranges.jsonl").map(N),
    "gzip": lambda g: dfn.load("a.jsonl.gz"),
    "long gzip": lambda g: dfn.load("long.jsonl.gz").map(N),
    "bzip2": lambda g: dfn.load("a.jsonl.bz2"),
    "xz": lambda g: dfn.load("a.jsonl.xz"),
    "zstandard": lambda g: dfn.load("a.jsonl.zst"),
    "parquet": lambda g: dfn.load("a.parquet"),
    "parquet with options": lambda g: dfn.load("a.parquet", columns=["n"], include_path=True),
    "fsspec": lambda g: dfn.load("local://a.jsonl"),
    "sql": lambda g: dfn.load("sql", url="a.db", query="select n from t order by m"),
    "sql with a url and params": lambda g: dfn.load("sql", url="sqlite:///a.db?timeout=5", query="select * from t where n > :least order by m", params={"least": 2}),
    "job results": lambda g: inputs.Numbered("jobs.db").results(),
    "dead letters": lambda g: dfn.DeadLetters("dead.jsonl").elements(),
}

OPERATORS = {
    "map": lambda g: numbers().map(str),
    "filter": lambda g: numbers().filter(lambda n: n % 3),
    "flat_map": lambda g: numbers().limit(5).flat_map(thrice).skip(1),
    "lazy flat_map": lambda g: numbers().flat_map(twice).skip(1),
    "on_error": lambda g: numbers().map(picky, on_error=g.hear),
    "skipped failures": lambda g: dfn.load("spoiled.jsonl", on_error="skip").map(picky, on_error="skip"),
    "retries and rate": lambda g: numbers().map(abs, retries=2, rate=1e6),
    "tap": lambda g: numbers().tap(str),
    "sampling": lambda g: numbers().sampling(0.6, seed=3),
    "unique": lambda g: numbers().unique(),
    "unique by a field": lambda g: rows().unique("n"),
    "unique by fields": lambda g: rows().concat(RECORDS).unique(("n", "m")),
    "spilled unique": lambda g: numbers().unique(memory=500),
    "aggregate": lambda g: numbers().aggregate(int, add, str),
    "zip": lambda g: numbers().zip(range(7), "abcdefghi"),
    **{f"{how} join": lambda g, how=how: joined(how, key="n") for how in JOINS},
    "join on two keys": lambda g: joined("inner", key_left="m", key_right=N),
    "limit": lambda g: numbers().limit(5),
    "skip": lambda g: numbers().skip(3),
    "enumerate": lambda g: numbers().enumerate(2),
    "repeat": lambda g: numbers().repeat(2),
    "endless repeat": lambda g: numbers().repeat().limit(30),
    "scalars": lambda g: (1 - numbers() * 2 + 3) / 4,
    "reflected scalars": lambda g: 60 / (1 + 2 * numbers()) - 1,
    "arithmetic of datasets": lambda g: (numbers() + numbers()) * numbers() / dfn.load(range(1, 13)) - numbers(),
    "a dataset with itself": lambda g: (ds := numbers().enumerate().map(sum)) + ds,
    "then": lambda g: numbers().limit(7).then(Pairs()),
    "then with state": lambda g: numbers().then(RunningTotal()),
    "reshaping": lambda g: rows().assign(k=N, j=len).drop("n", "j").rename({"k": "n"}).select("n", "m"),
    "batch": lambda g: numbers().batch(5),
    "full batches": lambda g: numbers().batch(5, drop_last=True),
    "window": lambda g: numbers().window(3, 2),
    "window with gaps": lambda g: numbers().window(2, 3),
    "concat": lambda g: (ds := numbers()).concat([], ds, [1]),
    "interleave": lambda g: numbers().interleave([1, 2], range(6)),
    "weighted interleave": lambda g: numbers().skip(5).interleave(numbers().limit(5), weights=[1, 2], seed=4),
    "shard by element": lambda g: four().shard(3, 1, by_element=True),
    "shard of one partition": lambda g: numbers().shard(2, 1),
    "shard by file": lambda g: four().shard(2, 1),
    "shard by range": lambda g: spoiled(g, "ranges.jsonl").shard(2, 0).map(N),
    "shard by row group": lambda g: dfn.load("a.parquet").shard(2, 1),
    "shard of a shard": lambda g: four().shard(2, 1).shard(2, 0),
    "shuffle": lambda g: numbers().shuffle(4),
    "shuffle of files": lambda g: four().shuffle(3, seed=5),
    "shuffle under repeat": lambda g: four().shard(2, 0).shuffle(3).repeat(2),
    "full shuffle": lambda g: four().shuffle(None, seed=2),
    "spilled shuffle": lambda g: numbers().shuffle(None, memory=400),
    "split": lambda g: dfn.Dataset.concat(*numbers().split(HALVES).values()),
    "split of a split": lambda g: rows().split({"x": 0.9, "y": 0.1}, "m", 7)["x"].split(HALVES, ("n", "m"))["b"],
    "sort": lambda g: numbers().sort(lambda n: n % 4, True),
    "sort by fields": lambda g: rows().sort(("n", "m")),
    "spilled sort": lambda g: numbers().sort(memory=300),
    "sort after failures": lambda g: spoiled(g).map(picky, on_error=g.hear).sort(),
    "group_by": lambda g: numbers().group_by(lambda n: n % 5).agg(n=(int, "sum")),
    "group_by with every measure": lambda g: rows().group_by("n").agg(rows="count", **MEASURES),
    "group_by fields": lambda g: rows().group_by(("n", "m")).agg(rows="count"),
    "spilled group_by": lambda g: numbers().group_by(lambda n: n % 5, memory=500).aggregate(int, add),
    **{f"{how} merge": lambda g, how=how: rows().merge(RIGHT, "n", how) for how in MERGES},
    **{f"spilled {how} merge": lambda g, how=how: rows().merge(RIGHT, "n", how, memory=500) for how in MERGES},
    "merge on two keys": lambda g: rows().merge(RIGHT, left_on="m", right_on="n", suffix="_2"),
    "merge on a function": lambda g: rows().merge(RIGHT, N),
    "merge after failures": lambda g: spoiled(g).map(lambda n: {"n": n}).merge(spoiled(g).map(lambda n: {"n": n}), "n"),
    "progress": lambda g: numbers().progress(),
    "pipe": lambda g: numbers().pipe(lambda ds, n: ds.skip(n) + n, 4),
    "filling cache": lambda g: numbers().cache(),
    "full cache": lambda g: filled(numbers().cache()),
    "cache under repeat": lambda g: numbers().cache().repeat(2),
    "cache after failures": lambda g: spoiled(g).cache(),
    "cache after failures under repeat": lambda g: spoiled(g).cache().repeat(2),
    "cache before sort": lambda g: spoiled(g).cache().sort(),
    "prefetch": lambda g: numbers().prefetch(3),
    "prefetch with held failures": lambda g: spoiled(g).map(picky, on_error=g.hear).prefetch(5),
    "prefetch before shard": lambda g: four().prefetch(2).shard(2, 1),
    "prefetch before shuffle": lambda g: four().prefetch(2).shuffle(3),
    "prefetch of prefetch": lambda g: spoiled(g).prefetch(2).prefetch(3),
    "threads": lambda g: numbers().map(abs, workers=3),
    "map on threads": lambda g: spoiled(g).map(slow, workers=3, on_error=g.hear),
    "filter on threads": lambda g: spoiled(g).filter(slow_test, workers=3, on_error=g.hear),
    "flat_map on threads": lambda g: spoiled(g).flat_map(slow_twice, workers=3, on_error=g.hear).skip(1),
    "async map": lambda g: spoiled(g).map(awaited, workers=2, on_error=g.hear),
    "async filter": lambda g: spoiled(g).filter(awaited_test, workers=2, on_error=g.hear),
    "async flat_map": lambda g: spoiled(g).flat_map(awaited_twice, workers=2, on_error=g.hear).skip(1),
    "threads after threads": lambda g: spoiled(g).map(slow, workers=4, on_error=g.hear).map(lambda n: slow(n + 1), workers=4, on_error=g.hear),
    "threads between prefetches": lambda g: spoiled(g).prefetch(2).map(slow, workers=3, on_error=g.hear).prefetch(4),
    "threads before sort": lambda g: spoiled(g).map(slow, workers=3, on_error=g.hear).sort(),
}

IN_PROCESSES = {
    "map in processes": lambda g: spoiled(g).map(slow, workers=2, using="processes", on_error=g.hear),
    "filter in processes": lambda g: spoiled(g).filter(slow_test, workers=2, using="processes", on_error=g.hear),
    "flat_map in processes": lambda g: spoiled(g).flat_map(slow_twice, workers=2, using="processes", on_error=g.hear).skip(1),
    # Workers read the partitions.
    "parallel folder": lambda g: dfn.load("text", path="parts").map(int).parallel(2),
    "parallel files": lambda g: four().flat_map(twice).parallel(2).skip(1),
    "parallel ranges": lambda g: spoiled(g, "ranges.jsonl").map(N).parallel(2),
    "parallel row groups": lambda g: dfn.load("a.parquet").map(N).parallel(2),
    "parallel custom": lambda g: Partitioned().parallel(2),
    "parallel with failures in workers": lambda g: spoiled(g, "spoiled/*.jsonl").map(picky, on_error=g.hear).parallel(2),
    "parallel with skipped failures": lambda g: four().map(picky, on_error="skip").parallel(2),
    "parallel with threads in workers": lambda g: four().map(picky, workers=2, on_error=g.hear).parallel(2),
    # The caller reads batches.
    "parallel list": lambda g: numbers().flat_map(twice).parallel(2).skip(1),
    "parallel csv": lambda g: dfn.load("quoted.csv", types={"n": int}).map(N).parallel(2),
    "parallel csv files": lambda g: dfn.load("four/*.csv").map(N).parallel(2),
    "parallel long csv": lambda g: spoiled(g, "long.csv").map(N).parallel(2),
    "parallel json": lambda g: dfn.load("long.json", items=".").map(N).parallel(2),
    "parallel gzip": lambda g: spoiled(g, "spoiled/*.jsonl.gz").map(picky, on_error=g.hear).parallel(2),
    "parallel lone file": lambda g: spoiled(g).map(picky, on_error=g.hear).parallel(2),
    # The caller runs a chain, and hands out its elements.
    "parallel after prefetch": lambda g: numbers().prefetch(1).flat_map(twice).parallel(2).skip(1),
    "parallel after prefetch with failures": lambda g: spoiled(g).prefetch(2).map(picky, on_error=g.hear).parallel(2),
    "parallel after concat": lambda g: spoiled(g).concat(NUMBERS).map(picky, on_error=g.hear).parallel(2),
    "parallel after repeat": lambda g: numbers().repeat(2).map(abs).parallel(2),
    "parallel after cache": lambda g: spoiled(g).cache().map(abs).parallel(2),
    "parallel after shard by file": lambda g: four().shard(2, 1).map(abs).parallel(2),
    "parallel after shard by element": lambda g: spoiled(g, "spoiled/*.jsonl").shard(2, 1, by_element=True).map(abs).parallel(2),
    "parallel after shard of one partition": lambda g: numbers().shard(2, 1).map(abs).parallel(2),
    "parallel after both shards": lambda g: four().shard(2, 1).shard(2, 0, by_element=True).map(abs).parallel(2),
    "parallel before shard by file": lambda g: four().map(abs).parallel(2).shard(2, 1),
    "parallel csv before shard by file": lambda g: dfn.load("four/*.csv").map(N).parallel(2).shard(2, 1),
    "parallel before shard by element": lambda g: four().map(abs).parallel(2).shard(2, 1, by_element=True),
    "parallel between prefetch and shard": lambda g: four().prefetch(2).parallel(2).shard(2, 0),
    "parallel between prefetch and shuffle": lambda g: four().prefetch(2).parallel(2).shuffle(3),
    "parallel before shuffle": lambda g: four().map(abs).parallel(2).shuffle(3),
    "parallel after shuffle": lambda g: four().map(abs).shuffle(3).parallel(2),
    "parallel after limit": lambda g: four().map(abs).limit(20).parallel(2),
    "parallel after enumerate": lambda g: four().map(abs).enumerate().map(sum).parallel(2),
    "parallel before group_by": lambda g: spoiled(g, "spoiled/*.jsonl").parallel(2).group_by(lambda n: n % 5).agg(n=(int, "sum")),
    "parallel list before group_by": lambda g: rows().parallel(2).group_by("n").agg(rows="count", **MEASURES),
    "parallel before a combined group_by": lambda g: four().parallel(2).group_by(lambda n: n % 5).aggregate(int, add, combine=add),
    "parallel before an uncombined group_by": lambda g: four().parallel(2).group_by(lambda n: n % 5).aggregate(int, add),
    "parallel before a combined aggregate": lambda g: four().parallel(2).aggregate(int, add, combine=add),
    "parallel before sort": lambda g: four().map(picky, on_error=g.hear).parallel(2).sort(reverse=True),
    "parallel before prefetch": lambda g: four().map(picky, on_error=g.hear).parallel(2).prefetch(5),
    "parallel under repeat": lambda g: four().map(abs).parallel(2).repeat(2),
    "parallel of parallel": lambda g: four().map(picky, on_error=g.hear).parallel(2).flat_map(twice).parallel(2).skip(1),
    "parallel of parallel before shard": lambda g: four().parallel(2).map(abs).parallel(2).shard(2, 0),
}

FROM_BUCKET = {
    "gcs": lambda g: downloaded(),
    "uncached gcs": lambda g: downloaded(cache=False),
    "gcs-text": lambda g: dfn.load("gcs-text", "gs://data/a.txt", cache=False, strip=False),
    "gcs-csv": lambda g: dfn.load("gcs-csv", "gs://data/a.csv", cache=False, types={"n": int}, delimiter=","),
    "gcs-json": lambda g: dfn.load("gcs-json", "gs://data/a.json", cache=False, items="rows"),
    "gcs-jsonl": lambda g: dfn.load("gs://data/parts/*.jsonl", cache=False),
    "cached gcs-jsonl": lambda g: dfn.load("gs://data/parts/*.jsonl", download_path=mkdtemp(dir="."), include_path=True),
    "long gcs-jsonl": lambda g: dfn.load("gs://data/long.jsonl", cache=False, columns=["n"]),
    "gcs-parquet": lambda g: dfn.load("gcs-parquet", "gs://data/a.parquet", cache=False, columns=["n"]),
}

FROM_API = {
    "rest of one page": rest,
    "rest of whole answers": lambda g: rest(g, NextUrl("next"), items=None),
    "rest by LinkHeader": lambda g: rest(g, LinkHeader()),
    "rest by NextUrl": lambda g: rest(g, NextUrl("next")),
    "rest by Cursor": lambda g: rest(g, Cursor("cursor", "at", has_more="more")),
    "rest by Cursor in a body": lambda g: rest(g, Cursor("cursor", "at"), method="POST", json={"at": None, "q": [1]}),
    "rest by Page": lambda g: rest(g, Page()),
    "rest by Page with a total": lambda g: rest(g, Page(total_pages="pages")),
    "rest by Offset": lambda g: rest(g, Offset("at", total="total")),
    "rest by next_url_f": lambda g: rest(g, next_url_f=itemgetter("next")),
    "rest that fills a cache": cached_rest,
    "rest from a cache": lambda g: filled(cached_rest(g)),
}

FROM_INDEX = {
    "elk": elk,
    "elk with a query": lambda g: elk(g, query={"query": {"range": {"n": {"gte": 3}}}, "sort": [{"n": "desc"}]}),
    "elk with a file and dates": lambda g: elk(g, path="query.json", date_field="day", start_isodate="2024-01-02", end_isodate="2024-01-11"),
}
# fmt: on

CASES = SOURCES | OPERATORS | IN_PROCESSES | FROM_BUCKET | FROM_API | FROM_INDEX


def resume(name, given, state, make=None):
    """What a run gives, reports and skips from this state on."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", dfn.DatafunWarning)
        ds = (make or CASES[name])(given)
        given.failures.clear()
        with ds.open(stored.with_folder(state)) as run:
            elements = list(run)
    said = " ".join(str(warning.message) for warning in warned)
    return {
        "elements": elements,
        "failures": [(each.step, each.element) for each in given.failures],
        "errors": [type(each.error).__name__ for each in given.failures],
        "lines": [each.line for each in given.failures],
        "skipped": re.findall(r"skipped (\d+) record", said),
    }


@contextmanager
def served():
    """Makes the input files, and starts and fills the servers."""
    from tests.servers import gcs, opensearch, web

    inputs.make_files()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=dfn.DatafunWarning))
        inputs.fill_bucket(bucket := gcs.Bucket())
        bucket_server = stack.enter_context(web.serving(bucket))
        stack.enter_context(patch.dict(os.environ, STORAGE_EMULATOR_HOST=bucket_server.url))
        api_server = stack.enter_context(web.serving(inputs.answer))
        session = stack.enter_context(inputs.session_to(api_server))
        search_url = stack.enter_context(opensearch.opensearch())
        fill_index(search_url)
        yield Given(session, search_url)
