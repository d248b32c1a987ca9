import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from io import BytesIO
from itertools import islice
from pathlib import Path
from random import Random
from uuid import UUID
from zoneinfo import ZoneInfo

import avro.datafile
import avro.io
import avro.schema
import fastavro
import numpy
import polars
import pytest

import datafun as dfn
from tests.helpers import put

ROWS = [{"n": n, "tag": f"tag {n}"} for n in range(9)]
SYNC = b"0123456789abcdef"


def record(name="Root", **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def logical(base, name, /, **more):
    return {"type": base, "logicalType": name, **more}


SCHEMA = record(n="long", tag="string")


def store(schema, rows, **options):
    with open("a.avro", "wb") as file:
        fastavro.writer(file, schema, rows, sync_marker=SYNC, **options)
    return "a.avro"


def store_by_apache(schema, rows, codec="null"):
    parsed = avro.schema.parse(json.dumps(schema))
    with (
        open("a.avro", "wb") as file,
        avro.datafile.DataFileWriter(file, avro.io.DatumWriter(), parsed, codec) as writer,
    ):
        for row in rows:
            writer.append(row)
    return "a.avro"


def read_back(rows, **options):
    dfn.load(rows).write("a.avro", **options)
    return dfn.load("a.avro").collect()


# Reading


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2"])
def test_apaches_files_are_read(codec):
    assert dfn.load(store_by_apache(SCHEMA, ROWS, codec)).collect() == ROWS


@pytest.mark.parametrize("codec", ["zstandard", "xz"])
def test_fastavros_files_are_read(codec):
    assert dfn.load(store(SCHEMA, ROWS, codec=codec)).collect() == ROWS


@pytest.mark.parametrize("codec", ["uncompressed", "deflate", "snappy"])
def test_polars_files_are_read(codec):
    polars.DataFrame(ROWS * 300).write_avro("a.avro", codec)
    assert dfn.load("a.avro").collect() == ROWS * 300


MOMENT = datetime(2024, 3, 1, 9, 18, 26, 5)
NUMERIC = logical("bytes", "decimal", precision=38, scale=9)
BIGNUMERIC = logical("bytes", "decimal", precision=77, scale=38)
#: An Avro type, a stored value, and what is read.
EXPORTED = {
    "timestamp": (
        logical("long", "timestamp-micros"),
        1709284706000005,
        MOMENT.replace(tzinfo=UTC),
    ),
    "millis": (logical("long", "timestamp-millis"), 0, datetime(1970, 1, 1, tzinfo=UTC)),
    "date": (logical("int", "date"), -1, date(1969, 12, 31)),
    "time": (logical("long", "time-micros"), 1, time(0, 0, 0, 1)),
    "datetime": (logical("string", "datetime"), "2024-03-01T09:18:26.000005", MOMENT),
    "numeric": (NUMERIC, b"\xff", Decimal("-1E-9")),
    "bignumeric": (BIGNUMERIC, (10**76 + 1).to_bytes(32), Decimal(f"{10**76 + 1}E-38")),
    "past-precision": (logical("bytes", "decimal", precision=2), b"\x7f", Decimal(127)),
    "repeated": ({"type": "array", "items": record("Item", n="long")}, [{"n": 1}], [{"n": 1}]),
    "geography": ({"type": "string", "sqlType": "GEOGRAPHY"}, "POINT(1 2)", "POINT(1 2)"),
    "duration": (logical("fixed", "duration", name="D", size=12), bytes(12), bytes(12)),
}


@pytest.mark.parametrize(("kind", "stored", "read"), EXPORTED.values(), ids=EXPORTED)
def test_the_types_of_exports(kind, stored, read):
    store(record(v=["null", kind]), [{"v": stored}, {"v": None}])
    assert dfn.load("a.avro").collect() == [{"v": read}, {"v": None}]


def test_a_change_event_whose_wanted_field_refers_to_anothers_type():
    value = record("Value", day=logical("int", "date")) | {"connect.name": "shop.Value"}
    envelope = record(before=["null", value], after=["null", "Value"])
    store(["null", envelope], [{"before": None, "after": {"day": 0}}, None])
    expected = [{"after": {"day": date(1970, 1, 1)}}, None]
    assert dfn.load("a.avro", columns=["after"]).collect() == expected


def test_values_that_are_no_records():
    assert dfn.load(store("string", ["a", "b"])).collect() == ["a", "b"]


def test_an_invalid_default_is_passed_over():
    schema = record(n="long")
    schema["fields"][0]["default"] = 1234
    data = Path(store(schema, [{"n": 1}])).read_bytes()
    assert dfn.load(
        put("a.avro", data.replace(b"1234,", b"null,").replace(b"1234}", b"null}"))
    ).collect() == [{"n": 1}]


@pytest.fixture
def far_day():
    days = [{"n": 1, "day": 10**8}, {"n": 2, "day": 0}]
    return store(record(n="long", day=logical("int", "date")), days)


def test_a_value_that_python_cannot_hold_names_its_field(far_day):
    with pytest.raises(dfn.DatafunError, match=r"a\.avro: field 'day'.*columns="):
        dfn.load(far_day).count()


def test_a_value_that_python_cannot_hold_costs_only_its_record(far_day):
    failures = []
    assert [row["n"] for row in dfn.load(far_day, on_error=failures.append)] == [2]
    assert [failure.element for failure in failures] == ["{'n': 1, 'day': 100000000}"]


def test_a_field_that_is_left_out_is_not_converted(far_day):
    assert dfn.load(far_day, columns=["n"]).collect() == [{"n": 1}, {"n": 2}]


def test_a_column_that_the_file_lacks_raises():
    with pytest.raises(dfn.DatafunError, match="'x', which the file lacks"):
        dfn.load(store(SCHEMA, ROWS), columns=["x"]).count()


def test_a_read_resumes_in_any_block():
    ds = dfn.load(store(SCHEMA, ROWS, sync_interval=15))
    for taken in range(len(ROWS) + 1):
        with ds.open() as run:
            first = list(islice(run, taken))
            state = run.state_dict()
        with ds.open(state) as run:
            assert first + list(run) == ROWS


def store_3_mb(block_bytes):
    rows = ({"n": n, "tag": "x" * 1000} for n in range(3000))
    return store(SCHEMA, rows, sync_interval=block_bytes)


@pytest.mark.parametrize("block_bytes", [1, 50_000, 2_500_000], ids=["tiny", "usual", "huge"])
def test_one_file_is_sharded_in_runs_of_blocks(block_bytes, threads):
    ds = dfn.load(store_3_mb(block_bytes)).map(lambda row: row["n"])
    shards = [ds.shard(3, index).collect() for index in range(3)]
    assert shards[0] + shards[1] + shards[2] == list(range(3000))
    assert ds.parallel(2, executor=threads).collect() == list(range(3000))


@pytest.mark.slow
def test_pieces_are_read_in_other_processes():
    assert dfn.load(store_3_mb(50_000)).parallel(2).count() == 3000


@pytest.mark.parametrize("past", [-1, 0, 1, 8, 16, 17])
def test_a_block_that_begins_beside_the_end_of_a_piece_is_read_once(past):
    def second_block(length):
        store(SCHEMA, [{"n": 0, "tag": "x" * length}, *ROWS[1:]], sync_interval=1)
        data = Path("a.avro").read_bytes()
        return data.index(SYNC, data.index(SYNC) + 1) + len(SYNC)

    length = 1_040_000 + 2**20 + past - second_block(1_040_000)
    assert second_block(length) == 2**20 + past
    ds = dfn.load("a.avro").map(lambda row: row["n"])
    assert ds.shard(2, 0).collect() + ds.shard(2, 1).collect() == list(range(9))


def test_a_resumed_read_fetches_no_earlier_block(bucket):
    ds = dfn.load(bucket.put("a.avro", Path(store_3_mb(50_000)).read_bytes()), cache=False)
    with ds.open() as run:
        list(islice(run, 2990))
        state = run.state_dict()
    with ds.open(state) as run:
        assert [row["n"] for row in run] == list(range(2990, 3000))
    assert int(bucket.server.requests[-1].headers["range"][6:].split("-")[0]) > 2_900_000


def test_a_file_that_is_cut_anywhere_but_between_blocks_raises():
    data = Path(store(record(n="long"), [{"n": 1}] * 140, sync_interval=70)).read_bytes()
    for size in range(len(data)):
        if not data[:size].endswith(SYNC):
            with pytest.raises(dfn.DatafunError, match=r"a\.avro"):
                dfn.load(put("a.avro", data[:size]), on_error="skip").count()


def damaged(data, place, byte):
    return put("a.avro", data[:place] + bytes([byte]) + data[place + 1 :])


@pytest.mark.parametrize("count", [8, 10, -9], ids=["fewer", "more", "negative"])
def test_a_wrong_count_of_records_raises(count):
    data, encoded = Path(store(SCHEMA, ROWS)).read_bytes(), BytesIO()
    fastavro.schemaless_writer(encoded, "long", count)
    with pytest.raises(dfn.DatafunError, match="block at byte"):
        dfn.load(damaged(data, data.index(SYNC) + 16, encoded.getvalue()[0])).count()


def test_a_wrong_sync_marker_raises():
    data = Path(store(SCHEMA, ROWS)).read_bytes()
    with pytest.raises(dfn.DatafunError, match="sync marker"):
        dfn.load(damaged(data, len(data) - 1, 0)).count()


def test_a_wrong_snappy_checksum_raises():
    polars.DataFrame([{"tag": "hello"}]).write_avro("a.avro", "snappy")
    put("a.avro", Path("a.avro").read_bytes().replace(b"hello", b"jello"))
    with pytest.raises(dfn.DatafunError, match="checksum"):
        dfn.load("a.avro").count()


def test_an_unknown_codec_is_named():
    data = Path(store(SCHEMA, ROWS, codec="bzip2")).read_bytes()
    with pytest.raises(dfn.DatafunError, match=r"'bzip3'.*deflate"):
        dfn.load(put("a.avro", data.replace(b"bzip2", b"bzip3"))).count()


# Writing

TYPED = {
    "bool": True,
    "int": -(2**63),
    "float": 0.1,
    "text": "é",
    "bytes": b"\0",
    "day": date(2024, 1, 2),
    "aware": MOMENT.replace(tzinfo=UTC),
    "money": Decimal("-1.50"),
    "list": [1, None],
    "nested": {"items": [{"sku": "a", "n": 1}]},
}


def test_types_are_inferred_and_every_field_may_be_none():
    row = TYPED | {"naive": MOMENT, "time": time(1, 2), "id": UUID(int=1), "never": None}
    rows = [dict.fromkeys(row), row]
    assert repr(read_back(rows)) == repr(rows)


def test_apache_reads_ours():
    dfn.load([TYPED]).write("a.avro")
    with open("a.avro", "rb") as file:
        assert list(avro.datafile.DataFileReader(file, avro.io.DatumReader())) == [TYPED]


def test_polars_reads_ours():
    row = TYPED | {"naive": MOMENT}
    dfn.load([row]).write("a.avro")
    assert polars.read_avro("a.avro").to_dicts() == [row]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        pytest.param([1, 1.5], [1.0, 1.5], id="int-and-float"),
        pytest.param([float("nan")], [float("nan")], id="nan"),
        pytest.param([[], ["a"]], [[], ["a"]], id="empty-list"),
        pytest.param([("a", "b")], [["a", "b"]], id="tuple"),
        pytest.param([numpy.arange(2), [numpy.int8(3)]], [[0, 1], [3]], id="numpy"),
        pytest.param(
            [{"a": 1}, {"b": 2}], [{"a": 1, "b": None}, {"a": None, "b": 2}], id="missing"
        ),
        pytest.param([Decimal(1), Decimal("0.25")], [Decimal("1.00"), Decimal("0.25")], id="scale"),
        pytest.param(
            [datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))],
            [datetime(2024, 10, 27, 1, 30, tzinfo=UTC)],
            id="repeated-hour",
        ),
    ],
)
def test_values_that_read_back_in_another_form(written, read):
    assert repr([row["v"] for row in read_back([{"v": value} for value in written])]) == repr(read)


