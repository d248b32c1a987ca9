"""`types="infer"`: a column gets a type only if every value in the input keeps its meaning."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

from datafun.engine.raw_batches import RawBatch
from datafun.errors import RunError
from datafun.formats.cell_types import DOUBTFUL_POINT, CellError, TypeOptions, converter
from datafun.formats.csv.options import CSVOptions
from datafun.storage.base import File

_INT64 = range(-(2**63), 2**63)
#: Any number of so many digits comes back from a float.
_FLOAT_DIGITS = 15
#: How many numbers' spellings are remembered, shared evenly among the columns.
_MOST_SPELLINGS = 100_000
# No sign or zero may lead, as in +33612345678 and 007. 12E3 is likelier a code than a number.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NUMBER = re.compile(
    r"-?(0|[1-9][0-9]*|(?=\.))(\.[0-9]+([eE][-+]?[0-9]{1,3})?|[eE][-+][0-9]{1,3})?"
)
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = _DAY + r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_ISO_FORMS = [
    (date, re.compile(_DAY)),
    # Times with and without a zone do not compare, so a column may not mix them.
    (datetime, re.compile(_TIME)),
    (datetime, re.compile(_TIME + "(Z| ?UTC|[-+][0-9]{2}(:?[0-9]{2})?)")),
]
_HAS_TIME = re.compile("%[HIMSfXc]")


class Inferred(NamedTuple):
    """A column and the type that was found for it."""

    name: str
    kind: type
    date_format: str | None = None


class _Candidate(NamedTuple):
    inferred: Inferred
    fits: Callable[[str], object]


@dataclass
class _Evidence:
    """What the values of one column have shown so far."""

    #: The types that all its values so far fit, the best first.
    candidates: list[_Candidate]
    has_values: bool = False
    #: It has a value such as 1.250, from a file in which a point may group thousands.
    has_doubtful_point: bool = False
    #: It has a value such as 1.25, which settles that.
    has_decimal_point: bool = False
    #: How long each number with a fraction was, by its text less the zeros at its end.
    lengths: dict[str, int] = field(default_factory=dict)

    def conclusion(self) -> Inferred | None:
        """The column's type, or `None` if it stays text."""
        if not self.has_values or not self.candidates:
            return None
        if self.has_doubtful_point and not self.has_decimal_point:
            return None
        return self.candidates[0].inferred


def refuse_pipes(files: Iterable[File]) -> None:
    for file in files:
        if file.is_pipe or (file.size is None and "://" not in file.location):
            raise RunError(
                f'{file.path} is a pipe, and types="infer" reads its input twice. Save it to a '
                'file first, or name the types, as in types={"amount": float}.'
            )


