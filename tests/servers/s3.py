"""S3: moto, in this process."""

import logging
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.servers.web import Reply


@contextmanager
def moto():
    """Gives its URL."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


class Bucket:
    """A new bucket, as another program sees it: fsspec learns nothing of what is done here."""

    def __init__(self, client, name):
        self.client = client
        self.name = name
        self.url = f"s3://{name}"
        client.create_bucket(Bucket=name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def keys(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [each["Key"] for each in listing.get("Contents", [])]


class Gate:
    """A `respond` in front of S3, which answers 403 to the requests that `denies` picks."""

    def __init__(self, url):
        self._netloc = urlsplit(url).netloc
        self.allow_all()

    def allow_all(self):
        self.denies = lambda request: False

    def __call__(self, request):
        if self.denies(request):
            return Reply(b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>", 403)
        sent = {name: value for name, value in request.headers.items() if name != "expect"}
        with closing(HTTPConnection(self._netloc, timeout=60)) as connection:
            connection.request(request.method, request.target, request.body, sent)
            answer = connection.getresponse()
            own = ("connection", "transfer-encoding", "date", "server")
            headers = {k.title(): v for k, v in answer.getheaders() if k.lower() not in own}
            return Reply(answer.read(), answer.status, headers)