MISFITS = {
    "text-for-int": (1, "1"),
    "bool-for-int": (1, True),
    "huge-int": (1, 2**63),
    "inexact-int": (0.5, 2**53 + 1),
    "naive-for-aware": (MOMENT.replace(tzinfo=UTC), MOMENT),
    "aware-for-naive": (MOMENT, MOMENT.replace(tzinfo=UTC)),
    "datetime-for-date": (date(2024, 1, 2), MOMENT),
    "text-for-date": (date(2024, 1, 2), "2024-01-02"),
    "aware-time": (time(1), time(1, tzinfo=UTC)),
    "decimal-nan": (Decimal(1), Decimal("NaN")),
    "bytes-for-list": ([1], b"ab"),
    "set": (None, {1}),
    "generator": (None, (n for n in ())),
    "nanoseconds": (None, numpy.datetime64(1, "ns")),
    "surrogate": ("a", "\ud800"),
    "nested": ({"a": 1}, {"a": "x"}),
}


@pytest.mark.parametrize(("first", "second"), MISFITS.values(), ids=MISFITS)
def test_a_value_that_does_not_fit_raises(first, second):
    with pytest.raises(dfn.DatafunError, match=r"element 2, .*field 'v' holds .*Convert it"):
        dfn.load([{"v": first}, {"v": second}]).write("a.avro")


