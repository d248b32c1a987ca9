import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import datafun as dfn
from datafun.storage.routing import storage_for
from tests.helpers import ROOT, jsonl, put


def write(folder, parts, **options):
    return dfn.load(range(parts)).write(folder + "e-{part}.jsonl", rows_per_file=1, **options)


def names(folder):
    found = storage_for(folder, None).names(folder)
    return sorted(name for name in found if name != ".datafun")


def parts(count):
    return [f"e-{n:06}.jsonl" for n in range(count)]


def put_foreign(path):
    time.sleep(0.02)  # a file's time is coarse
    storage = storage_for(path, None)
    with storage.create(path) as file:
        file.write(b'"mine"\n')
        storage.sync(file)


@pytest.fixture(params=["local", "no-attributes", "memory", "gcs"])
def folder(request, tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Not supported")

    if request.param == "no-attributes":
        monkeypatch.setattr(os, "setxattr", unsupported, raising=False)
        monkeypatch.setattr(os, "getxattr", unsupported, raising=False)
    if request.param == "gcs":
        request.getfixturevalue("emulator")
    root = {"memory": "memory://", "gcs": "gs://data/"}.get(request.param, "")
    return f"{root}{tmp_path.name}/"


@pytest.mark.parametrize("resume", [False, True], ids=["plain", "resumable"])
def test_stale_parts_go_and_a_dated_file_stays(folder, resume):
    put_foreign(folder + "e-20240115.jsonl")
    write(folder, 4, resume=resume)
    write(folder, 2, resume=resume)
    assert names(folder) == [*parts(2), "e-20240115.jsonl"]


@pytest.mark.parametrize("number", [2, 3], ids=["in-place-of-ours", "right-after-ours"])
def test_a_foreign_file_is_kept_and_named(folder, number):
    write(folder, 3)
    foreign = f"e-{number:06}.jsonl"
    put_foreign(folder + foreign)
    before = names(folder)
    with pytest.raises(dfn.DataError, match=foreign):
        write(folder, 1)
    assert names(folder) == before
    storage_for(folder, None).remove(folder + foreign)
    write(folder, 1)
    assert names(folder) == parts(1)


def test_a_foreign_file_that_came_first_survives_reruns(folder):
    put_foreign(folder + "e-000003.jsonl")
    time.sleep(0.02)
    for _ in range(2):
        with pytest.raises(dfn.DataError, match="e-000003"):
            write(folder, 3)
    assert names(folder) == ["e-000003.jsonl"]


def test_unmarked_parts_are_not_kept_in_silence(folder):
    for name in parts(3):
        put_foreign(folder + name)
    with pytest.raises(dfn.DataError, match=r"e-000001.*e-000002"):
        write(folder, 1)


def test_a_foreign_file_with_the_very_next_number_stays(folder):
    put_foreign(folder + "e-000001.jsonl")
    for _ in range(2):
        with pytest.raises(dfn.DataError, match="e-000001"):
            write(folder, 1)
    assert names(folder) == ["e-000001.jsonl"]


@pytest.mark.parametrize("folder", ["no-attributes"], indirect=True)
def test_a_manifest_of_format_1_is_read(folder):
    for name in parts(2):
        os.utime(put(folder + name, "0\n"), ns=(0, 1_700_000_000 * 10**9))
    manifest = (ROOT / "tests/fixtures/manifest-1.json").read_text()
    put(folder + ".datafun/e-part.jsonl.manifest", manifest)
    write(folder, 1)
    assert names(folder) == parts(1)


@pytest.mark.parametrize("folder", ["no-attributes"], indirect=True)
def test_under_a_manifest_of_a_later_format_the_parts_are_kept_and_named(folder):
    write(folder, 2)
    manifest = Path(folder, ".datafun/e-part.jsonl.manifest")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(dfn.DataError, match="e-000001"):
        write(folder, 1)
    assert names(folder) == parts(2)


def put_marked_part(folder, version):
    """The second part, with the stored mark under that format's number."""
    stored = json.loads((ROOT / "tests/fixtures/part-mark-1.json").read_text())
    marks = {name: mark.replace("1", str(version), 1) for name, mark in stored.items()}
    path = folder + "e-000001.jsonl"
    if path.startswith("gs://"):
        from google.cloud.storage import Blob, Client

        blob = Blob.from_uri(path, Client.create_anonymous_client())
        blob.metadata = {"datafun-part": marks["datafun-part"]}
        blob.upload_from_string("1\n")
        return
    os.utime(put(path, "1\n"), ns=(0, 1_700_000_000 * 10**9))
    try:
        os.setxattr(path, "user.datafun.part", marks["user.datafun.part"].encode())
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")


@pytest.mark.parametrize("folder", ["local", "gcs"], indirect=True)
def test_a_mark_of_format_1_is_read(folder):
    put_marked_part(folder, 1)
    write(folder, 1)
    assert names(folder) == parts(1)


@pytest.mark.parametrize("folder", ["local", "gcs"], indirect=True)
def test_a_part_with_a_mark_of_a_later_format_is_kept_and_named(folder):
    put_marked_part(folder, 2)
    with pytest.raises(dfn.DataError, match="e-000001"):
        write(folder, 1)
    assert names(folder) == ["e-000001.jsonl"]


def test_a_copy_of_a_part_stays():
    write("out/", 2)
    shutil.copy2("out/e-000001.jsonl", "out/e-20240115.jsonl")
    write("out/", 1)
    assert names("out/") == [*parts(1), "e-20240115.jsonl"]


def test_the_stale_parts_of_workers_go():
    paths = [put(f"{n}.jsonl", jsonl([n])) for n in range(3)]
    dfn.load("jsonl", paths).parallel(2).write("out/e-{part}.jsonl")
    write("out/", 1)
    assert names("out/") == parts(1)


STALLED = """
import sys, datafun as dfn
def rows():
    yield from range(3)
    print(flush=True)
    sys.stdin.read()
dfn.load(rows).write("out/e-{part}.jsonl", rows_per_file=1)
"""


def test_a_killed_write_is_cleared_up():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLED], **pipes) as process:
        process.stdout.readline()
        process.kill()
    assert any(name.endswith(".tmp") for name in names("out/"))
    write("out/", 1)
    assert names("out/") == parts(1)


