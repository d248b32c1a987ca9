import os
import tarfile
from io import BytesIO
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import put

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
    with pytest.raises(dfn.DataError, match=r"a\.tar is not one whole tar"):
        dfn.load("tar://**/*.jsonl::a.tar").collect()


@pytest.mark.parametrize("header", [b"x" * 512, bytes(512)], ids=["noise", "zeros"])
def test_a_damaged_header_is_not_the_end(header):
    whole = Path(packed(TWO)).read_bytes()
    put("a.tar", whole[:1024] + header + whole[1536:])
    with pytest.raises(dfn.DataError, match=r"a\.tar is not one whole tar"):
        dfn.load("tar://**/*.jsonl::a.tar").collect()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.tgz", "gz"), ("a.tar.gz", "gz"), ("a.tbz2", "bz2"), ("a.txz", "xz")]
)
def test_a_compressed_tar(name, codec):
    ds = dfn.load(f"tar://**/*.jsonl::{packed(TWO, name, codec)}")
    assert ds.collect() == [1, 2]
    put(name, Path(name).read_bytes()[:-6])
    with pytest.raises(dfn.DataError, match="cut short"):
        ds.collect()


def test_a_checkpoint_knows_the_archive_and_not_only_the_member():
    ds = dfn.load("tar://a.jsonl::" + packed({"a.jsonl": b"1\n2"}))
    with ds.open() as run:
        next(run)
        state = run.state_dict()
    of_release_1_0 = {name: value for name, value in state.items() if name != "fingerprints"}
    for each in state, of_release_1_0:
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
