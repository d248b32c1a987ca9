"""A second field, given by position, that became a step's name: `unique("user", "time")`."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.values.field_paths import find, outer_names
from datafun.values.keys import key_names, tuple_hint
from datafun.values.reprs import shorten

#: So many records of each block are looked at. The rest pass at no cost.
_RECORDS_LOOKED_AT = 20


def name_and_stray_field(
    key: object, after_key: tuple[str, ...], name: str, default: str
) -> tuple[str, str | None]:
    """Give the step's name, and that again if the user may have meant it as a part of the key."""
    if not after_key:
        return name, None
    first, *others = after_key
    if others or name != default or not isinstance(first, str):
        raise TypeError(
            f"{default} takes one key, and its name must be one text, but it was also given "
            f"{shorten(after_key)}. {tuple_hint(key, first)}"
        )
    names = key_names(key)
    if names and first not in (*names, default):
        return first, first
    return first, None


def stray_fields(stray: str | None) -> frozenset[str]:
    """Give the fields that must be decoded for the check."""
    return outer_names([stray] if stray else [])


def refusing_stray_field(elements: Block, key: object, stray: str | None) -> Block:
    """Pass the elements on, but raise if one has that field or path."""
    if stray is None:
        return elements

    def checked(element: Any) -> Any:
        if isinstance(element, Mapping) and _has(element, stray):
            raise DataError(
                f"{stray!r} is taken as the step's name and is no part of its key, but the records "
                f"have such a field. {tuple_hint(key, stray)} Otherwise, write name={stray!r}."
            )
        return element

    return chain(map(checked, islice(elements, _RECORDS_LOOKED_AT)), elements)


def _has(record: Mapping[Any, Any], name: str) -> bool:
    return find(dict(record), name) is not None  # a defaultdict would make the field
