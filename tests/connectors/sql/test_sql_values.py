import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from psycopg.types.multirange import Multirange
from psycopg.types.range import Range

import datafun as dfn
from tests.connectors.sql.databases import only
from tests.helpers import put

MOMENT = datetime(2024, 5, 1, 12, 30, 15, 123456)
AWARE = MOMENT.replace(tzinfo=timezone(timedelta(hours=2)))
#: For each column, its first values, and a late one.
DRIFTS = {
    "none": (None, 5),
    "float": (1, 0.1 + 0.2),
    "long": ("007", "é😀 " * 30_000),
    "big": (2**62 + 1, 10**30 + 1),
    "inexact": (2**53 + 1, 0.5),
    "digits": (Decimal("12345678901234567890.5"), Decimal("0.1234567890123456789012345")),
    "day": (date(2024, 5, 1), MOMENT),
    "aware": (None, AWARE),
    "nested": ({"a": [1, None, "é"]}, [2**70]),
    "bytes": (b"", b"\0\xff"),
    "flag": (True, False),
    "uuid": (None, UUID(int=5)),
}


def as_written(read, like):
    """Each database's own form of a value, taken back."""
    if isinstance(like, dict | list):
        return json.loads(read) if isinstance(read, str) else read
    if isinstance(like, date):
        read = datetime.fromisoformat(str(read))
        if not isinstance(like, datetime):
            return read.date()
        return read.replace(tzinfo=UTC) if like.tzinfo and not read.tzinfo else read
    if isinstance(like, UUID):
        return UUID(str(read))
    return Decimal(read) if isinstance(read, str) and not isinstance(like, str) else read


@pytest.mark.parametrize("into", ["new table", "old table", "commits"])
def test_late_values_widen_the_columns(db, into):
    if into == "old table":
        db.run("create table t (id int)")
    records = [{"id": n} | {name: pair[n > 7] for name, pair in DRIFTS.items()} for n in range(9)]
    db.write(records, resume=into == "commits", checkpoint_every=0)
    for record, row in zip(records, db.rows(), strict=True):
        assert {name: as_written(row[name], like) for name, like in record.items()} == record


@only("sqlite", "postgresql")
def test_floats_keep_their_digits_when_their_column_widens(db):
    values = [0.1 + 0.2] * 8 + [2**63 + 1]
    db.write([{"n": value} for value in values])
    assert list(map(Decimal, db.column("n"))) == [Decimal(repr(value)) for value in values]


def test_a_key_widens_too(db):
    db.write([{"id": n} for n in [*range(8), 0.5, 1.0]], mode="upsert", key="id")
    assert db.column("id") == [0, 0.5, *range(1, 8)]


def test_a_column_of_none_takes_its_type_in_a_later_write(db):
    db.write([{"id": 1, "n": None}])
    db.write([{"id": 2, "n": 2.5}])
    assert db.column("n") == [None, 2.5]


def test_a_real_conflict_raises(db):
    with pytest.raises(dfn.DataError, match=r"'n'.* cannot hold '1'"):
        db.write([{"n": 1}, {"n": "1"}])


#: A column's type, a value that it holds, and those that the database would change in silence.
SILENT = {
    "sqlite": [
        ("integer", "7", ["007", " 7", 2**63, Decimal("0.12345678901234567890")]),
        ("real", 1, [2**53 + 1, float("nan")]),
        ("json", 1.5, [10**30 + 1]),
        ("text", "007", [0.1 + 0.2]),
        ("decimal(10,2)", Decimal("1.5"), ["+1"]),
        ("string", "a7", ["007", "7", "1.10", "1e5"]),
        ("json text", ["NaN"], [[float("nan")], {"a": float("-inf")}]),
    ],
    "postgresql": [
        ("int", 2.0, [1.5, "007", 2**31]),
        ("numeric(5,2)", "1.250", [Decimal("1.255"), 0.001, "1.255", 1000]),
        ("cents", 1.25, [1.255]),
        ("numeric(5,2)[]", [1.25, None], [[1.255]]),
        ("real", 0.1, [0.123456789, 2**24 + 1]),
        ("float8", float("inf"), [2**53 + 1, Decimal("0.12345678901234567890")]),
        ("varchar(3)", "ab ", ["abc ", "a\0"]),
        ("date", "2024-05-01", [MOMENT, "2024-05-01 12:00", "today"]),
        ("timestamp(3)", "2024-05-01T12:00:00.123", [MOMENT, AWARE, "2024-05-01T12:00Z"]),
        ("timestamptz", "2024-05-01T12:00Z", [MOMENT, "2024-05-01T12:00:00.1234567Z"]),
        ("timestamp", pandas.Timestamp(1000), [pandas.Timestamp(1), numpy.datetime64(1, "ns")]),
        ("time(0)", time(1), [time(1, 0, 0, 5), time(1, tzinfo=UTC)]),
        ("cents[]", [1.25], [[1.255]]),
        ("interval day", timedelta(-2), [timedelta(hours=25)]),
        ("interval hour to minute", timedelta(minutes=61), [timedelta(seconds=61)]),
        ("interval year to month", timedelta(0), [timedelta(30)]),
        ('"char"', "a", ["ab", "é"]),
        ("name", "é" * 31, ["é" * 32]),
        ("daterange", "[2024-05-01,infinity)", ["[2024-05-01 12:00,)", Range(MOMENT, None)]),
        ("tsrange", Range(MOMENT, None), [Range(AWARE, None), '["2024-05-01 12:00+02",)']),
        ("tstzmultirange", '{["2024-05-01 12:00+02",)}', [Multirange([Range(MOMENT, None)])]),
        ("int4range", "empty", [[1, 2]]),
        ("jsonb", ["NaN"], [[float("nan")]]),
        ("inet", "127.0.0.1", ["x", {"a": 1}]),
    ],
    "maria": [
        ("tinyint unsigned", 255, [256, -1, 1.5, "007"]),
        ("decimal(5,2)", 1.25, [1.255, float("nan")]),
        ("float", 0.5, [0.123456789, float("inf")]),
        ("varchar(3)", "abc", ["abc ", "😀"]),
        ("char(3)", "a", ["a "]),
        ("tinytext", "a", ["a" + " " * 300]),
        ("binary(2)", b"ab", [b"a"]),
        ("datetime", "2024-05-01 12:00", [MOMENT, AWARE.replace(microsecond=0)]),
        ("date", date(2024, 5, 1), [MOMENT]),
        ("enum('a', 'b')", "a", [1, "c", "A", "1", "a "]),
        (r"enum('It''s \\ (1)')", r"It's \ (1)", [r"it's \ (1)"]),
        ("set('a', 'b')", "a,b", ["b,a", "a,a", "A", "3"]),
        ("bit(8)", 255, [1.5, "a", -1, 256, b""]),
        ("bit(9)", b"\1\0", [b"\1"]),
        ("longtext", ["NaN"], [[float("nan")]]),
    ],
}


