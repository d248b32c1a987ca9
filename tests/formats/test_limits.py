"""What is too deep, too varied or too large is refused at once, and what is written reads back."""

import bz2
import json
import lzma
import zlib
from collections import OrderedDict
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import fastavro
import numpy
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datafun as dfn
from tests.helpers import put

TYPED = ["a.parquet", "a.arrow", "a.avro", "lake/k={k}/{part}.parquet", "lake/k={k}/{part}.avro"]


def written(name, rows, **options):
    [path] = dfn.load(rows).write(name, **options).paths
    return dfn.load("lake" if name.startswith("lake") else path).collect()


def in_arrow_batches(rows):
    return dfn.load(rows).map_batches(lambda table: table, size=5000, format="arrow").collect()


ROUTES = {name: lambda rows, name=name: written(name, rows) for name in TYPED} | {
    "to_arrow": lambda rows: dfn.load(rows).to_arrow().to_pylist(),
    "map_batches": in_arrow_batches,
}
routes = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)

# Depth


def nested(depth, wrap, value=1):
    for _ in range(depth):
        value = wrap(value)
    return value


WRAPS = {"dicts": lambda value: {"a": value}, "lists": lambda value: [value]}
wraps = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


@dataclass
class Node:
    v: Any = None


def holding_itself(kind):
    if kind == "object":
        node = Node()
        node.v = [node, node]
        return node
    if kind == "array":
        array = numpy.empty(1, object)
        array[0] = [array]
        return array
    if kind == "list":
        items = []
        items += [items, items]
        return items
    value = OrderedDict() if kind == "subclass" else {}
    value.update(a=value, b=value)
    return value


@routes
@wraps
def test_48_levels_read_back(route, wrap):
    rows = [{"k": 1, "v": nested(48, wrap)}, {"k": 1, "v": None}]
    assert route(rows) == rows


@routes
@wraps
@pytest.mark.parametrize("depth", [49, 5000])
def test_more_levels_are_refused(route, wrap, depth):
    with pytest.raises(dfn.DatafunError, match="field 'v' is nested more than 48 deep"):
        route([{"k": 1, "v": None}, {"k": 1, "v": nested(depth, wrap)}])


@routes
@pytest.mark.parametrize("kind", ["dict", "list", "subclass", "object", "array"])
def test_a_value_that_holds_itself_is_refused(route, kind):
    with pytest.raises(dfn.DatafunError, match=r"field 'v' .* holds itself"):
        route([{"k": 1, "v": holding_itself(kind)}])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.xlsx"])
@pytest.mark.parametrize("kind", ["dict", "list", "object", "deep"])
def test_text_and_cells_refuse_it_too(name, kind):
    value = nested(5000, WRAPS["dicts"]) if kind == "deep" else holding_itself(kind)
    with pytest.raises(dfn.DatafunError, match=r"element 1, .*nested"):
        dfn.load([{"v": value}]).write(name)


def test_a_record_object_that_holds_itself_is_refused():
    with pytest.raises(dfn.DatafunError, match="class Node holds itself"):
        dfn.load([holding_itself("object")]).write("a.parquet")


def test_a_numpy_batch_keeps_such_a_list_as_an_object():
    ds = dfn.load([{"v": holding_itself("list")}])
    kinds = ds.map_batches(lambda batch: [batch["v"].dtype.kind], format="numpy")
    assert kinds.collect() == ["O"]


def test_a_file_that_is_too_deep_is_not_copied():
    pq.write_table(pa.table({"v": [nested(70, WRAPS["dicts"])]}), "deep.parquet")
    with pytest.raises(dfn.DatafunError, match="field 'v' is nested more than 48 deep"):
        dfn.load("deep.parquet").write("a.parquet")


# Keys

VARIED = [{"k": 1, "v": {f"user {n}": n}} for n in range(3000)]
AS_PAIRS = [{"k": 1, "v": list(row["v"].items())} for row in VARIED]
MAP = {"v": pa.map_(pa.string(), pa.int64())}


@pytest.mark.parametrize("name", [name for name in TYPED if "avro" not in name])
def test_ever_new_keys_need_a_map_type(name):
    with pytest.raises(dfn.DatafunError, match=r"field 'v' have 1,0\d\d different .*pyarrow.map_"):
        written(name, VARIED)
    assert written(name, VARIED, schema=MAP) == AS_PAIRS


