import os
import resource
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import datafun as dfn
from tests.helpers import jsonl, open_files, put

LAKE = "out/day={day}/part-{part}.parquet"
ROWS = [{"n": str(n), "day": f"2024-05-0{n % 3 + 1}"} for n in range(9)]


def by_n(rows):
    return sorted(rows, key=lambda row: int(row["n"]))


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("root", ["", "memory://lake/", "gs://data/lake/"])
@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl.gz", "arrow", "avro"])
def test_partitions_read_back(root, kind, request, tmp_path):
    if root.startswith("gs"):
        request.getfixturevalue("emulator")
    folder = f"{root}{tmp_path.name}"
    pattern = folder + "/day={day}/part-{part}." + kind
    written = dfn.load(ROWS).write(pattern, rows_per_file=2)
    assert written.rows == 9
    assert written.paths == [
        f"{folder}/day=2024-05-0{day}/part-00000{part}.{kind}" for day in "123" for part in "01"
    ]
    for path in pattern, folder, folder + "/*/*":
        assert by_n(dfn.load(path)) == ROWS


def test_other_programs_read_the_lake():
    paths = dfn.load(ROWS).write(LAKE).paths
    assert pq.read_schema(paths[0]).names == ["n"]
    assert by_n(pyarrow.dataset.dataset("out", partitioning="hive").to_table().to_pylist()) == ROWS
    assert by_n(pd.read_parquet("out").to_dict("records")) == ROWS
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        found = db.sql("select n, day::text from 'out/*/*.parquet' order by n").fetchall()
    assert found == [tuple(row.values()) for row in ROWS]


TEXTS = ["..", ".", "../../x", "/", "a b", "é", "%2F", "a=b", "{part}", "*", "_x", "\0\n", "", None]


@pytest.mark.parametrize("pattern", [LAKE, "out/{day}/a.jsonl", "out/{day}.jsonl"])
def test_any_text_stays_in_the_folder_and_reads_back(pattern):
    values = [*TEXTS, "__HIVE_DEFAULT_PARTITION__"]
    rows = [{"n": n, "day": value} for n, value in enumerate(values)]
    paths = dfn.load(rows).write(pattern).paths
    assert files() == sorted(paths)
    assert {path.count("/") for path in paths} == {pattern.count("/")}
    assert by_n(dfn.load("out/**")) == rows


def test_braces_that_name_no_field_stay():
    assert dfn.load([1]).write("{{a}}/{0}.jsonl").paths == ["{{a}}/{0}.jsonl"]
    with pytest.raises(ValueError, match=r"cannot be filled in.*assign"):
        dfn.load(ROWS).write("{day:%Y}/a.jsonl")
    with pytest.raises(dfn.NoFilesError):
        dfn.load("{forgotten}/a.jsonl").count()


def test_values_are_escaped_as_hive_does():
    dfn.load([{"n": 1, "day": "a/b:c d"}, {"n": 2, "day": None}]).write(LAKE)
    assert sorted(os.listdir("out")) == ["day=__HIVE_DEFAULT_PARTITION__", "day=a%2Fb%3Ac d"]


@pytest.mark.parametrize(
    "value",
    [
        7,
        np.int8(7),
        -0.5,
        False,
        date(2024, 5, 1),
        datetime(2024, 5, 1, 2, tzinfo=UTC),
        Decimal("1.50"),
    ],
    ids=repr,
)
def test_a_folders_field_keeps_its_type(value):
    dfn.load([{"n": 1, "day": value}]).write(LAKE)
    [row] = dfn.load("out")
    assert repr(row["day"]) == repr(value.item() if hasattr(value, "item") else value)


@pytest.mark.parametrize(
    "last, error, words",
    [
        ({"n": 2}, dfn.MissingFieldError, "names 'day', but its fields are 'n'"),
        ({"n": 2, "day": [1]}, dfn.DataError, "cannot name a folder"),
        ({"n": 2, "day": "1"}, dfn.DataError, "an earlier int has the same folder"),
        ({"n": 2, "day": "x" * 300}, dfn.DataError, "over 255 bytes"),
    ],
    ids=["missing", "list", "two types", "long"],
)
def test_a_record_with_no_partition_is_named(last, error, words):
    with pytest.raises(error, match=f"element 2.*{words}"):
        dfn.load([{"n": 1, "day": 1}, last]).write(LAKE)
    assert files() == []


