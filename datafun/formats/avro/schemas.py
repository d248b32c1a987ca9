"""Avro schemas: parsed so that fastavro changes no value, and inferred from records."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any
from uuid import UUID

from datafun.errors import require
from datafun.formats.avro.limits import COUNTED, RECORD_TYPES, count_value, mark_free_types
from datafun.formats.base import PAST_MICROSECONDS
from datafun.values.arrays import has_labels, is_numpy_time, unpacked
from datafun.values.records import as_record
from datafun.values.shapes import Keys

#: The logical types that fastavro would change, and ours that stand in for them.
#: A duration stays bytes: fastavro would count each of its months as 30 days.
_READ_AS = {"decimal": "datafun-decimal", "datetime": "datafun-datetime", "duration": None}
_WRITE_AS = {"datetime": "datafun-datetime", "duration": None}

NAME_RULE = "Avro's names have only ASCII letters, digits and _, and no digit first"
_NAIVE = {"type": "long", "logicalType": "local-timestamp-micros"}
_AWARE = {"type": "long", "logicalType": "timestamp-micros"}
#: A subclass comes before its base.
AVRO_TYPES: dict[type, Any] = {
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    datetime: _NAIVE,
    date: {"type": "int", "logicalType": "date"},
    time: {"type": "long", "logicalType": "time-micros"},
    UUID: {"type": "string", "logicalType": "uuid"},
}
#: These are the precision and the scale of BigQuery's NUMERIC.
_DECIMAL_DIGITS = 38
_DEFAULT_SCALE = 9


@cache
def fastavro_module() -> Any:
    """Imports fastavro and adds our logical types, under names that none of its other users has."""
    require("fastavro", "avro")
    import fastavro

    fastavro.read.LOGICAL_READERS["bytes-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["fixed-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["string-datafun-datetime"] = _read_datetime
    fastavro.write.LOGICAL_WRITERS["string-datafun-datetime"] = _write_datetime
    for kind in "null", *RECORD_TYPES:
        fastavro.read.LOGICAL_READERS[f"{kind}-{COUNTED}"] = count_value
    return fastavro


def _read_decimal(data: bytes, schema: Any, reader_schema: Any) -> Decimal:
    """fastavro's own reader rounds to the declared precision, and fails where there is none."""
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-schema.get('scale', 0)}")


def _read_datetime(text: str, schema: Any, reader_schema: Any) -> datetime:
    """Reads BigQuery's DATETIME, which is stored as text."""
    if PAST_MICROSECONDS.search(text):
        raise ValueError(f"{text} is finer than a microsecond")
    return datetime.fromisoformat(text)


