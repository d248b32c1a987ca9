"""Beside DuckDB and Polars, on the events and on a wide real table, with plain lambdas."""

import csv
import os
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

import datafun as dfn
from benchmarks import inputs
from benchmarks.core import csv_total, summed, total
from benchmarks.harness import ROOT

PENGUINS = ROOT.parent / "shared" / "corpora" / "real" / "penguins_raw.csv"
DUCKDB_READS = {
    "JSON Lines": "read_json(?, format='newline_delimited')",
    "CSV": "read_csv(?, all_varchar=true)",
    "Parquet": "read_parquet(?)",
}


@dataclass
class Table:
    name: str
    paths: dict
    #: The rows whose first field has that value are kept, and their last field is summed.
    query: tuple
    ours: dict


def events(bench):
    size = inputs.usual_size(bench)
    paths = {
        "JSON Lines": inputs.jsonl(bench, size),
        "CSV": inputs.csv_file(bench, size),
        "Parquet": inputs.parquet(bench, bench.pick(500_000, quick=40_000)),
    }
    ours = {"JSON Lines": total, "CSV": csv_total, "Parquet": total}
    return Table("events", paths, ("status", "ok", "amount"), ours)


def penguin_total(ds, workers):
    kept = ds.filter(lambda r: r["Island"] == "Biscoe")
    return summed(kept.map(lambda r: int(r["Sample Number"])), workers)


def penguins(bench):
    """Palmer Penguins (Gorman, Williams and Fraser, 2014; CC0): 17 fields, repeated."""
    with open(PENGUINS, newline="") as file:
        rows = list(csv.DictReader(file))
    times = bench.pick(600, quick=60)
    paths = {}
    for format, extension in ("JSON Lines", "jsonl"), ("CSV", "csv"), ("Parquet", "parquet"):
        paths[format] = str(bench.data / f"penguins-{times}.{extension}")
        if not os.path.exists(paths[format]):
            dfn.load(rows).repeat(times).write(paths[format], progress=False)
    query = "Island", "Biscoe", "Sample Number"
    return Table("penguins", paths, query, dict.fromkeys(paths, penguin_total))


def duckdb_on(threads):
    import duckdb

    return duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})


def duckdb_total(connection, format, path, query):
    field, value, summed = query
    sql = f'SELECT sum("{summed}"::BIGINT) FROM {DUCKDB_READS[format]} WHERE "{field}" = ?'
    return connection.execute(sql, [path, value]).fetchone()[0]


def summing(bench):
    for table in [events(bench), *([penguins(bench)] if PENGUINS.exists() else [])]:
        for format, path in table.paths.items():
            for threads in 1, 2:
                sum_beside_engines(bench, table, format, path, threads)


def sum_beside_engines(bench, table, format, path, threads):
    ours = partial(table.ours[format], dfn.load(path), workers=threads)
    with duckdb_on(threads) as connection:
        ours, duckdb = bench.race(
            ours, partial(duckdb_total, connection, format, path, table.query)
        )
    what = f"{table.name}, {format}, filter and sum on {threads}"
    target = 1 if (format, threads) == ("JSON Lines", 1) else None
    bench.speed(f"{what}: speed over DuckDB", duckdb / ours, bench.pick(target, quick=None))
    # Polars fixes its number of threads when it is imported.
    polars = bench.in_a_process("benchmarks.polars_total", threads, format, path, *table.query)
    bench.speed(f"{what}: speed over Polars", polars / ours)


def converting(bench):
    paths = events(bench).paths
    cases = [
        ("CSV", lambda ds: ds, "", 1.3),
        (
            "Parquet",
            lambda ds: ds.filter(lambda r: r["status"] == "ok"),
            "WHERE status = 'ok'",
            1.7,
        ),
        ("JSON Lines", lambda ds: ds, "", 2),
    ]
    outputs = bench.scratch / "ours.parquet", bench.scratch / "duckdb.parquet"
    for format, steps, condition, target in cases:
        ds = steps(dfn.load(paths[format]))
        read = DUCKDB_READS[format].replace("delimited'", "delimited', timestampformat='none'")
        copy = f"COPY (SELECT * FROM {read} {condition}) TO '{outputs[1]}'"
        with duckdb_on(1) as connection, one_arrow_thread():
            ours, duckdb = bench.race(
                lambda ds=ds: ds.write(outputs[0], progress=False).rows,
                lambda c=(copy, [paths[format]]), db=connection: db.execute(*c).fetchone()[0],
            )
        written, expected = map(pq.read_table, outputs)
        if not written.equals(expected.cast(written.schema)):
            raise AssertionError(f"What was written from {format} differs")
        label = f"{format}{', filtered,' if condition else ''} to Parquet: time over DuckDB's"
        bench.cost(label, ours / duckdb, at_most=bench.pick(target, quick=None))


@contextmanager
def one_arrow_thread():
    before = pa.cpu_count()
    pa.set_cpu_count(1)
    try:
        yield
    finally:
        pa.set_cpu_count(before)


def memory(bench):
    size, output = inputs.large_size(bench), str(bench.scratch / "large.parquet")
    for what, code in (
        ("CSV to Parquet", f"dfn.load({inputs.csv_file(bench, size)!r}).write({output!r})"),
        ("JSON Lines to Parquet", f"dfn.load({inputs.jsonl(bench, size)!r}).write({output!r})"),
        ("reading that", f"sum(dfn.load({output!r}).map(lambda r: r['amount']))"),
    ):
        bench.cost(f"{what}, {size} MB: peak memory, in MB", bench.peak(code)[0], at_most=200)


PARTS = [summing, converting, memory]
