"""What `group_by` works out for each group.

A group's state is a list: its key, then the slots of each measure.
"""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from math import nan
from numbers import Number
from textwrap import indent
from typing import Any, Self

from datafun.errors import DataError
from datafun.operators.spill.external_sort import Spill
from datafun.operators.spilling import USE_TYPES
from datafun.values import arguments, arrays as tensors
from datafun.values.arrays import is_tensor
from datafun.values.codegen import define
from datafun.values.keys import (
    PLAIN_KEYS,
    Fields,
    by_instant,
    key_function,
    key_names,
    reading,
    settled,
    without_tensors,
)
from datafun.values.nan import is_nan
from datafun.values.pickling import PickledUncached
from datafun.values.reprs import shorten
from datafun.values.snapshots import IMMUTABLE, snapshot

_PERCENTILE = re.compile(r"p([0-9]{1,2}(\.[0-9]+)?|100)")
_STEP = 1000


def share_of(measure: object) -> Fraction | None:
    """Give the share of the values that lies below a percentile, or `None` for another measure."""
    found = _PERCENTILE.fullmatch("p50" if measure == "median" else str(measure))
    return Fraction(found[1]) / 100 if found else None


def add_value(values: Any, value: Any) -> None:
    """Append a value that is not a plain int or float. NaN is left out, as in pandas."""
    if is_nan(value):
        return
    if isinstance(value, str | bytes):
        raise DataError(f"Cannot measure the text {shorten(value)}. {USE_TYPES}")
    if not isinstance(value, Number) and not hasattr(value, "__sub__"):
        raise DataError(f"Cannot measure {shorten(value)}, as it is no number or time.")
    is_numpy_number = type(value).__module__ == "numpy" and value.dtype.kind in "biuf"
    values.append(value.item() if is_numpy_number or is_tensor(value) else by_instant(value))


class ManyNumbers:
    """The values of a group whose list would be too large, sorted on disk."""

    def __init__(self, spill: Spill, values: list[Any], share: float) -> None:
        self._sorter = spill.sorter(share)
        self._held = values
        self._count = 0
        self._flush()

    def append(self, value: Any) -> None:
        self._held.append(value)
        if len(self._held) >= _STEP:
            self._flush()

    def __iadd__(self, values: list[Any]) -> Self:
        self._held += values
        self._flush()
        return self

    def _flush(self) -> None:
        self._sorter.extend(zip(self._held))
        self._count += len(self._held)
        self._held.clear()

    def __len__(self) -> int:
        return self._count + len(self._held)

    def __iter__(self) -> Iterator[Any]:
        """Give the values in ascending order. They can be read only once."""
        self._flush()
        return (value for (value,) in self._sorter.sorted())


def percentile(values: list[Any] | ManyNumbers, share: Fraction) -> Any:
    if not values:
        return None
    below, rest = divmod(share.numerator * (len(values) - 1), share.denominator)
    ordered: Iterable[Any] = sorted(values) if isinstance(values, list) else values
    low, *above = islice(ordered, below, below + 2)
    if rest and above[0] != low:
        return low + (above[0] - low) * rest / share.denominator
    is_exact_as_float = isinstance(low, int) and abs(low) <= 2**53
    return float(low) if is_exact_as_float else low  # so that a column of results has one type


def deviation(values: list[Any] | ManyNumbers) -> Any:
    """Compute a sample's standard deviation exactly, so the values' order makes no difference."""
    from statistics import stdev

    if len(values) < 2:
        return None
    try:
        return stdev(values)
    except (AttributeError, ValueError):  # what an infinity leads to, by Python's version
        return nan
    except TypeError as error:
        raise DataError(f"std needs numbers of one kind ({error}). Convert them first.") from None


GroupState = list[Any]
GroupTable = dict[Any, GroupState]


@dataclass(frozen=True)
class _MeasureText:
    """The source text of one measure.

    It speaks of a value {v}, the group's slots {a} and {b}, and another state's slots {c} and {d}.
    """

    empty: tuple[str, ...]
    add: str
    combine: str
    result: str = "{a}"
    #: Whether `add` itself leaves out `None`.
    takes_none: bool = False


#: A value to hold. The user's code may change a dict or a list later, and give it again.
_KEPT = "({v} if type({v}) in immutable else snapshot({v}))"


def _extreme(sign: str, opposite: str, slowly: str) -> _MeasureText:
    """Write the code of `min` or `max`. Where no comparison holds, `slowly` looks for a NaN."""
    add = f"""t = {{a}}
try:
    if type(t) is datetime: {{a}} = {slowly}(t, {{v}})
    elif t is None or {{v}} {sign} t: {{a}} = {_KEPT}
    elif not {{v}} {opposite} t: {{a}} = {slowly}(t, {{v}})
except Exception: {{a}} = {slowly}(t, {{v}})"""
    return _MeasureText(("None",), add, _unless_none("{c}", add.replace("{v}", "{c}")))


