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
def test_a_tables_folder_warns(folder, names, path, table):
    dataset = dfn.load("parquet", path=folder(*names) + path)
    with pytest.warns(dfn.DatafunWarning, match=table) as warnings:
        assert dataset.collect() == ROWS
    assert len(warnings) == 1


@pytest.mark.parametrize(("id", "other"), [("csv", "tsv"), ("jsonl", "ndjson")])
def test_files_of_the_format_that_are_passed_over_warn(id, other):
    for extension in id, other:
        dfn.load(ROWS).write(f"in/a.{extension}")
    with pytest.warns(dfn.DatafunWarning, match=rf"a\.{other}.*allowed_extensions=.*'{other}'"):
        assert dfn.load(id, path="in").collect() == ROWS
    assert dfn.load(id, path="in", allowed_extensions=[id]).collect() == ROWS


@pytest.mark.parametrize(
    ("name", "remedy"), [("b.parq", "'parq'"), ("b.pq", "'pq'"), ("000000_0", "=None")]
)
def test_parquet_under_another_name_warns(name, remedy):
    dfn.load(ROWS).write("in/a.parquet")
    dfn.load(ROWS).write(f"in/{name}", format="parquet")
    with pytest.warns(dfn.DatafunWarning, match=f"{name}.*{remedy}"):
        assert dfn.load("parquet", path="in").collect() == ROWS


@pytest.mark.parametrize("below", ["sub/b.csv", "y=1/m=2/b.csv"])
def test_data_in_a_subfolder_warns(folder, below):
    path = folder("d/a.csv", f"d/{below}") + "d"
    with pytest.warns(dfn.DatafunWarning, match=r"subfolders.*d/\*\*") as warnings:
        assert dfn.load("csv", path=path).collect() == ROWS
    assert len(warnings) == 1
    assert dfn.load("csv", path=f"{path}/*").collect() == ROWS


def test_subfolders_without_data_are_quiet():
    for name in "a.csv", ".old/a.csv", "_temporary/a.csv", "notes/a.txt":
        put(f"in/{name}", "n\n1\n")
    assert dfn.load("csv", path="in").collect() == ROWS


@pytest.mark.parametrize(
    ("path", "is_folder"), [("s-3.tar.gz", False), ("s", True), ("v1.2", True), ("s.tar/", True)]
)
def test_subfolders_are_suggested_only_for_what_may_be_a_folder(path, is_folder):
    with pytest.raises(dfn.NoFilesError, match="No file matches") as raised:
        dfn.load("tar", path=path).count()
    assert ("/**" in str(raised.value)) == is_folder
