from io import BytesIO
from pathlib import Path
from random import Random

import pyarrow
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.helpers import peak_megabytes
from tests.servers.web import static


def made(columns, rows, groups, width=8):
    chance = Random(0)
    table = {f"c{n}": [chance.randbytes(width) for _ in range(rows)] for n in range(columns)}
    parquet.write_table(pyarrow.table(table), file := BytesIO(), row_group_size=rows // groups)
    return file.getvalue()


#: Columns, rows, row groups, and bytes in a value.
SHAPES = {"wide": (100, 600, 10, 8), "long": (2, 3000, 3, 1500), "small": (2, 10, 2, 8)}


@pytest.fixture(params=["s3", "http", "gcs"])
def host(request, serve, monkeypatch):
    """Gives, for a file's content, its URL, the options for it, and the server that counts."""

    def on_web(content):
        server = serve(static(content, {"ETag": '"1"'}))
        return server.url + "/a.parquet", {}, server

    def on_s3(content):
        server = on_web(content)[2]  # to HEAD and GET, S3 is a web server
        return "s3://data/a.parquet", {"storage_options": {"endpoint_url": server.url}}, server

    def on_gcs(content):
        bucket = request.getfixturevalue("bucket")
        return bucket.put("a.parquet", content), {"cache": False}, bucket.server

    return {"s3": on_s3, "http": on_web, "gcs": on_gcs}[request.param]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(
    "arrange", [lambda ds: ds, lambda ds: ds.shard(1, 0)], ids=["plain", "shard"]
)
def test_a_whole_read_fetches_the_file_once(host, shape, arrange):
    url, options, server = host(content := made(*shape))
    rows = arrange(dfn.load(url, **options)).collect()
    assert rows == parquet.read_table(BytesIO(content)).to_pylist()
    assert server.sent <= 1.2 * len(content)
    assert len(server.requests) <= 4 * shape[2] + 8


def test_a_column_costs_its_share(host):
    url, options, server = host(content := made(10, 1000, 2, 200))
    assert len(dfn.load(url, columns=["c3"], **options).collect()) == 1000
    assert server.sent < 0.2 * len(content)


def test_a_server_without_ranges_sends_the_file_once(serve):
    server = serve(static(content := made(*SHAPES["long"]), ranges=False))
    assert len(dfn.load(server.url + "/a.parquet").collect()) == 3000
    assert server.sent <= 1.2 * len(content)


def test_a_large_row_group_is_not_held_in_memory(serve):
    table = pyarrow.table({"v": [bytes(1000)] * 200_000})
    parquet.write_table(table, "a.parquet", compression="none", use_dictionary=False)
    url = serve(static(Path("a.parquet").read_bytes())).url + "/a.parquet"
    read = "import aiohttp, requests; assert sum(1 for _ in dfn.load({!r})) == 200_000".format
    assert peak_megabytes(read(url)) < peak_megabytes(read("a.parquet")) + 120
