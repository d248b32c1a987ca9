"""A schema from the first records. What fits no type is left out, for the writer to refuse."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

from datafun.values.arrays import has_labels, is_numpy_time, unpacked
from datafun.values.records import as_record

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
