"""Converts the text of cells to the types that the user names. Nothing is guessed."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from math import isinf
from typing import Any, TypeAlias

from datafun.formats.base import PAST_MICROSECONDS
from datafun.values import arguments
from datafun.values.reprs import describe_error, function_text, shorten

#: Its values are types or functions of the text. `date` is no such function to a type checker,
#: which also takes the values of `{"day": date, "name": str.strip}` to be objects.
Types: TypeAlias = Mapping[str, object] | None

_BOOL_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_NUMBER_TYPES = (int, float, Decimal)
_EXACT_INTEGERS = 2.0**53
_ZERO_FRACTION = re.compile(r"([-+]?\d+)\.0+")
# Where a point groups thousands, this is no small number.
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
#: It is a thousand times as much, if the point marks thousands.
DOUBTFUL_POINT = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}\.[0-9]{3}")
_UTC_SUFFIXES = "UTC", "GMT"
_UTC_NAME = re.compile(r"(?i)(?<![a-z])(UTC|GMT)(?![a-z]|\s*[-+]\d)")


class CellError(Exception):
    """A cell does not convert. The reader adds the place."""


class _InexactError(ValueError):
    """A cell would convert, but perhaps to another value. The message goes on from its text."""


def finite_float(text: str) -> float:
    """The float, unless it would be infinite and is not spelled so."""
    value = float(text)
    if isinf(value) and not text[-1].isalpha():
        raise OverflowError
    return value


def _exact_float(text: str) -> float:
    value = float(text)
    if -_EXACT_INTEGERS < value < _EXACT_INTEGERS:
        return value
    value = finite_float(text)
    if text.lstrip("+-").isdecimal() and int(text) not in (value, Decimal(repr(value))):
        raise _InexactError("whose last digits a float would lose. Give int or Decimal in types=.")
    return value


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

    _read_float = staticmethod(_exact_float)

    def date_format_of(self, column: str) -> str | None:
        formats = self.date_format
        return formats.get(column) if isinstance(formats, Mapping) else formats

    def check_types(self) -> None:
        if not isinstance(self.types, Mapping | None):
            raise TypeError(f'types must be like {{"amount": float}}, not {shorten(self.types)}')
        for column, kind in (self.types or {}).items():
            arguments.function(f"types[{column!r}]", kind)
        _check_mark("decimal", self.decimal)
        if self.thousands:
            _check_mark("thousands", self.thousands)
        if self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands cannot both be {self.decimal!r}")
        if not isinstance(self.date_format, str | Mapping | None):
            raise TypeError(f'date_format must be like "%d/%m/%Y", not {shorten(self.date_format)}')
        if self.null_values:
            self.null_values = arguments.names("null_values", self.null_values)


def _check_mark(name: str, mark: Any) -> None:
    if not isinstance(mark, str) or len(mark) != 1 or mark.isalnum():
        raise ValueError(f"{name} must be one mark such as ',', not {shorten(mark)}")


def is_built_in(kind: Any) -> bool:
    """Whether converting to this type runs none of the user's code."""
    return kind in (*_NUMBER_TYPES, str, bool, date, datetime)


def converter(
    column: str | None, options: TypeOptions, *, doubts_points: bool = False
) -> Callable[[str], Any] | None:
    """The function for each cell of a column, or `None` if its text stays as it is.

    `column` is the column's name in `types=`, or `None` if that does not name it. If it
    `doubts_points`, a number such as 1.250 does not convert.
    """
    nulls = frozenset(options.null_values or ())
    if column is None or not options.types:
        return _null_replacer(nulls) if nulls else None
    nulls |= {""}
    kind = options.types[column]
    parse = _parser(kind, column, options)
    if doubts_points and kind in (float, Decimal):
        parse = partial(_unless_doubtful, parse)
    takes_whole_cell = parse is kind  # `str`, or a function of the user's

    def convert(cell: str) -> Any:
        text = cell.strip()
        if text in nulls:
            return None
        try:
            return parse(cell if takes_whole_cell else text)
        except _InexactError as error:
            raise CellError(f"column {column!r} holds {shorten(cell)}, {error}") from None
        except Exception as error:
            advice = f"{describe_error(error)}." if takes_whole_cell else _advice(kind, text, error)
            raise CellError(
                f"column {column!r} holds {shorten(cell)}, which does not convert to "
                f"{function_text(kind)}. {advice} If it means no value, list it in null_values=."
            ) from error

    return convert


