"""JSON numbers that no float holds, on their way from one index to another."""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Self

#: Set while a sink runs that can write a `LongNumber`. Other readers get plain floats, faster.
keeps_long_numbers: ContextVar[bool] = ContextVar("keeps_long_numbers", default=False)
#: A float holds any number of so many digits, unless an exponent takes it out of range.
_SAFE_DIGITS = 15


class LongNumber(float):
    """The nearest float, which remembers the number's text."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def exact_float(text: str) -> float:
    value = float(text)
    if len(text) <= _SAFE_DIGITS and "e" not in text and "E" not in text:
        return value
    shortest = repr(value)
    if shortest == text or Decimal(shortest) == Decimal(text):
        return value
    return LongNumber(text)


def holds_long_number(value: Any) -> bool:
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if type(each) is LongNumber:
            return True
        if isinstance(each, Mapping):
            waiting += each.values()
        elif isinstance(each, list | tuple):
            waiting += each
    return False


def dumps_exactly(plain: Any) -> str:
    """`json` would write a `LongNumber` as its float. Loops keep this to one frame a level."""
    parts = []
    if isinstance(plain, dict):
        for name, value in plain.items():
            parts.append(f"{dumps_exactly(name)}:{dumps_exactly(value)}")
        return "{" + ",".join(parts) + "}"
    if isinstance(plain, list):
        for value in plain:
            parts.append(dumps_exactly(value))
        return "[" + ",".join(parts) + "]"
    return plain.text if type(plain) is LongNumber else json.dumps(plain, ensure_ascii=False)
