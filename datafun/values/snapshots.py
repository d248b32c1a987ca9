"""Elements as they are now, for a step that holds them while user code runs on.

A generator may yield one dict again and again, changed. A loop sees each state; a list does not.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any

from datafun.values.records import as_record

IMMUTABLE = frozenset({int, float, str, bytes, bool, type(None), date, datetime, time, Decimal})
_all_immutable = IMMUTABLE.issuperset
_FIRST_FEW = 16


def are_flat(rows: Iterable[dict[Any, Any]]) -> bool:
    """Whether no field of these dicts holds anything that could be changed in place."""
    return _all_immutable(map(type, chain.from_iterable(map(dict.values, rows))))


def snapshots(elements: Iterable[Any]) -> Iterator[Any]:
    for element in elements:
        kind = type(element)
        if kind is dict and _all_immutable(map(type, element.values())):
            yield element.copy()
        elif kind in IMMUTABLE:
            yield element
        else:
            yield snapshot(element)


def quickest_copier(elements: list[Any]) -> Callable[[Iterator[Any]], Iterator[Any]]:
    """Choose a function that does what `snapshots` does, for these elements, in the least time."""
    kinds = set(map(type, elements))
    if kinds <= IMMUTABLE:
        return iter
    if kinds == {dict} and are_flat(elements):
        return partial(map, dict.copy)
    return snapshots


def snapshots_if_reused(elements: Iterator[Any]) -> Iterator[Any]:
    """Copy the first few elements, and the rest only if an object came twice among those."""

    def first_few() -> Iterator[Any]:
        seen: list[Any] = []
        for element in islice(elements, _FIRST_FEW):
            is_reused = type(element) not in IMMUTABLE and any(element is each for each in seen)
            seen.append(element)
            yield snapshot(element)
            if is_reused:
                yield from snapshots(elements)

    return chain(first_few(), elements)


def snapshot(element: Any) -> Any:
    try:
        return _copied(element)
    except RecursionError:  # it holds itself, or is too deep for whatever takes it next
        return element


def _copied(value: Any) -> Any:
    # Plain loops, as a comprehension would use a second frame at each level.
    if isinstance(value, dict):
        record = value.copy() if type(value) is dict else copy(value)
        for name, item in value.items():
            if type(item) not in IMMUTABLE:
                record[name] = _copied(item)
        return record
    if type(value) is list or type(value) is tuple:
        items = list(value)
        if not _all_immutable(map(type, items)):
            for at, item in enumerate(items):
                items[at] = _copied(item)
        return items if type(value) is list else tuple(items)
    if isinstance(value, set | bytearray | list):
        return copy(value)
    package = type(value).__module__.partition(".")[0]
    if package == "numpy" or (package == "pandas" and hasattr(value, "iloc")):
        return copy(value)
    if package == "torch" and hasattr(value, "clone"):
        return value.clone()
    if not isinstance(value, tuple | Mapping) and (fields := as_record(value)) is not None:
        with suppress(Exception):
            return copy(value) if _all_immutable(map(type, fields.values())) else deepcopy(value)
    return value