def test_ever_new_keys_in_memory():
    with pytest.raises(dfn.DatafunError, match=r"pyarrow\.map_"):
        dfn.load(VARIED).to_arrow()
    assert dfn.load(VARIED).to_arrow(schema=MAP).to_pylist() == AS_PAIRS
    with pytest.raises(dfn.DatafunError, match='format="columns"'):
        in_arrow_batches(VARIED)


def test_ever_new_keys_are_found_at_any_depth():
    with pytest.raises(dfn.DatafunError, match="field 'w' have"):
        written("a.parquet", [{"w": [{"x": row["v"]}]} for row in VARIED])


def test_ever_new_keys_are_found_across_the_parts_of_workers(threads):
    for part in range(110):
        put(f"in/{part}.jsonl", json.dumps({"v": {f"{part}-{n}": n for n in range(10)}}))
    with pytest.raises(dfn.DatafunError, match="field 'v' have"):
        dfn.load("in").parallel(2, executor=threads).write("out/{part}.parquet")


def test_avro_stores_ever_new_keys_as_a_map():
    assert written("a.avro", VARIED) == VARIED


@pytest.mark.parametrize("name", ["a.parquet", "a.avro"])
def test_ever_new_fields_are_refused(name):
    rows = [{f"user_{n}": n} for n in range(3000)]
    with pytest.raises(dfn.DatafunError, match=r"the records have .* different keys.*flat_map"):
        written(name, rows)
    pairs = dfn.load(rows).flat_map(lambda row: [{"key": k, "n": n} for k, n in row.items()])
    assert pairs.write(name).rows == 3000


def test_sparse_fields_that_are_named_are_written():
    rows = [{f"f{n}": n for n in range(at, at + 10)} for at in range(0, 1100, 10)]
    schema = {f"f{n}": int for n in range(1100)}
    assert dfn.load(rows).to_arrow(schema=schema).shape == (110, 1100)


@pytest.mark.parametrize("name", ["a.parquet", "a.avro"])
def test_wide_records_and_dicts_are_not_ever_new(name):
    wide = {f"f{n}": n for n in range(1200)}
    assert written(name, [wide | {"v": wide}] * 3) == [wide | {"v": wide}] * 3


# Parquet


EMPTY = [{}, {"a": {}, "n": 1}, [{}, None], [[{}]], nested(47, WRAPS["lists"], {})]


@pytest.mark.parametrize("name", [*TYPED[:4], "{part}.parquet"])
@pytest.mark.parametrize("value", EMPTY, ids=range(len(EMPTY)))
def test_an_empty_dict_reads_back(name, value):
    rows = [{"k": 1, "meta": value}, {"k": 1, "meta": None}]
    assert written(name, rows) == rows


def test_an_empty_dict_is_narrowed_copied_and_opened_by_others():
    rows = [{"meta": {}, "n": 1}]
    assert written("a.parquet", rows) == rows
    assert dfn.load("a.parquet").map(lambda row: row["meta"]).collect() == [{}]
    assert written("b.parquet", dfn.load("a.parquet")) == rows
    assert dfn.load("b.parquet").to_arrow().to_pylist() == rows
    assert pq.read_table("b.parquet").to_pylist() == [{"meta": {"_datafun_empty": None}, "n": 1}]


def write_widened(rows, monkeypatch):
    monkeypatch.setattr("datafun.formats.arrow.table_writer._TABLE_ROWS", 1)
    return dfn.load([*rows, {"late": 1}]).write("a.parquet", compression="none")


def write_resumed(rows, monkeypatch):
    stops = [KeyboardInterrupt]

    def watch(row):
        if row is rows[-1] and stops:
            raise stops.pop()

    ds = dfn.load(rows).tap(watch)
    options = {"resume": True, "checkpoint_every": 0, "rows_per_file": 2, "compression": "none"}
    with pytest.raises(KeyboardInterrupt):
        ds.write("{part}.parquet", **options)
    return ds.write("{part}.parquet", **options)


def write_lake(rows, monkeypatch):
    return dfn.load(rows).write("k={k}/{part}.parquet", compression="none")


@pytest.mark.parametrize("write", [write_widened, write_resumed, write_lake])
def test_a_changed_byte_in_our_parquet_raises(write, monkeypatch):
    for path in write([{"k": n % 2, "v": f"hello {n}"} for n in range(6)], monkeypatch).paths:
        put(path, Path(path).read_bytes().replace(b"hello", b"jello", 1))
        with pytest.raises(dfn.DatafunError, match="checksum"):
            dfn.load(path).collect()


# Avro

SYNC = b"0123456789abcdef"


def encoded(schema, value):
    data = BytesIO()
    fastavro.schemaless_writer(data, schema, value)
    return data.getvalue()