@pytest.mark.parametrize(
    ("first", "late", "words"),
    [
        pytest.param({"a": 1}, {"b": 1}, "no field 'b'", id="field"),
        pytest.param({"a": {"x": 1}}, {"a": {"y": 1}}, "no field 'y' in 'a'", id="nested-field"),
        pytest.param({"a": None}, {"a": 1}, "field 'a' holds 1", id="none"),
        pytest.param({"a": 1}, {"a": 1.5}, "field 'a' holds 1.5", id="float"),
        pytest.param({"a": Decimal(1)}, {"a": Decimal("0.5")}, "field 'a' holds", id="scale"),
    ],
)
def test_what_the_first_records_did_not_show_raises(first, late, words):
    with pytest.raises(dfn.DatafunError, match=f"element 4, .*{words}.*schema="):
        dfn.load([first] * 3 + [late]).write("{part}.avro", rows_per_file=2)


@pytest.mark.parametrize(
    "row", [{"unit price": 1}, {"1st": 1}, {"é": 1}, {1: 1}, {"a": [{"b-c": 1}]}], ids=str
)
def test_a_name_that_avro_cannot_hold_raises(row):
    with pytest.raises(dfn.DatafunError, match=r"element 1, .*is named .*Rename it"):
        dfn.load([row]).write("a.avro")