def _unless_doubtful(parse: Callable[[str], Any], text: str) -> Any:
    if DOUBTFUL_POINT.fullmatch(text):
        raise _InexactError(
            'whose point may mark thousands. If it does, give decimal=",", thousands="."; if it '
            'is a decimal point, give thousands=",".'
        )
    return parse(text)


def _null_replacer(nulls: frozenset[str]) -> Callable[[str], str | None]:
    return lambda cell: None if cell.strip() in nulls else cell


def _parser(kind: Any, column: str, options: TypeOptions) -> Callable[[str], Any]:
    if kind in _NUMBER_TYPES:
        read = options._read_float if kind is float else kind
        return _number_parser(read, options.decimal, options.thousands)
    if kind is bool:
        return lambda text: _BOOL_WORDS[text.lower()]
    if kind in (date, datetime):
        form = options.date_format_of(column)
        return _formatted_parser(kind, form) if form else _iso_parser(kind)
    return kind  # type: ignore[no-any-return]


def _iso_parser(kind: type[date]) -> Callable[[str], date]:
    def parse(text: str) -> date:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            if not text.endswith(_UTC_SUFFIXES):
                raise
            moment = _in_utc(datetime.fromisoformat(text[:-3].rstrip()))
        if text[10:11] == "+":  # `fromisoformat` takes the offset for a time
            raise ValueError("a date with an offset has no time")
        if PAST_MICROSECONDS.search(text):
            raise _InexactError(
                f"whose digits past the microsecond a {function_text(kind)} would lose. Leave it "
                "out of types= to keep the text, or give datetime.fromisoformat there to cut them."
            )
        if kind is datetime:
            return moment
        if moment.time() != time.min:
            raise ValueError("the time would be lost")
        return moment.date()

    return parse


def _formatted_parser(kind: type[date], form: str) -> Callable[[str], date]:
    def parse(text: str) -> date:
        try:
            moment = datetime.strptime(text, form)
        except ValueError:
            if not text.endswith(_UTC_SUFFIXES):
                raise
            moment = _in_utc(datetime.strptime(text[:-3].rstrip(), form))
        if kind is date:
            return moment.date()
        if moment.tzinfo is None:  # `strptime` reads a zone's name and forgets it
            if _UTC_NAME.search(text):
                return moment.replace(tzinfo=UTC)
            if "%Z" in form:
                raise ValueError("the zone would be lost")
        return moment

    return parse


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset():
        raise ValueError("the offset is not UTC's")
    return moment.replace(tzinfo=UTC)


def _number_parser(kind: Any, decimal: str, thousands: str | None) -> Callable[[str], Any]:
    # Spreadsheets group with no-break spaces, which look the same as a space.
    mark = "[ \xa0\u202f]" if thousands == " " else re.escape(thousands or "")
    grouped = re.compile(
        rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}({re.escape(decimal)}\d*)?"
    )
    ungroup = re.compile(mark).sub
    are_marks_named = decimal != "." or thousands is not None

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
            if not whole or (not are_marks_named and _MAYBE_THOUSANDS.fullmatch(text)):
                raise
            return kind(whole[1])

    return number


def _advice(kind: Any, text: str, error: Exception) -> str:
    if kind is float and isinstance(error, OverflowError):
        return "It is too large: use Decimal."
    if kind is bool:
        return f"The words are {', '.join(_BOOL_WORDS)}; for others, give a function in types=."
    if kind not in _NUMBER_TYPES:
        return 'Give its form, such as date_format="%d/%m/%Y"; to keep a time, use datetime.'
    if re.fullmatch(r"[-+\u2212]?[\d.,'\s]+", text):
        whole = ", or use float" if kind is int else ""
        return f"Name its marks with decimal= and thousands={whole}."
    return "To clean such values, give a function in types=."
