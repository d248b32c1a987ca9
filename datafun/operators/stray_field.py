"""A second field, given by position, that became a step's name: `unique("user", "time")`."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.values.keys import key_names, tuple_hint

#: So many records of each block are looked at. The rest pass at no cost.
_RECORDS_LOOKED_AT = 20


def _possible_field(key: object, name: str, default: str) -> str | None:
    """Give the step's name, if the user may have meant it as a part of the key."""
    names = key_names(key)
    is_default = name in (default, "value_counts")
    return name if names and not is_default and name not in names else None


def stray_fields(key: object, name: str, default: str) -> frozenset[str]:
    """Give the fields that must be decoded for the check."""
    return frozenset([name] if _possible_field(key, name, default) else [])


def refusing_stray_field(elements: Block, key: object, default: str, context: StepContext) -> Block:
    """Pass the elements on, but raise if one has a field named like the step."""
    name = _possible_field(key, context.step.name, default)
    if name is None:
        return elements

    def checked(element: Any) -> Any:
        if isinstance(element, dict | Mapping) and name in element:
            raise DataError(
                f"{name!r} is taken as the step's name and is no part of its key, but the records "
                f"have such a field. {tuple_hint(key, name)} Otherwise, give another name=."
            )
        return element

    return chain(map(checked, islice(elements, _RECORDS_LOOKED_AT)), elements)
