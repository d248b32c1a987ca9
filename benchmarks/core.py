import csv
import json
import subprocess
import sys
from itertools import islice

import pyarrow.parquet as pq

import datafun as dfn
from benchmarks import inputs
from benchmarks.harness import ROOT, check_origin


def summed(numbers, workers):
    return sum(numbers if workers == 1 else numbers.parallel(workers))


def total(ds, workers=1):
    return summed(ds.filter(lambda r: r["status"] == "ok").map(lambda r: r["amount"]), workers)


def csv_total(ds, workers=1):
    return summed(ds.filter(lambda r: r["status"] == "ok").map(lambda r: int(r["amount"])), workers)


def total_by_hand(path, opener=open):
    result = 0
    with opener(path, "rt") as file:
        for line in file:
            record = json.loads(line)
            if record["status"] == "ok":
                result += record["amount"]
    return result


def csv_total_by_hand(path):
    result = 0
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["status"] == "ok":
                result += int(row["amount"])
    return result


def parquet_total_by_hand(path):
    result = 0
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches():
            for row in batch.to_pylist():
                if row["status"] == "ok":
                    result += row["amount"]
    return result


def parquet_rows(path):
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches():
            yield from batch.to_pylist()


def fields_in(records):
    return sum(map(len, records))


def rare_by_hand(path):
    kept = []
    with open(path) as file:
        for line in file:
            record = json.loads(line)
            if record["amount"] < 500:
                kept.append(record)
    return kept


def chain(bench):
    n = bench.pick(1_000_000, quick=200_000)
    a, b, c, d = lambda x: x + 1, lambda x: x % 3 != 0, lambda x: x * 2, lambda x: x % 5 != 0
    ours, builtin = bench.race(
        lambda: sum(dfn.load(range(n)).map(a).filter(b).map(c).filter(d)),
        lambda: sum(filter(d, map(c, filter(b, map(a, range(n)))))),
        rounds=25,  # each is short, so a few are at the mercy of the machine
    )
    bench.cost(
        f"four steps over {n:,} integers: time over the builtins'", ours / builtin, at_most=1.1
    )
    bench.beside("four steps", ours, "streamable_chain", n)
    bench.beside("four steps", ours, "datafun_0_7_chain", n)


def short_chain(bench):
    """What a run costs apart from its elements."""
    a, b, c, d = lambda x: x + 1, lambda x: x % 3 != 0, lambda x: x * 2, lambda x: x % 5 != 0
    ten, runs = range(10), range(500)  # one run is too short to time
    ours, builtin = bench.race(
        lambda: [sum(dfn.load(ten).map(a).filter(b).map(c).filter(d).map(a)) for _ in runs],
        lambda: [sum(map(a, filter(d, map(c, filter(b, map(a, ten)))))) for _ in runs],
        rounds=25,
    )
    label = "building and running five steps over ten integers: time over the builtins'"
    bench.cost(label, ours / builtin)


def short_file(bench):
    """The same where the planner has functions to look into."""
    path, runs = bench.scratch / "ten.jsonl", range(200)
    dfn.load(islice(inputs.events(), 10)).write(path)

    def chain():
        kept = dfn.load(path).filter(lambda r: r["status"] == "ok").filter(lambda r: r["id"])
        return sum(kept.map(lambda r: r["amount"]).map(abs).map(abs))

    ours, loop = bench.race(
        lambda: [chain() for _ in runs], lambda: [total_by_hand(path) for _ in runs], rounds=15
    )
    bench.cost("five steps over a file of ten records: time over a json.loads loop's", ours / loop)


def reading_jsonl(bench):
    path = inputs.jsonl(bench, inputs.usual_size(bench))
    ours, loop = bench.race(lambda: total(dfn.load(path)), lambda: total_by_hand(path))
    bench.speed("JSON Lines: speed over a json.loads loop", loop / ours, at_least=5)
    for peer in "datafun_0_7", "petl", "dask_bag", "hugging_face":
        bench.beside("JSON Lines", ours, f"{peer}_total", "jsonl", path)


def keeping_few(bench):
    path = inputs.jsonl(bench, inputs.usual_size(bench))
    rare = dfn.load(path).filter(lambda r: r["amount"] < 500)
    ours, loop = bench.race(lambda: list(rare), lambda: rare_by_hand(path))
    label = "JSON Lines, whole records, one in twenty kept: speed over a json.loads loop"
    bench.speed(label, loop / ours, at_least=4.5)


def reading_csv(bench):
    path = inputs.csv_file(bench, inputs.usual_size(bench))
    ours, loop = bench.race(lambda: csv_total(dfn.load(path)), lambda: csv_total_by_hand(path))
    bench.speed("CSV: speed over a DictReader loop", loop / ours, at_least=3.3)
    for peer in "datafun_0_7", "petl", "hugging_face":
        bench.beside("CSV", ours, f"{peer}_total", "csv", path)
    path = inputs.csv_file(bench, inputs.usual_size(bench), csv.QUOTE_NONNUMERIC)
    ours, loop = bench.race(lambda: csv_total(dfn.load(path)), lambda: csv_total_by_hand(path))
    bench.speed("CSV with all text quoted: speed over a DictReader loop", loop / ours)


def reading_parquet(bench):
    n = bench.pick(500_000, quick=40_000)
    path = inputs.parquet(bench, n)
    ours, loop = bench.race(lambda: total(dfn.load(path)), lambda: parquet_total_by_hand(path))
    bench.speed(
        f"Parquet, {n:,} records: speed over iter_batches and to_pylist", loop / ours, at_least=8
    )
    ours, loop = bench.race(
        lambda: fields_in(dfn.load(path)), lambda: fields_in(parquet_rows(path))
    )
    bench.speed("Parquet, whole records: speed over that loop", loop / ours, at_least=1.2)


def importing(bench):
    def seconds(python, statement, folder):
        code = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
        runs = (subprocess.check_output([python, "-c", code], cwd=folder) for _ in range(15))
        return min(map(float, runs))

    command = [sys.executable, "-c", "import datafun; print(datafun.__file__)"]
    check_origin(subprocess.check_output(command, cwd=ROOT, text=True).strip())
    standard = seconds(sys.executable, "import asyncio", ROOT)
    for statement, target in ("import datafun", 0.2), ("import datafun; datafun.load([])", None):
        ours = seconds(sys.executable, statement, ROOT)
        bench.cost(f"{statement}: time over import asyncio's", ours / standard)
        if bench.peers:
            theirs = seconds(bench.peers, statement, bench.scratch)
            bench.cost(f"{statement}: time over 0.7.0's", ours / theirs, at_most=target)


def memory(bench):
    code = "sum(dfn.load({!r}).filter(len).map(lambda r: r['amount']))"
    small, large = inputs.usual_size(bench), inputs.large_size(bench)
    low, high = (bench.peak(code.format(inputs.jsonl(bench, size)))[0] for size in (small, large))
    bench.cost(f"reading {large} MB: peak memory, in MB", high, at_most=60)
    bench.cost(f"reading {large} MB: peak memory over that at {small} MB", high / low, at_most=1.1)


PARTS = [
    chain,
    short_chain,
    short_file,
    reading_jsonl,
    keeping_few,
    reading_csv,
    reading_parquet,
    importing,
    memory,
]
