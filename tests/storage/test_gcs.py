import gzip
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafun as dfn
from tests.helpers import jsonl, put
from tests.servers.web import Reply, flaky, free_port

RECORDS = [{"n": n, "text": Random(n).randbytes(100).hex()} for n in range(5000)]


def downloads(bucket):
    return [each for each in bucket.server.requests if each.path.startswith("/download")]


def kept(folder="cache"):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv.gz", "a.parquet", "{part}.jsonl.zst"])
def test_what_is_written_reads_back(emulator, name, tmp_path):
    url = f"gs://data/{tmp_path.name}/"
    records = [{"n": str(n)} for n in range(30)]
    written = dfn.load(records).write(url + name, rows_per_file=20 if "{" in name else None)
    assert dfn.load(url + name.replace("{part}", "*")).collect() == records
    assert dfn.load("gcs", path=[url + "*", url + ".*"], missing_ok=True).count() == len(
        written.paths
    )


def test_a_failed_write_leaves_the_old_object(emulator):
    dfn.load([1]).write("gs://data/old/a.jsonl")
    with pytest.raises(ZeroDivisionError):
        dfn.load([1, 0]).map(lambda n: 1 // n).write("gs://data/old/a.jsonl")
    assert dfn.load(
        "gcs-text", path=["gs://data/old/*", "gs://data/old/.*"], missing_ok=True
    ).collect() == ["1"]
    with pytest.raises(dfn.DatafunError, match="bucket 'absent' does not exist"):
        dfn.load([1]).write("gs://absent/a.jsonl")


def test_a_composite_object(emulator):
    from google.cloud.storage import Client

    client = Client()
    parts = [client.bucket("data").blob(name) for name in ("c/1", "c/2")]
    for part in parts:
        part.upload_from_string("line\n")
    whole = client.bucket("data").blob("c/whole.txt")
    whole.content_type = "text/plain"
    whole.compose(parts)
    client.close()
    assert dfn.load("gs://data/c/whole.txt").collect() == ["line", "line"]


def test_each_format_takes_its_local_options(bucket):
    sheet = bucket.put("a.csv", "n;é\n1;x\n".encode("cp1252"))
    options = {"encoding": "cp1252", "types": {"n": int}, "include_path": True}
    assert dfn.load("gcs-csv", path=sheet, **options).collect() == [
        {"n": 1, "é": "x", "path": sheet}
    ]
    assert dfn.load("gcs-json", path=bucket.put("a.json", "[1, 2]"), items=".").collect() == [1, 2]
    assert dfn.load("gcs-text", path=bucket.put("empty", "")).collect() == []
    with pytest.raises(dfn.DatafunError, match=r"gs://data/b\.jsonl, line 2"):
        dfn.load(bucket.put("b.jsonl", "1\n{\n")).collect()


@pytest.mark.parametrize(
    "glob",
    [
        "d",
        "d/",
        "d/*.txt",
        "d/**",
        "d/**/b*",
        "*/a.txt",
        "d/?.txt",
        "d/[ab].txt",
        "d/s[1].txt",
        "d/f[1]",
        "d/.*",
    ],
)
def test_globs_mean_what_they_mean_locally(bucket, glob):
    names = "d/a.txt d/b.txt d/.h d/e/b.txt d/e/f/b2 d2/a.txt d/s[1].txt d/s1.txt d/f[1]/x a#?.txt"
    for name in names.split():
        bucket.put(put(name, name), name)
    bucket.put("d/", "")
    remote = dfn.load("gcs-text", path=f"gs://data/{glob}")
    if glob in ("d", "d/"):
        for ds in dfn.load("text", path=glob), remote:
            with pytest.raises(dfn.DataError, match=r"d/e/b\.txt, would be passed over"):
                ds.collect()
    else:
        assert remote.collect() == dfn.load("text", path=glob).collect()
    listings = [each.query for each in bucket.server.requests if each.path.endswith("/o")]
    assert all(query.get("prefix", "").startswith(glob[0].strip("*")) for query in listings)


def test_take_fetches_little_and_keeps_nothing(bucket):
    url = bucket.put("big.jsonl", b'{"n": 1}\n' * 10_000_000)
    assert dfn.load(url, download_path="cache").take(5) == [{"n": 1}] * 5
    assert bucket.server.sent < 15e6
    assert kept() == []


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_cache(bucket, name):
    def stored(records):
        return bucket.put(name, Path(dfn.load(records).write(name).paths[0]).read_bytes())

    ds = dfn.load(stored(RECORDS), download_path="cache")
    assert ds.collect() == RECORDS
    fetched = len(downloads(bucket))
    assert ds.collect() == RECORDS
    assert len(downloads(bucket)) == fetched
    stored(RECORDS[:3])
    assert ds.collect() == RECORDS[:3]
    assert len(kept()) == 1
    assert dfn.load(f"gs://data/{name}", download_path="none", cache=False).count() == 3
    assert not os.path.exists("none")


def test_processes_share_the_cache(bucket):
    url = bucket.put("a.jsonl", jsonl(RECORDS * 5))
    code = f"import datafun as d; assert d.load({url!r}, download_path='cache').count() == 25000"
    running = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in running] == [0, 0, 0]
    assert [path.read_text() for path in kept()] == [jsonl(RECORDS * 5)]