def test_what_the_database_would_change_is_refused(db):
    if db.kind == "postgresql":
        db.run("create domain cents as numeric(5,2)")
    cases = SILENT[db.kind]
    db.run(f"create table t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})")
    good = [{f"c{n}": case[1]} for n, case in enumerate(cases)]
    bad = [{f"c{n}": value} for n, case in enumerate(cases) for value in case[2]]
    failures = []
    db.write(good + bad, on_error=failures.append)
    assert repr([failure.element for failure in failures]) == repr(bad)
    assert db.query("select count(*) as n from t").collect() == [{"n": len(good)}]


@pytest.mark.parametrize("rare", ["", "\x01\b"], ids=["common escapes", "control characters"])
def test_text_that_means_something_to_copy(db, rare):
    texts = [
        "null",
        None,
        "",
        "\\.",
        "a\n\\.\nb",
        '"],\n["',
        "\\n\\\\",
        "\\N",
        "\r\n\t",
        "\\u0041",
        "é😀",
    ]
    texts = [text and text + rare for text in texts]
    db.write([{"id": n, "text": text} for n, text in enumerate(texts)])
    assert db.column("text") == texts


def test_numpy_and_pandas_values(db):
    record = {"a": numpy.int64(1), "b": numpy.float32(0.5), "c": pandas.NaT, "d": numpy.str_("x")}
    db.write([record])
    assert db.rows() == [{"a": 1, "b": 0.5, "c": None, "d": "x"}]


def test_fields_that_differ_in_case(db):
    failures = []
    db.write([{"a": 1}, {"A": 2}], on_error=failures.append)
    if db.kind == "postgresql":
        assert db.rows() == [{"a": 1, "A": None}, {"a": None, "A": 2}]
    else:
        assert [failure.element for failure in failures] == [{"A": 2}]


@only("postgresql", "maria")
def test_a_long_name_is_not_cut(db):
    with pytest.raises(dfn.DataError, match="cannot be a column"):
        db.write([{"a" * 65: 1}])
    with pytest.raises(ValueError, match="cannot be a name"):
        db.write([{"a": 1}], "t" * 65)


@only("postgresql")
def test_schema_gives_types(db):
    schema = {"price": pyarrow.decimal128(5, 2), "at": datetime, "n": float, "unseen": int}
    db.write([{"price": "1.5", "at": AWARE.isoformat(), "n": 1}], schema=schema)
    [row] = db.rows()
    assert row == {"price": Decimal("1.5"), "at": AWARE, "n": 1, "unseen": None}
    assert (str(row["price"]), type(row["n"])) == ("1.50", float)


def test_a_given_type_does_not_widen(db):
    with pytest.raises(dfn.DataError, match=r"cannot hold 1\.5"):
        db.write([{"n": 1}, {"n": 1.5}], schema={"n": int})


@only("postgresql")
def test_a_source_hands_on_its_types(db):
    schema = pyarrow.schema({"id": pyarrow.int64(), "day": pyarrow.date32()})
    pyarrow.parquet.write_table(schema.empty_table(), "empty.parquet")
    dfn.load("empty.parquet").write_sql(db.url, "t")
    db.query("select * from t").write_sql(db.url, "copy")
    types = "select data_type from information_schema.columns where table_name = 'copy' order by 1"
    assert [row["data_type"] for row in db.query(types)] == ["bigint", "date"]


def test_a_later_write_may_bring_more_digits(db):
    values = [Decimal("1.5"), Decimal("12345.678")]
    for value in values:
        db.write([{"n": value}])
    assert list(map(Decimal, db.column("n"))) == values


def test_an_empty_cell_hints_at_types(sqlite):
    sqlite.run("create table t (id int, n int)")
    with pytest.raises(dfn.DataError, match="types="):
        dfn.load(put("in.csv", "id,n\n1,\n")).write_sql(sqlite.url, "t")
    dfn.load("in.csv", types={"n": int}).write_sql(sqlite.url, "t")
    assert sqlite.rows() == [{"id": 1, "n": None}]
