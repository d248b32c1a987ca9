from pathlib import Path

import fsspec
import pytest

import datafun as dfn
from tests.helpers import put

ROWS = [{"n": "1"}]


@pytest.fixture(params=["local", "gcs", "fsspec"])
def folder(request, tmp_path):
    """Stores files, each with `ROWS` if its name is a format's, and gives their folder."""

    def store(*names):
        for name in names:
            put(f"root/{name}", "")
            if name.endswith((".parquet", ".csv")):
                dfn.load(ROWS).write(f"root/{name}")
        contents = {name: Path("root", name).read_bytes() for name in names}
        if request.param == "gcs":
            for name, content in contents.items():
                request.getfixturevalue("bucket").put(name, content)
            return "gs://data/"
        if request.param == "fsspec":
            memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/"
            memory.pipe({root + name: content for name, content in contents.items()})
            request.addfinalizer(lambda: memory.rm(root, recursive=True))
            return root
        return "root/"

    return store


@pytest.mark.parametrize("id", ["parquet", "csv"])
def test_a_spark_folder_gives_its_data_files(folder, id):
    names = f"part-0.{id}", f"_mine.{id}", "_SUCCESS", "_committed_12", f"_temporary/0/part-0.{id}"
    sales = folder(*(f"sales.{id}/{name}" for name in names)) + f"sales.{id}"
    assert dfn.load(sales).collect() == ROWS * 2
    assert dfn.load(id, path=f"{sales}/**").collect() == ROWS * 2


def test_a_marker_that_is_spelled_out_is_read(folder):
    root = folder("_temporary/0/a.csv")
    assert dfn.load(f"{root}_temporary/**/*.csv").collect() == ROWS


@pytest.mark.parametrize(
    ("names", "path", "table"),
    [
        (["t/a.parquet", "t/_delta_log/0.json"], "t", "Delta"),
        (["t/y=1/a.parquet", "t/_delta_log/0.json"], "t/y=1/*.parquet", "Delta"),
        (["t/a.parquet", "t/_delta_log/0.checkpoint.parquet"], "**", "Delta"),
        (["t/data/a.parquet", "t/metadata/v1.metadata.json"], "t/**", "Iceberg"),
        (["t/data/a.parquet", "t/metadata/v1.metadata.json"], "t/data", "Iceberg"),
    ],
    ids=["delta", "its partition", "above it", "iceberg", "its data"],
)
def test_a_tables_folder_is_refused(folder, names, path, table):
    root = folder(*names)
    with pytest.raises(dfn.DataError, match=table):
        dfn.load("parquet", path=root + path).collect()
    assert dfn.load("parquet", path=[root + names[0]]).collect() == ROWS


@pytest.mark.parametrize(("id", "other"), [("csv", "tsv"), ("jsonl", "ndjson")])
def test_files_of_the_format_that_are_passed_over_raise(id, other):
    for extension in id, other:
        dfn.load(ROWS).write(f"in/a.{extension}")
    with pytest.raises(dfn.DataError, match=rf"a\.{other}.*allowed_extensions=.*'{other}'"):
        dfn.load(id, path="in").collect()
    assert dfn.load(id, path="in", allowed_extensions=[id, other]).count() == 2
    assert dfn.load(id, path="in", allowed_extensions=[id]).collect() == ROWS


@pytest.mark.parametrize(
    ("name", "remedy"), [("b.parq", "'parq'"), ("b.pq", "'pq'"), ("000000_0", "=None")]
)
def test_parquet_under_another_name_raises(name, remedy):
    dfn.load(ROWS).write("in/a.parquet")
    dfn.load(ROWS).write(f"in/{name}", format="parquet")
    with pytest.raises(dfn.DataError, match=f"{name}.*{remedy}"):
        dfn.load("parquet", path="in").collect()
    assert dfn.load("parquet", path="in", allowed_extensions=None).collect() == ROWS * 2


@pytest.mark.parametrize("name", ["a.jsonl.1", "a.jsonl.2.gz", "a.jsonl-20240501", "a.jsonl.lz4"])
@pytest.mark.parametrize("path", ["in", "in/a.jsonl*"])
def test_a_rotated_log_raises(name, path):
    put("in/a.jsonl", "1\n"), put(f"in/{name}", ""), put("in/a.jsonl.bak", "")
    with pytest.raises(dfn.DataError, match=rf"1 file.*{name}.*allowed_extensions=None"):
        dfn.load("jsonl", path=path).collect()
    assert dfn.load("jsonl", path=path, allowed_extensions=["jsonl"]).collect() == [1]


@pytest.mark.parametrize("below", ["sub/b.csv", "y=1/m=2/b.csv"])
def test_data_in_a_subfolder_raises(folder, below):
    path = folder("d/a.csv", f"d/{below}") + "d"
    with pytest.raises(dfn.DataError, match=r"subfolders.*d/\*\*"):
        dfn.load("csv", path=path).collect()
    assert dfn.load("csv", path=f"{path}/*").collect() == ROWS
    assert dfn.load("csv", path=f"{path}/**").count() == 2


def test_data_is_found_behind_many_subfolders():
    put("in/a.csv", "n\n1\n"), put("in/z/b.csv", "n\n1\n")
    for number in range(20):
        put(f"in/{number}/a.png", "")
    with pytest.raises(dfn.DataError, match=r"in/z/b\.csv"):
        dfn.load("in").collect()


def test_subfolders_without_data_are_quiet(folder):
    root = folder("in/a.csv", "in/.old/a.csv", "in/_temporary/a.csv", "in/notes/a.txt")
    assert dfn.load("csv", path=root + "in").collect() == ROWS


@pytest.mark.parametrize(
    ("path", "is_folder"), [("s-3.tar.gz", False), ("s", True), ("v1.2", True), ("s.tar/", True)]
)
def test_subfolders_are_suggested_only_for_what_may_be_a_folder(path, is_folder):
    with pytest.raises(dfn.NoFilesError, match="No file matches") as raised:
        dfn.load("tar", path=path).count()
    assert ("/**" in str(raised.value)) == is_folder


def test_tab_files_beside_csv_raise():
    put("in/a.csv", "n,m\n1,2\n"), put("in/b.tab", "n\tm\n1\t2\n")
    with pytest.raises(dfn.DataError, match=r"b\.tab.*=\['csv', 'tab'\]"):
        dfn.load("csv", path="in").collect()
    both = dfn.load("csv", path="in", allowed_extensions=["csv", "tab"])
    assert both.collect() == [{"n": "1", "m": "2"}] * 2


def test_json_lines_beside_json_raise():
    put("in/a.json", "1"), put("in/b.jsonl", "2\n3\n")
    with pytest.raises(dfn.DataError, match=r"b\.jsonl.*apart, as jsonl.*=\['json'\]"):
        dfn.load("json", path="in").collect()
    assert dfn.load("json", path="in", allowed_extensions=["json"]).collect() == [1]