def test_no_name_leads_out_of_the_cache(bucket):
    names = ["../../up.txt", "/root.txt", "a/..x", "a\\..\\b", "é" * 400, "a", "a/b", "A"]
    urls = [bucket.put(name, name) for name in names]
    paths = dfn.load("gcs", path=urls, download_path="deep/cache").collect()
    assert [Path(path).read_text() for path in paths] == names
    assert sorted(kept(".")) == sorted(kept("deep/cache"))
    assert paths[0].endswith("/up.txt")


def test_uncached_paths_last_as_long_as_the_run(bucket):
    ds = dfn.load("gcs", path=bucket.put("a.txt", "x"), cache=False)
    [(path, text)] = ds.map(lambda path: (path, Path(path).read_text()))
    assert text == "x"
    assert not os.path.exists(path)


def test_gzip_encoded_objects(bucket):
    bucket.server.respond = flaky(bucket, seed=1, share=0.5)
    url = bucket.put("a.jsonl", jsonl(RECORDS), gzipped=True)
    assert dfn.load(url, cache=False, retries=20).collect() == RECORDS
    bucket.server.respond = bucket
    assert Path(dfn.load("gcs", path=url).take(1)[0]).read_text() == jsonl(RECORDS)
    assert dfn.load(bucket.put("b.jsonl.gz", "1\n", gzipped=True)).collect() == [1]
    assert dfn.load(bucket.put("c.jsonl.gz", gzip.compress(b"1\n"))).collect() == [1]
    dfn.load(RECORDS).write("a.parquet")
    assert (
        dfn.load(bucket.put("a.parquet", Path("a.parquet").read_bytes(), True)).collect() == RECORDS
    )


def damage_in(name):
    """A Parquet page's own checksum fails before the whole object's can be known."""
    return "CRC checksum verification failed" if name.endswith(".parquet") else "crc32c"


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_damage_on_the_way_raises_and_is_not_kept(bucket, name):
    data = Path(dfn.load(RECORDS).write(name).paths[0]).read_bytes()
    url = bucket.put(name, data)
    word = RECORDS[2000]["text"][20:28].encode()
    bucket.objects[name] = bucket.objects[name][0], data.replace(word, b"00000000")
    with pytest.raises(dfn.DatafunError, match=damage_in(name)):
        dfn.load(url, download_path="cache").collect()
    assert kept() == []


def test_an_object_replaced_during_a_read_raises(bucket):
    url = bucket.put("a.jsonl", jsonl(RECORDS))

    def replace_midway(request):
        reply = bucket(request)
        if len(downloads(bucket)) == 1:
            bucket.put("a.jsonl", jsonl(RECORDS[::-1]))
            reply.cut = 0.5
        return reply

    bucket.server.respond = replace_midway
    with pytest.raises(dfn.DatafunError, match="was replaced or deleted"):
        dfn.load(url).collect()


def test_a_cut_read_goes_on_from_the_last_byte(bucket):
    def cut_each(request):
        reply = bucket(request)
        if isinstance(reply, Reply) and len(reply.body) > 9000:
            reply.cut = 9000 / len(reply.body)
        return reply

    bucket.server.respond = cut_each
    assert dfn.load(bucket.put("a.jsonl", jsonl(RECORDS)), retries=1).collect() == RECORDS
    assert len(downloads(bucket)) > 100
    assert bucket.server.sent < 1.01 * len(jsonl(RECORDS))


def test_seeded_faults(bucket):
    for n in range(100):
        bucket.put(f"p/{n:03}.jsonl", jsonl(RECORDS[n * 50 : n * 50 + 50]))
    bucket.server.respond = flaky(bucket, seed=7)
    assert dfn.load("gs://data/p/*.jsonl").collect() == RECORDS


