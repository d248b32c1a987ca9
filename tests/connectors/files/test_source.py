import bz2
import gzip
import json
import lzma
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import corpus, jsonl, put
from tests.servers.web import Reply


def test_paths_are_sorted_within_each_entry():
    for name in "b/2.txt", "b/10.txt", "b/deep/1.txt", "b/.hidden.txt", "a.txt":
        put(name, name)
    read = lambda path: dfn.load("text", path=path).collect()  # noqa: E731
    with pytest.raises(dfn.DataError, match=r"b/deep/1\.txt"):
        read("b")
    assert read(["b/*", Path("a.txt")]) == ["b/10.txt", "b/2.txt", "a.txt"]
    assert read("**/*.txt") == ["a.txt", "b/10.txt", "b/2.txt", "b/deep/1.txt"]


def test_nothing_found_raises_unless_allowed():
    put("data/a.txt", "x")
    with pytest.raises(FileNotFoundError, match=r"\*\.csv.*missing_ok"):
        dfn.load("*.csv").collect()
    with pytest.raises(FileNotFoundError, match="allowed_extensions"):
        dfn.load("csv", path="data").collect()
    assert dfn.load("*.csv", missing_ok=True).collect() == []


def test_extensions_filter_only_what_is_found():
    put("d/A.CSV", "a\n1\n"), put("d/b.csv.gz", gzip.compress(b"a\n2\n")), put("d/c.dat", "a\n3\n")
    assert dfn.load("csv", path=["d", "d/c.dat"]).map(lambda r: r["a"]).collect() == ["1", "2", "3"]


def test_brackets_in_a_real_name():
    put("salese.csv", "a\n1\n")
    assert dfn.load(put("sales[eu].csv", "a\n2\n")).collect() == [{"a": "2"}]


def test_include_path():
    assert dfn.load(put("a.txt", "x"), include_path=True).take() == [{"text": "x", "path": "a.txt"}]
    put("a.jsonl", '{"path": 1}')
    with pytest.raises(ValueError, match="own field 'path'"):
        dfn.load("a.jsonl", include_path=True).collect()
    assert dfn.load("a.jsonl", include_path="file").collect() == [{"path": 1, "file": "a.jsonl"}]


def zstd(data):
    import pyarrow

    return pyarrow.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    "suffix, compress",
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd)],
)
def test_compression(suffix, compress):
    numbers = list(range(60_000))
    member, name = compress(jsonl(numbers).encode()), f"a.jsonl.{suffix}"
    assert dfn.load(put(name, member + compress(b"") + member)).collect() == numbers * 2
    for damaged in member[:-3], member + member[:20], member + b"not compressed at all", b"":
        with pytest.raises(dfn.DatafunError, match=name):
            dfn.load(put(name, damaged), on_error="skip").count()


def test_a_wrong_gzip_checksum_raises():
    data = bytearray(gzip.compress(b"1\n"))
    data[-6] ^= 1
    with pytest.raises(dfn.DatafunError, match="not valid gzip"):
        dfn.load(put("a.txt.gz", bytes(data))).count()


def test_take_reads_one_block():
    put("a.jsonl", "1\n" * 5_000_000)

    def bytes_read():
        if not Path("/proc/self/io").exists():
            pytest.skip("needs /proc")
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    dfn.load("a.jsonl").take(1)
    before = bytes_read()
    assert dfn.load("a.jsonl").take(1) == [1]
    assert bytes_read() - before < 70_000


@pytest.fixture
def web():
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet"])
def test_a_web_address(web, name):
    rows = [{"a": str(n), "b": "x"} for n in range(20_000)]
    dfn.load(rows).write(name)
    ds = dfn.load(f"{web}/{name}?signature=secret")
    assert ds.collect() == rows
    with pytest.raises(FileNotFoundError) as raised:
        dfn.load(f"{web}/no-{name}?signature=secret").count()
    assert "secret" not in str(raised.value) + repr(ds)


def test_other_urls_are_read_and_written_through_fsspec(tmp_path):
    folder = f"memory://{tmp_path.name}"
    dfn.load(range(5)).write(folder + "/p-{part}.jsonl", rows_per_file=1)
    dfn.load(range(3)).write(folder + "/p-{part}.jsonl", rows_per_file=2)
    assert dfn.load(folder + "/*.jsonl").collect() == [0, 1, 2]


def test_storage_options_reach_the_storage(serve):
    server = serve(lambda request: Reply(b"hi\n", 200 if request.headers.get("key") else 403))
    url, options = f"{server.url}/a.txt", {"headers": {"key": "ours"}}
    assert dfn.load(url, storage_options=options).collect() == ["hi"]
    with pytest.raises(Exception, match="403"):
        dfn.load(url).collect()
    with pytest.raises(TypeError, match="anonymous"):
        dfn.load([1]).write("gs://data/a.jsonl", storage_options={"anonimous": True})


def test_penguins():
    ds = dfn.load("csv", path=corpus("real/penguins_raw.csv"))
    masses = ds.map(lambda row: row["Body Mass (g)"]).filter(lambda mass: mass != "NA").map(int)
    assert (ds.count(), masses.count(), sum(masses)) == (344, 342, 1_437_000)


def test_flights():
    path = corpus("real/flights-2k.json")
    flights = dfn.load("json", path=path).flat_map().collect()
    assert len(flights) == 2000
    assert dfn.load(path, items=".").collect() == flights


def test_csv_spectrum():
    files = sorted(corpus("csv-spectrum/csvs").iterdir())
    assert files
    for path in files:
        expected = json.loads(corpus(f"csv-spectrum/json/{path.stem}.json").read_bytes())
        assert dfn.load(path).collect() == expected, path.name


@pytest.mark.parametrize("format", ["jsonl", "arrow"])
def test_a_bucket_option_names_the_id_that_takes_it(format):
    with pytest.raises(TypeError, match=rf"no option 'cache'.*load\(\"gcs-{format}\", .*cache="):
        dfn.load(format, path="gs://data/a", cache=False)
    with pytest.raises(TypeError, match=r"no option 'colums'\. Did you mean 'columns'"):
        dfn.load(format, path="gs://data/a", colums=["n"])