def _unless_none(value: str, code: str) -> str:
    return f"if {value} is not None:\n{indent(code, '    ')}"


def _least(held: Any, value: Any) -> Any:
    if is_nan(value):
        return held
    return value if is_nan(held) or by_instant(value) < by_instant(held) else held


def _greatest(held: Any, value: Any) -> Any:
    if is_nan(value):
        return held
    return value if is_nan(held) or by_instant(value) > by_instant(held) else held


def _adding(then: str = "") -> str:
    """Write the code of a sum. It begins as `False`, to which numbers add with no test for that."""
    return f"""if type({{v}}) is likelier: {{a}} = {{a}} + {{v}}{then}
elif type({{v}}) is rarer: {{a}} = {{a}} + {{v}}{then}
elif {{v}} is not None:
    t = {{a}}
    if type({{v}}) is Decimal and type(t) in exact: {{a}} = add_decimals(t, {{v}}){then}
    elif t is not False and type({{v}}) in wide: {{a}} = t + {{v}}{then}
    else: {{a}} = added(t, {{v}}){then}"""


#: Besides `int` and `float`, the common types that are added as they are.
_WIDE = frozenset({bool, timedelta})
_EXACT = frozenset({int, Decimal})
#: The user's context would round a sum to 28 digits, and a worker may have another.
_LONG_DECIMALS = Context(prec=1000, Emin=MIN_EMIN, Emax=MAX_EMAX)
_COMBINE_SUMS = """if {a} is False: {a} = {c}
elif {c} is False: pass
elif Decimal in (type({a}), type({c})): {a} = add_decimals({a}, {c})
else: {a} = {a} + {c}"""
_SUM = _MeasureText(
    ("False",),
    _adding(),
    _COMBINE_SUMS,
    "None if {a} is False else {a}",
    takes_none=True,
)
_KINDS = {
    "count": _MeasureText(("0",), "{a} = {a} + 1", "{a} += {c}"),
    "sum": _SUM,
    "mean": _MeasureText(
        ("False", "0"),
        _adding("; {b} = {b} + 1"),
        _COMBINE_SUMS + "\n{b} += {d}",
        "{a} / {b} if {b} else None",
        takes_none=True,
    ),
    "min": _extreme("<", ">=", "least"),
    "max": _extreme(">", "<=", "greatest"),
    "first": _MeasureText(("None",), "if {a} is None: {a} = " + _KEPT, "if {a} is None: {a} = {c}"),
    "last": _MeasureText(("None",), "{a} = " + _KEPT, "if {c} is not None: {a} = {c}"),
    "list": _MeasureText(("[]",), "{a}.append(" + _KEPT + ")", "{a} += {c}"),
    "nunique": _MeasureText(
        ("set()",),
        "{a}.add({v} if type({v}) in plain else settled({v}))",
        "{a}.update({c})",
        "len({a})",
    ),
}
_ADD_NUMBER = """if type({v}) is int or (type({v}) is float and {v} == {v}): {a}.append({v})
else: add_value({a}, {v})"""
#: These two kinds call a function {f} on a group's values.
_OF_NUMBERS = _MeasureText(("[]",), _ADD_NUMBER, "{a} += {c}", "{f}({a})")
_OF_VALUES = replace(_KINDS["list"], result="{f}({a})")

Measure = str | Callable[[list[Any]], Any]


def _text_of(measure: Measure) -> tuple[_MeasureText, Callable[[Any], Any] | None]:
    if callable(measure):
        return _OF_VALUES, measure
    if measure == "std":
        return _OF_NUMBERS, deviation
    if (share := share_of(measure)) is not None:
        return _OF_NUMBERS, partial(percentile, share=share)
    return _KINDS[measure], None


def checked_measure(name: str, measure: Any) -> Measure:
    if callable(measure):
        return arguments.plain_function(name, measure)  # type: ignore[no-any-return]
    if share_of(measure) is not None:
        return str(measure)
    return arguments.one_of(name, measure, [*_KINDS, "median", "std", "p95"])


def _added(total: Any, value: Any) -> Any:
    if isinstance(value, (str, bytes)):
        raise DataError(f"Cannot sum the text {shorten(value)}. {USE_TYPES}")
    if type(value).__module__ == "numpy":
        if type(total).__module__ != "numpy":
            value = _widened(value)
    elif tensors.is_tensor(value):
        value = tensors.widened(value)
    if total is False and type(value) is not bool:  # the sum is still empty
        return snapshot(value)
    return total + value


