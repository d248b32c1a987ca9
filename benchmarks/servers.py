"""Servers that must not share a process with what is timed. Prints the URL."""

import json
import sys
import time
from itertools import islice

from benchmarks.inputs import events
from tests.servers.web import serving


def api():
    records = list(islice(events(), 100))
    pages = [
        json.dumps(
            {"data": [{**r, "page": n} for r in records], "next": n < 999 and n + 1}
        ).encode()
        for n in range(1000)
    ]
    return lambda request: pages[int(request.query.get("cursor", 0))]


if __name__ == "__main__":
    with serving(globals()[sys.argv[1]]()) as server:
        print(server.url, flush=True)
        time.sleep(3600)
