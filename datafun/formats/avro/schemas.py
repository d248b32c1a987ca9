"""Schemas as fastavro takes them, with the logical types that it would change."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from decimal import Decimal
from functools import cache
from io import BytesIO
from typing import Any

from datafun.errors import require
from datafun.formats.fine_times import PAST_MICROSECONDS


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
