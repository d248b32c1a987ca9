import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest

import datafun as dfn
from tests.helpers import put

CLEAN = "Name,Home town,Score\nAda,Bath,3\nBo,NA,007\n"
ROWS = [
    {"Name": "Ada", "Home town": "Bath", "Score": "3"},
    {"Name": "Bo", "Home town": "NA", "Score": "007"},
]


def read(content, **options):
    return dfn.load(put("a.csv", content), **options).collect()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 1).rstrip(),
        "\n  \n" + CLEAN.replace("\n", "\n\n   \n") + ",,\n",
        *(CLEAN.replace(",", between) for between in [";", "\t", "|", ", ", "; "]),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("Name,Home town,Score", " Name ,Home town , Score "),
        CLEAN.replace("\n", ",\n"),
        "Scores\n" + CLEAN,
        "Scores, by town\n\n" + CLEAN,
        "Exported by,Ada\nDate,2024-01-05\n\n" + CLEAN,
        '# a "quote, left open\n' + CLEAN,
        '# size,"12\n' + CLEAN,
    ],
)
def test_a_file_as_people_save_it(content):
    assert read(content) == ROWS


def test_spacer_rows_are_dropped():
    assert read("\n  \n" + CLEAN.replace("\n", "\n\n   \n,,\n")) == ROWS


@pytest.mark.parametrize(
    "content, expected",
    [
        ("", []),
        ("a,b\n", []),
        ("a,b\n1\n", [{"a": "1", "b": None}]),
        ("a,a,,a.1\n1,2,3,4\n", [{"a": "1", "a.2": "2", "Unnamed: 2": "3", "a.1": "4"}]),
        (",a\n0,x\n", [{"Unnamed: 0": "0", "a": "x"}]),
        ("a,\n1,2\n", [{"a": "1", "Unnamed: 1": "2"}]),
        ("#,name\n1,x\n", [{"#": "1", "name": "x"}]),
        ("a,b\n#1,x\n", [{"a": "#1", "b": "x"}]),
        ('a,b\n"x\r\ny\rz","\u2028"\n', [{"a": "x\r\ny\rz", "b": "\u2028"}]),
        ('" a",b\n"",""\n 1, 2\n', [{" a": "", "b": ""}, {" a": " 1", "b": " 2"}]),
        ("tags\nx;y\nz;w\n", [{"tags": "x;y"}, {"tags": "z;w"}]),
        ("Tags\nx;y\nz\n", [{"Tags": "x;y"}, {"Tags": "z"}]),
        ("Preis;Menge in kg\n1,5;2,5\n", [{"Preis": "1,5", "Menge in kg": "2,5"}]),
        ("Country,2020,2021\nX,NA,NA\nY,1,2\n", [
            {"Country": "X", "2020": "NA", "2021": "NA"}, {"Country": "Y", "2020": "1", "2021": "2"}
        ]),
    ],
)  # fmt: skip
def test_no_value_is_lost(content, expected):
    assert read(content) == expected


def test_a_late_value_in_an_empty_last_column_is_kept():
    rows = read("a,b,\n" + "1,2,\n" * 50 + "1,2,3\n")
    assert (rows[0], rows[-1]) == ({"a": "1", "b": "2"}, {"a": "1", "b": "2", "Unnamed: 2": "3"})


def test_an_ambiguous_title_names_skip_rows():
    content = "Friends\nName;Town\nAda;Bath\n"
    with pytest.raises(dfn.DataError, match=r"line 1.*skip_rows=1.*skip_rows=0"):
        read(content)
    assert read(content, skip_rows=1) == [{"Name": "Ada", "Town": "Bath"}]
    assert read(content, skip_rows=0)[0] == {"Friends": "Name;Town"}


def test_what_is_given_is_obeyed():
    assert read("a;b\n1;2\n", delimiter=",") == [{"a;b": "1;2"}]
    assert read("1;2\n", header=["a", "b"]) == [{"a": "1", "b": "2"}]
    assert read("a, b,\n,,\n", clean=False) == [{"a": "", " b": "", "Unnamed: 2": ""}]


def test_a_5_mb_field_leaves_the_csv_modules_limit_alone():
    value, limit = 'line "x"\n' * 600_000, csv.field_size_limit()
    quoted = value.replace('"', '""')
    assert read(f'a,b\n"{quoted}",1\n2,3\n') == [{"a": value, "b": "1"}, {"a": "2", "b": "3"}]
    assert csv.field_size_limit() == limit


def test_random_cells_across_many_blocks():
    chance, text = Random(1), io.StringIO()
    rows = [
        {key: "x" + "".join(chance.choices('ab é",\n\r', k=chance.randrange(30))) for key in "abc"}
        for _ in range(8000)
    ]
    writer = csv.DictWriter(text, "abc")
    writer.writeheader()
    writer.writerows(rows)
    assert read(text.getvalue()) == rows


