"""`select`, `drop`, `rename` and `assign`. Each makes new dicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import CoroutineType, SimpleNamespace
from typing import Any, Self

from datafun.engine.context import KnownFields
from datafun.engine.demand import Everything, Needs, Recall, union
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent
from datafun.engine.roles import RemovingFields
from datafun.engine.steps import Attributes
from datafun.engine.traits import CALLS_SERIALLY, PER_ELEMENT
from datafun.errors import DataError
from datafun.operators.map import Map
from datafun.values import arguments
from datafun.values.attributes import plain_attributes
from datafun.values.coroutines import refuse
from datafun.values.exceptions import ListOfFields
from datafun.values.field_paths import (
    NOT_THERE,
    fields_of,
    find_all,
    is_path,
    outer_names,
    picked,
    without,
)
from datafun.values.records import Record
from datafun.values.reprs import listing, shorten
from datafun.values.snapshots import IMMUTABLE, snapshot

_KEEPS_VALUES = replace(PER_ELEMENT, keeps_values=True)
_RESHAPES = replace(_KEEPS_VALUES, passes_records=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reshaping(Map):
    """A step on some fields. Its `f` is a partial, whose first argument names them."""

    missing_ok: bool = False

    @property
    def argument(self) -> Any:
        return self.f.args[0]  # type: ignore[attr-defined]

    @property
    def detail(self) -> str:
        return ", ".join(map(str, self.argument))

    def settings(self) -> dict[str, Any]:
        settings = self._own_settings()
        if self.missing_ok:
            settings["missing_ok"] = True
        return settings

    def _own_settings(self) -> dict[str, Any]:
        return {"fields": self.detail}


def untyped(fields: KnownFields, changed: Iterable[str]) -> KnownFields:
    """Forget the types of the changed fields, and of those that they are nested in."""
    outer = outer_names(changed)
    return {name: None if name in outer else kind for name, kind in fields.items()}


class Select(Reshaping):
    kind = "Select"
    traits = _KEEPS_VALUES

    @classmethod
    def of(cls, fields: tuple[Any, ...], missing_ok: bool, name: str) -> Self:
        names = _field_names(fields)
        missing_ok = arguments.flag("missing_ok", missing_ok)
        if missing_ok or any(map(is_path, names)):
            f = partial(_select_any, names, missing_ok)
        else:
            f = partial(_select, names)
        return cls(f=f, missing_ok=missing_ok, name=name)

    def needs(self, wanted: Needs) -> Needs:
        return outer_names(self.argument)

    def fields_after(self, before: KnownFields) -> KnownFields:
        return {name: before.get(name) for name in self.argument}

    def on_table(self, batch: Any) -> Any:
        return batch.select(self.argument) if _has(batch, self.argument) else None


class Drop(Reshaping, RemovingFields):
    kind = "Drop"
    traits = _RESHAPES

    @classmethod
    def of(cls, fields: tuple[Any, ...], missing_ok: bool, name: str) -> Self:
        f = partial(_drop, _field_names(fields), arguments.flag("missing_ok", missing_ok))
        return cls(f=f, missing_ok=missing_ok, name=name)

    def needs(self, wanted: Needs) -> Needs:
        return union(wanted, outer_names(self.argument))  # it raises if one is missing

    def recaller(self, before: Recall) -> Recall:
        return partial(recalled, before, {}, self.argument)

    def fields_after(self, before: KnownFields) -> KnownFields:
        kept = {name: kind for name, kind in before.items() if name not in self.argument}
        return untyped(kept, self.argument)

    def on_table(self, batch: Any) -> Any:
        kept = [name for name in batch.schema.names if name not in self.argument]
        return batch.select(kept) if _has(batch, self.argument) else None


class Rename(Reshaping, RemovingFields):
    kind = "Rename"
    traits = _RESHAPES

    @classmethod
    def of(cls, mapping: Mapping[str, str], missing_ok: bool, name: str) -> Self:
        if not isinstance(mapping, Mapping):
            raise TypeError(f'mapping must be like {{"old": "new"}}, not {shorten(mapping)}')
        if mapping:
            arguments.names("The new names", mapping.values())
        f = partial(_rename, dict(mapping), arguments.flag("missing_ok", missing_ok))
        return cls(f=f, missing_ok=missing_ok, name=name)

    def _own_settings(self) -> dict[str, Any]:
        return {"mapping": self.argument}

    def needs(self, wanted: Needs) -> Needs:
        names = [*self.argument, *self.argument.values()]  # a new name may be taken already
        if not all(type(name) is str for name in names):
            return Everything("renames a key that is not text")
        return union(wanted, outer_names(names))

    def recaller(self, before: Recall) -> Recall:
        return partial(recalled, before, self.argument, ())

    def fields_after(self, before: KnownFields) -> KnownFields:
        nested = [name for name in self.argument if is_path(name) and name not in before]
        before = untyped(before, nested)
        if not self.missing_ok:
            before |= dict.fromkeys(nested)
        return {self.argument.get(name, name): kind for name, kind in before.items()}

    def on_table(self, batch: Any) -> Any:
        names = [self.argument.get(name, name) for name in batch.schema.names]
        if not _has(batch, self.argument) or len(set(names)) < len(names):
            return None
        return batch.rename_columns(names)


#: Options of `map`. `name`, `rate` and `ordered` are left out, as they are ordinary fields.
_CONSTANT_OPTIONS = frozenset({"retries", "timeout", "workers", "using", "executor"})
_CALLABLE_OPTIONS = frozenset({"on_error", "retry_on"})


def meant_as_option(given: Mapping[str, Any]) -> str | None:
    """Find a keyword of `assign` that reads as an option for a function beside it."""
    functions = {name for name, value in given.items() if callable(value)}
    if functions <= _CALLABLE_OPTIONS:
        return None
    options = _CALLABLE_OPTIONS | (_CONSTANT_OPTIONS - functions)
    return next((name for name in given if name in options), None)


class Assign(Reshaping):
    kind = "Assign"
    traits = replace(CALLS_SERIALLY, passes_records=True)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if option := meant_as_option(given):
            raise TypeError(
                f"assign takes no options, so {option}= would become a field. For the option, use "
                f"map(f, {option}=...). For a field of that name, give it an assign of its own."
            )
        functions = {}
        for field, value in given.items():
            if isinstance(value, Fluent | Iterator):
                raise TypeError(
                    f"{field} must be a function or a constant, not {shorten(value)}. To pair "
                    "records with other values, use zip or enumerate."
                )
            functions[field] = value if callable(value) else _Constant(value)
        return cls(f=partial(_assign, functions), name="assign")

    def needs(self, wanted: Needs) -> Needs:
        needed = wanted
        for name, f in reversed(self.argument.items()):
            if not isinstance(needed, Everything):
                needed = needed - {name}
            needed = union(fields_used(f), needed)
        return needed

    def attributes(self) -> Attributes | None:
        """With `resume="anyway"` a constant may change, as it is often the time of the run."""
        constants = {name: f.value for name, f in self.argument.items() if type(f) is _Constant}
        return Attributes(plain_attributes(SimpleNamespace(**constants))) if constants else None

    def fields_after(self, before: KnownFields) -> KnownFields:
        return before | dict.fromkeys(self.argument)


def _has(batch: Any, fields: Iterable[str]) -> bool:
    return set(batch.schema.names).issuperset(fields)


def recalled(before: Recall, renamed: dict[str, str], dropped: tuple[str, ...]) -> Record | None:
    """Rename and drop fields of a recalled record, which may lack those that `assign` added."""
    record = before()
    if type(record) is not dict:
        return record
    return {renamed.get(name, name): value for name, value in record.items() if name not in dropped}


def _select(fields: tuple[str, ...], record: Any) -> Record:
    try:
        return {name: record[name] for name in fields}
    except NOT_THERE:
        pass
    return _select_any(fields, False, record)


def _select_any(fields: tuple[str, ...], missing_ok: bool, record: Any) -> Record:
    selected = picked(fields, record)
    may_be_missing = any(value is None for value in selected.values())
    if may_be_missing and not (missing_ok and type(record) is dict):
        find_all(record, fields, missing_ok)
    return selected


def _drop(fields: tuple[str, ...], missing_ok: bool, record: Any) -> Record:
    try:
        kept = {**record}
        for name in fields:
            del kept[name]
    except (KeyError, TypeError):
        pass
    else:
        return kept
    return without(record, find_all(record, fields, missing_ok).values())


def _rename(mapping: dict[Any, Any], missing_ok: bool, record: Any) -> Record:
    if type(record) is not dict or not mapping.keys() <= record.keys():
        record = _with_nested_lifted(fields_of(record), mapping, missing_ok)
    renamed: dict[Any, Any] = {mapping.get(name, name): value for name, value in record.items()}
    if len(renamed) < len(record):
        taken = (name for name in mapping.values() if name in record and name not in mapping)
        raise DataError(f"The record has a field {listing(taken)} already. Drop that first.")
    return renamed


def _with_nested_lifted(record: Record, names: Iterable[Any], missing_ok: bool) -> Record:
    """Move each nested value among `names` to the record's end, as a field named by its path."""
    found = find_all(record, names, missing_ok)
    nested = {name: each for name, each in found.items() if name not in record}
    return without(record, nested.values()) | {name: each.value for name, each in nested.items()}


@dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self, record: Record) -> Any:
        """Each record gets a list or a dict of its own."""
        return self.value if type(self.value) in IMMUTABLE else snapshot(self.value)


def _assign(functions: dict[str, Callable[[Any], Any]], record: Any) -> Record:
    try:
        made = {**record}
    except TypeError:
        made = fields_of(record)
    for name, f in functions.items():
        try:
            made[name] = value = f(made)
            if type(value) is CoroutineType:
                refuse(value)
        except KeyError as error:
            error.add_note(ListOfFields("datafun: the record's fields are: ", made))
            raise
    return made


def _field_names(given: tuple[Any, ...]) -> tuple[str, ...]:
    return arguments.names("fields", given[0] if len(given) == 1 else given)
