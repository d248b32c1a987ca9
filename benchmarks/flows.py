import time

import datafun as dfn

DIAMOND = "source --> left --> total  source --> right --> total"


def diamond(source, left, right):
    steps = {"source": source, "left": lambda ds: ds.map(left), "right": lambda ds: ds.map(right)}
    return dfn.Flow(DIAMOND, {**steps, "total": sum}).run(progress=False)["total"]


def nested(n):
    return {"id": n, "user": {"name": "a", "tags": ["x", "y"]}}


def forking(bench):
    size = bench.pick(1_000_000, quick=100_000)
    numbers = dfn.load(range(size))
    cases = [
        ("integers", numbers, lambda n: n + 1, lambda n: n * 2, 2.5),
        ("nested records", numbers.map(nested), lambda r: r["id"] + 1, lambda r: r["id"] * 2, 6),
    ]
    for what, ds, left, right, target in cases:
        ours, plain = bench.race(
            lambda case=(ds, left, right): diamond(*case),
            lambda ds=ds, both=(left, right): sum(sum(ds.map(f)) for f in both),
            rounds=bench.pick(5, quick=7),
        )
        bench.cost(
            f"a fork and a merge of {size:,} {what}: time over two plain chains'",
            ours / plain,
            at_most=bench.pick(target, quick=None),  # starting up is more of a short run
        )


def waiting(bench):
    def stage(ds):
        return ds.tap(lambda _: time.sleep(0.001))

    source = dfn.load(range(bench.pick(2000, quick=200)))
    flow = dfn.Flow("A --> B --> C", {"A": stage(source), "B": stage, "C": stage})
    three, one = bench.race(lambda: flow.run(progress=False)["C"], lambda: list(stage(source)))
    target = bench.pick(1.15, quick=None)  # filling the stages is much of a short run
    bench.cost(
        "three stages that wait 1 ms an element: time over one's", three / one, at_most=target
    )


def memory(bench):
    code = "from benchmarks.flows import *; diamond(dfn.load(range({})).map(nested), len, len)"
    few, many = bench.pick((300_000, 3_000_000), quick=(100_000, 500_000))
    low, high = (bench.peak(code.format(n))[0] for n in (few, many))
    label = f"a flow: peak memory at {many:,} records over that at {few:,}"
    bench.cost(label, high / low, at_most=1.2)


PARTS = [forking, waiting, memory]