@pytest.mark.parametrize("resume", [False, True])
def test_a_rerun_replaces_only_its_partitions(resume):
    dfn.load(ROWS).write(LAKE, rows_per_file=1, resume=resume)
    again = {"n": "9", "day": "2024-05-02"}
    dfn.load([again]).write(LAKE, resume=resume)
    assert by_n(dfn.load("out")) == [row for row in ROWS if row["day"] != again["day"]] + [again]
    assert len(files()) == 7


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_many_values_in_any_order_open_few_files(kind, monkeypatch):
    monkeypatch.setattr("datafun.connectors.files.partition_spool._HELD_BYTES", 4000)
    rows = [{"n": str(n), "k": str(n * 7 % 150)} for n in range(900)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    try:
        written = dfn.load(rows).write("out/k={k}/a." + kind)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(written.paths), open_files()) == (150, [])
    assert dfn.load("out").collect() == sorted(rows, key=lambda row: row["k"] + "/")


@pytest.mark.parametrize("workers", [1, 2])
def test_partitions_share_one_schema(workers):
    rows = [{"k": 1, "a": 1}, {"k": 2, "a": 0.5, "b": "x"}, {"k": 3, "a": None}]
    ds = dfn.load("jsonl", [put(f"{n}.jsonl", jsonl([row])) for n, row in enumerate(rows)])
    paths = (ds.parallel(2) if workers > 1 else ds).write("out/k={k}/{part}.parquet").paths
    assert {tuple(map(str, pq.read_schema(path).types)) for path in paths} == {("double", "string")}
    assert dfn.load("out").collect() == [{"b": None} | row for row in rows]


@pytest.mark.parametrize("pattern", [LAKE, "memory://resumed-lake/{day}-{part}.csv.gz"])
def test_a_stopped_write_goes_on(pattern):
    seen, stops = [], [2000, 900]

    def record(n):
        seen.append(n)
        if stops and n == stops[-1]:
            raise KeyboardInterrupt(stops.pop())
        return {"n": str(n), "day": str(n % 7)}

    ds = dfn.load(range(3000)).map(record)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            ds.write(pattern, resume=True, checkpoint_every=0)
    written = ds.write(pattern, resume=True)
    assert (written.rows, len(written.paths), seen.count(0)) == (3000, 7, 1)
    assert by_n(dfn.load(pattern)) == ds.collect()
    assert files() == (written.paths if pattern == LAKE else [])


def test_a_write_that_was_stopped_while_it_renamed_goes_on():
    os.makedirs(blocked := "out/day=2024-05-02/part-000000.parquet")
    with pytest.raises(IsADirectoryError):
        dfn.load(ROWS).write(LAKE, resume=True)
    os.rmdir(blocked)
    assert dfn.load(ROWS).write(LAKE, resume=True).paths == files()
    assert by_n(dfn.load("out")) == ROWS


def test_a_lake_is_partitioned_anew_over_itself():
    dfn.load(ROWS).write(LAKE)
    dfn.load("out").filter(lambda r: r["n"] < "5").write(LAKE)
    assert by_n(dfn.load("out")) == ROWS[:5]


def test_another_programs_files_in_a_partition_are_named():
    pd.DataFrame(ROWS).to_parquet("out", partition_cols=["day"])
    before = files()
    with pytest.raises(dfn.DataError, match="day=2024-05-01/ has 1 file"):
        dfn.load(ROWS).write(LAKE)
    assert files() == before
    dfn.load([{"n": "9"}]).write("out/day=2024-05-01/part-{part}.parquet")
    assert dfn.load("out").count() == 10


def test_new_records_never_replace_those_of_an_earlier_night():
    def night(rows, pattern):
        with dfn.Incremental("state", by="n") as new:
            dfn.load(rows).pipe(new).write(pattern)

    night(ROWS[:2], LAKE)
    with pytest.raises(dfn.DataError, match="name of their own"):
        night(ROWS, LAKE)
    night(ROWS, LAKE.replace("part-", "second-"))
    assert by_n(dfn.load("out")) == ROWS
