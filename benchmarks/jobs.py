import json
import sqlite3
from contextlib import closing
from itertools import count

import datafun as dfn


def items(n):
    return ({"id": f"{i * 2654435761 % 2**32:08x}", "n": i} for i in range(n))


class Trivial(dfn.Job):
    key = "id"

    def process(self, item):
        yield {"id": item["id"], "n": item["n"] + 1}


def by_hand(path, given):
    rows = ((item["id"], json.dumps({"id": item["id"], "n": item["n"] + 1})) for item in given)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table results (key text primary key, result text)")
        return db.executemany("insert into results values (?, ?)", rows).rowcount


def running(bench):
    n = bench.pick(200_000, quick=20_000)
    given, paths, jobs = list(items(n)), (bench.scratch / f"{i}.db" for i in count()), []

    def first_run():
        jobs.append(Trivial(next(paths)))
        return jobs[-1].run(given, progress=False).processed

    first, again, bare = bench.race(
        first_run,
        lambda: jobs[-1].run(given, progress=False).unchanged,
        lambda: by_hand(next(paths), given),
    )
    bench.cost(
        f"a first run of {n:,} items: time over a bare executemany's", first / bare, at_most=4
    )
    bench.cost("an unchanged rerun: time over the first's", again / first, at_most=0.8)


def memory(bench):
    def peak(size):
        store = str(bench.scratch / f"peak-{size}.db")
        return bench.peak(f"from benchmarks.jobs import *; Trivial({store!r}).run(items({size}))")[
            0
        ]

    n = bench.pick(200_000, quick=20_000)
    small, large = peak(n), peak(10 * n)
    target = bench.pick(1.2, quick=None)  # a small job does not fill its buffers
    bench.cost(
        f"a job: peak memory at {10 * n:,} items over that at {n:,}", large / small, at_most=target
    )


PARTS = [running, memory]
