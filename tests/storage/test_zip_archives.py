import gzip
import os
import pickle
import zipfile
from pathlib import Path

import pytest

import datafun as dfn
from tests.helpers import open_files, put
from tests.servers.web import Reply, static

MEMBERS = {"b.csv": "n\n3\n", "a/x.csv": "n\n1\n2\n", "c.csv.gz": gzip.compress(b"n\n4\n", mtime=0)}
CLUTTER = {"__MACOSX/a/._x.csv": "\0", "a/.DS_Store": "\0", "Thumbs.db": "\0", "a/": ""}


def zipped(members, path="a.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def numbers(ds):
    return [int(record["n"]) for record in ds]


@pytest.mark.parametrize("place", ["local", "fsspec", "gcs", "gzipped gcs", "web", "no ranges"])
def test_members_are_files_on_every_storage(place, request, serve):
    content = Path(zipped(MEMBERS | CLUTTER)).read_bytes()
    if "gcs" in place:
        url = request.getfixturevalue("bucket").put("a.zip", content, gzipped=place != "gcs")
    elif place in ("web", "no ranges"):
        respond = static(content) if place == "web" else lambda request: Reply(content)
        url = serve(respond).url + "/a.zip?key=secret"
    else:
        url = "a.zip" if place == "local" else "local://a.zip"
    ds = dfn.load(url, include_path=True)
    assert numbers(ds) == [1, 2, 3, 4]
    assert ds.take(1)[0]["path"] == f"zip://a/x.csv::{url.partition('?')[0]}"
    assert numbers(dfn.load(f"zip://b.csv::{url}")) == [3]
    assert open_files() == []


def test_a_glob_reads_archive_after_archive():
    zipped({"b.csv": "n\n1\n"}, "1.zip"), zipped({"a.csv": "n\n2\n"}, "2.zip")
    assert numbers(dfn.load("csv", path="*.zip")) == numbers(dfn.load("*.zip")) == [1, 2]


@pytest.mark.parametrize("name", ["m.parquet", "m.arrow", "m.avro", "m.xlsx", "m.jsonl"])
def test_members_of_any_format(name):
    dfn.load([{"n": 1}]).write(name)
    ds = dfn.load(zipped({name: Path(name).read_bytes()}))
    assert numbers(ds) == numbers(ds.shard(1, 0)) == [1]


def test_shards_workers_and_resuming():
    ds = dfn.load(zipped(MEMBERS))
    assert sorted(numbers(ds.shard(2, 0)) + numbers(ds.shard(2, 1))) == [1, 2, 3, 4]
    assert numbers(ds.parallel(2)) == [1, 2, 3, 4]
    assert ds.parallel(2).write("out/{part}.csv").rows == 4
    with ds.open() as run:
        next(run)
        state = pickle.dumps(run.state_dict())
    with ds.open(pickle.loads(state)) as run:
        assert numbers(run) == [2, 3, 4]
    zipped(MEMBERS | {"a/x.csv": "n\n5\n6\n"})
    with pytest.raises(dfn.CheckpointError, match=r"x\.csv"):
        list(ds.open(pickle.loads(state)))


def test_incremental_reads_the_members_that_are_new_or_changed():
    def delivered(path):
        with dfn.Incremental("state.json") as new:
            return numbers(dfn.load(path).pipe(new))

    assert delivered(zipped(MEMBERS)) == [1, 2, 3, 4]
    assert delivered(os.path.abspath("a.zip")) == []
    assert delivered(zipped(MEMBERS | {"b.csv": "n\n5\n", "d.csv": "n\n6\n"})) == [5, 6]


@pytest.mark.parametrize(
    "path", ["a.zip", [f"zip://{n}.csv::a.zip" for n in range(200)]], ids=["whole", "listed"]
)
def test_the_index_is_read_once_a_pass(path, monkeypatch):
    zipped({f"{n}.csv": "n\n1\n" for n in range(200)})
    opened, real = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
    assert dfn.load("csv", path=path).count() == 200
    assert len(opened) == 1


def test_small_members_share_a_request(serve):
    content = Path(zipped({f"{n}.csv": "n\n1\n" for n in range(200)})).read_bytes()
    requests, respond = [], static(content)
    server = serve(lambda request: requests.append(request) or respond(request))
    assert dfn.load("csv", path=server.url + "/a.zip").count() == 200
    assert len(requests) < 15


def test_an_error_names_the_member():
    with pytest.raises(dfn.DataError, match=r"zip://b\.csv::a\.zip, line 2"):
        dfn.load(zipped({"b.csv": "n\nx\n"}), types={"n": int}).collect()


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"a.csv": "", "b.jsonl": ""}, r"several formats, such as .*a\.csv.*b\.jsonl"),
        ({"a.pdf": ""}, r"such as zip://a\.pdf::a\.zip, has one of the extensions"),
        (CLUTTER, "no files in it"),
    ],
)
def test_a_zip_of_several_formats_or_none(members, words):
    with pytest.raises(dfn.UnrecognizedDatasetError, match=words):
        dfn.load(zipped(members))


