"""Bounds what fastavro makes of a block, as a few bytes can claim any size.

A null, or a record of nulls, takes no bytes, so the size of a block says nothing of their number.
Only such types get a logical type of ours, which counts them. Others are read at full speed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

MAX_BLOCK_BYTES = 128 * 1024**2
#: What a value that takes no bytes in the file counts for: about an empty dict in memory.
_FREE_VALUE_BYTES = 64
#: The logical type of such values.
COUNTED = "datafun-counted"
RECORD_TYPES = "record", "error"


class OverLimitError(Exception):
    """Its text goes on from the name of what is too large. The caller adds that."""


def too_large(limit: int) -> OverLimitError:
    return OverLimitError(
        f"comes to over {limit:,} bytes. If that is right, raise max_record_bytes=."
    )


@dataclass
class Budget:
    """What the values that take no bytes have cost so far."""

    limit: int
    spent: int = 0

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _budget.set(self)
        try:
            yield
        finally:
            _budget.reset(token)


_budget: ContextVar[Budget] = ContextVar("budget")


def count_value(value: Any, schema: Any, reader_schema: Any) -> Any:
    budget = _budget.get()
    budget.spent += _FREE_VALUE_BYTES * (1 + len(value or ()))
    if budget.spent > budget.limit:
        raise too_large(budget.limit)
    return value


def mark_free_types(types: list[dict[str, Any]]) -> None:
    """Changes a schema, given as all its types and fields, with the outermost first."""
    free = _free_names(types)
    for node in types:
        if node.get("type") == "array" and _is_null(node["items"]):
            node["items"] = {"type": "null", "logicalType": COUNTED}
        elif node.get("type") in RECORD_TYPES and _short_name(node["name"]) in free:
            is_outermost = node is types[0]  # which a block's count bounds
            if not is_outermost:
                node["logicalType"] = COUNTED


def _is_null(kind: Any) -> bool:
    return _is_null(kind["type"]) if isinstance(kind, dict) else bool(kind == "null")


def _short_name(name: str) -> str:
    """Two types may share it, which at worst counts one that takes bytes."""
    return name.rpartition(".")[2]


def _free_names(types: list[dict[str, Any]]) -> set[str]:
    """The names of the types whose values take no bytes."""
    free = {"null"}
    visited: set[int] = set()

    def is_free(kind: Any) -> bool:
        if isinstance(kind, str):
            return _short_name(kind) in free
        if not isinstance(kind, dict):  # a union stores which branch it is
            return False
        if kind["type"] not in RECORD_TYPES:
            return is_free(kind["type"])
        if id(kind) not in visited:
            visited.add(id(kind))
            if all(is_free(field["type"]) for field in kind.get("fields", ())):
                free.add(_short_name(kind["name"]))
        return is_free(kind["name"])

    # A type may use one that is defined in an earlier field's union, which is visited after it.
    while True:
        known = len(free)
        visited.clear()
        for node in types:
            is_free(node)
        if len(free) == known:
            return free
