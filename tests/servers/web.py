"""An HTTP server that answers with a function, and can misbehave on request."""

import json
import re
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    #: Hang up after this share of the body.
    cut: float | None = None
    declares_length: bool = True


#: Hang up without a word.
DROP = object()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body)
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply is DROP:
            self.close_connection = True
            return
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        length = {"Content-Length": len(data)} if reply.declares_length else {}
        for name, value in {"Content-Type": "application/json", **length, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = reply.cut is not None or not reply.declares_length
        if self.command == "HEAD":
            return
        end = len(data) if reply.cut is None else int(len(data) * reply.cut)
        data = memoryview(data)[:end]
        for at in range(0, end, 2**18):
            self.server.sent += self.wfile.write(data[at : at + 2**18])

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = answer

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass


@contextmanager
def serving(respond, tls=None):
    """Gives a server with `url`, `requests`, `sent` (bytes) and a `respond` that can be changed."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.respond = respond
        server.requests = []
        server.sent = 0
        scheme = "https" if tls else "http"
        server.url = f"{scheme}://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01], daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def forward_to(url):
    """A `respond` that makes a server a proxy."""

    def respond(request):
        connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
        headers = {"content-type": "application/json"}
        if encoding := request.headers.get("content-encoding"):
            headers["content-encoding"] = encoding
        connection.request(request.method, request.target, request.body, headers)
        answer = connection.getresponse()
        reply = Reply(answer.read(), answer.status)
        connection.close()
        return reply

    return respond


def flaky(respond, seed, share=0.2):
    """Spoils a share of the answers: before the request is carried out, or after."""
    chance = Random(seed)

    def spoiled(request):
        fault = chance.choice([429, 503, "drop", "cut"]) if chance.random() < share else None
        if fault in (429, 503):
            return Reply({"error": {"message": "Busy"}}, fault, {"Retry-After": "0"})
        reply = respond(request)
        if fault == "cut":
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            reply.cut = chance.random()
        return DROP if fault == "drop" else reply

    return spoiled


def static(content, headers=None, ranges=True):
    """A `respond` that serves one file, at any path."""

    def respond(request):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not (asked and ranges):
            return Reply(content, 200, dict(headers or {}))
        first = int(asked[1])
        size = len(content)
        if first >= size:
            return Reply(b"", 416)
        last = min(int(asked[2] or size), size - 1)
        span = {"Content-Range": f"bytes {first}-{last}/{size}"}
        return Reply(content[first : last + 1], 206, span | (headers or {}))

    return respond


def in_turn(*replies):
    """Gives each reply once, and the last from then on."""
    left = list(replies)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]