class Inference:
    """Finds the columns' types from the values of all the files that are added to it."""

    def __init__(self, options: CSVOptions) -> None:
        self._options = options
        self._columns: dict[str, _Evidence] = {}
        self._are_marks_named = options.decimal != "." or options.thousands is not None

    def add_file(self, batches: Iterable[RawBatch], delimiter: Callable[[], str | None]) -> None:
        """Takes batches that decode to text. A bad record has no say, as it will be no element."""
        delimiter = cache(delimiter)
        for batch in batches:
            assert batch.decode
            rows = list(batch.decode(iter(batch.items), lambda problem, raw: None))
            for name in dict.fromkeys(chain.from_iterable(rows)):
                if name not in self._columns:
                    self._columns[name] = _Evidence(self._candidates(name))
                column = self._columns[name]
                if column.candidates:
                    self._add(column, {row.get(name) for row in rows}, delimiter)

    def _add(self, column: _Evidence, cells: set[Any], delimiter: Callable[[], str | None]) -> None:
        texts = set(map(str.strip, cells - {None})) - {""}
        column.has_values |= bool(texts)
        column.candidates = [each for each in column.candidates if all(map(each.fits, texts))]
        if not column.candidates or column.candidates[0].inferred.kind is not float:
            return
        if self._has_two_spellings(column, texts):
            del column.candidates[0]
            return
        if self._are_marks_named or column.has_decimal_point:
            return
        pointed = [text for text in texts if "." in text]
        if not all(map(DOUBTFUL_POINT.fullmatch, pointed)):
            column.has_decimal_point = True
        elif pointed and delimiter() != ",":
            column.has_doubtful_point = True

    def _has_two_spellings(self, column: _Evidence, texts: set[str]) -> bool:
        """Whether it has both 1.1 and 1.10: versions or codes, which a float would make one."""
        lengths = column.lengths
        mark = self._options.decimal
        room = _MOST_SPELLINGS // len(self._columns) - len(lengths)
        new: dict[str, int] = {}
        for text in texts:
            if mark in text and "e" not in text and "E" not in text:
                short = text.rstrip("0")
                first_length = lengths.get(short) or new.setdefault(short, len(text))
                if first_length != len(text):
                    return True
        if room > 0:  # sorted, as a set's order differs between processes
            lengths.update(sorted(new.items())[:room])
        return False

    def columns(self) -> tuple[Inferred, ...]:
        """The columns that are not text."""
        conclusions = (column.conclusion() for column in self._columns.values())
        return tuple(filter(None, conclusions))

    def _candidates(self, name: str) -> list[_Candidate]:
        form = self._options.date_format_of(name)
        candidates = [
            self._number(Inferred(name, int), _is_integer),
            self._number(Inferred(name, float), _is_float),
            _Candidate(Inferred(name, bool), lambda text: text.lower() in ("true", "false")),
            *(self._converted(Inferred(name, kind), iso.fullmatch) for kind, iso in _ISO_FORMS),
        ]
        if not form:
            return candidates
        kind = datetime if _HAS_TIME.search(form) else date
        formatted = self._converted(Inferred(name, kind, form), bool)
        # A format for all columns must not make dates of numbers that happen to fit it.
        if isinstance(self._options.date_format, str):
            return [*candidates, formatted]
        return [formatted, *candidates]

    def _number(self, column: Inferred, fits: Callable[[str], bool]) -> _Candidate:
        if not self._are_marks_named:
            return _Candidate(column, fits)
        thousands = self._options.thousands or ""
        if thousands == " ":
            thousands += "\xa0\u202f"  # the no-break spaces
        marks = str.maketrans(self._options.decimal, ".", thousands)
        return self._converted(column, lambda text: fits(text.translate(marks)))

    def _converted(self, column: Inferred, has_form: Callable[[str], object]) -> _Candidate:
        """A candidate whose values must also pass the very function that will convert them."""
        options = TypeOptions(
            types={column.name: column.kind},
            decimal=self._options.decimal,
            thousands=self._options.thousands,
            date_format=column.date_format,
        )
        return _Candidate(column, partial(_converts, has_form, converter(column.name, options)))


def _converts(has_form: Callable[[str], object], convert: Any, text: str) -> bool:
    if not has_form(text):
        return False
    try:
        convert(text)
    except CellError:
        return False
    return True


def _is_integer(text: str) -> bool:
    return bool(_INTEGER.fullmatch(text)) and int(text) in _INT64


def _is_float(text: str) -> bool:
    found = _NUMBER.fullmatch(text)
    if not found:
        return False
    whole, fraction_or_exponent = found.group(1, 2)
    if not fraction_or_exponent:  # a longer whole number is an id, even if a float equals it
        return len(whole) <= _FLOAT_DIGITS
    if len(text) <= _FLOAT_DIGITS and "e" not in text.lower():
        return True
    return Decimal(repr(float(text))) == Decimal(text)


def with_inferred(
    options: CSVOptions, columns: Sequence[Inferred], header: Sequence[str]
) -> CSVOptions:
    """The options for one file, which may lack some of the columns."""
    own = [column for column in columns if column.name in (options.columns or header)]
    types = {column.name: column.kind for column in own}
    formats = {column.name: column.date_format for column in own if column.date_format}
    return replace(options, types=types, date_format=formats)
