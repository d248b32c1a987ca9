from collections import deque
from itertools import islice

import datafun as dfn
from benchmarks import inputs


def first_after(ds, state):
    with ds.open(state) as run:
        return next(run)


def succeeded(path):
    return dfn.load(path).filter(lambda r: r["status"] == "ok")


def resuming(bench):
    ds = succeeded(inputs.jsonl(bench, 1000))
    [whole] = bench.race(lambda: ds.count(progress=False), rounds=1)
    with ds.open() as opened:
        deque(islice(opened, bench.result * 9 // 10), maxlen=0)
        state, expected = opened.state_dict(), next(opened)
    resumed, _ = bench.race(lambda: first_after(ds, state), lambda: expected)
    bench.cost(
        "resuming at 90% of 1 GB: share of a full pass's time", resumed / whole, at_most=0.01
    )


def checkpointing(bench):
    ds = succeeded(inputs.jsonl(bench, 1000))
    path = bench.scratch / "out.jsonl"
    plain, saving = bench.race(
        lambda: ds.write(path, progress=False),
        lambda: ds.write(path, progress=False, resume=True, checkpoint_every=1),
    )
    path.unlink()
    bench.cost(
        "write(resume=True), saving each second: time over a plain write's",
        saving / plain,
        at_most=1.05,
    )


def iterating(bench):
    chain = dfn.load(range(1_000_000)).map(lambda x: x + 1).filter(lambda x: x % 3)
    plain, opened = bench.race(lambda: sum(chain), lambda: sum(chain.open()), rounds=9)
    bench.cost(
        "iterating open(), two cheap steps: time over the dataset's", opened / plain, at_most=1.1
    )


PARTS = [resuming, checkpointing, iterating]
