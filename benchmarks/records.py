from itertools import groupby, islice
from operator import itemgetter
from random import Random

import datafun as dfn
from benchmarks import inputs

GAP = 1800


def sessions(user, clicks):
    start = last = None
    count = 0
    for click in clicks:
        if count and click["ts"] - last > GAP:
            yield {"user": user, "start": start, "clicks": count}
            count = 0
        if not count:
            start = click["ts"]
        last, count = click["ts"], count + 1
    yield {"user": user, "start": start, "clicks": count}


def sessions_by_hand(clicks):
    for user, own in groupby(sorted(clicks, key=itemgetter("user", "ts")), itemgetter("user")):
        yield from sessions(user, own)


def checksum(found):
    return sum(session["start"] * session["clicks"] for session in found)


def sessionising(bench):
    chance, count = Random(0), bench.pick(2_000_000, quick=200_000)
    clicks = [
        {"user": f"u{chance.randrange(count // 20)}", "ts": chance.randrange(20_000), "page": "/"}
        for _ in range(count)
    ]
    ds = dfn.load(clicks).group_by("user", memory="4GB").map_groups(sessions, order_by="ts")
    ours, loop = bench.race(
        lambda: checksum(ds), lambda: checksum(sessions_by_hand(clicks)), rounds=2
    )
    label = f"map_groups, {count:,} clicks: time over sorted and groupby's"
    bench.cost(label, ours / loop, at_most=1.5)


def groups_beyond_memory(bench):
    size, memory = bench.pick((1000, 128), quick=(40, 10))
    peak, _ = bench.peak(
        f"ds = dfn.load({inputs.jsonl(bench, size)!r}).group_by('user', memory='{memory}MB')\n"
        "ds.map_groups(lambda user, clicks: [clicks.count()], order_by='time').count()"
    )
    label = f"map_groups of {size} MB with {memory} MB: peak memory, in MB"
    bench.cost(label, peak, at_most=bench.pick(350, quick=None))


def flattened_by_hand(record, prefix, flat):
    for name, value in record.items():
        if isinstance(value, dict):
            flattened_by_hand(value, f"{prefix}{name}.", flat)
        else:
            flat[prefix + name] = value
    return flat


def flattening(bench):
    records = [
        {
            "id": event["id"],
            "actor": {"login": event["user"], "place": {"country": event["country"], "zip": None}},
            "payload": {name: event[name] for name in ("status", "amount", "score", "text")},
            "tags": ["a", "b"],
        }
        for event in islice(inputs.events(), bench.pick(200_000, quick=20_000))
    ]
    ours, loop = bench.race(
        lambda: sum(map(len, dfn.load(records).flatten())),
        lambda: sum(len(flattened_by_hand(record, "", {})) for record in records),
        rounds=7,
    )
    bench.speed("flatten: speed over a recursive function's", loop / ours, at_least=1)


PARTS = [sessionising, groups_beyond_memory, flattening]
