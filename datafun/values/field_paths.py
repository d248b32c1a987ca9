"""Reading a field by its name, which may be a path such as "actor.login" or "items.0.sku".

A field with that very name wins, and `None` on the way gives `None`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from datafun.errors import MissingFieldError
from datafun.values.exceptions import ListOfFields
from datafun.values.records import Record, as_record, is_record
from datafun.values.reprs import listing, shorten

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "ABSENT"})()
NOT_THERE = (KeyError, TypeError, IndexError)
_INDEX = re.compile(r"-?[0-9]+")


class Found(NamedTuple):
    #: The keys and indexes that lead to it, or to a `None` on the way.
    steps: tuple[Any, ...]
    value: Any
    is_reached: bool = True
    #: It is the value of one of a map's pairs.
    is_in_pair: bool = False


def is_path(name: object) -> bool:
    return isinstance(name, str) and "." in name


@lru_cache(maxsize=4096)
def _splits(name: str) -> list[tuple[str, str]]:
    return [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]


def outer_names(names: Iterable[str]) -> frozenset[str]:
    """The record's own fields that these may be, or lie in."""
    given = frozenset(names)
    return given.union(first for name in given if is_path(name) for first, _ in _splits(name))


def outermost(fields: Iterable[str], names: Iterable[str]) -> list[str]:
    """Which of these fields to read for the names. A name that is in none stays as it is."""
    own = set(fields)

    def holders(name: str) -> list[str]:
        if name in own:
            return [name]
        return sorted(own & outer_names([name])) or [name]

    return list(dict.fromkeys(holder for name in names for holder in holders(name)))


def _member(value: Any, name: Any) -> Found | None:
    try:
        return Found((name,), value[name])
    except NOT_THERE:
        pass
    if isinstance(value, dict):
        return None
    if (record := as_record(value)) and name in record:
        return Found((name,), record[name])
    return None


def _item(value: Any, name: str) -> Found | None:
    if type(value) is list and not _INDEX.fullmatch(name):  # Arrow gives a map as its pairs
        for at, pair in enumerate(value):
            if type(pair) is tuple and len(pair) == 2 and pair[0] == name:
                return Found((at, 1), pair[1], is_in_pair=True)
    if isinstance(value, str | bytes) or not _INDEX.fullmatch(name):
        return None
    found = _member(value, int(name))
    if found and name.startswith("-"):
        return Found((len(value) + int(name),), found.value)
    return found


def _below(value: Any, name: str, is_top: bool) -> Found | None:
    if value is None and not is_top:
        return Found((), None, is_reached=False)
    for first, rest in _splits(name):
        outer = _member(value, first)
        if not outer and not is_top:
            outer = _item(value, first)
        if outer and (inner := _below(outer.value, rest, is_top=False)):
            return inner._replace(steps=outer.steps + inner.steps)
    if is_top:
        return None
    return _member(value, name) or _item(value, name)


def find(record: Any, name: Any) -> Found | None:
    found = _member(record, name)
    if found or not is_path(name):
        return found
    return _below(record, name, is_top=True)


def value_of(record: Any, name: str) -> Any:
    """Give a field's value, or `ABSENT` if the record has no such field."""
    if type(record) is dict:
        if name in record:
            return record[name]
        try:  # the usual way, down through dicts, without the search
            value: Any = record
            for step in name.split("."):
                value = value[step]
        except NOT_THERE:
            pass
        else:
            return value
    found = find(record, name)
    return found.value if found else ABSENT


def picked(names: Iterable[str], record: Any) -> Record:
    """Make a record of these fields, with `None` for those that the given one lacks."""
    return {name: None if (value := value_of(record, name)) is ABSENT else value for name in names}


def with_paths(names: Iterable[str], record: Any) -> Any:
    """Copy a record, with a field of its own for each of these paths that it has."""
    if not isinstance(record, dict):
        return record
    values = {name: value_of(record, name) for name in names}
    return record | {name: value for name, value in values.items() if value is not ABSENT}


def changed(value: Any, steps: tuple[Any, ...], change: Callable[[Any, Any], object]) -> Any:
    """A copy of what lies along the steps. `change` takes the last container, and the last step."""
    copy: Any = as_record(value) if isinstance(steps[0], str) else None
    if copy is None:
        copy = dict(value) if hasattr(value, "keys") else list(value)
    if len(steps) == 1:
        change(copy, steps[0])
    else:
        copy[steps[0]] = changed(copy[steps[0]], steps[1:], change)
    return tuple(copy) if type(value) is tuple else copy


def replaced(record: Any, steps: tuple[Any, ...], value: Any) -> Record:
    made: Record = changed(record, steps, lambda copy, step: copy.__setitem__(step, value))
    return made


def without(record: Any, fields: Iterable[Found]) -> Record:
    kept = fields_of(record)
    reached = set()
    for found in fields:
        if found.is_reached:
            reached.add(found.steps[:-1] if found.is_in_pair else found.steps)
    for steps in sorted(reached, key=_removal_order, reverse=True):
        kept = changed(kept, steps, lambda copy, step: copy.pop(step))
    return kept


def _removal_order(steps: tuple[Any, ...]) -> tuple[int, int]:
    """Order removals so that none moves another: the deepest first, and a list's last items."""
    return len(steps), steps[-1] if type(steps[-1]) is int else 0


def find_all(record: Any, names: Iterable[Any], missing_ok: bool | None) -> dict[Any, Found]:
    """Find each of the fields. `missing_ok` is `None` for a step that has no such option."""
    found = {name: find(record, name) for name in names}
    if all(found.values()):
        return found  # type: ignore[return-value]
    if not (missing_ok and is_record(record)):
        remedy = "" if missing_ok is None else " For an optional field, give missing_ok=True."
        raise missing_field(record, found, remedy)
    return {name: each for name, each in found.items() if each}


def fields_of(record: Any) -> Record:
    """A new dict of a record's fields."""
    try:
        return {**record}
    except TypeError:
        if (fields := as_record(record)) is None:
            raise missing_field(record, ()) from None
        return fields


def missing_field(record: object, wanted: Iterable[Any], remedy: str = "") -> Exception:
    fields = record if isinstance(record, Mapping) else as_record(record)
    if fields is None:
        return TypeError(f"Fields are read from dict records, but this is {shorten(record)}")
    missing = [name for name in wanted if not find(fields, name)]
    where = _where_it_ends(fields, missing[0]) if missing and is_path(missing[0]) else ""
    lacks = f"The record has no field {listing(missing)}{where}. Its fields are: "
    return MissingFieldError(ListOfFields(lacks, fields, f".{remedy}"))


def _last_found(record: Any, path: str) -> tuple[str, str, Any] | None:
    """For a path that a record lacks: the part that it has, the rest, and that part's value."""
    for first, rest in reversed(_splits(path)):
        if found := find(record, first):
            return first, rest, found.value
    return None


def is_past_a_list(record: Any, path: str) -> bool:
    _, rest, value = _last_found(record, path) or ("", "", None)
    if not isinstance(value, list):
        return False
    is_map = all(type(pair) is tuple for pair in value)
    return is_map or bool(_INDEX.fullmatch(rest.partition(".")[0]))


def _where_it_ends(record: Any, path: str) -> str:
    if not (last := _last_found(record, path)):
        return ""
    first, _, value = last
    inner = as_record(value)
    if inner is None:
        return f": {first!r} is {shorten(value)}"
    return f": {first!r} has {listing(inner)}"
