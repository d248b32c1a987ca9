import gzip
import re
from pathlib import Path
from random import Random
from zipfile import ZipFile

import pytest

import datafun as dfn
from tests.helpers import jsonl, put
from tests.servers.web import Reply, in_turn

LINES = jsonl(range(50_000)).encode()


def ranged(data):
    def respond(request):
        if "range" not in request.headers:
            return Reply(data, 200, {"ETag": '"1"'})
        first, last = re.findall(r"(\d+)-(\d*)", request.headers["range"])[0]
        first, last = int(first), int(last or len(data) - 1)
        headers = {"ETag": '"1"', "Content-Range": f"bytes {first}-{last}/{len(data)}"}
        return Reply(data[first : last + 1], 206, headers)

    return respond


@pytest.mark.parametrize("name", ["a.csv", "*.csv"], ids=["named", "glob"])
def test_a_member_of_a_zip(name):
    with ZipFile("data.zip", "w") as archive:
        archive.writestr("a.csv", "n\n1\n")
    assert dfn.load(f"zip://{name}::data.zip").collect() == [{"n": "1"}]


def test_a_relative_glob():
    put("out/a.jsonl", "1\n")
    assert dfn.load("local://out/*.jsonl").collect() == [1]


def test_an_address_is_sent_as_given(serve):
    server, target = serve(ranged(b"1\n")), "/%7Ea.jsonl?key=a%2Fb%3a"
    dfn.load(server.url + target).collect()
    assert {request.target for request in server.requests} == {target}


def test_a_proxy_is_used(serve, monkeypatch):
    monkeypatch.setenv("http_proxy", serve(ranged(b"1\n")).url)
    monkeypatch.setenv("no_proxy", "")
    assert dfn.load(serve(ranged(b"2\n")).url + "/a.jsonl").collect() == [1]


def test_a_cut_download_goes_on(serve):
    cut = Reply(LINES, 200, {"ETag": '"1"'}, cut=0.5)
    server = serve(lambda r: ranged(LINES)(r) if "range" in r.headers else cut)
    assert dfn.load(server.url + "/a.jsonl").collect() == list(range(50_000))


def test_two_versions_are_not_mixed(serve):
    old = jsonl(range(500_000)).encode()
    server = serve(in_turn(Reply(old), Reply(old, cut=0.9), Reply(b"7" + old[1:])))
    with pytest.raises(dfn.DatafunError, match="replaced or changed"):
        dfn.load(server.url + "/a.jsonl").count()


@pytest.mark.parametrize("twice", [False, True], ids=["stored", "compressed-again"])
def test_a_gz_with_content_encoding(serve, twice):
    body = gzip.compress(gzip.compress(b"1\n") if twice else b"1\n")
    server = serve(lambda request: Reply(body, 200, {"Content-Encoding": "gzip"}))
    assert dfn.load(server.url + "/a.jsonl.gz").collect() == [1]


@pytest.mark.parametrize("storage", ["web", "gcs"])
def test_parquet_is_fetched_once(bucket, storage):
    from pyarrow import parquet, table

    chance = Random(0)
    columns = {f"c{n}": [chance.random() for _ in range(1000)] for n in range(100)}
    parquet.write_table(table(columns), "a.parquet", row_group_size=200)
    data, server = Path("a.parquet").read_bytes(), bucket.server
    url = bucket.put("a.parquet", data)
    if storage == "web":
        server.respond, url = ranged(data), server.url + "/a.parquet"
    assert dfn.load(url).collect() == dfn.load("a.parquet").collect()
    assert server.sent <= 1.2 * len(data)
    assert len(server.requests) <= 12


def test_a_listing_without_crc32c_is_checked_by_the_download(bucket):
    url = bucket.put("a.jsonl", "1\n")
    hashes = {"x-goog-hash": "crc32c=" + bucket.objects["a.jsonl"][0].pop("crc32c")}
    damaged = Reply(b"2\n", 200, hashes)
    bucket.server.respond = lambda r: damaged if "/download" in r.path else bucket(r)
    with pytest.raises(dfn.DatafunError, match="crc32c"):
        dfn.load(url).collect()


def test_a_single_object_needs_only_an_upload_whose_chunks_are_retried(bucket):
    stored, faults = bytearray(), [1]

    def respond(request):
        if not request.path.startswith("/upload"):
            return Reply(status=403)
        if request.method == "POST":
            return Reply(headers={"Location": bucket.server.url + "/upload/1"})
        if stored and faults and faults.pop():
            return Reply(status=503)
        stored.extend(request.body)
        is_whole = request.headers["content-range"].endswith(f"/{len(stored)}")
        return {} if is_whole else Reply(b"", 308, {"Range": f"bytes=0-{len(stored) - 1}"})

    bucket.server.respond = respond
    dfn.load(["x" * 1023] * 9216).write("gs://data/a.txt")
    assert stored == (b"x" * 1023 + b"\n") * 9216
    sent = [len(each.body) for each in bucket.server.requests if each.method == "PUT"]
    assert sent == [8 * 2**20, 2**20, 0, 2**20]


def test_a_late_field_in_a_single_object(emulator):
    dfn.load([{"n": 1}] * 3000 + [{"n": 2, "late": "x"}]).write("gs://data/late/a.csv")
    assert dfn.load("gs://data/late/a.csv").take(1) == [{"n": "1", "late": ""}]


def test_zstd_with_the_largest_window():
    # A frame whose header asks for 2 GiB, with one raw block.
    put("a.jsonl.zst", bytes.fromhex("28b52ffd00a8110000") + b"1\n")
    assert dfn.load("a.jsonl.zst").collect() == [1]


def test_our_zstd_has_a_checksum():
    dfn.load([1]).write("a.jsonl.zst")
    assert Path("a.jsonl.zst").read_bytes()[4] & 0b100
