"""Noticing that a field holds numbers or dates as text, whose order as text is not theirs."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self

from datafun.engine.context import StepContext
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.values.field_paths import NOT_THERE, is_path
from datafun.values.keys import Fields, identity, key_names
from datafun.values.nan import is_nan

_UNITS = "$€£¥%"
_NUMBER = re.compile(
    r"\s*[-+]?[$€£¥]?(?=\.?\d)(?P<whole>\d[\d,]*)?(?P<fraction>\.\d*)?"
    r"(?P<exponent>[eE][-+]?\d{1,3})?(?: ?[$€£¥%])?\s*",
    re.ASCII,
)
_UNIT = re.compile(f"[{_UNITS}]")
#: A postcode or a phone number. It shows that the digits in its field are no amounts.
_CODE = re.compile(r"0\d+|\+\d{7,}", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_CLOCK = r"(?:,? (?P<clock>\d\d?:\d\d(?::\d\d)?) ?(?P<half>[AP]M)?)?"


def _date_shape(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern + _CLOCK, re.ASCII | re.IGNORECASE)


_YEAR_FIRST = _date_shape(r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)")
#: Its day and month may be the other way round.
_YEAR_LAST = _date_shape(
    r"(?P<day>\d\d?)(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<year>\d{4}|(?<=/)\d\d)"
)
_DATE_SHAPES = (
    _YEAR_FIRST,
    _YEAR_LAST,
    _date_shape(rf"(?P<day>\d\d?)[- ]{_MONTH}[- ](?P<year>\d{{4}}|\d\d)"),
    _date_shape(rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})"),
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
#: They stand for a missing value, so they do not show that a field holds words.
_PLACEHOLDERS = frozenset({"", "-", "?", "n/a", "na", "nan", "none", "null", "unknown"})
#: So many values are taken in at a time, and about so many distinct ones are held.
_STEP = 1000
_FEW_WORDS = 3


def _number(text: str) -> Decimal | None:
    if not _NUMBER.fullmatch(text):
        return None
    return Decimal(_UNIT.sub("", text).replace(",", ""))


def _number_with_decimal_comma(text: str) -> Decimal | None:
    return _number(text.replace(",", ".")) if "," in text else _number(text)


def _as_date(text: str) -> re.Match[str] | None:
    for shape in _DATE_SHAPES:
        if found := shape.fullmatch(text):
            return found
    return None


def _date(text: str, is_month_first: bool) -> tuple[int, ...] | None:
    found = _as_date(text)
    if not found:
        return None
    day = int(found["day"])
    written = found["month"].lower()
    month = int(written) if written.isdigit() else _MONTHS.index(written) + 1
    if is_month_first and found.re is _YEAR_LAST:
        day, month = month, day
    if month > 12:
        return None
    hour, *rest = map(int, (found["clock"] or "0").split(":"))
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].upper() == "PM" else 0)
    return int(found["year"]), month, day, hour, *rest


def _family(text: str) -> Hashable | None:
    """Name the texts among which the least and the greatest stand for all. A word has none."""
    if found := _NUMBER.fullmatch(text):
        start = text[: found.start("whole")] if found["whole"] else "-" in text
        return start, len(found["whole"] or ""), "," in text, found["exponent"]
    if found := _as_date(text):
        return found["year"], found["month"], len(text)
    return None


def _have_one_layout(texts: Collection[str]) -> bool:
    """Whether all are digits, or dates from the year down, of one layout. That is quickly seen."""
    first = next(iter(texts), "")
    is_digits = first.isascii() and first.isdigit()
    if not is_digits and (not _YEAR_FIRST.fullmatch(first) or first[-1] in "Mm"):
        return False
    layouts = "\n".join([*texts, ""]).encode(errors="replace").translate(_DIGITS_TO_ZERO)
    return layouts == layouts[: len(first) + 1] * len(texts)


class TextOrder:
    """The distinct texts of one field: enough of them to tell if text order would be wrong."""

    def __init__(self) -> None:
        #: The texts that are numbers or dates.
        self._values: set[str] = set()
        self._has_many_values = False
        self._words: set[str] = set()

    def add(self, texts: Collection[str]) -> None:
        if not _have_one_layout(texts):
            for text in set(texts) - self._values - self._words:
                if _family(text):
                    self._values.add(text)
                elif text.strip().lower() not in _PLACEHOLDERS and len(self._words) <= _STEP:
                    self._words.add(text)
        elif self._has_many_values:
            self._values.update((min(texts), max(texts)))
        else:
            self._values.update(texts)
        if len(self._values) > 2 * _STEP:
            self._keep_extremes()

    def merge(self, other: Self) -> None:
        self._has_many_values |= other._has_many_values
        self.add(other._values | other._words)

    def _keep_extremes(self) -> None:
        self._has_many_values = True
        values = self._values
        if _have_one_layout(values):
            self._values = {min(values), max(values)}
            return
        families: dict[Hashable, list[str]] = {}
        for text in values:
            families.setdefault(_family(text), []).append(text)
        self._values = {*map(min, families.values()), *map(max, families.values())}
        self._values.update(_misplaced(values) or ())

    @property
    def _value_count(self) -> int:
        return _STEP if self._has_many_values else min(len(self._values), _STEP)

    @property
    def holds_words(self) -> bool:
        """Whether more texts need not be looked at."""
        return len(self._words) > max(self._value_count, _FEW_WORDS)

    def misplaced(self) -> tuple[str, str] | None:
        """Find two texts whose values are in the other order, unless the field is one of words."""
        if len(self._words) >= self._value_count:
            return None
        return _misplaced(self._values)


def _misplaced(texts: Iterable[str]) -> tuple[str, str] | None:
    """Try each way to read the numbers, and the dates, that fits them all."""
    in_order = sorted(texts)
    numbers = list(filter(_NUMBER.fullmatch, in_order))
    if any(map(_CODE.fullmatch, numbers)):
        numbers = []
    dates = list(filter(_as_date, in_order))
    readings: list[tuple[list[str], Callable[[str], Any]]] = [
        (numbers, _number),
        (numbers, _number_with_decimal_comma),
        (dates, partial(_date, is_month_first=False)),
        (dates, partial(_date, is_month_first=True)),
    ]
    for alike, read in readings:
        values = list(map(read, alike))
        if None in values:
            continue
        for at, (earlier, later) in enumerate(pairwise(values)):
            if earlier > later:
                return alike[at], alike[at + 1]
    return None


class _FieldWatch:
    """Looks at one field of a step's inputs, until it is plain that it holds no such text."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.order = TextOrder()
        self._is_in_doubt = True
        self._latest: list[Any] = []

    def passing(self, elements: Block) -> Block:
        return chain(self._noting(elements), elements) if self._is_in_doubt else elements

    def _noting(self, elements: Block) -> Iterator[Any]:
        slowly = identity if self.name is None else Fields(self.name)
        quickly = slowly.get if isinstance(slowly, Fields) else slowly
        latest = self._latest
        for element in elements:
            try:
                try:
                    latest.append(quickly(element))
                except NOT_THERE:
                    latest.append(slowly(element))
            except Exception:  # the step reads the field too, and says what is wrong
                latest.append(None)
            yield element
            if len(latest) >= _STEP:
                self.take_in()
                if not self._is_in_doubt:
                    return

    def take_in(self) -> None:
        latest = self._latest
        kinds = set(map(type, latest)) - {type(None)}
        if any(issubclass(kind, str) for kind in kinds):
            self.order.add([value for value in latest if isinstance(value, str)])
            self._is_in_doubt = not self.order.holds_words
        elif kinds and not all(value is None or is_nan(value) for value in latest):
            self._is_in_doubt = False
        latest.clear()


