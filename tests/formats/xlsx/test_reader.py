import pickle
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zipfile import ZipFile

import pytest
import xlsxwriter

import datafun as dfn
from tests.formats.xlsx.books import edited, ods, xls, xlsx, xlwt
from tests.helpers import open_files, put

every_kind = pytest.mark.parametrize("book", [xlsx, xls, ods])
TABLE = [["Town", "Sold"], ["Lyon", 3], ["Nice", 4]]
RECORDS = [{"Town": "Lyon", "Sold": 3}, {"Town": "Nice", "Sold": 4}]


def read(path, **options):
    return dfn.load(path, **options).collect()


@every_kind
def test_cells_keep_their_types(book):
    record = {"text": "007", "whole": 3, "part": -2.5, "large": 1e20, "flag": True, "none": None}
    record |= {"day": date(2024, 1, 2), "at": datetime(2024, 1, 2, 3, 4, 5), "hour": time(12, 30)}
    record |= {"took": timedelta(hours=36)}
    assert repr(read(book(list(record), list(record.values())))) == repr([record])


def test_the_1904_date_system():
    path = xlsx(
        ["day"],
        [date(2024, 1, 2)],
        change=lambda book: setattr(book, "epoch", datetime(1904, 1, 1)),
    )
    assert read(path) == [{"day": date(2024, 1, 2)}]


@every_kind
def test_midnight_among_other_times_is_a_time(book):
    times = [datetime(2024, 1, 2), datetime(2024, 1, 2, 6)]
    assert read(book(["at"], *zip(times))) == [{"at": at} for at in times]


def test_a_time_in_the_title_does_not_make_times_of_dates():
    path = xlsx([datetime(2024, 5, 1, 6)], [], ["day", "n"], [date(2024, 1, 2), 1])
    assert read(path) == [{"day": date(2024, 1, 2), "n": 1}]


@every_kind
def test_an_error_cell_is_a_bad_record(book):
    path, failures = book(*TABLE, ["Metz", "#DIV/0!"], ["#DIV/0!"]), []
    with pytest.raises(
        dfn.DataError, match="line 4: cell B4 of sheet 'Sales' holds the error #DIV"
    ):
        read(path)
    assert read(path, on_error=failures.append) == RECORDS
    assert [(each.line, each.element) for each in failures] == [
        (4, ["Metz", "#DIV/0!"]),
        (5, ["#DIV/0!", ""]),
    ]
    assert read(path, null_values=["#DIV/0!"])[2] == {"Town": "Metz", "Sold": None}
    assert read(path, columns=["town"], skip_footer=1)[2] == {"town": "Metz"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda xml: re.sub(r' r="\w+"', "", xml),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: xml.replace('"', "'"),
    ],
    ids=["no places", "prefixed", "single quotes"],
)
def test_an_error_is_found_however_the_xml_is_spelled(edit):
    with pytest.raises(dfn.DataError, match="cell B4"):
        read(edited(xlsx(*TABLE, ["Metz", "#N/A"]), edit))


def test_a_formula_is_its_stored_value():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "word", "blank"])
        for column, value in enumerate([2, "two", "EMPTY"]):
            sheet.write_formula(1, column, "=X1", None, value)
    path = edited("a.xlsx", lambda xml: xml.replace("EMPTY", ""))
    assert read(path) == [{"n": 2, "word": "two", "blank": None}]


@pytest.mark.parametrize(("book", "cell"), [(xlsx, "=1+1"), (ods, {"formula": "of:=1+1"})])
def test_a_formula_that_was_never_calculated_is_a_bad_record(book, cell):
    with pytest.raises(dfn.DataError, match=r"cell B4 .* a formula whose value is not in the file"):
        read(book(*TABLE, ["Metz", cell]))


