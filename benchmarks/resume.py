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
    size = inputs.large_size(bench)
    ds = succeeded(inputs.jsonl(bench, size))
    [whole] = bench.race(lambda: ds.count(progress=False), rounds=bench.pick(1, quick=3))
    with ds.open() as opened:
        deque(islice(opened, bench.result * 9 // 10), maxlen=0)
        state, expected = opened.state_dict(), next(opened)
    resumed, _ = bench.race(lambda: first_after(ds, state), lambda: expected)
    label = f"resuming at 90% of {size} MB: share of a full pass's time"
    bench.cost(label, resumed / whole, at_most=0.01)


def checkpointing(bench):
    ds = succeeded(inputs.jsonl(bench, bench.pick(1000, quick=40)))
    every = bench.pick(1, quick=0.1)  # a short write must still save on its way
    path = bench.scratch / "out.jsonl"
    plain, saving = bench.race(
        lambda: ds.write(path, progress=False),
        lambda: ds.write(path, progress=False, resume=True, checkpoint_every=every),
    )
    path.unlink()
    bench.cost(
        f"write(resume=True), saving every {every} s: time over a plain write's",
        saving / plain,
        at_most=bench.pick(1.05, quick=None),  # it is set for a save each second
    )


def iterating(bench):
    n = bench.pick(1_000_000, quick=200_000)
    chain = dfn.load(range(n)).map(lambda x: x + 1).filter(lambda x: x % 3)
    rounds = bench.pick(9, quick=25)
    plain, opened = bench.race(lambda: sum(chain), lambda: sum(chain.open()), rounds=rounds)
    bench.cost(
        "iterating open(), two cheap steps: time over the dataset's", opened / plain, at_most=1.1
    )


PARTS = [resuming, checkpointing, iterating]
