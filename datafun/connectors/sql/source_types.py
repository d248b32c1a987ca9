"""The Arrow types of a query's columns, where its driver tells them."""

from collections.abc import Sequence
from typing import Any

#: By PostgreSQL's OIDs.
_POSTGRES = {
    16: "bool",
    17: "binary",
    20: "int64",
    21: "int16",
    23: "int32",
    25: "string",
    700: "double",  # the driver parses a real's text, which gives no 32-bit float
    701: "double",
    1042: "string",
    1043: "string",
    1082: "date32",
    1083: "time64[us]",
    1114: "timestamp[us]",
    1184: "instant",
    1186: "duration[us]",
    1700: "decimal",
}
#: By the field types of MySQL's protocol. Those of text are shared with bytes.
_MYSQL = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13), "int64"),
    **dict.fromkeys((4, 5), "double"),
    **dict.fromkeys((7, 12), "timestamp[us]"),
    10: "date32",
    11: "duration[us]",
    246: "decimal",
}
_MYSQL_FLOAT = 4
_BY_DIALECT = {"postgresql": _POSTGRES, "mysql": _MYSQL, "mariadb": _MYSQL}
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76


def described(dialect: str, column: Sequence[Any]) -> Any:
    """Of an entry in a cursor's description. Plain values, so that reading imports no pyarrow."""
    name = _BY_DIALECT[dialect].get(column[1]) if dialect in _BY_DIALECT else None
    if name != "decimal":
        return name
    precision, scale = column[4], column[5]
    is_bounded = precision and scale is not None and 0 <= scale <= precision <= _DECIMAL256_DIGITS
    return (precision, scale) if is_bounded else None


def is_sent_rounded(dialect: str, column: Sequence[Any]) -> bool:
    return _BY_DIALECT.get(dialect) is _MYSQL and column[1] == _MYSQL_FLOAT


def arrow_type(description: Any) -> Any:
    if description is None:
        return None
    import pyarrow

    if isinstance(description, tuple):
        is_small = description[0] <= _DECIMAL128_DIGITS
        return (pyarrow.decimal128 if is_small else pyarrow.decimal256)(*description)
    if description == "instant":
        return pyarrow.timestamp("us", "UTC")
    return pyarrow.type_for_alias(description)