def long(number):
    return encoded("long", number)


def avro_file(schema, block, count=1, codec="null"):
    header = {"avro.schema": json.dumps(schema).encode(), "avro.codec": codec.encode()}
    start = b"Obj\x01" + encoded({"type": "map", "values": "bytes"}, header) + SYNC
    return put("a.avro", start + long(count) + long(len(block)) + block + SYNC)


def record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def snappy(data):
    return pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4)


CODECS = {
    "null": bytes,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "snappy": snappy,
    "zstandard": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.mark.parametrize("codec", CODECS)
def test_a_block_over_the_limit_is_refused(codec):
    block = encoded("bytes", bytes(5000))
    avro_file("bytes", CODECS[codec](block), codec=codec)
    with pytest.raises(dfn.DatafunError, match=r"a\.avro: the block at .*max_record_bytes="):
        dfn.load("a.avro", max_record_bytes=len(block) - 1).count()
    assert dfn.load("a.avro", max_record_bytes=len(block)).collect() == [bytes(5000)]


def test_the_limit_is_128_mib():
    avro_file("bytes", b"\xff\xff\xff\xff\x0f" + bytes(9), codec="snappy")
    with pytest.raises(dfn.DatafunError, match="over 134,217,728 bytes"):
        dfn.load("a.avro").count()


@pytest.mark.parametrize("kind", ["string", "bytes", {"type": "map", "values": "null"}], ids=str)
def test_a_length_past_its_block_is_damage(kind):
    with pytest.raises(dfn.DatafunError, match="not valid Avro"):
        dfn.load(avro_file(record("R", v=kind), long(2**40) + b"\0")).count()


FREE = {
    "null": "null",
    "spelled out": {"type": "null"},
    "record": record("E", a="null", b=record("F")),
}


@pytest.mark.parametrize("columns", [None, ["n"]])
@pytest.mark.parametrize("items", FREE.values(), ids=FREE)
def test_items_that_take_no_bytes_count(items, columns):
    schema = record("R", v={"type": "array", "items": items}, n="long")
    ds = dfn.load(avro_file(schema, long(2**40) + b"\0\0"), columns=columns, max_record_bytes=9999)
    with pytest.raises(dfn.DatafunError, match="max_record_bytes="):
        ds.count()
    avro_file(schema, long(3) + b"\0\0")
    assert ds.count() == 1


def test_records_that_take_no_bytes_count():
    with pytest.raises(dfn.DatafunError, match="max_record_bytes="):
        dfn.load(avro_file(record("R", v="null"), b"", count=2**50)).count()
    doubling = record("R0")
    for n in range(40):
        doubling = record(f"R{n + 1}", a=doubling, b=f"R{n}")
    with pytest.raises(dfn.DatafunError, match="max_record_bytes="):
        dfn.load(avro_file(doubling, b""), max_record_bytes=9999).count()


CHAIN = record("Link", next=["null", "Link"])


@pytest.mark.parametrize("columns", [None, ["next"]])
def test_a_recursive_record_is_read_to_a_depth(columns):
    ds = dfn.load(avro_file(CHAIN, (b"\2" * 59 + b"\0") * 2, count=2), columns=columns)
    assert ds.collect() == [nested(60, lambda value: {"next": value}, None)] * 2
    avro_file(CHAIN, b"\2" * 1_000_000 + b"\0")
    with pytest.raises(dfn.DatafunError, match="nested too deep"):
        ds.count()


def test_a_recursive_record_is_written():
    rows = [{"next": {"next": None}}]
    assert written("a.avro", rows, schema=CHAIN) == rows


def test_avro_writes_no_block_that_it_would_refuse(monkeypatch):
    monkeypatch.setattr("datafun.formats.avro.writer._MOST_BYTES", 100_000)
    rows = [{"v": [None] * 1000}] * 100
    dfn.load(rows).write("a.avro")
    assert dfn.load("a.avro", max_record_bytes=400_000).collect() == rows
    for value in [None] * 2000, bytes(100_001):
        with pytest.raises(dfn.DatafunError, match=r"element 1, .*which is the limit"):
            dfn.load([{"v": value}]).write("a.avro")


# JSON


def test_json_writes_a_set_in_order_and_a_key_as_text():
    rows = [{"set": set("dcba"), "numbers": {10, 9}, "pair": (1, 2), "by": {1: "a"}}]
    read = {"set": list("abcd"), "numbers": [9, 10], "pair": [1, 2], "by": {"1": "a"}}
    assert written("a.jsonl", rows) == [read]
