import io
import lzma
import os
import shutil
import subprocess
import tarfile
from itertools import islice
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import put, unavailable
from tests.servers.web import Reply

KEYS = ["a", "é ü", "in.v2/b", "d/" * 70 + "c", "n" * 300]
RECORDS = [
    {"__key__": key, "jpg": os.urandom(n * 40_000), "seg.png": b"x" * 512, "json": b"{}"}
    for n, key in enumerate(KEYS)
]


def packed(*members, format=tarfile.PAX_FORMAT):
    """Each is a name, which is its content too, or a name and a type."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as archive:
        for member in members:
            name, kind = (member, tarfile.REGTYPE) if isinstance(member, str) else member
            header, data = tarfile.TarInfo(name), name.encode() * (kind == tarfile.REGTYPE)
            header.type, header.size = kind, len(data)
            header.linkname = "t" * 200 if kind in (tarfile.SYMTYPE, tarfile.LNKTYPE) else ""
            archive.addfile(header, io.BytesIO(data))
    return out.getvalue()


def keys(ds):
    return [record["__key__"] for record in ds]


@pytest.fixture
def webdataset():
    try:
        import webdataset
    except ImportError:
        unavailable("webdataset is not installed: run `make models`")
    return webdataset


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz", "a.tar.xz", "a.tar.bz2"])
def test_webdataset_reads_ours(webdataset, name):
    dfn.load(RECORDS).write(name)
    with open(name, "rb") as stream:
        members = webdataset.tariterators.tar_file_expander([{"url": name, "stream": stream}])
        read = list(webdataset.tariterators.group_by_keys(members))
    assert read == [record | {"__url__": name} for record in RECORDS]


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_we_read_webdatasets(webdataset, name):
    with webdataset.TarWriter(name, encoder=False) as writer:
        for record in RECORDS[:4]:
            writer.write(record)
    assert dfn.load(name).collect() == RECORDS[:4]


@pytest.fixture
def gnu_tar():
    if not shutil.which("tar") or b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    return lambda *arguments: subprocess.run(["tar", *arguments], check=True)


@pytest.mark.parametrize("format", ["gnu", "pax", "ustar", "oldgnu"])
def test_gnu_tar_unpacks_ours_and_we_read_what_it_packs(gnu_tar, format):
    dfn.load(RECORDS[:4]).write("ours.tar")
    os.mkdir("files")
    gnu_tar("-xf", "ours.tar", "-C", "files")
    gnu_tar("-czf", "its.tgz", f"--format={format}", "--sort=name", "-C", "files", ".")
    assert dfn.load("its.tgz").collect() == sorted(RECORDS[:4], key=lambda r: r["__key__"])


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_member_is_refused(gnu_tar, format):
    with open(put("a.bin", b""), "wb") as file:
        for at in range(9):
            file.seek(at * 100_000)
            file.write(b"x")
    if os.stat("a.bin").st_blocks * 512 > 500_000:
        pytest.skip("this file system keeps no holes")
    gnu_tar("-cSf", "a.tar", f"--format={format}", "a.bin", put("b.bin", b"b"))
    heard = []
    assert keys(dfn.load("a.tar", on_error=heard.append)) == ["b"]
    assert "a.bin is stored as a sparse file" in str(heard[0].error)


@pytest.mark.parametrize("suffix", [".tgz", ".tbz2", ".txz", ".tzst"])
def test_short_suffixes_are_compressed_and_found_in_a_folder(suffix):
    dfn.load(RECORDS).write(f"in/a{suffix}")
    assert b"ustar" not in Path(f"in/a{suffix}").read_bytes()[257:262]
    assert dfn.load("in").collect() == dfn.load("tar", path="in").collect() == RECORDS


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_a_member_with_no_bytes_fails_its_record(kind, format):
    long = "b" * 150
    put("a.tar", packed("a.x", f"{long}.x", (f"{long}.y", kind), "c.x", format=format))
    with pytest.raises(dfn.DataError, match=rf"a.tar: its member {long}.y is (a link|no regular)"):
        dfn.load("a.tar").collect()
    heard = []
    assert keys(dfn.load("a.tar", on_error=heard.append)) == ["a", "c"]
    assert [(failure.element, failure.path) for failure in heard] == [(long, "a.tar")]


@pytest.mark.parametrize("second", ["a.x", "./a.x", "a.__key__"])
def test_a_member_twice_fails_its_record(second):
    with pytest.raises(dfn.DataError, match="twice"):
        dfn.load(put("a.tar", packed("a.x", second))).collect()


def test_members_that_are_apart_raise():
    with pytest.raises(dfn.DataError, match=r"'a' are not next to each other.*--sort=name"):
        dfn.load(put("a.tar", packed("a.x", "b.x", "a.y"))).collect()
    got = dfn.load("a.tar", strict=False).collect()
    assert [list(record.values()) for record in got] == [
        ["a", b"a.x"],
        ["b", b"b.x"],
        ["a", b"a.y"],
    ]


@pytest.mark.parametrize("name", ["README", "d.e/README", "._a.y", "d/.hidden"])
def test_a_note_or_a_hidden_member_parts_no_record(name):
    got = dfn.load(put("a.tar", packed("a.x", name, "a.Y"))).collect()
    assert got == [{"__key__": "a", "x": b"a.x", "Y": b"a.Y"}]


def test_another_member_with_no_key_raises():
    with pytest.raises(dfn.DataError, match="member d/0001 is not of the form"):
        dfn.load(put("a.tar", packed("a.x", "d/0001"))).collect()
    assert keys(dfn.load("a.tar", strict=False)) == ["a"]
    assert dfn.load("files", path="tar://**::a.tar").count() == 2


def test_a_record_may_come_twice():
    dfn.load(RECORDS[:2] * 2).write("a.tar")
    assert dfn.load("a.tar").collect() == RECORDS[:2] * 2


def test_a_tar_of_tables_is_no_shard():
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add(put("may.csv", "n\n1\n"))
    with pytest.raises(dfn.DataError, match=r'load\("tar://\*\*/\*\.csv::a\.tgz"\)'):
        dfn.load("a.tgz").take(1)
    assert dfn.load("tar://**/*.csv::a.tgz").collect() == [{"n": "1"}]
    assert keys(dfn.load("a.tgz", strict=False)) == ["may"]
    assert keys(dfn.load(put("b.tar", packed("a.csv", "a.jpg")))) == ["a"]


def test_joined_archives_are_read_only_when_asked():
    with pytest.raises(dfn.DataError, match="goes on after an archive's end, at byte 1,024"):
        keys(dfn.load(put("a.tar", packed("a.x") + packed("b.x"))))
    assert keys(dfn.load("a.tar", strict=False)) == ["a", "b"]


@pytest.mark.parametrize("length", [*range(0, 4097, 256), 1, 515, 4095])
def test_truncation_raises_after_the_records_that_are_surely_whole(length):
    put("a.tar", packed("a.x", "a.y", "b.x", "b.y")[:length])
    got = []
    with pytest.raises(dfn.DataError, match=r"a\.tar is (truncated|not a tar)"):
        got.extend(dfn.load("a.tar", on_error="skip"))
    assert keys(got) == ["a"] * (length >= 3072)


def test_a_damaged_header_raises():
    data = bytearray(packed("a.x", "b.x"))
    data[1024] ^= 1
    with pytest.raises(dfn.DataError, match="header at byte 1,024 is not valid"):
        dfn.load(put("a.tar", data)).collect()


@pytest.mark.parametrize(
    ("content", "words"),
    [(lzma.compress(packed("a.x")), r"End its name with \.tar\.xz"), (b"a,b\n" * 500, "not a tar")],
    ids=["xz", "text"],
)
def test_another_kind_of_file_is_named(content, words):
    with pytest.raises(dfn.DataError, match=words):
        dfn.load(put("a.tar", content)).collect()


@pytest.mark.parametrize("limit", [50_000, 80_100])
def test_a_record_over_the_limit_fails_alone(limit):
    dfn.load([RECORDS[2], RECORDS[0]]).write("a.tar")
    heard = []
    assert keys(dfn.load("a.tar", max_record_bytes=limit, on_error=heard.append)) == ["a"]
    assert "raise max_record_bytes=" in str(heard[0].error)


def test_a_resume_asks_only_for_the_rest(serve):
    dfn.load(RECORDS).write("a.tar")
    data = Path("a.tar").read_bytes()

    def respond(request):
        begin = int(request.headers.get("range", "=0-").split("=")[1].split("-")[0])
        headers = {"Content-Range": f"bytes {begin}-{len(data) - 1}/{len(data)}", "ETag": '"1"'}
        return Reply(data[begin:], 206 if "range" in request.headers else 200, headers)

    server = serve(respond)
    ds = dfn.load(server.url + "/a.tar")
    with ds.open() as run:
        list(islice(run, 3))
        state = run.state_dict()
    assert list(ds.open(state)) == RECORDS[3:]
    with tarfile.open("a.tar") as archive:
        assert server.requests[-1].headers["range"] == f"bytes={archive.getmembers()[9].offset}-"


@pytest.mark.parametrize(
    "key", ["/a", "../a", "a/../../b", "C:a", "a\\b", "./a", "a//b", "a/", "", "a.b", "a\0", "a\n"]
)
def test_a_key_that_leads_out_or_would_not_read_back_raises(key):
    with pytest.raises(dfn.DataError, match=r"cannot write element 2.*(__key__|name cannot hold)"):
        dfn.load([RECORDS[0], {"__key__": key, "x": b""}]).write("a.tar")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"x": b""}, "needs a __key__"),
        ({"__key__": 1, "x": b""}, "that is text"),
        ({"__key__": "a", "x": b""}, "same __key__"),
        ({"__key__": "b"}, "no field but"),
        ({"__key__": "b", "x/../../y": b""}, "no slash"),
        ({"__key__": "b", "": b""}, "no slash"),
        ({"__key__": "b", "x\0": b""}, "cannot hold"),
        ({"__key__": "b\udcff", "x": b""}, "cannot hold"),
        ({"__key__": "b" * 5000, "x": b""}, "over 4,096"),
        ({"__key__": "__b__/c", "x": b""}, "double underscores"),
        ({"__key__": "b", "txt": "text"}, "'txt' is of type str"),
        ({"__key__": "b", "cls": None}, "of type NoneType"),
        (b"a", "holds dicts"),
    ],
)
def test_a_record_that_would_not_read_back_raises(record, words):
    with pytest.raises(dfn.DataError, match=words):
        dfn.load([RECORDS[0], record]).write("a.tar")


def test_the_same_records_give_the_same_bytes():
    dfn.load(RECORDS).write("a.tar")
    dfn.load("a.tar").write("b.tar")
    assert Path("a.tar").read_bytes() == Path("b.tar").read_bytes()
    with tarfile.open("a.tar") as archive:
        assert {member.mtime for member in archive} == {0}