def test_a_placeholder_for_a_formulas_value_is_a_bad_record():
    with xlsxwriter.Workbook("a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["n", "=1+1"])
    with pytest.raises(dfn.DataError, match=r"cell A2 .* formula .*null_values="):
        read("a.xlsx")
    assert read("a.xlsx", null_values=["="]) == [{"n": None}]


@pytest.mark.parametrize("book", [xlsx, xls])
def test_a_date_before_1900_is_not_read_as_midnight(book):
    path = book(["day", "n"], [time(6), -1], [date(1850, 1, 2), 1])
    assert dfn.load(path).take(1) == [{"day": time(6), "n": -1}]
    with pytest.raises(dfn.DataError, match=r"cell A3 .* below zero"):
        read(path)


@every_kind
def test_titles_and_margins(book):
    rows = [[], [None, "Sales for May"], [], *([None, None, *row] for row in TABLE), []]
    assert read(book(*rows)) == RECORDS


@every_kind
def test_a_footer_is_dropped_with_the_blank_rows_around_it(book):
    path = book(*TABLE, [], ["Total", 7], [], ["Source: the tills"])
    assert read(path, skip_footer=2) == RECORDS
    assert read(path, skip_footer=9) == []


@pytest.mark.parametrize(
    "above", [[["Exported by:", "Ada"]], [["Sales"]], [["Shop:", "Ely"], ["Till:", 4]]], ids=str
)
def test_a_clear_title_is_dropped(above):
    assert read(xlsx(*above, *TABLE[:2])) == RECORDS[:1]
    months = ["shop", date(2024, 1, 1), "2024-02"]
    assert read(xlsx(*above, months, ["Ely", 3, 4])) == [
        {"shop": "Ely", "2024-01-01": 3, "2024-02": 4}
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2.5, date(2024, 1, 1)], [2, 3.5, date(2024, 1, 2)]],
        [["Customer name"], ["Ann", "Ely", "cook"], ["Bo", "Hull", "nurse"]],
        [["Name", "Height", "Weight"], [None, "cm", "kg"], ["Ann", 170, 60]],
    ],
    ids=["a record", "a lone name", "units"],
)
def test_a_header_in_doubt_is_refused(rows):
    with pytest.raises(dfn.DataError, match="skip_rows=0"):
        read(xlsx(*rows))
    assert len(read("a.xlsx", skip_rows=0)) == len(rows) - 1


def test_a_header_that_comes_again_is_no_record():
    assert read(xlsx(*TABLE, *TABLE)) == RECORDS * 2


def test_an_empty_row_between_records_is_dropped_or_kept():
    path = xlsx(*TABLE[:2], [], TABLE[2])
    assert read(path) == RECORDS
    assert read(path, clean=False)[1] == {"Town": None, "Sold": None}
    assert read(xlsx(["n"], [1], [], [3])) == [{"n": 1}, {"n": None}, {"n": 3}]


def test_a_cell_merged_down_fills_its_rows():
    def merge(book):
        book["Sales"].merge_cells("A2:A3")
        book["Sales"].merge_cells("A4:A5")

    path = xlsx(*TABLE[:2], [None, 5], TABLE[2], [], [None, 6], change=merge)
    assert [row["Town"] for row in read(path)] == ["Lyon", "Lyon", "Nice", None]
    tall = {"valuetype": "float", "value": 7, "numberrowsspanned": 2}
    assert [row["Town"] for row in read(ods(TABLE[0], [tall, 1], [None, 2]))] == [7, 7]


@every_kind
def test_times_that_are_all_midnight_are_times(book):
    record = {"at": datetime(2024, 1, 2), "day": date(2024, 1, 2)}
    assert repr(read(book(list(record), list(record.values())))) == repr([record])


@pytest.mark.parametrize("moved", ["", "worksheets/"], ids=["all", "the sheets"])
def test_parts_outside_the_usual_folder(moved):
    with ZipFile(xlsx(*TABLE)) as usual, ZipFile("b.xlsx", "w") as other:
        for name in usual.namelist():
            content = usual.read(name).decode().replace(f"xl/{moved}", "book/")
            other.writestr(name.replace(f"xl/{moved}", "book/"), content)
    assert read("b.xlsx") == RECORDS


