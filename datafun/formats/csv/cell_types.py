"""CSV cells converted to the types that the user names. Nothing is guessed."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from math import isinf
from typing import Any, TypeAlias

from datafun.errors import warn
from datafun.formats.fine_times import PAST_MICROSECONDS
from datafun.values import arguments
from datafun.values.reprs import describe_error, function_text, shorten

#: Its values are types or functions of the text. `date` is no such function to a type checker,
#: which also takes the values of `{"day": date, "name": str.strip}` to be objects.
Types: TypeAlias = Mapping[str, object] | None

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_NUMBERS = (int, float, Decimal)
_EXACT_INTEGERS = 2.0**53
_ZERO_FRACTION = re.compile(r"([-+]?\d+)\.0+")
# Where a point groups thousands, this is no small number.
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
_UTC_NAME = re.compile(r"(?i)(?<![a-z])(UTC|GMT)(?![a-z]|\s*[-+]\d)")


class CellError(Exception):
    """A cell does not convert. The reader adds the place."""


class _LostDigitsError(ValueError):
    """`fromisoformat` cuts a time at the microsecond."""


@dataclass(kw_only=True)
class TypeOptions:
    """The options that convert text to other types.

    Args:
        types: A dict from a column or `name=value` folder to `int`, `float`, `Decimal`, `bool`,
            `date`, `datetime` or any function of the text. By default, nothing is converted.
        decimal: The decimal mark in numbers that are converted from text.
        thousands: The mark between thousands in numbers that are converted from text.
        date_format: The `strptime` format of dates that are converted from text, or a dict of one
            for each column. By default, ISO 8601.
        null_values: Texts that mean `None` in every column, such as `["NA"]`.
    """

    types: Types = None
    decimal: str = "."
    thousands: str | None = None
    date_format: str | Mapping[str, str] | None = None
    null_values: Collection[str] = ()

    def date_format_of(self, column: str) -> str | None:
        formats = self.date_format
        return formats.get(column) if isinstance(formats, Mapping) else formats

    def check_types(self) -> None:
        if not isinstance(self.types, Mapping | None):
            raise TypeError(f'types must be like {{"amount": float}}, not {shorten(self.types)}')
        for column, kind in (self.types or {}).items():
            arguments.function(f"types[{column!r}]", kind)
        for name, mark in ("decimal", self.decimal), ("thousands", self.thousands or " "):
            if not isinstance(mark, str) or len(mark) != 1 or mark.isalnum():
                raise ValueError(f"{name} must be one mark such as ',', not {shorten(mark)}")
        if self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands cannot both be {self.decimal!r}")
        if not isinstance(self.date_format, str | Mapping | None):
            raise TypeError(f'date_format must be like "%d/%m/%Y", not {shorten(self.date_format)}')
        if self.null_values:
            self.null_values = arguments.names("null_values", self.null_values)


def is_built_in(kind: Any) -> bool:
    """Whether converting to it runs none of the user's code."""
    return kind in (*_NUMBERS, str, bool, date, datetime)


def converter(column: str | None, options: TypeOptions) -> Callable[[str], Any] | None:
    """What to do to each cell of a column; `column` is its name in `types`, if it is there."""
    nulls = frozenset(options.null_values or ())
    if column is None or not options.types:
        return (lambda cell: None if cell.strip() in nulls else cell) if nulls else None
    kind, nulls = options.types[column], nulls | {""}
    parse = _parser(kind, column, options)
    verbatim = parse is kind

    def convert(cell: str) -> Any:
        text = cell.strip()
        if text in nulls:
            return None
        try:
            return parse(cell if verbatim else text)
        except _LostDigitsError:
            raise CellError(
                f"column {column!r} holds {shorten(cell)}, whose digits past the microsecond a "
                f"{function_text(kind)} would lose. Leave it out of types= to keep the text, or "
                "give datetime.fromisoformat there to cut them."
            ) from None
        except Exception as error:
            advice = f"{describe_error(error)}." if verbatim else _advice(kind, text, error)
            raise CellError(
                f"column {column!r} holds {shorten(cell)}, which does not convert to "
                f"{function_text(kind)}. {advice} If it means no value, list it in null_values=."
            ) from error

    return convert