@pytest.mark.parametrize(
    "content, words",
    [
        ('a,b\n"1\n",2\n1,2,3\n', "a.csv, line 4: 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "a.csv, line 3: a quote"),
        ('a,b\n"3,4\n"5",6\n', "a.csv, line 2: a quote"),
        ('a,"b\n1,2\n', "a.csv, line 1: a quote"),
        ('a,"b', "a.csv, line 1: a quote"),
        ("a,b\n1,2\né,3\n".encode("cp1252"), "a.csv, line 3.*encoding="),
        ("a,b\n1,2\n".encode("utf-16"), "a.csv, line 1.*encoding="),
    ],
)
def test_a_malformed_file(content, words):
    with pytest.raises(dfn.DatafunError, match=words):
        read(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_encodings(encoding):
    assert read("é,b\r\n€,2\r\n".encode(encoding), encoding=encoding) == [{"é": "€", "b": "2"}]


def test_a_bad_row_costs_only_itself_but_an_open_quote_raises():
    failures = []
    content = b'a,b\n1,2,3\n\xff,1\n"x"y,1\n' + b"x" * 200 + b"\n4,5\n"
    assert read(content, on_error=failures.append, max_record_bytes=100) == [{"a": "4", "b": "5"}]
    assert [failure.line for failure in failures] == [2, 3, 4, 5]
    assert failures[0].element == "1,2,3"
    with pytest.raises(dfn.DatafunError, match="line 2: a quote"):
        read('a,b\n"1,2\n3,4\n', on_error="skip")
    with pytest.raises(dfn.DatafunError, match=r"line 2.*max_record_bytes"):
        read('a,b\n"1,2\n' + "3,4\n" * 1000, on_error="skip", max_record_bytes=100)


def test_columns_match_loosely_and_come_out_as_spelled():
    assert list(read(CLEAN, columns=["score", " NAME"])[0].items()) == [
        ("score", "3"),
        (" NAME", "Ada"),
    ]
    with pytest.raises(ValueError, match=r"'age'.*'Name', 'Home town', 'Score'"):
        read(CLEAN, columns=["age"])


@pytest.mark.parametrize(
    "cell, kind, options, expected",
    [
        (" 12 ", int, {}, 12),
        ("", int, {}, None),
        ("NA", float, {"null_values": ["NA"]}, None),
        ("1.234,5", float, {"decimal": ",", "thousands": "."}, 1234.5),
        ("1\xa0234", int, {"thousands": " "}, 1234),
        ("0.10", Decimal, {}, Decimal("0.10")),
        ("FALSE", bool, {}, False),
        ("2024-01-02", date, {}, date(2024, 1, 2)),
        ("01/02/2024", date, {"date_format": "%d/%m/%Y"}, date(2024, 2, 1)),
        ("2024-01-02 03:04", datetime, {}, datetime(2024, 1, 2, 3, 4)),
        ("a b", str.split, {}, ["a", "b"]),
    ],
)
def test_types(cell, kind, options, expected):
    value = read(f"k;v\nx;{cell}\n", types={"V": kind}, **options)[0]["v"]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    "cell, kind, options, remedy",
    [
        ("1,5", float, {}, "decimal="),
        ("1,5", float, {"thousands": ","}, "decimal="),
        ("1.5", float, {"decimal": ","}, "thousands="),
        ("1_0", int, {}, "types="),
        ("NA", int, {}, "null_values="),
        ("01/02/2024", date, {}, "date_format="),
        ("maybe", bool, {}, "true"),
    ],
)
def test_a_cell_that_does_not_convert(cell, kind, options, remedy):
    with pytest.raises(ValueError, match=f"a.csv, line 2: column 'v' holds '{cell}'.*{remedy}"):
        read(f"k;v\nx;{cell}\n", types={"v": kind}, **options)


@pytest.mark.parametrize("end", [",", ",,", ", ", ',""'], ids=["one", "two", "a space", "quoted"])
def test_empty_cells_past_the_header_are_ignored(end):
    assert read(f"day,amount\n2024-01-02,-3.50{end}\n") == [
        {"day": "2024-01-02", "amount": "-3.50"}
    ]


def test_a_value_past_an_empty_extra_cell_is_refused():
    with pytest.raises(dfn.DataError, match="line 2: 4 cells"):
        read("day,amount\n2024-01-02,-3.50,,x\n")


@pytest.mark.parametrize(
    "cell, form, microsecond",
    [
        pytest.param("2024-03-01 09:18:26 UTC", None, 0, id="ISO"),
        pytest.param("2024-03-01 09:18:26.5 UTC", None, 500_000, id="a fraction"),
        pytest.param("2024-03-01 09:18:26 +0000 UTC", None, 0, id="an offset too"),
        pytest.param("2024-03-01 09:18:26 UTC", "%Y-%m-%d %H:%M:%S %Z", 0, id="%Z"),
        pytest.param(
            "2024-03-01 09:18:26.5 UTC", "%Y-%m-%d %H:%M:%S.%f UTC", 500_000, id="spelled"
        ),
        pytest.param("01/03/2024 09:18:26 GMT", "%d/%m/%Y %H:%M:%S", 0, id="not in the format"),
        pytest.param("Mar 1 09:18:26 UTC 2024", "%b %d %H:%M:%S %Z %Y", 0, id="in the middle"),
    ],
)
def test_a_time_in_utc_is_aware(cell, form, microsecond):
    (row,) = read(f"k;v\nx;{cell}\n", types={"v": datetime}, date_format=form)
    assert row["v"] == datetime(2024, 3, 1, 9, 18, 26, microsecond, UTC)


@pytest.mark.parametrize(
    "cell, kind, options, expected",
    [
        pytest.param("1200.0", int, {}, 1200, id="a zero fraction"),
        pytest.param("9007199254740993.00", int, {}, 9007199254740993, id="beyond a float"),
        pytest.param("\u22121.200,0", int, {"decimal": ",", "thousands": "."}, -1200, id="marks"),
        pytest.param("\u22125", int, {}, -5, id="minus, int"),
        pytest.param("\u22125e\u22121", float, {}, -0.5, id="minus, float"),
        pytest.param("\u22120.10", Decimal, {}, Decimal("-0.10"), id="minus, Decimal"),
    ],
)
def test_other_spellings_of_a_number(cell, kind, options, expected):
    value = read(f"k;v\nx;{cell}\n", types={"v": kind}, **options)[0]["v"]
    assert (value, type(value)) == (expected, kind)


@pytest.mark.parametrize("cell", ["1200.5", "1e3", "1.0000000000000000001", "12.000"])
def test_what_may_be_no_such_integer_is_refused(cell):
    with pytest.raises(dfn.DataError, match="does not convert to int"):
        read(f"k;v\nx;{cell}\n", types={"v": int})


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        ("2024-03-01T09:18:26.123456789", datetime),
        ("2024-03-01 09:18:26,0000001+01:00", datetime),
        ("2024-03-01 09:18:26.1234567 UTC", datetime),
        ("2024-03-01 00:00:00.000000001", date),
    ],
    ids=["nanoseconds", "comma and offset", "zone's name", "date"],
)
def test_digits_past_the_microsecond_are_refused(cell, kind):
    with pytest.raises(dfn.DataError, match=r"line 2.*past the microsecond.*fromisoformat"):
        read(f"k;v\nx;{cell}\n", types={"v": kind})


