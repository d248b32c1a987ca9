"""Schemas as fastavro takes them, with the logical types that it would change."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from functools import cache
from io import BytesIO
from itertools import chain
from typing import Any
from uuid import UUID

from datafun.errors import require
from datafun.formats.fine_times import PAST_MICROSECONDS
from datafun.values.arrays import has_labels, is_numpy_time, unpacked
from datafun.values.records import as_record


@cache
def library() -> Any:
    """fastavro. Our logical types have names of their own, so its other users see no change."""
    require("fastavro", "avro")
    import fastavro

    fastavro.read.LOGICAL_READERS["bytes-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["fixed-datafun-decimal"] = _read_decimal
    fastavro.read.LOGICAL_READERS["string-datafun-datetime"] = _read_datetime
    fastavro.write.LOGICAL_WRITERS["string-datafun-datetime"] = _write_datetime
    return fastavro


def _read_decimal(data: bytes, schema: Any, reader_schema: Any) -> Decimal:
    """fastavro's own rounds to the declared precision, and fails where there is none."""
    return Decimal(f"{int.from_bytes(data, signed=True)}E{-schema.get('scale', 0)}")


def _read_datetime(text: str, schema: Any, reader_schema: Any) -> datetime:
    """BigQuery's DATETIME."""
    if PAST_MICROSECONDS.search(text):
        raise ValueError(f"{text} is finer than a microsecond")
    return datetime.fromisoformat(text)


def _write_datetime(value: Any, schema: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


#: A duration stays bytes: fastavro would count each of its months as 30 days.
_READ_AS = {"decimal": "datafun-decimal", "datetime": "datafun-datetime", "duration": None}
_WRITE_AS = {"datetime": "datafun-datetime", "duration": None}


def nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Every type and field in a schema that is more than a name."""
    if isinstance(schema, list):
        for each in schema:
            yield from nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for key in "type", "fields", "items", "values":
            yield from nodes(schema.get(key))


def _relabelled(text: str | bytes, labels: Mapping[str, str | None]) -> Any:
    schema = json.loads(text)
    for node in nodes(schema):
        if node.get("logicalType") in labels:
            node["logicalType"] = labels[node["logicalType"]]
    return schema


def top_record(schema: Any) -> dict[str, Any]:
    """Kafka Connect may put it in a union with null, or export values that are no records."""
    branches = schema if isinstance(schema, list) else [schema]
    records = [each for each in branches if isinstance(each, dict) and "fields" in each]
    return records[0] if len(records) == 1 else {"fields": []}


def for_reading(text: str | bytes, converted: Sequence[str] | None = None) -> Any:
    """The parsed schema. If `converted` names fields, the others keep their stored values."""
    schema = _relabelled(text, _READ_AS)
    for node in nodes(schema):
        node.pop("default", None)  # unused in reading, and older programs wrote invalid ones
    if converted is not None and not converted:
        schema = _unlabelled(schema)
    schema = library().parse_schema(schema)
    if converted:
        # In copies, as a wanted field may refer to a type that another one defines.
        record = top_record(schema)
        record["fields"] = [
            field if field["name"] in converted else _unlabelled(field)
            for field in record["fields"]
        ]
    return schema


def for_writing(text: str) -> Any:
    return library().parse_schema(_relabelled(text, _WRITE_AS))


def _unlabelled(schema: Any) -> Any:
    copy = deepcopy(schema)
    for node in nodes(copy):
        node.pop("logicalType", None)
    return copy


def encoded(schema: Any, values: Sequence[Any]) -> bytes:
    data, write = BytesIO(), library().schemaless_writer
    for value in values:
        write(data, schema, value, disable_tuple_notation=True)
    return data.getvalue()


NAME_RULE = "Avro's names have only ASCII letters, digits and _, and no digit first"
_NAIVE = {"type": "long", "logicalType": "local-timestamp-micros"}
_AWARE = {"type": "long", "logicalType": "timestamp-micros"}
#: A subclass comes before its base.
TYPES: dict[type, Any] = {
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
_DECIMAL_DIGITS, _UNSEEN_SCALE = 38, 9  # BigQuery's NUMERIC


def is_name(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


def plain(value: Any) -> Any:
    """With lists for tuples, and Python's values for NumPy's."""
    if type(value) in TYPES:
        return value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    # NumPy would turn a time in nanoseconds into a bare number.
    if is_numpy_time(value) and not has_labels(value):
        return value
    if hasattr(value, "tolist") and (items := unpacked(value)) is not value:
        return plain(items)
    return value if (fields := as_record(value)) is None else plain(fields)


def infer_record(
    records: list[Any],
    given: Mapping[str, Any],
    names: Sequence[str] | None,
    numbers: Iterator[int],
) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "record", "name": f"Record{next(numbers)}", "fields": []}
    for name in names or filter(is_name, dict.fromkeys(chain(given, *records))):
        kind = given.get(name)
        if kind is None or isinstance(kind, type):
            kind = _infer([record.get(name) for record in records], kind, numbers)
        field = {"name": name, "type": _nullable(kind), "default": None}
        schema["fields"].append(field)
    return schema


def _nullable(kind: Any) -> Any:
    branches = kind if isinstance(kind, list) else [kind]
    others = [branch for branch in branches if branch != "null"]
    return ["null", *others] if others else "null"


def _infer(values: list[Any], given: type | None, numbers: Iterator[int]) -> Any:
    """The type of the first value that is not `None`, widened to hold the others of its kind."""
    values = [value for value in values if value is not None]
    kind = given or (type(values[0]) if values else type(None))
    alike: list[Any] = [value for value in values if isinstance(value, kind)]
    if issubclass(kind, dict):
        return infer_record(alike, {}, None, numbers)
    if issubclass(kind, list):
        items = _infer(list(chain.from_iterable(alike)), None, numbers)
        return {"type": "array", "items": _nullable(items)}
    if issubclass(kind, Decimal):
        scales = [-int(value.as_tuple().exponent) for value in alike if value.is_finite()]
        scale = min(max(0, *scales), _DECIMAL_DIGITS) if scales else _UNSEEN_SCALE
        return {
            "type": "bytes",
            "logicalType": "decimal",
            "precision": _DECIMAL_DIGITS,
            "scale": scale,
        }
    if issubclass(kind, datetime) and alike and alike[0].tzinfo:
        return _AWARE
    if kind is int and not given and any(isinstance(value, float) for value in values):
        return "double"
    return next((name for base, name in TYPES.items() if issubclass(kind, base)), "null")