@pytest.mark.parametrize("other", ["b.tsv", "inner.zip", "a.csv.1"])
def test_a_member_that_may_be_data_is_not_passed_over(other):
    path = zipped({"a.csv": "n\n1\n", other: ""})
    with pytest.raises(dfn.DataError, match=f"such as zip://{other}::a.zip, would be passed over"):
        numbers(dfn.load("csv", path=path))
    assert numbers(dfn.load("csv", path=path, allowed_extensions=["csv"])) == [1]
    assert numbers(dfn.load("zip://**/*.csv::a.zip")) == [1]


@pytest.mark.parametrize("other", ["notes.pdf", "README.txt", ".old/b.csv"])
def test_a_member_that_is_no_data_needs_no_word(other):
    path = zipped({"a.csv": "n\n1\n", other: ""})
    assert numbers(dfn.load("csv", path=path)) == numbers(dfn.load(path)) == [1]


def test_an_archive_in_a_folder_is_not_passed_over():
    put("in/a.csv", "n\n1\n"), zipped(MEMBERS, "in/backup.zip")
    with pytest.raises(dfn.DataError, match=r"such as in/backup\.zip"):
        numbers(dfn.load("csv", path="in"))
    assert dfn.load("csv", path=["in", "in/*.zip"], allowed_extensions=["csv"]).count() == 5
    assert numbers(dfn.load("csv", path="in", allowed_extensions=["csv"])) == [1]


def with_index_field(content, at, value):
    place = content.index(b"PK\x01\x02") + at
    return content[:place] + bytes([value]) + content[place + 1 :]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: content[:-10], "a.zip is not a whole zip archive"),
        (lambda content: content.replace(b"n\n1", b"n\n2"), "b.csv::a.zip is damaged"),
        (lambda content: with_index_field(content, 8, 1), "b.csv::a.zip is encrypted"),
        (lambda content: with_index_field(content, 10, 9), "Deflate64"),
        (lambda content: content.replace(b"c.csv", b"b.csv"), "two members named b.csv"),
    ],
)
def test_an_archive_that_cannot_be_read(damage, words):
    zipped({"b.csv": "n\n1\n", "c.csv": ""}, method=zipfile.ZIP_STORED)
    put("a.zip", damage(Path("a.zip").read_bytes()))
    with pytest.raises(dfn.DataError, match=words):
        dfn.load("csv", path="a.zip").collect()
    assert open_files() == []


@pytest.mark.parametrize("reader", ["text", "csv", "json", "jsonl"])
@pytest.mark.parametrize(
    ("kind", "words"), [("zip", "a zip archive"), ("xlsx", "a workbook"), ("parquet", "a Parquet")]
)
def test_a_binary_file_is_named_to_a_text_reader(reader, kind, words):
    if kind == "zip":
        zipped(MEMBERS, "data")
    else:
        dfn.load([{"n": 1}]).write("data", kind)
    with pytest.raises(dfn.DataError, match=f"data is {words}"):
        dfn.load(reader, path="data", on_error="skip").collect()