def test_names_that_are_empty_repeated_merged_or_no_text():
    path = xlsx(
        [None, " a ", "a", None, "Q1", None, 2024],
        [None, 1, 2, 3, 4, 5, 6],
        change=lambda book: book["Sales"].merge_cells("E1:F1"),
    )
    assert read(path) == [{"a": 1, "a.1": 2, "Unnamed: 3": 3, "Q1": 4, "Q1.1": 5, "2024": 6}]


def test_a_header_of_two_rows_is_refused():
    rows = [["Place", None, "Count"], ["Town", "Street", "Sold"], ["Lyon", "Rue Neuve", 3]]
    path = xlsx(*rows, change=lambda book: book["Sales"].merge_cells("A1:B1"))
    with pytest.raises(dfn.DataError, match="skip_rows=1 if it holds the names"):
        read(path)
    assert read(path, skip_rows=1) == [{"Town": "Lyon", "Street": "Rue Neuve", "Sold": 3}]


def test_a_sheet_with_no_header():
    assert read(xlsx(*TABLE[1:]), header=["Town", "Sold"]) == RECORDS
    with pytest.raises(dfn.DataError, match="header= has 3 names"):
        read("a.xlsx", header=["a", "b", "c"])


def test_types_apply_to_text_and_to_typed_cells_alike():
    path = xlsx(
        ["day", "price", "zip"], ["03/04/2024", "1.250,5", "01000"], [date(2024, 4, 5), 2.5, 69001]
    )
    types = {"day": date, "price": Decimal, "zip": str}
    assert read(path, types=types, date_format="%d/%m/%Y", decimal=",", thousands=".") == [
        {"day": date(2024, 4, 3), "price": Decimal("1250.5"), "zip": "01000"},
        {"day": date(2024, 4, 5), "price": Decimal("2.5"), "zip": "69001"},
    ]
    with pytest.raises(dfn.DataError, match="in cell B2 of sheet 'Sales', column 'price' holds"):
        read(path, types={"price": int})


@every_kind
def test_choosing_a_sheet(book):
    path = book(*TABLE, Blank=[], Notes=[["n"], [1]])
    assert read(path) == RECORDS
    assert read(path, sheet=0) == RECORDS
    assert read(path, sheet="notes") == read(path, sheet=2) == [{"n": 1}]
    assert read(path, sheet="Blank") == []
    with pytest.raises(dfn.DataError, match="Did you mean 'Notes'"):
        read(path, sheet="Note")
    with pytest.raises(dfn.DataError, match="count from 0"):
        read(path, sheet=3)


@every_kind
def test_a_second_sheet_with_the_same_header_is_refused(book):
    path = book(*TABLE, June=[["June"], *TABLE])
    with pytest.raises(dfn.DataError, match=r"same header in 'June'.*sheet="):
        read(path)
    assert read(path, sheet="June") == RECORDS


def test_a_cover_is_not_taken_for_the_table():
    with pytest.raises(dfn.DataError, match=r"a table in 'Data'.*sheet='Data'"):
        read(xlsx(["About"], ["Made by Ada"], Data=TABLE))


def test_another_table_is_mentioned():
    with pytest.warns(dfn.DatafunWarning, match="other columns in 'Rents'"):
        assert read(xlsx(*TABLE, Rents=[["Shop", "Rent"], ["a", 1]])) == RECORDS


def test_a_hidden_sheet_is_not_the_first():
    def hide(book):
        book["Sales"].sheet_state, book.active = "hidden", 1

    assert read(xlsx(["n"], [1], Shown=TABLE, change=hide)) == RECORDS


def test_one_far_cell_is_refused():
    path = xlsx(*TABLE, change=lambda book: book["Sales"].cell(2**20, 2**14, "x"))
    with pytest.raises(dfn.DataError, match="row 1,048,576 and column XFD"):
        read(path)
    wide = {"valuetype": "float", "value": 1, "numbercolumnsrepeated": 10**9}
    with pytest.raises(dfn.DataError, match="stray cell"):
        read(ods(*TABLE, [wide]))