def test_schema_gives_the_types_of_some_fields():
    rows = [{"a": None, "m": {}, "n": 1}, {"a": 1.5, "m": {"x y": 1}, "n": 2}]
    schema = {"a": float, "m": {"type": "map", "values": "long"}}
    dfn.load(rows).write("{part}.avro", rows_per_file=1, schema=schema)
    assert dfn.load("*.avro").collect() == rows


@pytest.mark.parametrize("prepare", [dict, fastavro.parse_schema], ids=["plain", "parsed"])
def test_a_whole_schema_is_stored_as_given(prepare):
    schema = record(at=logical("string", "datetime"), n="int")
    rows = [{"at": MOMENT, "n": 1}]
    assert read_back(rows, schema=prepare(schema)) == rows
    assert fastavro.reader(BytesIO(Path("a.avro").read_bytes())).writer_schema == schema


@pytest.mark.parametrize(
    ("kind", "row", "words"),
    [
        pytest.param("float", {"v": 0.1}, "'v' holds 0.1", id="float32"),
        pytest.param("int", {"v": 2**31}, "'v' holds 2147483648", id="int32"),
        pytest.param("double", {"v": True}, "'v' holds True", id="bool"),
        pytest.param("double", {"v": "1.5"}, "'v' holds '1.5'", id="text"),
        pytest.param(logical("long", "local-timestamp-millis"), {"v": MOMENT}, "'v'", id="millis"),
        pytest.param("long", {}, "lacks the field 'v'", id="missing"),
        pytest.param("long", {"v": 1, "w": 2}, "no field 'w'", id="unknown"),
    ],
)
def test_what_a_whole_schema_would_change_raises(kind, row, words):
    with pytest.raises(dfn.DatafunError, match=words):
        dfn.load([row]).write("a.avro", schema=record(v=kind))


@pytest.mark.parametrize(
    "schema", ["long", {"a": "lung"}, {"a": set}, {"a b": int}, record(**{"a b": "long"})], ids=str
)
def test_a_bad_schema_raises_at_the_call(schema):
    with pytest.raises((TypeError, ValueError), match=r"schema must be|Rename it"):
        dfn.load([]).write("a.avro", schema=schema)


def test_columns_are_the_fields_to_write():
    with pytest.raises(dfn.DataError, match="'z', which no record has"):
        read_back([{"a": 1}], columns=["z", "a"])
    rows = [{"a": 1, "b c": {2}}, {"z": 2}]
    assert read_back(rows, columns=["z", "a"]) == [{"z": None, "a": 1}, {"z": 2, "a": None}]


def test_a_file_of_several_blocks_is_continued_after_an_interruption():
    def rows(stop):
        def row(n):
            if n == stop:
                raise KeyboardInterrupt
            return {"n": n, "tag": Random(n).randbytes(200).hex()}

        return dfn.load(range(1000)).map(row)

    options = {"schema": SCHEMA, "resume": True, "checkpoint_every": 0}
    for stop in 10, 400, 900:
        with pytest.raises(KeyboardInterrupt):
            rows(stop).write("a.avro", **options)
    rows(None).write("a.avro", **options)
    assert dfn.load("a.avro").collect() == rows(None).collect()


def test_a_datetime_finer_than_a_microsecond_raises():
    field = {"name": "at", "type": {"type": "string", "logicalType": "datetime"}}
    rows = [{"at": "2024-01-02T03:04:05.1234560"}, {"at": "2024-01-02T03:04:05.1234567"}]
    with open("a.avro", "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "row", "fields": [field]}, rows)
    assert dfn.load("a.avro").take(1)[0]["at"].microsecond == 123456
    with pytest.raises(dfn.DatafunError, match=r"'at'.*finer than a microsecond"):
        dfn.load("a.avro").collect()
