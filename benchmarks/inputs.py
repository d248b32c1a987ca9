"""Seeded inputs: made-up events with nine fields."""

import csv
import gzip
import json
import shutil
from itertools import islice
from random import Random

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "kilo"]


def events():
    chance, n = Random(0), 0
    while True:
        n += 1
        yield {
            "id": n,
            "user": f"user-{chance.randrange(10**7):07}",
            "country": f"C{chance.randrange(50)}",
            "status": "ok" if chance.random() < 0.7 else "failed",
            "amount": chance.randrange(10_000),
            "score": round(chance.random(), 6),
            "time": f"2024-05-{chance.randrange(1, 29):02}T12:{chance.randrange(60):02}:00Z",
            "mobile": chance.random() < 0.5,
            "text": " ".join(chance.choices(WORDS, k=8)),
        }


def usual_size(bench):
    """In MB."""
    return bench.pick(100, quick=8)


def large_size(bench):
    return 10 * usual_size(bench)


def _made(path, make):
    if not path.exists():
        unfinished = path.with_suffix(".tmp")
        make(unfinished)
        unfinished.rename(path)
    return str(path)


def jsonl(bench, megabytes):
    def make(path):
        size = 0
        with open(path, "w") as file:
            for event in events():
                if (size := size + file.write(json.dumps(event) + "\n")) >= megabytes * 1e6:
                    return

    return _made(bench.data / f"events-{megabytes}.jsonl", make)


def gzipped(bench, megabytes):
    def make(path):
        with open(jsonl(bench, megabytes), "rb") as plain, gzip.open(path, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)

    return _made(bench.data / f"events-{megabytes}.jsonl.gz", make)


def csv_file(bench, megabytes, quoting=csv.QUOTE_MINIMAL):
    def make(path):
        with open(path, "w", newline="") as file:
            writer = csv.writer(file, quoting=quoting)
            size = writer.writerow(next(events()))
            for event in events():
                if (size := size + writer.writerow(event.values())) >= megabytes * 1e6:
                    return

    return _made(bench.data / f"events-{megabytes}-{quoting}.csv", make)


def parquet(bench, records):
    def make(path):
        import pyarrow as pa  # here, so that servers and workers do not pay for it
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(list(islice(events(), records))), path)

    return _made(bench.data / f"events-{records}.parquet", make)
