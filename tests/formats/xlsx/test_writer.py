import os
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import datafun as dfn
from datafun.formats.xlsx import writer
from tests.formats.xlsx.books import openpyxl, xlsx


def back(*records):
    dfn.load(records).write("a.xlsx")
    return dfn.load("a.xlsx").collect()


TEXTS = ["=1+1", "{=A1}", "007", "1e5", "http://a.example", "#N/A", " a\r\nb\x01 ", "<r>x</r>"]
VALUES = [
    *[*TEXTS, "_x000D_", "é😀", "x" * 32_767, True, None],
    *[10**15 - 1, -7, 0.1 + 0.2, 1e-7, 1e300, time(0), time(23, 59, 59, 999_000)],
    *[date(1900, 1, 1), date(1900, 2, 28), date(1900, 3, 1), date(9999, 12, 31)],
    *[datetime(2024, 1, 2, 3, 4, 5, 6000), timedelta(hours=36), timedelta(minutes=-5)],
]


def test_values_read_back_the_same():
    record = {f"c{n}": value for n, value in enumerate(VALUES)}
    assert repr(back(record)) == repr([record])


def test_values_of_other_types():
    pairs = [
        (Decimal("12.50"), 12.5),
        (np.int64(3), 3),
        (np.float32(0.5), 0.5),
        (np.bool_(True), True),
        (np.datetime64("2024-01-02T03:04:05", "ns"), datetime(2024, 1, 2, 3, 4, 5)),
        (pd.Timestamp("2024-01-02 03:04"), datetime(2024, 1, 2, 3, 4)),
        (pd.NaT, None),
        ("", None),
        (UUID(int=1), str(UUID(int=1))),
        ({"a": [1]}, '{"a": [1]}'),
    ]
    [record] = back({f"c{n}": value for n, (value, _) in enumerate(pairs)})
    assert repr(list(record.values())) == repr([value for _, value in pairs])


def test_another_reader_sees_text_a_frozen_bold_header_and_formatted_dates():
    dfn.load([{"=a": text, "day": date(2024, 1, 2)} for text in TEXTS]).write("a.xlsx")
    sheet = openpyxl.load_workbook("a.xlsx").active
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    assert (sheet.freeze_panes, sheet["B1"].font.b) == ("A2", True)
    assert (sheet["B2"].value, sheet["B2"].number_format) == (datetime(2024, 1, 2), "yyyy-mm-dd")


def test_a_written_header_is_never_taken_for_a_title():
    records = [{"Exported by:": "Town", " Ada": "Sold"}, {"Exported by:": "Lyon", " Ada": 3}]
    assert back(*records) == records


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (10**15 + 1, "15 digits"),
        (Decimal("0.1234567890123456"), "15 digits"),
        (10**400, "no number"),
        (float("nan"), "no number nan"),
        pytest.param("😀" * 16_384, "holds 32,767", id="long"),
        pytest.param("\udcff", "not valid Unicode", id="surrogate"),
        ("_x0041_x0042_", "escapes"),
        (b"a", "bytes"),
        (date(1899, 12, 31), "begin in 1900"),
        (datetime(2024, 1, 2, tzinfo=UTC), "no time zones"),
        (datetime(2024, 1, 2, microsecond=1), "millisecond"),
        (np.datetime64(1, "ns"), "millisecond"),
    ],
)
def test_what_excel_cannot_hold_raises(value, words):
    with pytest.raises(dfn.DataError, match=f"element 2.*{words}"):
        back({"a": 1}, {"a": value})
    assert os.listdir() == []


def test_too_many_rows_or_columns_raise(monkeypatch):
    monkeypatch.setattr(writer, "_MOST_RECORDS", 2)
    rows = dfn.load([{"n": 1}] * 3)
    with pytest.raises(dfn.DataError, match=r"element 3.*rows_per_file="):
        rows.write("a.xlsx")
    assert rows.write("{part}.xlsx", rows_per_file=2).rows == 3
    with pytest.raises(dfn.DataError, match="16,384 columns"):
        back(dict.fromkeys(range(2**14 + 1), 1))


@pytest.mark.parametrize("rows_per_file", [1, 2])
def test_every_part_has_a_field_that_comes_late(rows_per_file):
    records = [{"day": date(2024, 1, 2), "n": None}, {"n": 0.1 + 0.2, "late": "=x"}]
    dfn.load(records).write("out/{part}.xlsx", rows_per_file=rows_per_file)
    assert dfn.load("out").collect() == [{"day": None, "late": None} | each for each in records]


def test_older_kinds_of_workbook_are_not_written():
    with pytest.raises(ValueError, match="only read"):
        dfn.load([]).write("a.xls")


def test_a_workbook_of_several_sheets_is_not_replaced():
    ds = dfn.load([{"n": 3}])
    path = xlsx(["n"], [1], Budget=[["m"], [2]])
    with pytest.raises(dfn.DataError, match=r"'Sales', 'Budget'.*another path"):
        ds.write(path)
    assert dfn.load(path, sheet="Budget").collect() == [{"m": 2}]
    ds.write(xlsx(["n"], [1], Blank=[]))
    assert dfn.load(path).collect() == [{"n": 3}]
