"""Every source and operator, for the contract suite. A new one joins with one line.

A source gives `NUMBERS`. An operator takes and gives integers, and comes with its list model.
"""

# ruff: noqa: E501

import gzip
import json
import os
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial
from operator import itemgetter
from random import Random
from time import sleep
from uuid import uuid4

import datafun as dfn
from tests.helpers import jsonl, put
from tests.servers.opensearch import fill

NUMBERS = [5, 3, 8, 3, 0, 12, 7, 7, 1, 20, 9, 4]
RECORDS = [{"n": n} for n in NUMBERS]
N = itemgetter("n")


def lines(numbers):
    return "".join(f"{n}\n" for n in numbers)


def several_files():
    for name, numbers in ("a", NUMBERS[:5]), ("b", []), ("c", NUMBERS[5:]):
        put(f"parts/{name}.txt", lines(numbers))
    return "parts"


def written(path):
    dfn.load(RECORDS).write(path)
    return path


def a_file_each():
    for at, n in enumerate(NUMBERS):
        put(f"each/{at:02}.bin", str(n))
    return "each/*.bin"


def shards(path, size):
    records = [{"__key__": str(at), "n": b"%d" % n} for at, n in enumerate(NUMBERS)]
    dfn.load(records).write(path, rows_per_file=size if "{" in path else None)
    return path.replace("{part}", "{000000..000002}")


def dead_letters():
    dead = dfn.DeadLetters("dead.jsonl")
    dfn.load(NUMBERS).map(len, on_error=dead).collect()
    return dead.elements()


def from_table():
    with closing(sqlite3.connect("a.db")) as db, db:
        db.execute("create table t (n)").executemany("insert into t values (:n)", RECORDS)
    return dfn.load("sql", url="a.db", query="select n from t order by rowid").map(N)


def job_results():
    job = type("Copy", (dfn.Job,), {"key": itemgetter(0)})("a.db")
    job.run(enumerate(NUMBERS))
    return job.results().map(itemgetter(1))


async def numbers_in_time():
    for n in NUMBERS:
        yield n


def numbers_with_waits():
    for n in NUMBERS:
        sleep(0.004 * (n == 0))
        yield n


class Generated(dfn.DatasetSource):
    def _generate_examples(self):
        yield from NUMBERS


class Partitioned(dfn.DatasetSource):
    def partitions(self):
        return [0, 4, 8]

    def read_partition(self, partition):
        return NUMBERS[partition : partition + 4]


def in_bucket(fixture):
    fixture("bucket").put("a.jsonl", jsonl(NUMBERS[:5]))
    fixture("bucket").put("b.jsonl", jsonl(NUMBERS[5:]), gzipped=True)
    return dfn.load("gs://data/*.jsonl", cache=False)


def from_api(fixture, **options):
    def respond(request):
        at = int(request.query.get("at", 0))
        return {"data": NUMBERS[at : at + 5], "next": at < 10 and f"?at={at + 5}"}

    paginate = dfn.paginate.NextUrl("next")
    return dfn.load(
        "rest", fixture("serve")(respond).url, items="data", paginate=paginate, **options
    )


def from_index(fixture):
    url = fixture("search_url")
    fill(url, "numbers", [{"n": n, "at": i} for i, n in enumerate(NUMBERS)], shards=1)
    return dfn.load("elk", host=url, index="numbers", tiebreaker="at", page_size=5).map(
        lambda hit: hit["_source"]["n"]
    )


#: Sources that need a server. Each takes a function that gives a fixture by name.
SERVED = {
    "gcs": in_bucket,
    "rest": from_api,
    "cached rest": lambda fixture: from_api(
        fixture, cache=True, download_path=os.path.abspath("c")
    ),
    "elk": from_index,
}