def _widened(value: Any) -> Any:
    """NumPy adds in the wider of two types, so a sum must not begin in a narrow one."""
    kind = value.dtype.kind
    size = value.dtype.itemsize
    if kind in "biu" and size < 8:
        return value.astype("int64")
    # A sum of float32 vectors is meant to stay one.
    if kind == "f" and size < (4 if value.ndim else 8):
        return value.astype("float64")
    return value


def _admit(table: GroupTable, key: Any, new: Callable[[Any], GroupState]) -> GroupState:
    stand_in = settled(key)
    if stand_in not in table:
        table[stand_in] = new(key if stand_in is key else snapshot(without_tensors(key)))
    return table[stand_in]


@dataclass(frozen=True)
class Measures(PickledUncached, ABC):
    """What is worked out for each group. Its loops are generated, to match one written by hand."""

    key: Callable[[Any], Any]

    @abstractmethod
    def _source(self) -> "_CodeText": ...

    @abstractmethod
    def settings(self) -> Any: ...

    @abstractmethod
    def readers(self) -> list[Callable[..., Any]]:
        """List the functions that take a record."""

    @abstractmethod
    def functions(self) -> list[Callable[..., Any]]:
        """List all the user's functions, apart from the key."""

    @property
    def given_key(self) -> Callable[[Any], Any]:
        """The key that the user gave to `group_by`."""
        return self.key

    def ordered_by(self) -> list[object]:
        """List what reads the values whose least or greatest is wanted."""
        return []

    @cached_property
    def code(self) -> "_Code":
        return _Code(self.key, self._source())


@dataclass
class _CodeText:
    bound: dict[str, Any]
    getters: list[Callable[[Any], Any] | None]
    empty: list[str]
    add: list[str]
    combine: list[str]
    result: str


class _Code:
    def __init__(self, key: Callable[[Any], Any], source: _CodeText) -> None:
        bound = {
            "type": type,  # as a local, it is found faster
            "likelier": int,
            "rarer": float,
            "plain": PLAIN_KEYS,
            "immutable": IMMUTABLE,
            "snapshot": snapshot,
            "settled": settled,
            "wide": _WIDE,
            "added": _added,
            "datetime": datetime,
            "add_value": add_value,
        }
        bound |= {"least": _least, "greatest": _greatest, **source.bound}

        def lines_for(target: str, getter: Callable[[Any], Any] | None) -> list[str]:
            if getter is None:
                return [f"{target} = x"]
            lines, named = reading(getter, target, "x", f"{target}_f")
            bound.update(named)
            return lines

        reads = [line for i, each in enumerate(source.getters) for line in lines_for(f"v{i}", each)]
        values = f"({''.join(f'v{i}, ' for i in range(len(source.getters)))})"
        read_values = [f"v{i}" for i, getter in enumerate(source.getters) if getter]
        copies = [f"{v} = {_KEPT.format(v=v)}" for v in read_values]
        read_key = lines_for("key", key)
        empty = f"[key, {', '.join(source.empty)}]"
        self.new = define("key", [f"return {empty}"], bound)
        #: Gives an element's key and its values.
        self.project = define("x", [*read_key, *reads, *copies, f"return key, {values}"], bound)
        self.add = define("s, values", [f"{values} = values", *source.add], bound)
        self.combine = define("s, o", [*source.combine, "return s"], bound)
        self.result = define("s", [f"return {source.result}"], bound)

        def fold_with(find: list[str]) -> Callable[..., Any]:
            loop = [
                "x, get = nothing, table.get",
                "for x in rows:",
                "    try:",
                *(f"        {line}" for line in (*find, *reads, *source.add)),
                "    except Exception as error:",
                "        fail(error, x)",
                "        raise",
                "return x",
            ]
            names = {**bound, "admit": _admit, "new": self.new}
            return define("rows, table, fail, nothing", loop, names)

        find = [
            "try: s = get(key)",
            "except TypeError: s = None",
            "if s is None:",
            f"    if type(key) in plain: s = table[key] = {empty}",
            "    else: s = admit(table, key, new)",
        ]
        #: Adds rows to a table, and gives the last row, or `nothing`.
        self.fold = fold_with([*read_key, *find])
        if isinstance(key, Fields) and not key.has_paths and len(key.names) == 1:
            bound["key_field"] = key.names[0]
            find_known = _subscript_or("x[key_field]", [*read_key, *find])
        else:
            find_known = [*read_key, *_subscript_or("key", find)]
        self._fold_known = fold_with(find_known)

    def fold_for_known_keys(self, table: GroupTable) -> Callable[..., Any]:
        """Give a `fold` that is faster for keys that the table has, and slower for a new key."""
        key, group = next(iter(table.items()))
        if key is not None and type(key) not in PLAIN_KEYS:  # it may stand in for the rows' key
            return self.fold
        if float in map(type, group):
            return partial(self._fold_known, likelier=float, rarer=int)
        return self._fold_known


