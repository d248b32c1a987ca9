import os
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path
from random import Random
from zipfile import ZipFile

import pytest

import datafun as dfn
from tests.helpers import open_files, put, traced_bytes
from tests.servers.web import static

TWO = {"a.jsonl": b"1\n", "s/b.jsonl": b"2\n"}


def packed(members, path="a.tar", codec=""):
    with tarfile.open(path, f"w:{codec}", format=tarfile.GNU_FORMAT) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content or b""), 1_600_000_000
            entry.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            archive.addfile(entry, BytesIO(content or b""))
    return path


@pytest.mark.parametrize("cache", ["", "simplecache::"])
@pytest.mark.parametrize("first", ["a.jsonl", "./a.jsonl", "/a.jsonl"])
def test_members_are_found_however_their_names_begin(first, cache):
    packed({".": None, first: b"1\n", "./s": None, "./s/b::c.jsonl": b"2\n"})
    assert dfn.load(f"{cache}tar://**/*.jsonl::a.tar").collect() == [1, 2]
    for pattern in "a.jsonl", "./a.jsonl", "./*.jsonl":
        assert dfn.load(f"{cache}tar://{pattern}::a.tar").collect() == [1]


@pytest.mark.parametrize("length", [0, 100, 513, 1024, 1100, 1537, 2048])
def test_a_tar_that_is_cut_raises(length):
    put("a.tar", Path(packed(TWO)).read_bytes()[:length])
    words = "not a tar archive" if length == 100 else "truncated"
    with pytest.raises(dfn.DataError, match=rf"a\.tar is {words}"):
        dfn.load("tar://**/*.jsonl::a.tar").collect()


@pytest.mark.parametrize(
    ("header", "words"),
    [(b"x" * 512, "is damaged: the tar header"), (bytes(512), "goes on after an archive's end,")],
    ids=["noise", "zeros"],
)
def test_a_damaged_header_is_not_the_end(header, words):
    whole = Path(packed(TWO)).read_bytes()
    put("a.tar", whole[:1024] + header + whole[1536:])
    with pytest.raises(dfn.DataError, match=rf"a\.tar {words} at byte 1,024"):
        dfn.load("tar://**/*.jsonl::a.tar").collect()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.tgz", "gz"), ("a.tar.gz", "gz"), ("a.tbz2", "bz2"), ("a.txz", "xz")]
)
def test_a_compressed_tar(name, codec):
    ds = dfn.load(f"tar://**/*.jsonl::{packed(TWO, name, codec)}")
    assert ds.collect() == [1, 2]
    put(name, Path(name).read_bytes()[:-6])
    with pytest.raises(dfn.DataError, match="is truncated"):
        ds.collect()


@pytest.mark.parametrize("name", ["a.tgz", "a.tbz2", "a.txz", "a.tzst"])
@pytest.mark.parametrize("at", [0, 10, 40, -3])
def test_damage_to_the_compression_raises(name, at):
    dfn.load([{"__key__": "a", "jsonl": b"1\n"}]).write(name)
    ds = dfn.load(f"tar://a.jsonl::{name}")
    assert ds.collect() == [1]
    content = bytearray(Path(name).read_bytes())
    content[at] ^= 0xFF
    put(name, bytes(content))
    with pytest.raises(dfn.DataError, match=name):
        ds.collect()


def test_a_checkpoint_knows_the_archive_and_not_only_the_member():
    ds = dfn.load("tar://a.jsonl::" + packed({"a.jsonl": b"1\n2"}))
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    without_fingerprints = {name: value for name, value in state.items() if name != "fingerprints"}
    for each in state, without_fingerprints | {"format": 1, "revision": 1}:
        with ds.open(each) as run:
            assert list(run) == [2]
    os.utime(packed({"a.jsonl": b"7\n8"}), (1, 1))
    with pytest.raises(dfn.DatafunError, match="has changed"), ds.open(state) as run:
        list(run)


