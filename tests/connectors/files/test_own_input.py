"""A write whose output lies among its input."""

import shutil
from glob import glob

import pytest

import datafun as dfn
from tests.helpers import put
from tests.stored.stored import files_in

LAKE = "lake/day={day}/part-{part}.parquet"
ROWS = [{"n": n, "day": "abc"[n % 3]} for n in range(6)]


def in_lake():
    return dfn.load("lake").sort("n").collect()


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        ("d/*.csv", "d/all.csv"),
        ("d", "./d/all.csv"),
        ("d/*.csv", "d/all-{part}.csv"),
        ("d/**/*.csv", "d/sums/all.csv"),
        ("d/*.csv", "d/n-{n}.csv"),
    ],
)
def test_an_output_that_the_next_run_would_read_is_refused(pattern, output):
    put("d/a.csv", "n\n1\n")
    with pytest.raises(dfn.DataError, match=r"its own input.*a\.csv"):
        dfn.load(pattern).parallel(2).write(output)
    assert list(files_in("d")) == ["a.csv"]


def test_it_is_refused_in_a_flow_and_on_another_storage(tmp_path):
    folder = f"memory://{tmp_path.name}/"
    for name in "a.jsonl", "all.jsonl":
        dfn.load([1]).write(folder + name)
    steps = {
        "A": dfn.load(folder),
        "B": lambda ds: ds,
        "C": lambda ds: ds.write(folder + "all.jsonl"),
    }
    with pytest.raises(dfn.DataError, match="its own input"):
        dfn.Flow("A --> B --> C", steps).run()


@pytest.mark.parametrize(
    ("pattern", "output"),
    [
        ("d/a*.csv", "d/sum.csv"),
        ("d/*.csv", "d/all.jsonl"),
        ("d/*.csv", "d/sums/all.csv"),
        ("d/*.csv", "d/a.csv"),
        ("d/a.csv", "d/{n}.csv"),
    ],
)
def test_other_outputs_beside_the_input_can_be_written_again(pattern, output):
    put("d/a.csv", "n\n1\n")
    assert [dfn.load(pattern).write(output).rows for _ in range(2)] == [1, 1]


def test_a_file_that_is_named_can_be_added_to():
    put("all.jsonl", "1\n")
    put("new.jsonl", "2\n")
    with pytest.raises(dfn.DataError, match=r"new\.jsonl.*concat"):
        dfn.load("jsonl", ["all.jsonl", "new.jsonl"]).write("all.jsonl")
    assert dfn.load("all.jsonl").concat(dfn.load("new.jsonl")).write("all.jsonl").rows == 2


@pytest.mark.parametrize("output", ["d/all.csv", "d/all-{part}.csv", "d/n-{n}-{part}.csv"])
def test_a_list_that_has_come_to_hold_the_output_is_refused(output):
    put("d/a.csv", "n\n1\n")
    assert dfn.load(path=glob("d/*.csv")).write(output).rows == 1
    before = files_in("d")
    with pytest.raises(dfn.DataError, match=r"its own input.*a\.csv"):
        dfn.load(path=glob("d/*.csv")).write(output)
    assert files_in("d") == before


def test_a_list_of_all_the_parts_is_rewritten_in_place():
    paths = dfn.load(range(4)).write("o/{part}.jsonl", rows_per_file=2).paths
    dfn.load(path=paths).map(lambda n: -n).write("o/{part}.jsonl")
    assert dfn.load("o").collect() == [0, -1, -2, -3]


def test_a_lake_is_not_divided_anew_inside_itself():
    dfn.load(ROWS).write(LAKE)
    with pytest.raises(dfn.DataError, match="its own input"):
        dfn.load("lake").write("lake/n={n}/part-{part}.parquet")


@pytest.mark.parametrize("resume", [False, True])
def test_a_partition_that_its_rows_leave_is_not_kept(resume):
    dfn.load(ROWS).write(LAKE)
    moved = dfn.load("lake").assign(day=lambda row: row["day"].replace("a", "b"))
    with pytest.raises(dfn.DataError, match=r"no record is left.*day=a"):
        moved.write(LAKE, resume=resume)
    assert in_lake() == ROWS
    assert moved.write("new/" + LAKE).rows == 6


