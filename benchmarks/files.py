import gzip
import json
from functools import partial
from itertools import count, islice

import pyarrow
from pyarrow import parquet

import datafun as dfn
from benchmarks import inputs
from benchmarks.core import total, total_by_hand


def reading_gzip(bench):
    path = inputs.gzipped(bench, inputs.usual_size(bench))
    ours, loop = bench.race(lambda: total(dfn.load(path)), lambda: total_by_hand(path, gzip.open))
    bench.speed(".jsonl.gz: speed over gzip.open with json.loads", loop / ours, at_least=4)
    for peer in "dask_bag", "hugging_face":
        bench.beside(".jsonl.gz", ours, f"{peer}_total", "jsonl", path)


def picking_columns(bench):
    path = inputs.jsonl(bench, inputs.usual_size(bench))
    picked = dfn.load(path, columns=["id", "status", "amount"])
    ours, loop = bench.race(lambda: total(picked), lambda: total_by_hand(path))
    bench.speed("columns=, 3 of 9: speed over a json.loads loop", loop / ours, at_least=5)


def write_by_hand(records, path):
    with open(path, "w") as file:
        for record in records:
            file.write(json.dumps(record) + "\n")


def writing(bench):
    plain = list(islice(inputs.events(), bench.pick(300_000, quick=30_000)))
    with_none = [{**record, "user": None} for record in plain]
    paths = bench.scratch / "ours.jsonl", bench.scratch / "loop.jsonl"
    for what, records, target in ("", plain, 4), (" with a None in each", with_none, 3):
        ours, loop = bench.race(
            lambda records=records: dfn.load(records).write(paths[0], progress=False) and None,
            partial(write_by_hand, records, paths[1]),
        )
        if any(dfn.load(path).collect(progress=False) != records for path in paths):
            raise AssertionError("What was written differs")
        target = bench.pick(target, quick=None)  # a short write falls on either side of it
        bench.speed(f"writing records{what}: speed over json.dumps", loop / ours, at_least=target)


def writing_wide_rows(bench):
    names = [f"field {number}" for number in range(bench.pick(10_000, quick=3000))]
    records = [dict(zip(names, count(row))) for row in range(200)]
    paths = bench.scratch / "ours.parquet", bench.scratch / "pyarrow.parquet"
    ours, theirs = bench.race(
        lambda: dfn.load(records).write(paths[0], progress=False) and None,
        lambda: parquet.write_table(pyarrow.Table.from_pylist(records), paths[1]),
        rounds=3,
    )
    if not parquet.read_table(paths[0]).equals(parquet.read_table(paths[1])):
        raise AssertionError("What was written differs")
    bench.cost("200 very wide rows to Parquet: time over pyarrow's", ours / theirs, at_most=3)


PARTS = [reading_gzip, picking_columns, writing, writing_wide_rows]