def test_a_missing_tar():
    assert dfn.load("tar://*.jsonl::no.tar", missing_ok=True).collect() == []
    with pytest.raises(dfn.DatafunError, match="No file matches"):
        dfn.load("tar://*.jsonl::no.tar").collect()
    packed(TWO)
    with pytest.raises(FileNotFoundError, match="takes one archive"):
        dfn.load("tar://*.jsonl::*.tar", missing_ok=True).collect()


def test_a_tar_is_not_written_into():
    with pytest.raises(ValueError, match="in a tar archive, which cannot be written to"):
        dfn.load([1]).write("tar://a.jsonl::a.tar")
    assert os.listdir() == []


def numbered(count, is_sorted):
    """Members that do not compress, of which each holds its own number first."""
    numbers = list(range(count))
    if not is_sorted:
        Random(0).shuffle(numbers)
    return {f"{n:04}.jsonl": b'[%d, "%s"]\n' % (n, noise(n, 2000)) for n in numbers}


def noise(seed, size):
    return Random(seed).randbytes(size // 2).hex().encode()


@pytest.fixture
def temporary(monkeypatch):
    """The temporary folder, which is empty."""
    folder = Path("temporary").absolute()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


READS = [
    pytest.param(lambda ds: ds, id="plain"),
    pytest.param(lambda ds: ds.shuffle(10, seed=0), id="shuffle"),
    pytest.param(lambda ds: ds.map(list).parallel(2), id="parallel", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("arrange", READS)
@pytest.mark.parametrize("is_sorted", [True, False], ids=["sorted", "unsorted"])
def test_a_compressed_tar_is_read_at_most_three_times(serve, temporary, is_sorted, arrange):
    content = Path(packed(numbered(200, is_sorted), "a.tgz", "gz")).read_bytes()
    server = serve(static(content, {"ETag": '"1"'}))
    ds = arrange(dfn.load(f"tar://*.jsonl::{server.url}/a.tgz"))
    assert sorted(row[0] for row in ds) == list(range(200))
    assert server.sent <= 3 * len(content)
    assert not list(temporary.glob("datafun-*/*"))


@pytest.mark.parametrize("is_sorted", [True, False], ids=["sorted", "unsorted"])
def test_members_come_by_name_and_only_an_unsorted_tar_is_unpacked(temporary, is_sorted):
    ds = dfn.load("tar://*.jsonl::" + packed(numbered(50, is_sorted), "a.tgz", "gz"))
    seen = ds.map(lambda row: (row[0], any(temporary.glob("*/*")))).collect()
    assert [number for number, _ in seen] == list(range(50))
    assert any(has_copy for _, has_copy in seen) != is_sorted
    assert len(ds.take(1)) == 1
    assert open_files() == []
    assert list(temporary.iterdir()) == []


def test_the_members_that_are_not_picked_are_not_fetched(serve):
    content = Path(packed({"a.bin": bytes(20_000_000), "b.jsonl": b"1\n"})).read_bytes()
    server = serve(static(content, {"ETag": '"1"'}))
    assert dfn.load(f"tar://*.jsonl::{server.url}/a.tar").collect() == [1]
    assert server.sent < len(content) / 5


def test_a_large_member_is_not_held_in_memory():
    lines = (b"1" * 999 + b"\n") * 20_000
    packed({"b.txt": lines, "a.txt": lines}, "a.tgz", "gz")
    count = 'assert dfn.load("tar://*.txt::a.tgz").count() == 40_000'
    assert traced_bytes(count, count)[1] < len(lines) / 4


@pytest.mark.parametrize("place", ["fsspec", "gcs", "gzipped gcs", "no ranges", "cached", "zip"])
@pytest.mark.parametrize(("name", "codec"), [("a.tar", ""), ("a.tgz", "gz")])
def test_a_tar_on_every_storage(place, name, codec, serve, request):
    content = Path(packed(dict(reversed(TWO.items())), name, codec)).read_bytes()
    if "gcs" in place:
        is_gzipped = place != "gcs" and not codec
        url = request.getfixturevalue("bucket").put(name, content, gzipped=is_gzipped)
    elif place == "no ranges":
        url = f"{serve(static(content, ranges=False)).url}/{name}?key=secret"
    elif place == "zip":
        with ZipFile("a.zip", "w") as archive:
            archive.write(name)
        url = f"zip://{name}::a.zip"
    else:
        url = f"local://{name}" if place == "fsspec" else f"simplecache::local://{name}"
    assert dfn.load(f"tar://**/*.jsonl::{url}").collect() == [1, 2]


def test_a_cache_in_front_keeps_a_remote_tar(serve):
    content = Path(packed(TWO, "a.tgz", "gz")).read_bytes()
    server = serve(static(content, {"ETag": '"1"'}))
    options = {"simplecache": {"cache_storage": "copies"}}
    ds = dfn.load(f"simplecache::tar://**/*.jsonl::{server.url}/a.tgz", storage_options=options)
    assert ds.collect() == [1, 2]
    sent = server.sent
    assert ds.collect() == [1, 2]
    assert server.sent == sent


@pytest.mark.parametrize(("name", "codec"), [("a.tar", ""), ("a.tgz", "gz")])
def test_a_parquet_member_is_divided_as_a_file_is(name, codec):
    from pyarrow import parquet, table

    parquet.write_table(table({"n": range(10)}), "a.parquet", row_group_size=2)
    packed({"a.parquet": Path("a.parquet").read_bytes()}, name, codec)
    shard = dfn.load(f"tar://a.parquet::{name}").shard(2, 1).collect()
    assert shard == dfn.load("a.parquet").shard(2, 1).collect()


def test_whole_files_are_read_side_by_side():
    members = numbered(100, is_sorted=False)
    ds = dfn.load("files", path="tar://*::" + packed(members, "a.tgz", "gz"))
    assert [file["bytes"] for file in ds] == [members[name] for name in sorted(members)]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_links_are_followed_within_the_archive(format):
    long = "d/" + "n" * 150
    with tarfile.open("a.tar", "w", format=format) as archive:
        archive.add(put(long, "1\n"))
        for name, kind, target in [
            ("in/hard.jsonl", tarfile.LNKTYPE, long),
            ("in/soft.jsonl", tarfile.SYMTYPE, "../" + long),
            ("in/twice.jsonl", tarfile.SYMTYPE, "soft.jsonl"),
            ("outside.jsonl", tarfile.SYMTYPE, put("b.jsonl", "2\n")),
            ("loop.jsonl", tarfile.SYMTYPE, "loop.jsonl"),
        ]:
            link = tarfile.TarInfo(name)
            link.type = kind
            link.linkname = str(target)
            archive.addfile(link)
    assert dfn.load("tar://in/*.jsonl::a.tar").collect() == [1, 1, 1]
    for name in "outside.jsonl", "loop.jsonl":
        with pytest.raises(dfn.DataError, match=f"{name}::a.tar is a link"):
            dfn.load(f"tar://{name}::a.tar").collect()


def test_a_tar_that_changes_during_a_pass_raises():
    ds = dfn.load("tar://**/*.jsonl::" + packed(TWO))
    with pytest.raises(dfn.DatafunError, match=r"a\.tar was replaced or changed"):
        ds.map(lambda n: os.utime(packed(TWO | {"s/b.jsonl": b"3\n"}), (1, 1))).collect()


def test_a_compression_is_told_by_the_name():
    url = "tar://a.jsonl::" + packed(TWO, "a.tar", "gz")
    with pytest.raises(dfn.DataError, match=r"End its name with \.tar\.gz"):
        dfn.load(url).collect()
    with pytest.raises(TypeError, match=r"end its name so"):
        dfn.load(url, storage_options={"tar": {"compression": "gzip"}}).collect()


def test_what_checkpoints_know_a_member_by():
    """These values are stored, so they may not change."""
    os.utime(packed({"./s//a.jsonl": b"1\n"}), (1.5, 1.5))
    with dfn.load("tar://./s/*.jsonl::a.tar").open() as run:
        next(run)
        state = repr(run.state_dict())
    assert "('tar://./s/a.jsonl::a.tar', 2, '1600000000')" in state
    assert "('archive version', '10240 1.5')" in state