def _subscript_or(key: str, otherwise: list[str]) -> list[str]:
    lookup = [f"try: s = table[{key}]", "except Exception: s = None", "if s is None:"]
    return [*lookup, *(f"    {line}" for line in otherwise)]


def no_key(record: Any) -> None:
    """The whole dataset is one group."""


def _key_fields(key: Callable[[Any], Any]) -> list[str]:
    if key is no_key:
        return []
    return key_names(key) or ["key"]


@dataclass(frozen=True)
class Named(Measures):
    """The results of `agg`: for each name, what to read and the kind of measure."""

    results: Mapping[str, tuple[Callable[[Any], Any] | None, Measure]]
    keeps_digits: bool = field(default=True, compare=False)

    @classmethod
    def checked(cls, key: Callable[[Any], Any], given: Mapping[str, Any]) -> Self:
        results: dict[str, Any] = {}
        for name, spec in given.items():
            if name in _key_fields(key):
                raise ValueError(f"{name!r} is the name of the key. Give the result another.")
            if spec == "count":
                results[name] = None, "count"
            elif isinstance(spec, tuple | list) and len(spec) == 2 and spec[0] is not None:
                kind = checked_measure(f"The measure of {name}", spec[1])
                results[name] = key_function(f"The field of {name}", spec[0]), kind
            else:
                raise TypeError(
                    f'{name} must be "count" or like ("amount", "sum"), not {shorten(spec)}. Each '
                    "keyword of agg names a result, so it takes no options."
                )
        return cls(key, results)

    def settings(self) -> Any:
        return [
            (name, key_names(getter), "a function" if callable(measure) else measure)
            for name, (getter, measure) in self.results.items()
        ]

    def readers(self) -> list[Callable[..., Any]]:
        return [self.key, *(getter for getter, _ in self.results.values() if getter)]

    def ordered_by(self) -> list[object]:
        return [getter for getter, measure in self.results.values() if measure in ("min", "max")]

    @cached_property
    def growing_slots(self) -> list[int]:
        """The slots that hold a set or a list of numbers, which can move to disk."""
        slots = []
        at = 1
        for _, measure in self.results.values():
            kind, _ = _text_of(measure)
            if kind is _OF_NUMBERS or kind is _KINDS["nunique"]:
                slots.append(at)
            at += len(kind.empty)
        return slots

    def functions(self) -> list[Callable[..., Any]]:
        return [part for result in self.results.values() for part in result if callable(part)]

    def _source(self) -> _CodeText:
        source = _CodeText({}, [], [], [], [], "")
        add_decimals = _LONG_DECIMALS.add if self.keeps_digits else operator.add
        source.bound |= {"Decimal": Decimal, "exact": _EXACT, "add_decimals": add_decimals}
        names = _key_fields(self.key)
        if len(names) == 1:
            shown = [(names[0], "s[0]")]
        else:
            shown = [(name, f"s[0][{i}]") for i, name in enumerate(names)]
        for name, (getter, measure) in self.results.items():
            slot = len(source.empty) + 1
            v = f"v{len(source.getters)}"
            kind, source.bound[f"m{slot}"] = _text_of(measure)
            slots = {
                "a": f"s[{slot}]",
                "b": f"s[{slot + 1}]",
                "c": f"o[{slot}]",
                "d": f"o[{slot + 1}]",
            }
            add = kind.add.format(v=v, **slots)
            if getter:
                source.getters.append(getter)
                if not kind.takes_none:
                    add = _unless_none(v, add)
            source.empty += kind.empty
            source.add += add.splitlines()
            source.combine += kind.combine.format(**slots).splitlines()
            shown.append((name, kind.result.format(f=f"m{slot}", **slots)))
        source.bound |= {f"n{i}": name for i, (name, _) in enumerate(shown)}
        source.result = "{" + ", ".join(f"n{i}: {text}" for i, (_, text) in enumerate(shown)) + "}"
        return source


@dataclass(frozen=True)
class Folded(Measures):
    """The user's own fold."""

    init: Callable[[], Any]
    agg: Callable[[Any, Any], Any]
    reduce: Callable[[Any], Any]
    combine: Callable[[Any, Any], Any] | None

    def settings(self) -> Any:
        return None

    def readers(self) -> list[Callable[..., Any]]:
        return [self.key, self.agg]

    def functions(self) -> list[Callable[..., Any]]:
        return list(filter(None, [self.init, self.agg, self.reduce, self.combine]))

    def _source(self) -> _CodeText:
        bound = {name: getattr(self, name) for name in ("init", "agg", "reduce", "combine")}
        add = "s[1] = agg(v0, s[1])"
        combine = "s[1] = combine(s[1], o[1])"
        return _CodeText(bound, [None], ["init()"], [add], [combine], "s[0], reduce(s[1])")
