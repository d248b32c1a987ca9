from datetime import datetime

import pytest

import datafun as dfn
from tests.helpers import put


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_a_row_of_empty_cells_between_records_warns_and_can_be_kept(ending):
    path = put("a.csv", ending.join(["a,b", "1,x", ",", "3,z", ""]))
    with pytest.warns(dfn.DatafunWarning, match="clean=False"):
        assert dfn.load(path).count() == 2
    assert dfn.load(path, clean=False).count() == 3


def test_an_empty_line_between_the_values_of_one_column_warns():
    with pytest.warns(dfn.DatafunWarning, match="missing value"):
        assert dfn.load(put("a.csv", "a\n1\n\n3\n")).count() == 2


@pytest.mark.parametrize(
    "text",
    ["a,b\n,\n1,x\n,\n,\n", "a,b\n1,x\n\n", 'a,b\n1,"x\n,\ny"\n'],
    ids=["around the table", "a blank line", "inside a value"],
)
def test_other_empty_rows_are_quiet(text):
    assert dfn.load(put("a.csv", text)).count() == 1


def test_a_null_that_the_escape_would_hide_is_refused():
    with pytest.raises(ValueError, match="escapechar"):
        dfn.load(put("a.csv", "a\n\\N\n"), escapechar="\\", null_values=["\\N"])


def test_a_dates_offset_is_not_read_as_a_time():
    with pytest.raises(dfn.DataError, match="does not convert"):
        dfn.load(put("a.csv", "a\n2024-01-01+02:00\n"), types={"a": datetime}).collect()
