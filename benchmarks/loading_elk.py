import json
import sys
from itertools import islice

import requests

import datafun as dfn
from benchmarks import inputs
from tests.servers import opensearch

NDJSON = {"content-type": "application/x-ndjson"}


def bulk_by_hand(url, records):
    with requests.Session() as session:
        while batch := list(islice(records, 1000)):
            lines = [f'{{"index":{{"_id":"{r["id"]}"}}}}\n{json.dumps(r)}\n' for r in batch]
            answer = session.post(f"{url}/events/_bulk", "".join(lines).encode(), headers=NDJSON)
            assert not answer.json()["errors"]
        session.post(f"{url}/events/_refresh").raise_for_status()


def new_index(url, **mappings):
    requests.delete(f"{url}/events")
    body = {"settings": {"number_of_shards": 1, "number_of_replicas": 0}, "mappings": mappings}
    requests.put(f"{url}/events", json=body).raise_for_status()


def totals(url):
    sums = {name: {"sum": {"field": name}} for name in ("id", "amount")}
    body = {"size": 0, "track_total_hits": True, "aggs": sums}
    found = requests.post(f"{url}/events/_search", json=body).json()
    return found["hits"]["total"], found["aggregations"]


def speed(bench, url, n):
    path = bench.scratch / "documents.jsonl"
    dfn.load(islice(inputs.events(), n)).write(path)

    def ours():
        new_index(url)
        dfn.load(path).write_elk("events", id="id", host=url)
        return totals(url)

    def loop():
        new_index(url)
        with open(path) as lines:
            bulk_by_hand(url, map(json.loads, lines))
        return totals(url)

    ours_seconds, loop_seconds = bench.race(ours, loop, rounds=bench.pick(2, quick=3))
    bench.speed(
        f"write_elk, {n:,} records: speed over a loop of bulk requests",
        loop_seconds / ours_seconds,
        at_least=bench.pick(1.3, quick=None),
    )


def memory(bench, url, n):
    def peak(count):
        new_index(url, enabled=False)  # stored, but not indexed, which spares the server's time
        megabytes, _ = bench.peak(
            "from itertools import islice; from benchmarks.inputs import events\n"
            f"written = dfn.load(islice(events(), {count})).write_elk('events', host={url!r})\n"
            f"assert written.rows == {count}"
        )
        return megabytes

    usual, large = peak(n), peak(10 * n)
    bench.cost(f"write_elk, {n:,} records: peak MB", usual)
    bench.cost("write_elk: peak memory at ten times the size", large / usual, at_most=1.2)


def indexing(bench):
    if not opensearch.HOME.exists():
        print("write_elk: not run, as OpenSearch is not installed (make servers)", file=sys.stderr)
        return
    n = bench.pick(500_000, quick=20_000)
    with opensearch.opensearch() as url:
        speed(bench, url, n)
        memory(bench, url, n)


PARTS = [indexing]
