"""Column types from what declares them: a database's catalogue, `schema=`, or a source."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from datafun.connectors.sql.column_types import KINDS, UNKNOWN, ColumnType
from datafun.values.reprs import shorten

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "bigint": 64}
_NAMES = {
    "bool": "bool boolean",
    "int": "tinyint smallint mediumint int integer bigint",
    "float": "real float double",
    "decimal": "numeric decimal number",
    "text": "char character nchar varchar nvarchar varchar2 text tinytext mediumtext longtext clob",
    "bytes": "bytea binary varbinary blob tinyblob mediumblob longblob",
    "date": "date",
    "timestamp": "timestamp datetime datetime2",
    "time": "time",
    "interval": "interval",
    "uuid": "uuid",
    "json": "json jsonb",
}
_KIND_NAMED = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_SPECIAL = {
    "money": ColumnType("decimal", digits=17, scale=2),
    "name": ColumnType("text", most_bytes=63),
    '"char"': ColumnType("text", most_bytes=1),
    "year": ColumnType("int", low=1901, high=2155),
    "oid": ColumnType("int", low=0, high=2**32 - 1),
}
#: The types of the bounds, by what comes before "range" or "multirange".
_RANGES = {
    "int4": "integer",
    "int8": "bigint",
    "num": "numeric",
    "date": "date",
    "ts": "timestamp",
    "tstz": "timestamp with time zone",
}
#: By an interval's last field.
_UNITS = {"year": 0, "month": 0, "day": 86400, "hour": 3600, "minute": 60}
_MEMBER = re.compile(r"'((?:[^']|'')*)'")
_ESCAPES = {"''": "'", r"\\": "\\", r"\n": "\n", r"\r": "\r", r"\0": "\0"}


def _members(declared: str) -> tuple[str, ...]:
    return tuple(
        re.sub(r"''|\\.", lambda found: _ESCAPES.get(found[0], found[0]), member)
        for member in _MEMBER.findall(declared)
    )


def from_sql(declared: str, second_digits: int = 6) -> ColumnType:
    """Parse a type such as `numeric(10,2)`. A time that names no precision has `second_digits`."""
    if listed := re.match(r"(?i)(enum|set)\(", declared):
        return ColumnType(listed[1].lower(), members=_members(declared))
    declared = declared.lower()
    if declared.endswith("[]"):
        return ColumnType("array", item=from_sql(declared[:-2], second_digits))
    name = re.split(r"[ (]", declared)[0]
    if name in _SPECIAL:
        return _SPECIAL[name]
    ranged = re.fullmatch(r"(\w+?)(multi)?range", name)
    if ranged and ranged[1] in _RANGES:
        return ColumnType("range", item=from_sql(_RANGES[ranged[1]]))
    kind = _KIND_NAMED.get(name, "other")
    sizes = re.search(r"\((\d+)(?:, ?(-?\d+))?\)", declared)
    size = int(sizes[1]) if sizes else None
    scale = int(sizes[2]) if sizes and sizes[2] else None
    if kind == "int":
        span = 2 ** _INTEGER_BITS.get(name, 32)
        low = 0 if "unsigned" in declared else -span // 2
        return ColumnType(kind, low=low, high=low + span - 1)
    if kind == "float":
        is_single = name != "double" and (size is None or size <= 24 or scale is not None)
        return ColumnType(kind, scale=scale, is_single_precision=is_single)
    if kind == "decimal" and size is not None:
        return ColumnType(kind, digits=size - (scale or 0), scale=scale or 0)
    if kind in ("text", "bytes"):
        return ColumnType(kind, length=size, is_padded=name in ("char", "binary"))
    if kind in ("timestamp", "time", "interval"):
        scale = second_digits if size is None else size
        unit = _UNITS.get(declared.split()[-1])
        return ColumnType(kind, scale=scale, unit=unit, is_aware="with time zone" in declared)
    return ColumnType(kind)


def from_arrow(kind: Any) -> ColumnType:
    if kind is None:
        return UNKNOWN
    from pyarrow import types

    if types.is_dictionary(kind):
        return from_arrow(kind.value_type)
    if types.is_uint64(kind):
        return ColumnType("decimal", digits=20, scale=0)
    if types.is_decimal(kind):
        scale = max(kind.scale, 0)
        return ColumnType("decimal", digits=max(kind.precision - kind.scale, 0), scale=scale)
    if types.is_timestamp(kind):
        return ColumnType("timestamp", is_aware=kind.tz is not None)
    tests = {
        "bool": types.is_boolean(kind),
        "int": types.is_integer(kind),
        "float": types.is_floating(kind),
        "json": types.is_nested(kind),
        "text": "string" in str(kind),
        "bytes": "binary" in str(kind),
        "date": types.is_date(kind),
        "time": types.is_time(kind),
        "interval": types.is_duration(kind),
    }
    return next((ColumnType(name) for name, holds in tests.items() if holds), UNKNOWN)


def from_schema(schema: Any) -> dict[str, ColumnType]:
    """The types in `schema=`: an Arrow schema, or a mapping to Python's or Arrow's types."""
    if schema is None:
        return {}
    try:
        if isinstance(schema, Mapping):
            return {name: _given(name, kind) for name, kind in schema.items()}
        return {field.name: from_arrow(field.type) for field in schema}
    except (TypeError, ValueError, AttributeError):
        raise TypeError(
            f'schema must be a pyarrow schema or like {{"price": float}}, not {shorten(schema)}'
        ) from None


def _given(name: str, kind: Any) -> ColumnType:
    if isinstance(kind, type):
        if kind not in KINDS:
            raise TypeError(kind)
        given = ColumnType(KINDS[kind])
        return replace(given, is_aware=None) if given.kind == "timestamp" else given
    import pyarrow

    return from_arrow(pyarrow.field(name, kind).type)
