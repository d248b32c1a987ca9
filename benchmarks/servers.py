"""Servers that must not share a process with what is timed. Prints the URL."""

import json
import sys
import time
from itertools import islice

from benchmarks.inputs import events
from tests.servers.web import serving


def api(count):
    records = list(islice(events(), 100))
    pages = [
        json.dumps(
            {"data": [{**r, "page": n} for r in records], "next": n < count - 1 and n + 1}
        ).encode()
        for n in range(count)
    ]
    return lambda request: pages[int(request.query.get("cursor", 0))]


if __name__ == "__main__":
    with serving(globals()[sys.argv[1]](*map(int, sys.argv[2:]))) as server:
        print(server.url, flush=True)
        time.sleep(3600)
