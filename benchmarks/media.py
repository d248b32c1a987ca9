"""A cache on disk beside JSON Lines, and tar shards beside the webdataset package."""

import warnings
from importlib.util import find_spec
from random import Random

import datafun as dfn
from benchmarks import inputs


def whole_records(ds):
    return sum(map(len, ds))


def two_fields(ds):
    return sum(ds.filter(lambda r: r["status"] == "ok").map(lambda r: r["amount"]))


def as_tokens(record):
    return {"id": record["id"], "tokens": [ord(letter) * 400 for letter in record["text"] * 4]}


def disk_cache(bench):
    events = dfn.load(inputs.jsonl(bench, inputs.usual_size(bench)))
    some = events.limit(bench.pick(50_000, quick=4000)).map(as_tokens)
    tokens = dfn.load(path=some.write(bench.scratch / "tokens.jsonl", progress=False).paths)
    cases = [
        ("whole records", events, whole_records),
        ("two fields of nine", events, two_fields),
        ("lists of tokens", tokens, whole_records),
    ]
    for what, lines, read in cases:
        cached = lines.cache(path=bench.scratch / "cache")
        cached.count(progress=False)
        of_cache, of_lines = bench.race(
            lambda read=read, cached=cached: read(cached),
            lambda read=read, lines=lines: read(lines),
        )
        bench.speed(f"disk cache, {what}: speed over JSON Lines", of_lines / of_cache, at_least=1)


def total_bytes(samples):
    return sum(len(sample["jpg"]) + len(sample["json"]) for sample in samples)


def tar_shards(bench):
    if not find_spec("webdataset"):
        print("tar shards: not run, as webdataset is not installed. Run `make models`.")
        return
    from webdataset import WebDataset

    warnings.filterwarnings("ignore", category=ResourceWarning)  # it leaves its files open
    cases = [
        ("2 kB", 2000, bench.pick(20_000, quick=1000), ".tar"),
        ("100 kB", 100_000, bench.pick(4000, quick=200), ".tar"),
        ("100 kB, gzipped", 100_000, bench.pick(1000, quick=100), ".tar.gz"),
    ]
    for what, size, n, suffix in cases:
        image = Random(0).randbytes

        def sample(number, image=image, size=size):
            return {"__key__": f"{number:08}", "jpg": image(size), "json": b'{"cls": %d}' % number}

        shards = bench.scratch / f"images-{size}" / ("{part}" + suffix)
        written = dfn.load(range(n)).map(sample).write(shards, rows_per_file=n // 4, progress=False)
        ours, theirs = bench.race(
            lambda paths=written.paths: total_bytes(dfn.load(path=paths)),
            lambda paths=written.paths: total_bytes(WebDataset(paths, shardshuffle=False)),
        )
        label = f"tar shards, images of {what}: speed over webdataset"
        bench.speed(label, theirs / ours, at_least=1.5)


PARTS = [disk_cache, tar_shards]
