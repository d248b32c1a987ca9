"""Prints the best time and the result of a filter and sum by Polars, on so many threads."""

import json
import os
import sys
from time import perf_counter


def main(rounds, threads, format, path, field, value, summed):
    os.environ["POLARS_MAX_THREADS"] = threads
    import polars as pl

    scan = {
        "JSON Lines": pl.scan_ndjson,
        "CSV": lambda path: pl.scan_csv(path, infer_schema=False),
        "Parquet": pl.scan_parquet,
    }[format]
    times = []
    for _ in range(int(rounds)):
        began = perf_counter()
        kept = scan(path).filter(pl.col(field) == value)
        result = kept.select(pl.col(summed).cast(pl.Int64).sum()).collect().item()
        times.append(perf_counter() - began)
    print(json.dumps([min(times), result]))


if __name__ == "__main__":
    main(*sys.argv[1:])