def test_a_far_cell_that_is_only_formatted_is_harmless():
    def paint(book):
        book["Sales"].cell(2**20, 2**14).number_format = "0.00"

    assert read(xlsx(*TABLE, change=paint)) == RECORDS


@every_kind
def test_a_sheet_past_the_limit_is_refused(book):
    path = book(["n"], *[["x" * 50]] * 1000)
    with pytest.raises(dfn.DataError, match="max_sheet_bytes="):
        read(path, max_sheet_bytes=20_000)


def test_an_encrypted_workbook_is_named():
    data = Path(xls(*TABLE)).read_bytes()
    # In Excel's own, the stream of that name holds the encrypted zip.
    name = "Workbook".encode("utf-16-le").ljust(64, b"\0")
    put("a.xlsx", data.replace(name, "EncryptedPackage".encode("utf-16-le").ljust(64, b"\0")))
    put("b.xls", data.replace(b"\xe1\x00\x02\x00", b"\x2f\x00\x02\x00", 1))  # a FILEPASS record
    for path in "a.xlsx", "b.xls":
        with pytest.raises(dfn.DataError, match="is encrypted"):
            read(path)


@every_kind
def test_a_file_that_is_cut_short_raises(book):
    path = book(*TABLE)
    put(path, Path(path).read_bytes()[:1000])
    with pytest.raises(dfn.DataError, match="cannot be read as a workbook"):
        read(path)


@pytest.mark.parametrize(
    ("content", "words"), [("", "is empty"), ("<html>", "is HTML"), ("a\tb\n", 'load."csv"')]
)
def test_an_export_that_is_no_workbook_is_named(content, words):
    with pytest.raises(dfn.DataError, match=words):
        read(put("a.xls", content))


def test_excels_lock_file_is_passed_over():
    put("in/~$a.xlsx", "Ada")
    xlsx(*TABLE, path="in/a.xlsx")
    assert read("in") == RECORDS
    assert open_files() == []


def test_a_long_sheet_resumes_and_runs_in_workers():
    names = [f"c{n}" for n in range(200)]
    rows = [[n] + [None] * 198 + [date(2024, 1, 2)] for n in range(200)]
    ds = dfn.load(xlsx(names, *rows, ["Total"]), skip_footer=1, types={"c0": str})
    whole = ds.collect()
    assert [record["c0"] for record in whole] == list(map(str, range(200)))
    assert ds.parallel(2).collect() == whole
    with ds.open() as run:
        states = [pickle.dumps(run.state_dict()) for _ in run]
    for taken in 80, 81, 82, 200:
        with ds.open(pickle.loads(states[taken - 1])) as run:
            assert list(run) == whole[taken:]


@pytest.mark.parametrize(
    ("number", "form", "day"),
    [
        (1122024, "%d%m%Y", date(2024, 12, 1)),
        (11022024, "%d%m%Y", date(2024, 2, 11)),
        (50112, "%y%m%d", date(2005, 1, 12)),
        (2024112, "%Y%m%d", None),
        (112024, "%d%m%Y", None),
        (2024.10, "%Y.%m", None),
    ],
)
def test_a_number_is_a_date_only_if_its_digits_come_back(number, form, day):
    path, options = xlsx(["d"], [number]), {"types": {"d": date}, "date_format": form}
    if day:
        assert read(path, **options) == [{"d": day}]
        return
    with pytest.raises(dfn.DataError, match=f"cell A2 .* holds the number {number}, which is no"):
        read(path, **options)


def test_an_xls_formula_with_no_stored_value_is_a_bad_record():
    with pytest.raises(dfn.DataError, match=r"cell B2 .* formula"):
        read(xls(["a", "b"], [1, xlwt.Formula("1+1")]))
