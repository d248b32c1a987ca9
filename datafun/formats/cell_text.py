"""Makes JSON text of a cell that holds several values, since its `str` may be cut short."""

import json
from collections import UserString
from collections.abc import Collection, Iterator, Set
from dataclasses import is_dataclass
from datetime import date, time
from enum import Enum
from numbers import Number
from typing import Any, cast

from datafun.values.arrays import is_numpy_time, unpacked
from datafun.values.nan import is_missing, may_be_missing
from datafun.values.plain_json import ATOMS, all_plain
from datafun.values.records import as_record, record_reader

_SINGLE_VALUES = (str, bytes, bytearray, UserString, Number, date, time, Enum)


def needs_converting(kind: type) -> bool:
    """Whether values of this type must go through `as_cell`."""
    return may_be_missing(kind) or issubclass(kind, Iterator) or _may_hold_several(kind)


def _may_hold_several(kind: type) -> bool:
    if kind in ATOMS or issubclass(kind, _SINGLE_VALUES):
        return False
    if is_dataclass(kind):
        return kind.__str__ is object.__str__  # else its author chose its text
    if record_reader(cast(Any, kind)):
        return True
    return issubclass(kind, Collection) or hasattr(kind, "tolist") or hasattr(kind, "to_pylist")


def as_cell(value: Any) -> Any:
    """The value as one cell. It raises `ValueError` or `RecursionError` if a part would be lost."""
    if not all_plain([value]):
        value = _plain(value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if is_missing(value):
        return None
    if isinstance(value, Iterator):
        raise ValueError(
            f"it holds an iterator ({type(value).__name__}), which has no text. Make a list of it."
        )
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return _plain(value.value)
    if callable(getattr(value, "items", None)) and not _is_unlabelled_series(value):
        return _record(list(value.items()))
    if hasattr(value, "to_pylist"):  # Arrow
        return _plain(value.to_pylist())
    if hasattr(value, "tolist"):
        return _array(value)
    if not _may_hold_several(type(value)):
        return str(value)
    if not isinstance(value, tuple) and (fields := as_record(value)) is not None:
        return _record(list(fields.items()))
    items = list(map(_plain, value))
    if isinstance(value, Set):  # whose own order differs from one process to the next
        are_numbers = all(isinstance(item, int | float) for item in items)
        items.sort(key=None if are_numbers else repr)
    return items


def _is_unlabelled_series(value: Any) -> bool:
    return hasattr(value, "tolist") and list(value.keys()) == list(range(len(value)))


def _array(value: Any) -> Any:
    if is_numpy_time(value):
        return list(map(_plain, value)) if value.ndim else str(value)
    items = unpacked(value)
    if items is value:  # a long double, which no Python number holds
        return str(items)
    return items if all_plain([items]) else _plain(items)


def _record(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    record = {}
    for key, item in pairs:
        name = _plain(key)
        if not isinstance(name, str):
            name = json.dumps(name)
        record[name] = _plain(item)
    if len(record) < len(pairs):
        raise ValueError("two keys in one of its values are the same as text. Rename one.")
    return record
