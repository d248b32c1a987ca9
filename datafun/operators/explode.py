"""One record to several: `explode`, for the items of a list, and `unpivot`, for some fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from datafun.engine.context import KnownFields, StepContext
from datafun.engine.demand import Needs, Recall, overlaid, union
from datafun.engine.roles import RemovingFields
from datafun.engine.traits import PER_ELEMENT
from datafun.errors import DataError
from datafun.formats.frames import elements_of
from datafun.operators.fields import recalled, untyped
from datafun.operators.map import FlatMap
from datafun.values import arguments
from datafun.values.field_paths import fields_of, find_all, outer_names, replaced, without
from datafun.values.nan import is_nan
from datafun.values.records import Record
from datafun.values.reprs import listing, shorten


@dataclass(frozen=True, eq=False, kw_only=True)
class _Expanding(FlatMap):
    """A step that makes several records of one, each with the other fields of its input."""

    fields: tuple[str, ...]

    @property
    def detail(self) -> str:
        return ", ".join(self.fields)

    def save(self, state: Any, context: StepContext) -> Any:
        """Save narrowed records whole, as a resumed run could not recall them."""
        saved = super().save(state, context)
        recall = context.recall
        if isinstance(self, RemovingFields):
            recall = self.recaller(recall)
        if saved and (whole := recall()) is not None:
            return {"rest": [overlaid(whole, record) for record in saved["rest"]]}
        return saved


@dataclass(frozen=True, eq=False, kw_only=True)
class Explode(_Expanding):
    kind = "Explode"
    traits = replace(PER_ELEMENT, passes_records=True)
    keep_empty: bool

    @classmethod
    def of(cls, field: str, keep_empty: bool, name: str) -> Self:
        if not isinstance(field, str):
            raise TypeError(f"field must be one name, not {shorten(field)}. Explode each in turn.")
        keep_empty = arguments.flag("keep_empty", keep_empty, "Explode each field in turn.")
        f = partial(_explode, field, keep_empty)
        return cls(f=f, fields=(field,), keep_empty=keep_empty, name=name)

    def settings(self) -> dict[str, Any]:
        return {"field": self.detail, "keep_empty": self.keep_empty}

    def needs(self, wanted: Needs) -> Needs:
        return union(wanted, outer_names(self.fields))

    def fields_after(self, before: KnownFields) -> KnownFields:
        return untyped(before, self.fields)


def _explode(field: str, keep_empty: bool, record: Any) -> list[Record]:
    if type(record) is dict and type(items := record.get(field)) is list and items:
        return [{**record, field: item} for item in items]
    [found] = find_all(record, [field], None).values()
    if items := _items_of(field, found.value):
        return [replaced(record, found.steps, item) for item in items]
    return [replaced(record, found.steps, None)] if keep_empty else []


def _items_of(field: str, value: Any) -> list[Any]:
    if value is None or is_nan(value):
        return []
    if isinstance(value, list | tuple):
        return list(value)
    if getattr(value, "ndim", 0) > 0:
        return list(elements_of(value))
    raise DataError(
        f"Field {field!r} holds {shorten(value)}, which is no list. Make it one with assign."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Unpivot(_Expanding, RemovingFields):
    kind = "Unpivot"
    traits = replace(PER_ELEMENT, passes_records=True)
    #: The two new fields, which hold an old field's name and its value.
    made: tuple[str, str]

    @classmethod
    def of(cls, fields: Sequence[str], name_to: str, value_to: str, name: str) -> Self:
        names = arguments.names("fields", fields)
        arguments.names("name_to and value_to", [name_to, value_to])
        f = partial(_unpivot, names, name_to, value_to)
        return cls(f=f, fields=names, made=(name_to, value_to), name=name)

    def settings(self) -> dict[str, Any]:
        return {"fields": list(self.fields), "name_to": self.made[0], "value_to": self.made[1]}

    def needs(self, wanted: Needs) -> Needs:
        return union(wanted, outer_names(self.fields), frozenset(self.made))  # they may be taken

    def recaller(self, before: Recall) -> Recall:
        return partial(recalled, before, {}, self.fields)

    def fields_after(self, before: KnownFields) -> KnownFields:
        kept = {name: kind for name, kind in before.items() if name not in self.fields}
        return untyped(kept, self.fields) | dict.fromkeys(self.made)


def _unpivot(fields: tuple[str, ...], name_to: str, value_to: str, record: Any) -> list[Record]:
    kept = fields_of(record)
    if all(map(kept.__contains__, fields)):
        values = list(map(kept.pop, fields))
    else:
        found = find_all(record, fields, None).values()
        kept, values = without(record, found), [each.value for each in found]
    if name_to in kept or value_to in kept:
        taken = listing(name for name in (name_to, value_to) if name in kept)
        raise DataError(f"The record has a field {taken} already. Give name_to= or value_to=.")
    pairs = zip(fields, values, strict=True)
    return [{**kept, name_to: name, value_to: value} for name, value in pairs]
