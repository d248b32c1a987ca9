"""One index in memory, which speaks enough of the bulk API to refuse what a test asks it to."""

import json

from tests.servers.web import Reply


def documents_in(request):
    """Each one's id and source."""
    lines = list(map(json.loads, request.body.splitlines()))
    ids = [address["_id"] for action in lines[::2] for address in action.values()]
    return list(zip(ids, lines[1::2], strict=True))


def is_bulk(request):
    return request.path.endswith("/_bulk")


class MemoryIndex:
    """A `respond`. It refuses a document with `bad`, and one with `busy` that many times."""

    def __init__(self):
        self.documents, self.uuid = {}, "first"
        #: The ids in each bulk request.
        self.received = []
        self._tries = {}

    def __call__(self, request):
        if is_bulk(request):
            documents = documents_in(request)
            self.received.append([id for id, _ in documents])
            return {"items": [{"index": self._take(*each)} for each in documents]}
        if "/_settings" in request.path:
            return {"index": {"settings": {"index.uuid": self.uuid}}}
        return {} if request.path.endswith("/_refresh") else Reply({}, 404)

    def _take(self, id, source):
        if "bad" in source:
            return {"status": 400, "error": {"type": "parsing", "reason": source["bad"]}}
        if "busy" in source:
            key = id, json.dumps(source)
            self._tries[key] = self._tries.get(key, 0) + 1
            if self._tries[key] <= source["busy"]:
                return {"status": 429, "error": {"type": "rejected", "reason": "queue is full"}}
        status = 200 if id in self.documents else 201
        self.documents[id] = source
        return {"status": status}
