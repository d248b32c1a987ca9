"""Refusing the PostgreSQL values that psycopg would change, as Python has nothing like them."""

import json
import re
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.adapt import Loader
from psycopg.pq import Format

from datafun.errors import DataError
from datafun.values.reprs import clip

#: A float holds any number with fewer digits and a shorter exponent.
_LONG_NUMBER = re.compile(rb"\d[\d.]{16}|\d[eE][-+]?\d{3}")


class _WatchingLoader(Loader):
    """Gives what psycopg's own loader does, and raises at a value that this changes."""

    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Any) -> Any:
        value = self._usual.load(data)
        if change := self.change(bytes(data), value):
            raise DataError(f"{change}. To keep it as it is, select the column with ::text.")
        return value

    def change(self, data: bytes, value: Any) -> str | None:
        raise NotImplementedError


class _IntervalLoader(_WatchingLoader):
    def change(self, data: bytes, value: Any) -> str | None:
        if b"mon" in data or b"year" in data:
            return f"The interval {data.decode()!r} cannot be read, as a timedelta has no months"
        return None


class _JSONLoader(_WatchingLoader):
    def change(self, data: bytes, value: Any) -> str | None:
        numerals: list[str] = []
        if _LONG_NUMBER.search(data):
            json.loads(data, parse_float=numerals.append)
        for numeral in numerals:
            if Decimal(numeral) != Decimal(repr(float(numeral))):
                return f"The JSON number {clip(numeral, 60)} would be read as {float(numeral)}"
        return None


class _CopiedJSONLoader(_JSONLoader):
    def change(self, data: bytes, value: Any) -> str | None:
        if value is None:
            return "A JSON null would be read as None, and so written as SQL's NULL"
        return super().change(data, value)


def refuse_changes(connection: Any, is_copied: bool) -> None:
    """Install the loaders. JSON's null is changed only if the rows are copied to a table."""
    connection.adapters.register_loader("interval", _IntervalLoader)
    for name in "json", "jsonb":
        connection.adapters.register_loader(name, _CopiedJSONLoader if is_copied else _JSONLoader)