@pytest.mark.parametrize(
    ("ending", "kind"),
    [("000", datetime), ("789", datetime.fromisoformat)],
    ids=["zeros", "on request"],
)
def test_digits_past_the_microsecond_are_cut(ending, kind):
    rows = read(f"k;v\nx;2024-03-01T09:18:26.123456{ending}\n", types={"v": kind})
    assert rows == [{"k": "x", "v": datetime(2024, 3, 1, 9, 18, 26, 123456)}]


def test_a_number_too_large_for_a_float_is_refused():
    path = put("a.csv", "n,m\n-inf,1\n1e400,2\n")
    with pytest.raises(dfn.DataError, match=r"line 3.*too large: use Decimal"):
        dfn.load(path, types={"n": float}).collect()


def test_an_integer_that_a_float_rounds_is_a_bad_record():
    failures = []
    content = f"n,m\n{10**23},1\n{2**53 + 1},2\n{2**60},3\n"
    rows = read(content, types={"n": float}, on_error=failures.append)
    assert [row["n"] for row in rows] == [1e23, 2**60]
    assert "int or Decimal" in str(failures[0].error)


def test_a_point_that_may_mark_thousands_is_a_bad_record():
    def rents(content, **marks):
        return [row["rent"] for row in read(content, types={"rent": float}, **marks)]

    content = "shop;rent\na;980\nb;1.250\n"
    with pytest.raises(dfn.DataError, match=r"line 3.*thousands="):
        rents(content)
    assert rents(content, decimal=",", thousands=".") == [980, 1250]
    assert rents(content, thousands=",") == rents(content.replace(";", ",")) == [980, 1.25]
    assert rents(content + "c;0.5\n") == [980, 1.25, 0.5]


@pytest.mark.parametrize("columns", [None, ["Name", "Home town", "Score"]], ids=["whole", "blocks"])
@pytest.mark.parametrize("last", ["Cy,Hu", '"Cy\nLee",Hu'], ids=["plain", "quoted"])
def test_a_last_row_that_is_cut_short_is_refused(last, columns):
    given = []
    with pytest.raises(dfn.DataError, match=r"line 4.*cut short.*skip_footer=1.*clean=False"):
        given.extend(dfn.load(put("a.csv", CLEAN + last), columns=columns))
    assert given == read(CLEAN + last, columns=columns, skip_footer=1) == ROWS
    assert read(CLEAN + last, clean=False) == read(CLEAN + last + "\n")
