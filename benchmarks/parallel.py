import json
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import datafun as dfn
from benchmarks import inputs
from benchmarks.harness import check_origin


def wait(n):
    time.sleep(0.01)
    return n


def wait_unevenly(n):
    time.sleep(0.19 if n % 20 == 19 else 0.01)
    return n


def waiting(bench):
    n = bench.pick(2000, quick=256)
    for f, what, target in (wait_unevenly, "one in twenty 190 ms", 20), (wait, "all alike", 30):
        ds = dfn.load(range(n))
        [serial] = bench.race(lambda ds=ds, f=f: sum(ds.map(f)), rounds=1)
        [ours] = bench.race(lambda ds=ds, f=f: sum(ds.map(f, workers=32)))
        bench.speed(
            f"{n:,} calls of 10 ms, {what}, workers=32: speed over serial",
            serial / ours,
            at_least=bench.pick(target, quick=None),  # the last call is much of a short run
        )
    bench.beside("calls of 10 ms, all alike", ours, "streamable_waits", n)


def cheap(n):
    return n + 1


def prefetching(bench):
    """With no work to overlap, what is left is the cost of handing elements over."""
    n = bench.pick(1_000_000, quick=100_000)
    ds = dfn.load(range(n)).map(cheap)
    serial, ours = bench.race(lambda: sum(ds), lambda: sum(ds.prefetch(1000)))
    bench.cost(f"a cheap map of {n:,} integers, prefetch(1000): time over serial", ours / serial)


def cheap_calls(bench):
    n = bench.pick(100_000, quick=10_000)
    ds = dfn.load(range(n))
    serial, ours = bench.race(lambda: sum(ds.map(cheap)), lambda: sum(ds.map(cheap, workers=2)))
    bench.cost(f"a cheap map of {n:,} integers, workers=2: time over serial", ours / serial)


def heavy(steps, record):
    total = record["amount"]
    for n in range(steps):
        total = (total * 31 + n) % 10_007
    return total


def heavy_range(steps, path, begin, end):
    with open(path, "rb") as file:
        file.seek(max(begin - 1, 0))
        if begin:
            file.readline()
        total = 0
        while file.tell() < end and (line := file.readline()):
            total += heavy(steps, json.loads(line))
        return total


def origin(_):
    return dfn.__file__


def check_workers(bench):
    check_origin(*dfn.load(range(100)).map(origin).parallel(2))


def computing(bench):
    size = bench.pick(100, quick=16)  # at least four of the 4 MiB ranges that workers are given
    steps = bench.pick(300, quick=50)
    path, middle = inputs.jsonl(bench, size), size * 10**6 // 2
    ds = dfn.load(path).map(partial(heavy, steps))
    ranges = [(steps, path, 0, middle), (steps, path, middle, 2**40)]
    with ProcessPoolExecutor(2) as pool:
        serial, ours, bare_serial, bare = bench.race(
            lambda: sum(ds),
            lambda: sum(ds.parallel(2)),
            lambda: sum(heavy_range(*each) for each in ranges),
            lambda: sum(pool.map(heavy_range, *zip(*ranges, strict=True))),
            rounds=bench.pick(2, quick=3),
        )
    what = f"a map of {steps} steps a record, parallel(2)"
    bench.speed(f"{what}: speed over serial", serial / ours)
    share = serial / ours / (bare_serial / bare)
    target = bench.pick(0.9, quick=None)  # a few ranges do not divide evenly
    bench.speed(
        f"{what}: share of a bare pool's speed-up",
        share,
        at_least=target,
    )


def grouping(bench):
    def totals(ds):
        groups = ds.group_by("country").agg(total=("amount", "sum"))
        return sorted(list(row.values()) for row in groups)

    size = inputs.large_size(bench)
    path = inputs.jsonl(bench, size)
    ds = dfn.load(path).filter(lambda r: r["status"] == "ok")
    serial, ours = bench.race(lambda: totals(ds), lambda: totals(ds.parallel(2)))
    bench.speed(
        f"filter and group_by over {size} MB, parallel(2): speed over serial",
        serial / ours,
        at_least=1.6,
    )
    bench.beside("filter and group_by", ours, "dask_bag_parallel_group_by", path, at_least=3.5)


def grouping_csv(bench):
    def totals(ds):
        return list(ds.group_by("country").agg(total=(lambda r: int(r["amount"]), "sum")))

    size = 2 * inputs.usual_size(bench)
    ds = dfn.load(inputs.csv_file(bench, size)).filter(lambda r: r["status"] == "ok")
    serial, ours = bench.race(lambda: totals(ds), lambda: totals(ds.parallel(2)))
    label = f"filter and group_by over one CSV file of {size} MB, parallel(2): speed over serial"
    bench.speed(label, serial / ours, at_least=bench.pick(1.5, quick=None))


def slow_consumer(bench):
    loop = "import time\nfor n, _ in enumerate(dfn.load({!r}).parallel(2)): "
    loop += "n % 2000 or time.sleep(0.005)"
    # Even the smaller input must outlast the ranges that the workers read ahead.
    small, large = bench.pick((100, 1000), quick=(40, 80))
    low, high = (bench.peak(loop.format(inputs.jsonl(bench, size)))[0] for size in (small, large))
    label = f"a slow consumer: peak memory at {large} MB over that at {small} MB"
    bench.cost(label, high / low, at_most=1.1)


PARTS = [
    waiting,
    prefetching,
    cheap_calls,
    check_workers,
    computing,
    grouping,
    grouping_csv,
    slow_consumer,
]
