"""Writing in partitions, and with fields that come late."""

import shutil
from itertools import islice

import pandas as pd

import datafun as dfn
from benchmarks import inputs


def with_bucket(records, buckets):
    return ({**record, "bucket": record["amount"] % buckets} for record in records)


def partitioning(bench):
    n, folder = bench.pick(500_000, quick=40_000), bench.scratch / "lake"
    records = list(with_bucket(islice(inputs.events(), n), 100))
    [path] = dfn.load(records).write(bench.scratch / "buckets.jsonl", progress=False).paths

    def with_pandas(frame):
        shutil.rmtree(folder / "pandas", ignore_errors=True)
        frame.to_parquet(folder / "pandas", partition_cols=["bucket"])
        return len(frame)

    cases = [
        ("records", dfn.load(records), lambda: pd.DataFrame(records)),
        ("JSON Lines", dfn.load(path), lambda: pd.read_json(path, lines=True)),
    ]
    for what, ds, frame in cases:
        many, one, pandas = bench.race(
            lambda ds=ds: ds.write(folder / "bucket={bucket}/{part}.parquet", progress=False).rows,
            lambda ds=ds: ds.write(bench.scratch / "one.parquet", progress=False).rows,
            lambda frame=frame: with_pandas(frame()),
        )
        label = f"{what} to Parquet in 100 partitions"
        bench.cost(f"{label}: time over one file's", many / one, bench.pick(2, quick=None))
        bench.speed(f"{label}: speed over pandas", pandas / many)


def memory(bench):
    out = bench.scratch / "peaks"
    # The last records of any input have a field that the others lack.
    late = "map(lambda r: r | {{'late': 1}} if r['id'] > {} else r)"
    cases = {
        "1,000 partitions": "assign(k=lambda r: r['amount'] % 1000).write('{out}/{{k}}.parquet')",
        "Parquet with a late field": "{late}.write('{out}/late.parquet')",
        "CSV with a late field": "{late}.write('{out}/late.csv')",
    }
    for what, steps in cases.items():
        peaks = []
        for size in inputs.usual_size(bench), inputs.large_size(bench):
            code = steps.format(out=out, late=late.format(size * 4000))
            peaks.append(bench.peak(f"dfn.load({inputs.jsonl(bench, size)!r}).{code}")[0])
            shutil.rmtree(out)
        label = f"{what}: peak memory at {size} MB over that at a tenth"
        bench.cost(label, peaks[1] / peaks[0], bench.pick(1.2, quick=None))


PARTS = [partitioning, memory]