def test_plain_messages(bucket, monkeypatch):
    def error(path="gs://data/a.txt", **options):
        with pytest.raises(dfn.DatafunError) as raised:
            dfn.load(path, retries=1, **options).collect()
        return str(raised.value)

    assert "No file matches gs://data/a.txt" in error()
    assert "bucket 'other' does not exist" in error("gs://other/a.txt")
    assert "service_account='key.json': No such file" in error(service_account="key.json")
    assert "not a service account's" in error(service_account=put("key.json", "{}"))
    assert "another download_path=" in error(bucket.put("b.txt", "b"), download_path="key.json")
    bucket.server.respond = lambda request: Reply({"error": {"message": "No access"}}, 403)
    assert "status 403" in error()
    bucket.server.respond = lambda request: Reply(b"<html>Busy</html>", 503)
    assert f"at {bucket.server.url} got status 503: <html>Busy</html>. Gave up after 2" in error()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{free_port()}")
    assert "refused" in error()
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    # With this set, Google's search for credentials stops at the file.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    assert "No Google Cloud credentials" in error()


def test_a_service_account_and_a_project_to_bill(bucket, serve, monkeypatch):
    import trustme

    # Google's library may look up more about an account; this keeps that on the machine.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    tokens = serve(lambda request: {"access_token": "granted", "expires_in": 3600})
    key = {
        "client_email": "reader@example.com",
        "token_uri": tokens.url,
        "private_key": trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode(),
    }
    options = {"service_account": put("key.json", json.dumps(key)), "user_project": "payer"}
    ds = dfn.load(bucket.put("a.txt", "x"), project="ours", **options)
    assert ds.collect() == ["x"]
    sent = {(r.headers["authorization"], r.query["userProject"]) for r in bucket.server.requests}
    assert sent == {("Bearer granted", "payer")}


def test_anonymous_needs_no_credentials(bucket, monkeypatch):
    # The emulator's variable would make any read anonymous; this one only names the server.
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", bucket.server.url)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    assert dfn.load(bucket.put("a.txt", "x"), anonymous=True).collect() == ["x"]
    assert not any("authorization" in request.headers for request in bucket.server.requests)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_an_object_listed_without_a_checksum_is_checked(bucket, name):
    if name.endswith(".parquet"):  # with no page checksums, which would show the damage first
        pq.write_table(pa.Table.from_pylist(RECORDS[:3]), name)
        bucket.put(name, Path(name).read_bytes())
    else:
        dfn.load(RECORDS[:3]).write(f"gs://data/{name}")
    bucket.lists_checksums = False
    ds = dfn.load(f"gs://data/*{name}", cache=False)
    assert ds.collect() == RECORDS[:3]
    described, data = bucket.objects[name]
    text = RECORDS[1]["text"].encode()[50:60]
    bucket.objects[name] = described, data.replace(text, text[::-1])
    with pytest.raises(dfn.DatafunError, match="failed its crc32c check"):
        ds.collect()
    assert not [
        each for each in bucket.server.requests if each.path.startswith("/storage/v1/b/data/o/")
    ]


def damaged_once(bucket):
    """Gives a dataset whose first record is damaged, and what mends that."""
    good = jsonl({"n": n, "text": "good" * 250} for n in range(1000)).encode()
    url = bucket.put("a.jsonl", good)
    described = bucket.objects["a.jsonl"][0]
    bucket.objects["a.jsonl"] = described, good.replace(b"good", b"EVIL", 1)
    return dfn.load(url), lambda: bucket.objects.update({"a.jsonl": (described, good)})


def test_a_failed_check_discards_the_checkpoint(bucket):
    ds, mend = damaged_once(bucket)
    with pytest.raises(dfn.ServiceError, match="crc32c"):
        ds.write("out.jsonl", resume=True, checkpoint_every=0)
    mend()
    assert ds.write("out.jsonl", resume=True).rows == 1000
    assert "EVIL" not in Path("out.jsonl").read_text()


def test_a_table_is_not_continued_after_a_failed_check(bucket):
    ds, mend = damaged_once(bucket)
    write = partial(ds.write_sql, url="sqlite:///a.db", table="t", resume=True, checkpoint_every=0)
    with pytest.raises(dfn.ServiceError, match="crc32c"):
        write()
    mend()
    with pytest.raises(dfn.CheckpointError, match=r"damaged on the way.*To start again"):
        write()


def test_an_empty_object_does_not_hide_the_folder_of_its_name(bucket):
    bucket.put("mk/a.jsonl", "1\n")
    assert dfn.load("jsonl", bucket.put("mk", "")).collect() == [1]


def test_downloading_a_folder_refuses_to_leave_out_its_subfolders(bucket):
    bucket.put("in/a.png", "a"), bucket.put("in/cats/b.png", "b")
    with pytest.raises(dfn.DataError, match=r"in/cats/b\.png, would be passed over"):
        dfn.load("gcs", path="gs://data/in").count()
    assert dfn.load("gcs", path="gs://data/in/*").count() == 1