def _parser(kind: Any, column: str, options: TypeOptions) -> Callable[[str], Any]:
    if kind in _NUMBERS:
        read = _float_reader(column) if kind is float else kind
        return _number_parser(read, options.decimal, options.thousands)
    if kind is bool:
        return lambda text: _WORDS[text.lower()]
    if kind not in (date, datetime):
        return kind  # type: ignore[no-any-return]
    form = options.date_format_of(column)

    def moment(text: str) -> Any:
        try:
            read = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
        except ValueError:
            if not text.endswith(("UTC", "GMT")):
                raise
            read = _in_utc(text[:-3].rstrip(), form)
        if form and kind is datetime and read.tzinfo is None:
            # `strptime` reads a zone's name and forgets it.
            if _UTC_NAME.search(text):
                read = read.replace(tzinfo=UTC)
            elif "%Z" in form:
                raise ValueError("the zone would be lost")
        if not form and text[10:11] == "+":  # `fromisoformat` takes the offset for a time
            raise ValueError("a date with an offset has no time")
        if not form and PAST_MICROSECONDS.search(text):
            raise _LostDigitsError
        if kind is date and not form and read.time() != datetime.min.time():
            raise ValueError("the time would be lost")
        return read.date() if kind is date else read

    return moment


def _in_utc(text: str, form: str | None) -> datetime:
    read = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
    if read.utcoffset():
        raise ValueError("the offset is not UTC's")
    return read.replace(tzinfo=UTC)


def _float_reader(column: str) -> Callable[[str], float]:
    has_warned = False

    def read(text: str) -> float:
        nonlocal has_warned
        value = float(text)
        if -_EXACT_INTEGERS < value < _EXACT_INTEGERS:
            return value
        if isinf(value) and not text[-1].isalpha():
            raise OverflowError
        if not has_warned and text.lstrip("+-").isdecimal() and Decimal(repr(value)) != int(text):
            has_warned = True
            warn(
                f"Column {column!r} holds {text}, whose last digits a float cannot keep. "
                "Give int or Decimal in types=.",
                "digits",
            )
        return value

    return read


def _number_parser(kind: Any, decimal: str, thousands: str | None) -> Callable[[str], Any]:
    # Spreadsheets group with no-break spaces, which look the same as a space.
    mark = "[ \xa0\u202f]" if thousands == " " else re.escape(thousands or "")
    grouped = re.compile(
        rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}({re.escape(decimal)}\d*)?"
    )
    ungroup = re.compile(mark).sub

    marks_named = decimal != "." or thousands is not None

    def number(text: str) -> Any:
        if "\u2212" in text:
            text = text.replace("\u2212", "-")
        if thousands and grouped.fullmatch(text):
            text = ungroup("", text)
        if "_" in text or (decimal != "." and "." in text):
            raise ValueError(text)
        if decimal != ".":
            text = text.replace(decimal, ".")
        try:
            return kind(text)
        except ValueError:
            whole = _ZERO_FRACTION.fullmatch(text)
            if not whole or (not marks_named and _MAYBE_THOUSANDS.fullmatch(text)):
                raise
            return kind(whole[1])

    return number


def _advice(kind: Any, text: str, error: Exception) -> str:
    if kind is float and isinstance(error, OverflowError):
        return "It is too large: use Decimal."
    if kind is bool:
        return f"The words are {', '.join(_WORDS)}; for others, give a function in types=."
    if kind not in _NUMBERS:
        return 'Give its form, such as date_format="%d/%m/%Y"; to keep a time, use datetime.'
    if re.fullmatch(r"[-+\u2212]?[\d.,'\s]+", text):
        whole = ", or use float" if kind is int else ""
        return f"Name its marks with decimal= and thousands={whole}."
    return "To clean such values, give a function in types=."