@pytest.mark.parametrize("is_zip64", [False, True])
def test_an_index_that_has_lost_entries_raises(is_zip64, monkeypatch):
    if is_zip64:
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    content = bytearray(Path(zipped({f"{name}.csv": "n\n1\n" for name in "abc"})).read_bytes())
    assert dfn.load("a.zip").count() == 3
    content[content.index(b"PK\1\2") + 32] = 200
    with pytest.raises(dfn.DataError, match=r"a\.zip is not a whole zip archive"):
        dfn.load(put("a.zip", bytes(content))).count()


def test_a_damaged_bzip2_member_is_named():
    content = bytearray(Path(zipped({"a.csv": "n\n" * 999}, method=zipfile.ZIP_BZIP2)).read_bytes())
    content[40] ^= 255
    with pytest.raises(dfn.DataError, match=r"zip://a\.csv::a\.zip is damaged"):
        dfn.load(put("a.zip", bytes(content))).count()


def test_a_member_may_have_two_colons_in_its_name():
    [record] = dfn.load(zipped({"x::y.csv": "n\n1\n"}), include_path=True)
    assert record == {"n": "1", "path": "zip://x%3A%3Ay.csv::a.zip"}
    assert numbers(dfn.load(record["path"])) == [1]


def test_a_lake_in_an_archive_is_found_by_its_folder():
    [path] = dfn.load([{"n": 1, "k": 2}]).write("lake/k={k}/{part}.parquet").paths
    zipped({path: Path(path).read_bytes()})
    for url in "zip://lake::a.zip", "zip://lake/::a.zip":
        assert dfn.load(url).collect() == [{"n": 1, "k": 2}]
        assert dfn.load("parquet", path=url, missing_ok=True).collect() == [{"n": 1, "k": 2}]


def test_the_hint_at_subfolders_can_be_followed():
    zipped({"d/s/a.csv": "n\n1\n"})
    with pytest.raises(dfn.DatafunError, match=r"need zip://d/\*\*::a\.zip\)"):
        dfn.load("csv", path="zip://d::a.zip").collect()
    assert numbers(dfn.load("csv", path="zip://d/**::a.zip")) == [1]


@pytest.mark.parametrize("path", ["in/*/*.zip", "zip://**::in/*/a.zip"])
def test_folders_above_an_archive_give_fields(path):
    for day in "12":
        os.makedirs(f"in/day={day}")
        zipped({"k=x/a.csv": "n\n1\n"}, f"in/day={day}/a.zip")
    ds = dfn.load("csv", path=path, hive=True, where=lambda folders: folders["day"] == 2)
    assert ds.collect() == [{"n": "1", "day": "2", "k": "x"}]


def test_missing_ok_is_not_advised_where_it_cannot_help():
    with pytest.raises(dfn.DatafunError, match=r"Check the path\. With no file, name the format"):
        dfn.load("no.zip", missing_ok=True)


@pytest.mark.parametrize(("path", "format"), [("out.zip", "csv"), ("out.csv.ZIP", None)])
def test_no_plain_file_is_written_under_the_name_of_a_zip(path, format):
    with pytest.raises(ValueError, match=r"not written\. .* out\.csv\.gz"):
        dfn.load([{"n": 1}]).write(path, format=format)
    assert os.listdir() == []


def test_a_folder_in_an_archive_refuses_to_leave_out_its_subfolders():
    zipped({"d/a.csv": "n\n1\n", "d/s/b.csv": "n\n2\n"})
    with pytest.raises(dfn.DataError, match=r"such as zip://d/s/b\.csv::a\.zip, would be"):
        numbers(dfn.load("csv", path="zip://d::a.zip"))
    assert numbers(dfn.load("csv", path="zip://d/*::a.zip")) == [1]
