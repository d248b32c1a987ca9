"""Cloud Storage: the emulator from PyPI, and a bucket of ours for what that lacks."""

import gzip
import re
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import contextmanager
from itertools import count
from urllib.parse import unquote

import google_crc32c
import requests

from tests.servers.web import Reply, free_port


def wait_for(url, process, seconds=120):
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if requests.get(url, timeout=30).ok:
                return
        except requests.ConnectionError:
            time.sleep(0.1)
    raise RuntimeError(f"{process.args} did not start")


@contextmanager
def emulator():
    """Gives its URL. It has one bucket, `data`."""
    port = free_port()
    start = f"-m gcp_storage_emulator start -H 127.0.0.1 --port {port} --in-memory -q"
    command = [sys.executable, *start.split(), "--default-bucket", "data"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/storage/v1/b/data", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _crc32c(data):
    return b64encode(google_crc32c.Checksum(data).digest()).decode()


class Bucket:
    """A `respond` for the bucket `data`: paged listings, generations, gzip transcoding, uploads."""

    def __init__(self):
        self.objects = {}
        self._generations = count(1)
        self._uploads = []
        #: A listing has no checksums under a customer-managed key.
        self.lists_checksums = True

    def put(self, name, content, gzipped=False):
        data = content.encode() if isinstance(content, str) else content
        data = gzip.compress(data) if gzipped else data
        described = {
            "name": name,
            "size": str(len(data)),
            "generation": str(next(self._generations)),
            "crc32c": _crc32c(data),
        }
        self.objects[name] = described | ({"contentEncoding": "gzip"} if gzipped else {}), data
        return f"gs://data/{name}"

    def __call__(self, request):
        if request.path == "/upload/storage/v1/b/data/o":
            return self._begin_upload(request) if request.method == "POST" else self._chunk(request)
        found = re.fullmatch(r"(/download)?/storage/v1/b/data/o(?:/(.+))?", request.path)
        missing = Reply({"error": {"message": "Not Found"}}, 404)
        if not found:
            return missing
        if not found[2]:
            return self._listing(request.query)
        described, data = self.objects.get(unquote(found[2]), (None, b""))
        if not described or request.query.get("generation") not in (None, described["generation"]):
            return missing
        if not found[1]:
            return described
        headers = {"Content-Encoding": "gzip"} if "contentEncoding" in described else {}
        if headers and "gzip" not in request.headers.get("accept-encoding", ""):
            return Reply(gzip.decompress(data))
        headers["x-goog-hash"] = f"crc32c={described['crc32c']},md5=1B2M2Y8AsgTpgAmY7PhCfg=="
        if "range" not in request.headers:
            return Reply(data, 200, headers)
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        return Reply(data[first : last + 1], 206, headers)

    def _listing(self, query):
        prefix = query.get("prefix", "")
        at = int(query.get("pageToken", 0))
        names = [name for name in sorted(self.objects) if name.startswith(prefix)]
        folders = set()
        if "delimiter" in query:
            parts = (name.removeprefix(prefix).partition("/") for name in names)
            folders = {f"{prefix}{first}/" for first, slash, _ in parts if slash}
            names = [name for name in names if "/" not in name.removeprefix(prefix)]
        more = {"nextPageToken": str(at + 2)} if names[at + 2 :] else {}
        if folders and not at:
            more["prefixes"] = sorted(folders)
        items = [self.objects[name][0] for name in names[at : at + 2]]
        if not self.lists_checksums:
            items = [{key: each[key] for key in each.keys() - {"crc32c"}} for each in items]
        return {"items": items, **more}

    def _begin_upload(self, request):
        session = f"http://{request.headers['host']}{request.path}?upload_id={len(self._uploads)}"
        self._uploads.append((request.json, bytearray()))
        return Reply(b"", 200, {"Location": session})

    def _chunk(self, request):
        described, stored = self._uploads[int(request.query["upload_id"])]
        span = re.fullmatch(r"bytes (?:\*|(\d+)-\d+)/(\d+)", request.headers["content-range"])
        if span[1] and int(span[1]) != len(stored):
            return Reply({"error": {"message": "Invalid offset"}}, 400)
        stored += request.body
        if len(stored) < int(span[2]):
            return Reply(b"", 308, {"Range": f"bytes=0-{len(stored) - 1}"} if stored else {})
        if described.get("crc32c") not in (None, _crc32c(bytes(stored))):
            return Reply({"error": {"message": "Provided CRC32C doesn't match"}}, 400)
        self.put(described["name"], bytes(stored))
        return self.objects[described["name"]][0]
