import os
import sys
from itertools import islice

import requests

import datafun as dfn
from benchmarks import inputs
from benchmarks.core import total, total_by_hand
from tests.servers import gcs, opensearch


def scroll_by_hand(url):
    with requests.Session() as session:
        body = {"size": 1000, "sort": ["_doc"]}
        page = session.post(f"{url}/events/_search?scroll=5m", json=body).json()
        while page["hits"]["hits"]:
            yield from page["hits"]["hits"]
            body = {"scroll": "5m", "scroll_id": page["_scroll_id"]}
            page = session.post(f"{url}/_search/scroll", json=body).json()
        session.delete(f"{url}/_search/scroll", json={"scroll_id": body["scroll_id"]})


def searching(bench):
    if not opensearch.HOME.exists():
        print("elk: not run, as OpenSearch is not installed (make servers)", file=sys.stderr)
        return
    n = bench.pick(200_000, quick=20_000)
    with opensearch.opensearch() as url:
        opensearch.fill(url, "events", islice(inputs.events(), n), shards=1)
        ours, loop = bench.race(
            lambda: sum(h["_source"]["amount"] for h in dfn.load("elk", host=url, index="events")),
            lambda: sum(h["_source"]["amount"] for h in scroll_by_hand(url)),
            rounds=bench.pick(6, quick=12),  # the server's own compiler needs a few
        )
    bench.speed(f"elk, {n:,} documents: speed over a scroll loop", loop / ours, at_least=1.3)


def downloading(bench):
    from google.cloud.storage import Client

    with gcs.emulator() as os.environ["STORAGE_EMULATOR_HOST"]:
        blob, copy = Client().bucket("data").blob("events.jsonl"), bench.scratch / "copy.jsonl"
        blob.upload_from_filename(inputs.jsonl(bench, inputs.usual_size(bench)))
        ours, loop = bench.race(
            lambda: total(dfn.load("gs://data/events.jsonl", cache=False)),
            lambda: blob.download_to_filename(str(copy)) or total_by_hand(copy),
        )
    bench.speed("gcs-jsonl, uncached: speed over a download and a loop", loop / ours, at_least=2)


def pages_by_hand(url):
    with requests.Session() as session:
        params = {}
        while True:
            page = session.get(url, params=params, timeout=30).json()
            yield from page["data"]
            if not page["next"]:
                return
            params = {"cursor": page["next"]}


def paging(bench):
    pages = bench.pick(1000, quick=100)
    with bench.serving("api", pages) as url:
        ds = dfn.load("rest", path=url, items="data", paginate=dfn.paginate.Cursor("next"))
        ours, loop = bench.race(
            lambda: sum(record["amount"] for record in ds),
            lambda: sum(record["amount"] for record in pages_by_hand(url)),
        )
    bench.speed(f"rest, {pages:,} pages: speed over a Session loop", loop / ours, at_least=1)


PARTS = [searching, downloading, paging]
