import gzip
from hashlib import sha1
from pathlib import Path
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZipFile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import datafun as dfn
from tests.helpers import open_files, put, slow
from tests.servers.web import Reply, static


@pytest.fixture
def archive():
    dfn.load([{"n": "p"}]).write("p.parquet")
    with ZipFile("data.zip", "w", ZIP_DEFLATED) as zipped:
        zipped.writestr("a.csv", "n\na\n")
        zipped.writestr("data/b.csv", "n\nb\n")
        zipped.writestr("data/c.csv.gz", gzip.compress(b"n\nc\n"))
        zipped.writestr("lake/day=1/d.csv", "n\nd\n")
        zipped.write("p.parquet")
    return Path("data.zip").read_bytes()


@pytest.mark.parametrize(
    ("member", "found"),
    [
        ("a.csv", "a"),
        ("*.csv", "a"),
        ("data", "bc"),
        ("data/*", "bc"),
        ("**/[ab].csv", "ab"),
        ("data/c.csv.gz", "c"),
        ("p.parquet", "p"),
    ],
)
def test_members_of_a_zip(archive, member, found):
    assert [row["n"] for row in dfn.load(f"zip://{member}::data.zip")] == list(found)


@pytest.mark.parametrize("place", ["web", slow("s3")])
def test_a_remote_zip(archive, place, serve, request):
    if place == "s3":
        url = request.getfixturevalue("s3").put("data.zip", archive)
    else:
        url = serve(static(archive)).url + "/data.zip?sig=a%2Fb"
    assert dfn.load(f"zip://data/*.csv::{url}").collect() == [{"n": "b"}]


def test_a_member_has_the_url_that_opens_it(archive):
    [row] = dfn.load("zip://data/*.csv::data.zip", include_path="path")
    assert row["path"] == "zip://data/b.csv::data.zip"


def test_a_member_gets_the_fields_of_its_folders(archive):
    ds = dfn.load("zip://lake/*/*.csv::data.zip", hive=True)
    assert ds.collect() == [{"n": "d", "day": "1"}]


def test_workers_read_members(archive):
    assert dfn.load("zip://data/*::data.zip").parallel(1).collect() == [{"n": "b"}, {"n": "c"}]


def test_each_pass_opens_the_zip_anew_and_closes_it(archive):
    ds = dfn.load("zip://*.csv::data.zip")
    assert ds.count() == 1
    assert open_files() == []
    with ZipFile("data.zip", "a") as zipped:
        zipped.writestr("z.csv", "n\nz\n")
    assert ds.count() == 2


@pytest.mark.parametrize("path", ["out/*.jsonl", "./out/*.jsonl", "out", "*/a.jsonl"])
def test_a_relative_url(path):
    put("out/a.jsonl", "1\n")
    assert dfn.load("jsonl", f"local://{path}").collect() == [1]


class Accounts(MemoryFileSystem):
    """As with Azure, `box@account/in` has the path `box/in`."""

    protocol = "accounts"

    @classmethod
    def _strip_protocol(cls, path):
        box, at, rest = path.removeprefix("accounts://").partition("@")
        return "/" + (f"{box}/{rest.partition('/')[2]}" if at else box).strip("/")


def test_a_url_need_not_hold_the_text_of_its_path():
    fsspec.register_implementation("accounts", Accounts, clobber=True)
    Accounts().pipe("/box/in/a.csv", b"n\n1\n")
    [row] = dfn.load("accounts://box@in.example/in/*.csv", include_path="path")
    assert row == {"n": "1", "path": "accounts://in.example/in/a.csv"}


class Hub:
    """A `respond` for Hugging Face's dataset `o/r`."""

    def __init__(self):
        self.files = {"a.jsonl": b"1\n", "b.jsonl": b"2\n"}

    def __call__(self, request):
        path = unquote(request.path)
        entries = [
            {"type": "file", "path": name, "size": len(data), "oid": sha1(data).hexdigest()}
            for name, data in self.files.items()
        ]
        if "/resolve/" in path:
            return static(self.files[path.rpartition("/")[2]])(request)
        if "/paths-info/" in path:
            return [each for each in entries if each["path"].encode() in request.body]
        if "/tree/" in path:
            return (
                entries
                if path.endswith("/main")
                else Reply(b"", 404, {"X-Error-Code": "EntryNotFound"})
            )
        return {"id": "o/r"}


@pytest.fixture
def hub(serve, monkeypatch):
    import huggingface_hub

    hub = Hub()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    options = {"endpoint": serve(hub).url, "token": False}
    hub.dataset = dfn.load("hf://datasets/o/r/*.jsonl", storage_options=options)
    yield hub
    huggingface_hub.close_session()


def test_a_hub_file_that_changes_during_a_pass_raises(hub):
    with pytest.raises(dfn.DatafunError, match=r"b\.jsonl was replaced"):
        hub.dataset.map(lambda n: hub.files.update({"b.jsonl": b"3\n"})).collect()


def test_incremental_knows_the_version_of_a_hub_file(hub):
    def run():
        with dfn.Incremental("a.state") as new:
            return hub.dataset.pipe(new).collect()

    assert run() == [1, 2]
    hub.files["b.jsonl"] = b"3\n"
    assert run() == [3]
