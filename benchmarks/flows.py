import time

import datafun as dfn

DIAMOND = "source --> left --> total  source --> right --> total"


def diamond(source, left, right):
    steps = {"source": source, "left": lambda ds: ds.map(left), "right": lambda ds: ds.map(right)}
    return dfn.Flow(DIAMOND, {**steps, "total": sum}).run(progress=False)["total"]


def nested(n):
    return {"id": n, "user": {"name": "a", "tags": ["x", "y"]}}


def forking(bench):
    numbers = dfn.load(range(1_000_000))
    cases = [
        ("integers", numbers, lambda n: n + 1, lambda n: n * 2, 2.5),
        ("nested records", numbers.map(nested), lambda r: r["id"] + 1, lambda r: r["id"] * 2, 6),
    ]
    for what, ds, left, right, target in cases:
        ours, plain = bench.race(
            lambda case=(ds, left, right): diamond(*case),
            lambda ds=ds, both=(left, right): sum(sum(ds.map(f)) for f in both),
            rounds=5,
        )
        bench.cost(
            f"a fork and a merge of 1M {what}: time over two plain chains'",
            ours / plain,
            at_most=target,
        )


def waiting(bench):
    def stage(ds):
        return ds.tap(lambda _: time.sleep(0.001))

    source = dfn.load(range(2000))
    flow = dfn.Flow("A --> B --> C", {"A": stage(source), "B": stage, "C": stage})
    three, one = bench.race(lambda: flow.run(progress=False)["C"], lambda: list(stage(source)))
    bench.cost("three stages that wait 1 ms an element: time over one's", three / one, at_most=1.15)


def memory(bench):
    code = "from benchmarks.flows import *; diamond(dfn.load(range({})).map(nested), len, len)"
    small, large = (bench.peak(code.format(n))[0] for n in (300_000, 3_000_000))
    bench.cost("a flow: peak memory at 3M records over that at 300,000", large / small, at_most=1.2)


PARTS = [forking, waiting, memory]
