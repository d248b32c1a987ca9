"""Values to lines of JSON: by msgspec where that loses nothing, else by `json`."""

import gc
import json
import re
from collections.abc import Callable, Mapping, Set
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from math import isfinite
from typing import Any
from uuid import UUID

from datafun.formats.base import RecordWriteOptions, Writer
from datafun.formats.json.decoder import MAX_DEPTH, TOO_DEEP
from datafun.values.arrays import has_labels, is_numpy_time, unpacked
from datafun.values.nan import is_missing
from datafun.values.plain_json import ATOMS, all_plain
from datafun.values.records import as_record
from datafun.values.reprs import shorten

#: The types that msgspec writes just as `json_value` and `json` do.
_WRITTEN_ALIKE = ATOMS | {date, Decimal}
#: With fewer records, checking a field at a time is no faster than checking a value at a time.
_FEWEST_RECORDS = 16
_NULL = re.compile(b"null")
# A float64 whose exponent is all ones, as MessagePack writes it.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def _array_items(value: Any) -> Any:
    """Unpacks an array, a Series or a scalar of NumPy's into Python's values."""
    if is_numpy_time(value) and not has_labels(value):
        if value.ndim:
            return list(value)
        item = value.tolist()
        return item if isinstance(item, date | None) else str(value)  # a number has no unit
    items = unpacked(value)
    if items is not value:
        return items
    if has_labels(value):
        raise ValueError("a Series in it has a label twice, and an object holds one. Rename it.")
    raise TypeError(f"no float holds {value!r}. Map it to text, or round it with float().")


class JSONWriter(Writer[RecordWriteOptions]):
    """The base of whatever writes JSON. It refuses what JSON cannot hold."""

    options_class = RecordWriteOptions

    def __init__(self, options: RecordWriteOptions, emit: Callable[[bytes], None]) -> None:
        import msgspec

        super().__init__(options, emit)
        self._msgspec_lines = msgspec.json.Encoder().encode_lines
        self._message_pack = msgspec.msgpack.Encoder().encode

    def encode_lines(self, elements: list[Any]) -> bytes:
        if columns := self.options.columns:
            self.require_records(elements)
            elements = [{name: record.get(name) for name in columns} for record in elements]
        try:
            data = self._msgspec_lines(elements)
            if self._is_exact(data, _values_to_check(elements)):
                return data
        except (TypeError, ValueError, OverflowError, RecursionError):
            pass
        self.notice_series(elements[0])
        return b"".join(self.encode_one(i, element) for i, element in enumerate(elements))

    def _is_exact(self, data: bytes, values: list[Any]) -> bool:
        """Whether `data`, which msgspec wrote, holds these values unchanged."""
        if not all_plain(values, _WRITTEN_ALIKE, MAX_DEPTH - 1):
            return False
        # msgspec writes NaN as null, so only an output with a null can have lost one.
        if not values or not _NULL.search(data):
            return True
        return not _NOT_FINITE.search(self._message_pack(values))

    def encode_one(self, index: int, element: Any) -> bytes:
        """Encodes one element with `json`, or raises an error that names it."""
        try:
            plain = self.json_value(element, 1)
            text = json.dumps(plain, ensure_ascii=False, separators=(",", ":"))
        except RecursionError:
            raise self.refusal(index, element, TOO_DEEP) from None
        except (TypeError, ValueError) as error:
            raise self.refusal(index, element, str(error)) from None
        # A lone surrogate becomes its escape.
        return text.encode(errors="backslashreplace") + b"\n"

    def json_value(self, value: Any, depth: int) -> Any:
        """Converts a value to the types that JSON has."""
        if type(value) in ATOMS:
            return value
        if isinstance(value, Mapping | list | tuple | Set):
            if depth > MAX_DEPTH:
                raise RecursionError
            if not isinstance(value, Mapping):
                items = []
                for item in value:  # a comprehension would use a second frame at each level
                    items.append(self.json_value(item, depth + 1))
                return _in_steady_order(items) if isinstance(value, Set) else items
            record = {}
            for key, item in value.items():
                plain_item = self.json_value(item, depth + 1)
                name = key if isinstance(key, str) else self._key_text(key)
                record[name] = plain_item
            if len(record) < len(value):
                raise ValueError("two of its keys are the same as text. Rename one.")
            return record
        if isinstance(value, date | datetime | time):
            return None if value != value else value.isoformat()  # pandas' NaT is a datetime
        if isinstance(value, Decimal):
            return str(value)
        if isinstance(value, str | int | float):
            return value
        if hasattr(value, "tolist"):  # NumPy and pandas
            return self.json_value(_array_items(value), depth)
        if is_missing(value):
            return None
        if isinstance(value, UUID):
            return str(value)
        if isinstance(value, Enum):
            return self.json_value(value.value, depth)
        if (fields := as_record(value)) is not None:
            return self.json_value(fields, depth)
        raise TypeError(f"JSON has no {type(value).__name__}. Map it to text, a list or a dict.")

    def _key_text(self, key: Any) -> Any:
        plain = self.json_value(key, 1)
        if isinstance(plain, list | dict):
            raise TypeError(f"the key {shorten(key)} is not text. Map it to text.")
        return plain if isinstance(plain, str) else json.dumps(plain)


def _in_steady_order(items: list[Any]) -> list[Any]:
    """A set's own order differs from one process to the next."""
    are_numbers = all(isinstance(item, int | float) for item in items)
    return sorted(items, key=None if are_numbers else repr)


def _values_to_check(elements: list[Any]) -> list[Any]:
    """The values of the fields that may hold more than text or finite numbers.

    Joining or summing a field's values clears them much faster than asking each for its type.
    Elements that are not all records are returned as they are.
    """
    if len(elements) < _FEWEST_RECORDS or set(map(type, elements)) != {dict}:
        return elements
    width = len(elements[0])
    values = gc.get_referents(*elements)
    # A dict shows the collector its keys too, if it has ever had one that is not text.
    if not width or len(values) != sum(map(len, elements)):
        return elements
    unchecked = []
    for at in range(width):
        column = values[at::width]  # a mixture of fields, if the records are not alike
        if not _is_text_or_finite(column):
            unchecked += column
    return unchecked


def _is_text_or_finite(column: list[Any]) -> bool:
    try:
        if type(column[0]) is str:
            "".join(column)
            return True
        if type(column[0]) in (int, float, bool):
            total = sum(column)
            return type(total) in (int, float) and isfinite(total)
    except Exception:  # they are of several kinds, and an object's own addition may raise anything
        return False
    return False
