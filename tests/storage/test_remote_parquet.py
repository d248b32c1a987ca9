import gzip
from io import BytesIO
from pathlib import Path
from random import Random

import pyarrow
import pytest
from pyarrow import parquet

import datafun as dfn
from tests.helpers import peak_megabytes
from tests.servers.web import Reply, static

pytestmark = pytest.mark.slow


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


IN_PIECES = {
    "shuffle": lambda ds: ds.shuffle(10),
    "parallel": lambda ds: ds.map(dict).parallel(2),
}


@pytest.mark.parametrize("arrange", IN_PIECES.values(), ids=IN_PIECES)
@pytest.mark.parametrize("kind", ["ranges", "no-ranges", "encoded"])
def test_pieces_fetch_the_file_once(serve, arrange, kind):
    content, headers = made(2, 1000, 10, 200), {"ETag": '"1"'}
    if kind == "encoded":
        content, headers = gzip.compress(content, 1), headers | {"Content-Encoding": "gzip"}
    whole = static(content, headers, ranges=kind == "ranges")

    def respond(request):  # the look-up hangs up once it has the headers
        is_look_up = kind == "encoded" and request.headers["accept-encoding"] == "identity"
        return Reply(b"", 200, headers) if is_look_up else whole(request)

    server = serve(respond)
    assert len({row["c0"] for row in arrange(dfn.load(server.url + "/a.parquet"))}) == 1000
    assert server.sent <= 1.2 * len(content)


WHOLE_READS = IN_PIECES | {"select": lambda ds: ds.select("c0", "c1")}


@pytest.mark.parametrize("arrange", WHOLE_READS.values(), ids=WHOLE_READS)
def test_every_whole_read_of_an_object_is_checked(bucket, arrange):
    url = bucket.put("a.parquet", content := made(2, 1000, 5, 200))
    ds = arrange(dfn.load(url, columns=["c1", "c0"], cache=False))
    assert len(ds.collect()) == 1000
    assert bucket.server.sent <= 1.2 * len(content)
    value = parquet.read_table(BytesIO(content))["c0"][300].as_py()
    damaged = content.replace(value[50:60], bytes(10))
    bucket.objects["a.parquet"] = bucket.objects["a.parquet"][0], damaged
    with pytest.raises(dfn.ServiceError, match="crc32c"):
        ds.collect()
