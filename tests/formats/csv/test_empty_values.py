from datetime import datetime
from itertools import islice

import pytest

import datafun as dfn
from tests.helpers import put


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_a_row_of_empty_cells_between_records_is_dropped_and_can_be_kept(ending):
    path = put("a.csv", ending.join(["a,b", "1,x", ",", "3,z", ""]))
    assert dfn.load(path).count() == 2
    assert dfn.load(path, clean=False).count() == 3


@pytest.mark.parametrize("columns", [None, ["a"]], ids=["whole", "in blocks"])
@pytest.mark.parametrize("clean", [True, False], ids=["clean", "literal"])
def test_a_blank_line_in_one_column_is_none_unless_it_ends_the_file(columns, clean):
    ds = dfn.load(put("a.csv", "a\n\n1\n\n3\n\n\n"), columns=columns, clean=clean)
    assert [row["a"] for row in ds] == [None, "1", None, "3"]


def test_blank_lines_across_blocks_resume_and_run_in_workers(threads):
    values = ["x" * 30, *[None] * 70_000, "y"]
    ds = dfn.load(put("a.csv", "a\n" + "".join(f"{value or ''}\n" for value in values) + "\n"))
    ds = ds.map(lambda row: row["a"])
    assert ds.parallel(executor=threads).collect() == values
    with ds.open() as run:
        given = list(islice(run, 69_000))
        state = run.state_dict()
    assert [*given, *ds.open(state)] == values


def test_doubled_carriage_returns_make_no_records():
    assert dfn.load(put("a.csv", "a\r\r\n1\r\r\n2\r\r\n")).count() == 2


@pytest.mark.parametrize(
    "text",
    ["a,b\n,\n1,x\n,\n,\n", "a,b\n1,x\n\n", 'a,b\n1,"x\n,\ny"\n'],
    ids=["around the table", "a blank line", "inside a value"],
)
def test_other_empty_rows_are_quiet(text):
    assert dfn.load(put("a.csv", text)).count() == 1


def test_a_null_that_the_escape_would_hide_is_refused():
    with pytest.raises(ValueError, match="escapechar"):
        dfn.load(put("a.csv", "a\n\\N\n"), escapechar="\\", null_values=["\\0"])


def test_a_databases_null_can_be_listed():
    ds = dfn.load(put("a.csv", "a,b\n\\N,N\n"), escapechar="\\", null_values=["\\N"])
    assert ds.collect() == [{"a": None, "b": "N"}]


def test_a_dates_offset_is_not_read_as_a_time():
    with pytest.raises(dfn.DataError, match="does not convert"):
        dfn.load(put("a.csv", "a\n2024-01-01+02:00\n"), types={"a": datetime}).collect()