# fmt: off
SOURCES = {
    "list": lambda: dfn.load(NUMBERS),
    "tuple": lambda: dfn.load(tuple(NUMBERS)),
    "generator function": lambda: dfn.load(lambda: (n for n in NUMBERS)),
    "async generator function": lambda: dfn.load(numbers_in_time),
    "parallel async generator": lambda: dfn.load(numbers_in_time).parallel(2),
    "waiting generator": lambda: dfn.load(numbers_with_waits).map(int, workers=2),
    "timed batches": lambda: dfn.load(numbers_with_waits).batch(5, timeout=600).flat_map(),
    "custom": Generated,
    "custom in partitions": Partitioned,
    "text": lambda: dfn.load(put("a.txt", lines(NUMBERS))).map(int),
    "folder": lambda: dfn.load("text", path=several_files()).map(int),
    "csv": lambda: dfn.load(put("a.csv", "n,m\n" + lines(NUMBERS)), types={"n": int}).map(N),
    "quoted csv": lambda: dfn.load(put("a.csv", "n,m\n" + "".join(f'{n},"\n"\n\n' for n in NUMBERS)), types={"n": int}).map(N),
    "json": lambda: dfn.load("json", put("a.json", json.dumps(NUMBERS))).flat_map(),
    "json items": lambda: dfn.load(put("a.json", json.dumps({"a": NUMBERS})), items="a"),
    "jsonl": lambda: dfn.load(put("a.jsonl", jsonl(RECORDS))).map(N),
    "gzip": lambda: dfn.load(put("a.jsonl.gz", gzip.compress(jsonl(NUMBERS).encode()))),
    "parquet": lambda: dfn.load(written("a.parquet")).map(N),
    "arrow": lambda: dfn.load(written("a.arrow")).map(N),
    "avro": lambda: dfn.load(written("a.avro")).map(N),
    "xlsx": lambda: dfn.load(written("a.xlsx")).map(N),
    "zip archive": lambda: dfn.load("text", path=shutil.make_archive("a", "zip", several_files())).map(int),
    "inferred csv with a footer": lambda: dfn.load(put("a.csv", "n\n" + lines(NUMBERS) + "all\n"), types="infer", skip_footer=1).map(N),
    "arrow batches": lambda: dfn.load(written("a.parquet")).map_batches(lambda table: table["n"], 5, format="arrow"),
    "parallel batches": lambda: dfn.load(NUMBERS).map_batches(list, 5).parallel(2),
    "tar": lambda: dfn.load(shards("a.tar", 12)).map(lambda r: int(r["n"])),
    "tar shards": lambda: dfn.load(shards("{part}.tgz", 5)).map(lambda r: int(r["n"])),
    "files": lambda: dfn.load("files", path=a_file_each()).map(lambda r: int(r["bytes"])),
    "fetched files": lambda: dfn.load("files", path="local://" + a_file_each()).map(lambda r: int(r["bytes"])),
    "parallel tar": lambda: SOURCES["tar shards"]().parallel(2),
    "parallel files": lambda: SOURCES["files"]().parallel(2),
    "parallel fetched files": lambda: SOURCES["fetched files"]().parallel(2),
    "fsspec": lambda: dfn.load("local://" + put("a.jsonl", jsonl(NUMBERS))),
    "parallel folder": lambda: dfn.load("text", path=several_files()).map(int).parallel(2),
    "parallel csv": lambda: SOURCES["quoted csv"]().parallel(2),
    "parallel list": lambda: dfn.load(NUMBERS).parallel(2),
    "parallel custom": lambda: Partitioned().parallel(2),
    "parallel disk cache": lambda: dfn.load(put("a.jsonl", jsonl(RECORDS))).cache(path="kept").map(N).parallel(2),
    "sql": from_table,
    "job results": job_results,
    "dead letters": dead_letters,
}
# fmt: on


class Pairs(dfn.DatasetNode):
    """Sums each two elements; an odd one out is given twice at the end."""

    def compute(self, stream, state):
        if "held" in state:
            return dfn.Stream(state.pop("held") + stream.data)
        state["held"] = stream.data
        return dfn.PullStream()

    def finish(self, state):
        yield from [*state.values()] * 2


def pairs(xs):
    return [a + b for a, b in zip(xs[::2], xs[1::2], strict=False)] + xs[-1:] * (len(xs) % 2 * 2)


def sampled(xs):
    chance = Random(3)
    return [x for x in xs if chance.random() < 0.6]


def rows(ds):
    return ds.map(lambda n: {"n": n})


def group_sums(xs):
    return [sum(x for x in xs if x % 5 == key) for key in dict.fromkeys(x % 5 for x in xs)]


def in_groups(xs):
    return [x for key in dict.fromkeys(x % 5 for x in xs) for x in sorted(xs) if x % 5 == key]


def sample_of(xs):
    chance = Random("sample 0")
    lots = sorted((chance.random(), place) for place in range(len(xs)))
    return [xs[place] for place in sorted(place for _, place in lots[:5])]


def packed(xs):
    tokens = [x for x in xs for _ in range(x % 8)]
    return [sum(tokens[at : at + 3]) for at in range(0, len(tokens), 3)]


async def is_odd(x):
    return x % 2


def by_weight(xs):
    sums = []
    for x in xs:
        if sums and sums[-1][1] < 3 and sums[-1][0] + abs(x) <= 15:
            sums[-1] = sums[-1][0] + abs(x), sums[-1][1] + 1
        else:
            sums.append((abs(x), 1))
    return [total for total, _ in sums]


def twice(x):
    yield from (x, x + 1)