class OrderCheck:
    """Refuses to order by named fields whose text would come in another order than its values.

    A key function is taken at its word. With no key, the elements themselves are looked at.
    """

    def __init__(self, keys: Iterable[object]) -> None:
        names: list[str | None] = []
        for key in keys:
            names += [None] if key is identity else key_names(key) or []
        self._watches = list(map(_FieldWatch, dict.fromkeys(names)))

    def __bool__(self) -> bool:
        return bool(self._watches)

    def passing(self, elements: Block) -> Block:
        for watch in self._watches:
            elements = watch.passing(elements)
        return elements

    def merge(self, other: Self) -> None:
        """Take in what a worker has seen."""
        for own, others in zip(self._watches, other._watches, strict=True):
            own.order.merge(others.order)

    def take_in(self) -> None:
        for watch in self._watches:
            watch.take_in()

    def finish(self, context: StepContext) -> None:
        self.take_in()
        for watch in self._watches:
            if pair := watch.order.misplaced():
                raise DataError(_refusal(context.label, watch.name, *pair))


def _refusal(step: str, name: str | None, earlier: str, later: str) -> str:
    is_date = _as_date(earlier)
    held = "dates" if is_date else "numbers"
    problem = f"{held} as text, so {earlier!r} would come before {later!r}"
    if name is None:
        return (
            f"Step {step!r} orders {problem}. Give a key function that converts them, such as "
            "float, or str for the order of text."
        )
    types = f"types={{{name!r}: float}}"
    if is_date:
        kind = "datetime" if is_date["clock"] else "date"
        types = f"types={{{name!r}: {kind}}} and date_format="
    value = _subscripts(name)
    remedy = f"Convert it with {types} when loading, or with cast."
    if unit := _UNIT.search(earlier + later):
        remedy = f"Give a function, such as lambda row: float({value}.replace({unit[0]!r}, ''))."
    as_text = f"lambda row: {value}"
    if is_path(name):
        as_text += f" (or row[{name!r}], if the dot is part of the field's name)"
    return (
        f"Step {step!r} orders by {name!r}, which holds {problem}. {remedy} For the order of "
        f"text, give a function: {as_text}."
    )


def _subscripts(path: str) -> str:
    first, *rest = path.split(".")
    inner = [step if step.removeprefix("-").isdigit() else repr(step) for step in rest]
    return "row" + "".join(f"[{step}]" for step in [repr(first), *inner])