def test_a_live_write_keeps_its_staged_files(folder, monkeypatch):
    def rows():
        yield from range(2)
        with monkeypatch.context() as as_another_process:
            as_another_process.setattr("datafun.connectors.branches._under_way", {})
            write(folder, 1)
        yield 2

    dfn.load(rows).write(folder + "e-{part}.jsonl", rows_per_file=1)
    assert dfn.load(folder + "*.jsonl").collect() == [0, 1, 2]


def test_only_this_outputs_unlocked_staged_files_go(folder):
    others = [".e-000000.jsonl.resume.tmp", ".other.jsonl.0123456789ab.tmp"]
    for name in ".e-000007.jsonl.0123456789ab.tmp", *others:
        put_foreign(folder + name)
    write(folder, 1)
    assert names(folder) == [*others, *parts(1)]


def test_another_machines_recent_staged_file_stays(tmp_path):
    folder, staged = f"memory://{tmp_path.name}/", f".e-000000.jsonl.{'0' * 20}.tmp"
    put_foreign(folder + staged)
    write(folder, 1)
    assert staged in names(folder)


def test_half_published_parts_are_not_mixed_with_a_later_write():
    os.makedirs("out/e-000002.jsonl")
    with pytest.raises(IsADirectoryError):
        write("out/", 3, resume=True)
    Path("out/e-000002.jsonl").rmdir()
    dfn.load(["a", "b"]).write("out/e-{part}.jsonl", rows_per_file=1)
    write("out/", 3, resume=True)
    assert (dfn.load("out/*.jsonl").collect(), names("out/")) == ([0, 1, 2], parts(3))


@pytest.mark.parametrize("pattern", ["out/{part}.jsonl", "out/k={k}/{part}.jsonl"])
def test_the_next_write_finishes_the_renames_that_one_began(pattern):
    rows = [{"k": "a", "n": n} for n in range(3)]
    paths = dfn.load(rows).write(pattern, rows_per_file=1).paths

    def block(row):  # once the input has been read
        if row["n"] == 2:
            os.remove(paths[1])
            os.mkdir(paths[1])
        return row

    with pytest.raises(IsADirectoryError, match="may be a mix"):
        dfn.load(pattern).sort("n", reverse=True).map(block).write(pattern, rows_per_file=1)
    os.rmdir(paths[1])
    with pytest.raises(dfn.RunError, match=r"now finished.*a second time"):
        dfn.load(pattern).write(pattern, rows_per_file=1)
    assert dfn.load(pattern).collect() == rows[::-1]
    assert not [name for name in os.listdir("out") if name.endswith((".tmp", ".renames"))]


def test_stored_renames_of_format_1_are_finished():
    token = "0123456789ab"
    stored = ROOT / "tests/fixtures/renames-1.json"
    put(f"out/.part.jsonl.{token}.renames", stored.read_text())
    put("out/000000.jsonl", "1\n")
    put(f"out/.000001.jsonl.{token}.tmp", "2\n")
    with pytest.warns(dfn.DatafunWarning, match="now finished"):
        dfn.load(lambda: dfn.load("out/*.jsonl")).write("out/{part}.jsonl", rows_per_file=1)
    assert dfn.load("out/*.jsonl").collect() == [1, 2]


def test_stored_renames_of_a_later_format_are_refused_and_their_files_kept():
    token = "0123456789ab"
    stored = json.loads((ROOT / "tests/fixtures/renames-1.json").read_text())
    put(f"out/.part.jsonl.{token}.renames", json.dumps(stored | {"format": 2}))
    put(f"out/.000001.jsonl.{token}.tmp", "2\n")
    before = names("out/")
    with pytest.raises(dfn.RunError, match="newer datafun"):
        dfn.load([3]).write("out/{part}.jsonl")
    assert names("out/") == before
