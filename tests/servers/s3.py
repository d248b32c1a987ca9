"""S3: moto, in this process."""

import logging
from contextlib import contextmanager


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
        self.client, self.name, self.url = client, name, f"s3://{name}"
        client.create_bucket(Bucket=name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def keys(self):
        listing = self.client.list_objects_v2(Bucket=self.name)
        return [each["Key"] for each in listing.get("Contents", [])]