def test_rows_may_change_places_among_the_partitions_that_are_read():
    dfn.load(ROWS).write(LAKE, rows_per_file=1)
    swap = {"a": "b", "b": "a"}
    some = dfn.load("lake", where=lambda part: part["day"] != "c")
    some.assign(day=lambda row: swap[row["day"]]).write(LAKE)
    assert [row["day"] for row in in_lake()] == list("bacbac")


def test_a_row_that_moves_does_not_replace_a_partition_that_was_not_read():
    dfn.load(ROWS).write(LAKE)
    moved = dfn.load("lake", where=lambda part: part["day"] == "a")
    with pytest.raises(dfn.DataError, match=r"day=b.*was not read"):
        moved.assign(day=lambda row: "ab"[row["n"] % 2]).write(LAKE)
    assert in_lake() == ROWS


def test_a_copy_in_a_partition_is_refused_and_another_writes_files_are_not():
    dfn.load(ROWS).write(LAKE)
    dfn.load(ROWS).write("lake/day={day}/more.parquet")
    dfn.load(ROWS).write("lake/day={day}/monday-{part}.parquet")
    assert len(in_lake()) == 18
    shutil.copy2("lake/day=a/part-000000.parquet", "lake/day=a/old-part-000000.parquet")
    with pytest.raises(dfn.DataError, match="old-part-000000"):
        dfn.load(ROWS).write(LAKE)


def test_a_misspelt_column_does_not_wipe_the_file():
    put("a.csv", "amount\n1\n")
    with pytest.raises(dfn.DataError, match="'amuont', which no record has"):
        dfn.load("a.csv").write("a.csv", columns=["amuont"])
    assert files_in(".") == {"a.csv": b"amount\n1\n"}
    assert dfn.load("a.csv").assign(note=lambda row: None).write("b.csv", columns=["note"]).rows


def test_it_is_refused_in_a_fork():
    put("d/a.csv", "n\n1\n")
    with pytest.raises(dfn.DataError, match="its own input"):
        dfn.load("d/*.csv").fork(saved=lambda ds: ds.write("d/all.csv"))


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("some", ["o/p-000000.csv", "o/p-000001.csv", "o/p-00000[12].csv"])
def test_parts_that_were_not_read_are_not_replaced(some, resume):
    parts = "o/p-{part}.csv"
    dfn.load(ROWS).write(parts, rows_per_file=2)
    with pytest.raises(dfn.DataError, match=r"p-00000[01]\.csv, which was not read"):
        dfn.load(some).write(parts, resume=resume)
    assert dfn.load("o", types={"n": int}).collect() == ROWS
    assert dfn.load("o").parallel(2).write(parts).rows == 6


def test_one_part_is_rewritten_under_its_own_name():
    dfn.load(range(4)).write("o/{part}.jsonl", rows_per_file=2)
    dfn.load("o/000001.jsonl").map(lambda n: -n).write("o/000001.jsonl")
    assert dfn.load("o").collect() == [0, 1, -2, -3]


def test_files_that_are_named_after_a_field_alone_are_checked_too():
    dfn.load(ROWS).write("d/{day}.jsonl")
    put("d/new.jsonl", '{"n": 6, "day": "a"}\n')
    before = files_in("d")
    with pytest.raises(dfn.DataError, match=r"b\.jsonl, which was not read"):
        dfn.load("d/a.jsonl").assign(day=lambda row: "ab"[row["n"] % 2]).write("d/{day}.jsonl")
    with pytest.raises(dfn.DataError, match=r"new\.jsonl, whose old rows would stay"):
        dfn.load(path=glob("d/*.jsonl")).write("d/{day}.jsonl")
    assert files_in("d") == before
    assert dfn.load("d/a.jsonl").write("d/{day}.jsonl").rows == 2