# fmt: off
OPERATORS = {
    "map": (lambda d: d.map(lambda x: x + 1), lambda xs: [x + 1 for x in xs]),
    "filter": (lambda d: d.filter(lambda x: x % 3), lambda xs: [x for x in xs if x % 3]),
    "flat_map": (lambda d: d.flat_map(lambda x: [x] * (x % 3)), lambda xs: [x for x in xs for _ in range(x % 3)]),
    "lazy flat_map": (lambda d: d.flat_map(twice), lambda xs: [y for x in xs for y in twice(x)]),
    "on_error": (lambda d: d.map(lambda x: 60 // (x % 4), on_error=bool), lambda xs: [60 // (x % 4) for x in xs if x % 4]),
    "sampling": (lambda d: d.sampling(0.6, seed=3), sampled),
    "unique": (lambda d: d.unique(), lambda xs: list(dict.fromkeys(xs))),
    "aggregate": (lambda d: d.aggregate(int, lambda x, total: total + x), lambda xs: [sum(xs)]),
    "zip": (lambda d: d.zip(range(7)).map(sum), lambda xs: [x + i for i, x in enumerate(xs[:7])]),
    "join": (lambda d: d.join([3], key=int).flat_map(sorted), lambda xs: sorted({*xs, 3})),
    "limit": (lambda d: d.limit(5), lambda xs: xs[:5]),
    "cache": (lambda d: d.cache(), list),
    "disk cache": (lambda d: d.cache(path=f"kept/{uuid4()}", version=1).skip(0), list),  # skip hides its pieces from a shard
    "repeat": (lambda d: d.repeat(2), lambda xs: xs * 2),
    "endless repeat": (lambda d: d.repeat().limit(15), lambda xs: (xs * 15)[:15]),
    "scalar": (lambda d: 1 - d * 2, lambda xs: [1 - x * 2 for x in xs]),
    "d + d": (lambda d: d + d, lambda xs: [x + x for x in xs]),
    "then": (lambda d: d.then(Pairs()), pairs),
    "skip": (lambda d: d.skip(3), lambda xs: xs[3:]),
    "enumerate": (lambda d: d.enumerate(2).map(sum), lambda xs: [x + i for i, x in enumerate(xs, 2)]),
    "tap": (lambda d: d.tap(str), list),
    "reshaping": (lambda d: rows(d).assign(m=lambda r: r["n"] + 1).drop("n").rename({"m": "n"}).select("n").map(N), lambda xs: [x + 1 for x in xs]),
    "batch": (lambda d: d.batch(5).map(sum), lambda xs: [sum(xs[i : i + 5]) for i in range(0, len(xs), 5)]),
    "full batches": (lambda d: d.batch(5, drop_last=True).map(sum), lambda xs: [sum(xs[i : i + 5]) for i in range(0, len(xs) - 4, 5)]),
    "weighed batch": (lambda d: d.map(abs).batch(3, max_weight=15, weight=int).map(sum), by_weight),
    "window": (lambda d: d.window(3, 2).map(sum), lambda xs: [sum(xs[i : i + 3]) for i in range(0, len(xs) - 2, 2)]),
    "concat": (lambda d: d.concat([], d, [1]), lambda xs: [*xs, *xs, 1]),
    "interleave": (lambda d: d.interleave([1, 2]), lambda xs: [x for i in range(len(xs) + 2) for x in xs[i : i + 1] + [1, 2][i : i + 1]]),
    "interleave to the first end": (lambda d: d.interleave([1, 2], stop="first"), lambda xs: [x for pair in zip(xs, [[1], [2], []], strict=False) for x in (pair[0], *pair[1])]),
    "pack": (lambda d: d.map(lambda x: [x] * (x % 8)).pack(3).map(sum), lambda xs: packed(xs)[: sum(x % 8 for x in xs) // 3]),
    "pack a field": (lambda d: d.map(lambda x: {"t": (x,) * (x % 8)}).pack(3, "t", drop_last=False).map(sum), packed),
    "random_map": (lambda d: d.random_map(lambda x, rng: x + int(rng.integers(1, 2))), lambda xs: [x + 1 for x in xs]),
    "shard": (lambda d: d.shard(3, 1, by_element=True), lambda xs: xs[1::3]),
    "sort": (lambda d: d.sort(lambda x: x % 4, True), lambda xs: sorted(xs, key=lambda x: x % 4, reverse=True)),
    "spilled sort": (lambda d: d.sort(memory=300), sorted),
    "spilled unique": (lambda d: d.unique(memory=500), lambda xs: list(dict.fromkeys(xs))),
    "group_by": (lambda d: d.group_by(lambda x: x % 5).agg(n=(int, "sum")).map(N), group_sums),
    "spilled group_by": (lambda d: d.group_by(lambda x: x % 5, memory=500).aggregate(int, int.__add__).map(itemgetter(1)), group_sums),
    "merge": (lambda d: rows(d).merge(RECORDS, "n").map(N), lambda xs: [x for x in xs for n in NUMBERS if n == x]),
    "spilled merge": (lambda d: rows(d).merge(RECORDS, "n", "right", memory=500).map(N), lambda xs: [x for x in xs for n in NUMBERS if n == x] + [n for n in NUMBERS if n not in xs]),
    "nested": (lambda d: d.map(lambda n: {"a": {"b": [str(n)] * (n % 3)}}).explode("a.b").cast({"a.b": int}).flatten("_").map(itemgetter("a_b")), lambda xs: [x for x in xs for _ in range(x % 3)]),
    "unpivot": (lambda d: rows(d).assign(m=1).unpivot(["n", "m"]).map(itemgetter("value")), lambda xs: [y for x in xs for y in (x, 1)]),
    "pivot": (lambda d: d.group_by(lambda x: x % 5).pivot(lambda x: "n", int).map(N), group_sums),
    "map_groups": (lambda d: d.group_by(lambda x: x % 5).map_groups(lambda _, xs: xs, int), in_groups),
    "spilled map_groups": (lambda d: d.group_by(lambda x: x % 5, memory=500).map_groups(lambda _, xs: xs.map(int), int), in_groups),
    "agg": (lambda d: d.agg(n=(int, "p100")).map(lambda r: int(r["n"] or 0)), lambda xs: [max(xs, default=0)]),
    "value_counts": (lambda d: d.value_counts().map(itemgetter("key")), lambda xs: [x for x, _ in Counter(xs).most_common()]),
    "last unique": (lambda d: d.unique(keep="last", memory=500), lambda xs: list(dict.fromkeys(xs[::-1]))[::-1]),
    "sort both ways": (lambda d: d.sort(lambda x: (x % 3 or None, x), (True, False), nulls="last"), lambda xs: sorted(xs, key=lambda x: (-(x % 3), x))),
    "validated merge": (lambda d: rows(d.unique()).merge([{"n": 3}], "n", "left", validate="1:1").map(N), lambda xs: list(dict.fromkeys(xs))),
    "sample": (lambda d: d.sample(5), sample_of),
    "map_batches": (lambda d: d.map_batches(lambda xs: [sum(xs), len(xs)], 5), lambda xs: [f(xs[i : i + 5]) for i in range(0, len(xs), 5) for f in (sum, len)]),
    "failing batches": (lambda d: d.map_batches(lambda xs: [60 // (x % 4) for x in xs], 2, workers=2, on_error=bool), lambda xs: [60 // (x % 4) for x in xs if x % 4]),
    "threads": (lambda d: d.map(lambda x: 60 // (x % 4), workers=3, on_error=bool), lambda xs: [60 // (x % 4) for x in xs if x % 4]),
    "async filter": (lambda d: d.filter(is_odd, workers=2), lambda xs: [x for x in xs if x % 2]),
    "processes": (lambda d: d.flat_map(twice, workers=2, using="processes"), lambda xs: [y for x in xs for y in twice(x)]),
    "per_worker": (lambda d: d.map(dfn.per_worker(partial, max, 4), workers=2), lambda xs: [max(4, x) for x in xs]),
    "timeout": (lambda d: d.filter(bool, timeout=600), lambda xs: [x for x in xs if x]),
    "prefetch": (lambda d: d.prefetch(3), list),
    "progress": (lambda d: d.progress(), list),
    "parallel": (lambda d: d.prefetch(1).flat_map(twice).parallel(2), lambda xs: [y for x in xs for y in twice(x)]),
    "pipe": (lambda d: d.pipe(lambda ds, n: ds + n, 4), lambda xs: [x + 4 for x in xs]),
}

#: Sources and operators whose length is known without a pass, given an input whose length is.
SIZED = {
    "list", "tuple", "parallel list",
    "map", "zip", "limit", "cache", "repeat", "scalar", "d + d", "skip", "enumerate", "tap", "reshaping", "batch",
    "full batches", "window", "concat", "interleave", "shard", "sort", "spilled sort", "prefetch", "progress", "pipe",
    "aggregate", "shuffle", "full shuffle", "weighted interleave", "agg", "sample", "sort both ways",
    "random_map",
    "per_worker",
}

#: Operators whose order a list model would only restate. Each gives its input, reordered.
REORDERING = {
    "shuffle": lambda d: d.shuffle(4),
    "full shuffle": lambda d: d.shuffle(None, memory=400),
    "weighted interleave": lambda d: d.skip(5).interleave(d.limit(5), weights=[1, 2]),
    "split": lambda d: dfn.Dataset.concat(*d.split({"a": 0.5, "b": 0.5}).values()),
}
# fmt: on

#: The sources and operators whose tests are slow, as each starts processes.
START_PROCESSES = {
    "parallel async generator", "parallel batches", "parallel tar", "parallel files",
    "parallel fetched files", "parallel folder", "parallel csv", "parallel list", "parallel custom",
    "parallel disk cache", "processes", "parallel",
}  # fmt: skip
