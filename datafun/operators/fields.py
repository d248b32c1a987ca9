"""Steps that reshape dict records. Each makes new dicts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from datafun.engine.context import KnownFields
from datafun.engine.field_use import fields_used
from datafun.engine.fluent import Fluent, T
from datafun.engine.narrowed import Recall
from datafun.engine.traits import CALLS_SERIALLY, PER_ELEMENT
from datafun.engine.wanted import Everything, Needs, union
from datafun.errors import DataError
from datafun.operators.map import Map
from datafun.util import arguments
from datafun.util.about_record import ListOfFields
from datafun.util.coroutines import refuse
from datafun.util.keys import missing_field
from datafun.util.reprs import listing, shorten

if TYPE_CHECKING:
    from datafun.dataset import Dataset

Record = dict[str, Any]
_KEEPS_VALUES = replace(PER_ELEMENT, keeps_values=True)
_RESHAPES = replace(_KEEPS_VALUES, passes_records=True, reshapes=True)


class _Reshaping(Map):
    """`f` is a partial, whose first argument says which fields."""

    traits = PER_ELEMENT

    @property
    def argument(self) -> Any:
        return self.f.args[0]  # type: ignore[attr-defined]

    @property
    def detail(self) -> str:
        return ", ".join(map(str, self.argument))

    def settings(self) -> dict[str, Any]:
        return {"fields": self.detail}


class Select(_Reshaping):
    kind = "Select"
    traits = _KEEPS_VALUES

    def needs(self, wanted: Needs) -> Needs:
        return frozenset(self.argument)

    def fields_after(self, before: KnownFields) -> KnownFields:
        return {name: before.get(name) for name in self.argument}

    def on_table(self, batch: Any) -> Any:
        return batch.select(self.argument) if _has(batch, self.argument) else None


class Drop(_Reshaping):
    kind = "Drop"
    traits = _RESHAPES

    def needs(self, wanted: Needs) -> Needs:
        return union(wanted, frozenset(self.argument))  # it raises if one is missing

    def recaller(self, before: Recall) -> Recall:
        return partial(_recalled, before, {}, self.argument)

    def fields_after(self, before: KnownFields) -> KnownFields:
        return {name: kind for name, kind in before.items() if name not in self.argument}

    def on_table(self, batch: Any) -> Any:
        kept = [name for name in batch.schema.names if name not in self.argument]
        return batch.select(kept) if _has(batch, self.argument) else None


class Rename(_Reshaping):
    kind = "Rename"
    traits = _RESHAPES

    def settings(self) -> dict[str, Any]:
        return {"mapping": self.argument}

    def needs(self, wanted: Needs) -> Needs:
        names = [*self.argument, *self.argument.values()]  # a new name may be taken already
        if not all(type(name) is str for name in names):
            return Everything("renames a key that is not text")
        return union(wanted, frozenset(names))

    def recaller(self, before: Recall) -> Recall:
        return partial(_recalled, before, self.argument, ())

    def fields_after(self, before: KnownFields) -> KnownFields:
        return {self.argument.get(name, name): kind for name, kind in before.items()}

    def on_table(self, batch: Any) -> Any:
        names = [self.argument.get(name, name) for name in batch.schema.names]
        if not _has(batch, self.argument) or len(set(names)) < len(names):
            return None
        return batch.rename_columns(names)


class Assign(_Reshaping):
    kind = "Assign"
    traits = replace(CALLS_SERIALLY, passes_records=True)

    def needs(self, wanted: Needs) -> Needs:
        needed = wanted
        for name, f in reversed(self.argument.items()):
            needed = union(
                fields_used(f), needed if isinstance(needed, Everything) else needed - {name}
            )
        return needed

    def fields_after(self, before: KnownFields) -> KnownFields:
        return before | dict.fromkeys(self.argument)


def _has(batch: Any, fields: Iterable[str]) -> bool:
    return set(batch.schema.names).issuperset(fields)


def _recalled(before: Recall, renamed: dict[str, str], dropped: tuple[str, ...]) -> Record | None:
    """It lacks the fields that `assign` has added, so a missing one is no error here."""
    record = before()
    if type(record) is not dict:
        return record
    return {renamed.get(name, name): value for name, value in record.items() if name not in dropped}


def _select(fields: tuple[str, ...], record: Any) -> Record:
    try:
        return {name: record[name] for name in fields}
    except (KeyError, TypeError, IndexError):
        raise missing_field(record, fields) from None


def _drop(fields: tuple[str, ...], record: Any) -> Record:
    try:
        kept = {**record}
        for name in fields:
            del kept[name]
    except (KeyError, TypeError):
        raise missing_field(record, fields) from None
    return kept


def _rename(mapping: dict[Any, Any], record: Any) -> Record:
    if not isinstance(record, dict | Mapping) or not mapping.keys() <= record.keys():
        raise missing_field(record, mapping)
    renamed: dict[Any, Any] = {mapping.get(name, name): value for name, value in record.items()}
    if len(renamed) < len(record):
        taken = (name for name in mapping.values() if name in record and name not in mapping)
        raise DataError(f"The record has a field {listing(taken)} already. Drop that first.")
    return renamed


def _assign(functions: dict[str, Callable[[Any], Any]], record: Any) -> Record:
    try:
        made = {**record}
    except TypeError:
        raise missing_field(record, ()) from None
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


class FieldMethods(Fluent[T]):
    def select(self, *fields: str, name: str = "select") -> "Dataset[Record]":
        """Keep these fields, in this order.

        >>> dfn.load([{"a": 1, "b": 2}]).select("b").collect()
        [{'b': 2}]
        """
        return self._then(Select(f=partial(_select, _field_names(fields)), name=name))

    def drop(self, *fields: str, name: str = "drop") -> "Dataset[Record]":
        """Leave out these fields.

        >>> dfn.load([{"a": 1, "b": 2}]).drop("b").collect()
        [{'a': 1}]
        """
        return self._then(Drop(f=partial(_drop, _field_names(fields)), name=name))

    def rename(self, mapping: Mapping[str, str], name: str = "rename") -> "Dataset[Record]":
        """Give fields new names, in their old places.

        >>> dfn.load([{"a": 1, "b": 2}]).rename({"a": "c"}).collect()
        [{'c': 1, 'b': 2}]
        """
        if not isinstance(mapping, Mapping):
            raise TypeError(f'mapping must be like {{"old": "new"}}, not {shorten(mapping)}')
        if mapping:
            arguments.names("The new names", mapping.values())
        return self._then(Rename(f=partial(_rename, dict(mapping)), name=name))

    def assign(self, /, **functions: Callable[[Any], Any]) -> "Dataset[Record]":
        """Set each field to what its function makes of the record. Later ones see earlier ones.

        >>> dfn.load([{"a": 1}]).assign(b=lambda row: row["a"] + 1).collect()
        [{'a': 1, 'b': 2}]
        """
        for field, f in functions.items():
            arguments.function(field, f)
        return self._then(Assign(f=partial(_assign, functions), name="assign"))
