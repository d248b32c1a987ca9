import json
from itertools import product
from operator import itemgetter

import datafun as dfn
from benchmarks import inputs


def totals_by_hand(records, key):
    groups = {}
    for record in records:
        group = groups.get(record[key])
        if group is None:
            group = groups[record[key]] = [0, 0]
        group[0] += 1
        group[1] += record["amount"]
    return [{key: name, "n": n, "total": total} for name, (n, total) in groups.items()]


def merged_by_hand(left, right):
    index = {}
    for row in right:
        index.setdefault(row["id"], []).append(row)
    for row in left:
        for match in index.get(row["id"], ()):
            yield {**row, **match}


def in_memory_target(bench):
    """The dict loops are further ahead on a small input."""
    return bench.pick(1.3, quick=None)


def grouping(bench):
    path = inputs.jsonl(bench, inputs.usual_size(bench))
    records = dfn.load(path).collect(progress=False)
    for key, groups in ("user", "a group a record"), ("country", "50 groups"):
        ds = dfn.load(records).group_by(key).agg(n="count", total=("amount", "sum"))
        ours, loop = bench.race(
            lambda ds=ds: list(ds),
            lambda k=key: totals_by_hand(records, k),
            rounds=bench.pick(5, quick=15),
        )
        bench.cost(
            f"group_by, {groups}: time over a dict loop's",
            ours / loop,
            at_most=in_memory_target(bench),
        )
    bench.result = sorted([row["country"], row["total"]] for row in bench.result)
    for peer in "petl", "dask_bag":
        bench.beside("group_by, 50 groups", ours, f"{peer}_group_by", path)


def merging(bench):
    path = inputs.jsonl(bench, inputs.usual_size(bench))
    records = dfn.load(path).collect(progress=False)
    users = [{"id": n, "age": n % 90, "plan": "free"} for n in range(1, len(records), 2)]
    ours, loop = bench.race(
        lambda: sum(row["age"] for row in dfn.load(records).merge(users, "id")),
        lambda: sum(row["age"] for row in merged_by_hand(records, users)),
        rounds=bench.pick(5, quick=15),
    )
    bench.cost("merge: time over a dict loop's", ours / loop, at_most=in_memory_target(bench))
    [saved] = dfn.load(users).write(bench.scratch / "users.jsonl", progress=False).paths
    for peer in "petl", "dask_bag":
        bench.beside("merge", ours, f"{peer}_merge", path, saved)


def loaded_by_hand(path):
    with open(path) as file:
        return list(map(json.loads, file))


def order_checksum(rows):
    return sum(at * row["id"] for at, row in enumerate(rows))


def self_merged_by_hand(path):
    index = {}
    for row in loaded_by_hand(path):
        index.setdefault(row["user"], []).append(row)
    for rows in index.values():
        for row, match in product(rows, rows):
            yield {**row, "amount_right": match["amount"]}


def spilling_sizes(bench):
    """An input, and the memory allowed for it, in MB.

    petl's buffer of 15,000 rows holds about as much as 13 MB does here.
    """
    return bench.pick((100, 13), quick=(4, 1))


def spilled_sort(bench):
    size, memory = spilling_sizes(bench)
    path = inputs.jsonl(bench, size)
    in_order = dfn.load(path).sort("user", memory=f"{memory}MB")
    ours, loop = bench.race(
        lambda: order_checksum(in_order),
        lambda: order_checksum(sorted(loaded_by_hand(path), key=itemgetter("user"))),
        rounds=bench.pick(2, quick=5),
    )
    bench.cost(
        f"sort of {size} MB with {memory} MB: time over json.loads and sorted in memory",
        ours / loop,
    )
    bench.beside("sort, spilled", ours, "petl_sort", path, at_least=3)


def spilled_merge(bench):
    size, memory = spilling_sizes(bench)
    path = inputs.jsonl(bench, size)
    ds = dfn.load(path)
    joined = ds.merge(ds, "user", memory=f"{memory}MB")
    ours, loop = bench.race(
        lambda: sum(row["amount_right"] for row in joined),
        lambda: sum(row["amount_right"] for row in self_merged_by_hand(path)),
        rounds=bench.pick(2, quick=5),
    )
    bench.cost(
        f"merge of {size} MB with {memory} MB: time over json.loads and a dict in memory",
        ours / loop,
    )
    bench.beside("merge, spilled", ours, "petl_join", path, at_least=2)


def beyond_memory(bench):
    def measure(step, size, memory):
        code = (
            f"ds = dfn.load({inputs.jsonl(bench, size)!r}); ds.{step}memory='{memory}MB').count()"
        )
        return bench.peak(code, rounds=bench.pick(1, quick=2))

    small, small_memory = spilling_sizes(bench)
    large, large_memory = bench.pick((1000, 128), quick=(40, 10))
    peak_target = bench.pick(350, quick=None)  # it is set for 128 MB
    steps = {"sort": "sort('user', ", "merge": "merge(ds, 'id', ", "unique": "unique('user', "}
    for name, step in steps.items():
        _, short = measure(step, small, small_memory)
        peak, long = measure(step, large, large_memory)
        what = f"{name} of {large} MB with {large_memory} MB"
        bench.cost(f"{what}: peak memory, in MB", peak, at_most=peak_target)
        bench.cost(
            f"{what}: time over {small} MB's with {small_memory} MB", long / short, at_most=16
        )


PARTS = [grouping, merging, spilled_sort, spilled_merge, beyond_memory]