def _write_datetime(value: Any, schema: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


def nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Yields every type and field of a schema that is more than a name."""
    if isinstance(schema, list):
        for each in schema:
            yield from nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for key in "type", "fields", "items", "values":
            yield from nodes(schema.get(key))


def _with_logical_types_renamed(text: str | bytes, new_names: Mapping[str, str | None]) -> Any:
    schema = json.loads(text)
    for node in nodes(schema):
        if node.get("logicalType") in new_names:
            node["logicalType"] = new_names[node["logicalType"]]
    return schema


def top_record(schema: Any) -> dict[str, Any]:
    """The record type of a file's values, or one with no fields if they are no records.

    Kafka Connect may put the record in a union with null.
    """
    branches = schema if isinstance(schema, list) else [schema]
    records = [each for each in branches if isinstance(each, dict) and "fields" in each]
    return records[0] if len(records) == 1 else {"fields": []}


def parse_for_reading(text: str | bytes, converted: Collection[str] | None = None) -> Any:
    """If `converted` is given, only those fields get their logical types, such as dates.

    The schema can be read only while a `Budget` is applied.
    """
    schema = _with_logical_types_renamed(text, _READ_AS)
    for node in nodes(schema):
        node.pop("default", None)  # unused in reading, and older programs wrote invalid ones
    mark_free_types(list(nodes(schema)))
    if converted is not None and not converted:
        schema = _without_logical_types(schema)
    schema = fastavro_module().parse_schema(schema)
    if converted:
        # In copies, as a wanted field may refer to a type that another one defines.
        record = top_record(schema)
        record["fields"] = [
            field if field["name"] in converted else _without_logical_types(field)
            for field in record["fields"]
        ]
    return schema


def parse_for_writing(text: str) -> Any:
    return fastavro_module().parse_schema(_with_logical_types_renamed(text, _WRITE_AS))


def _without_logical_types(schema: Any) -> Any:
    copy = deepcopy(schema)
    for node in nodes(copy):
        if node.get("logicalType") != COUNTED:
            node.pop("logicalType", None)
    return copy


def is_valid_name(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def to_builtins(value: Any) -> Any:
    """Converts tuples to lists, objects to dicts, and NumPy's values to Python's."""
    if type(value) in AVRO_TYPES:
        return value
    if isinstance(value, dict):
        return {key: to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_builtins(item) for item in value]
    # NumPy would turn a time in nanoseconds into a bare number.
    if is_numpy_time(value) and not has_labels(value):
        return value
    if hasattr(value, "tolist") and (items := unpacked(value)) is not value:
        return to_builtins(items)
    fields = as_record(value)
    return value if fields is None else to_builtins(fields)


def infer_record(
    records: list[Any],
    given: Mapping[str, Any],
    names: Sequence[str] | None,
    numbers: Iterator[int],
    finds_maps: bool,
) -> dict[str, Any]:
    """The schema of these records. What fits no type is left out, for the writer to refuse.

    `given` has the user's types for some fields. `numbers` make the names of record types unique.
    With `finds_maps`, dicts with ever-new keys are a map.
    """
    schema: dict[str, Any] = {"type": "record", "name": f"Record{next(numbers)}", "fields": []}
    if not names:
        names = list(filter(is_valid_name, dict.fromkeys(chain(given, *records))))
    for name in names:
        kind = given.get(name)
        if kind is None or isinstance(kind, type):
            kind = _infer([record.get(name) for record in records], kind, numbers, finds_maps)
        field = {"name": name, "type": _nullable(kind), "default": None}
        schema["fields"].append(field)
    return schema


def keys_of(dicts: list[Any]) -> Keys:
    keys = Keys()
    keys.add(chain.from_iterable(dicts), max(map(len, dicts), default=0))
    return keys


def _nullable(kind: Any) -> Any:
    branches = kind if isinstance(kind, list) else [kind]
    others = [branch for branch in branches if branch != "null"]
    return ["null", *others] if others else "null"


def _infer(values: list[Any], given: type | None, numbers: Iterator[int], finds_maps: bool) -> Any:
    """The type of the first value that is not `None`, widened to hold the others of its kind."""
    values = [value for value in values if value is not None]
    kind = given or type(next(iter(values), None))
    alike: list[Any] = [value for value in values if isinstance(value, kind)]
    if issubclass(kind, dict) and finds_maps and keys_of(alike).are_ever_new:
        items = _infer(
            [item for each in alike for item in each.values()], None, numbers, finds_maps
        )
        return {"type": "map", "values": _nullable(items)}
    if issubclass(kind, dict):
        return infer_record(alike, {}, None, numbers, finds_maps)
    if issubclass(kind, list):
        items = _infer(list(chain.from_iterable(alike)), None, numbers, finds_maps)
        return {"type": "array", "items": _nullable(items)}
    if issubclass(kind, Decimal):
        return _decimal_type(alike)
    if issubclass(kind, datetime) and alike and alike[0].tzinfo:
        return _AWARE
    if kind is int and not given and any(isinstance(value, float) for value in values):
        return "double"
    return next((name for base, name in AVRO_TYPES.items() if issubclass(kind, base)), "null")


def _decimal_type(values: list[Decimal]) -> dict[str, Any]:
    scales = [-int(value.as_tuple().exponent) for value in values if value.is_finite()]
    scale = max(scales, default=_DEFAULT_SCALE)
    return {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": _DECIMAL_DIGITS,
        "scale": min(max(scale, 0), _DECIMAL_DIGITS),
    }
