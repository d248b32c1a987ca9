"""Parquet has no group without a column, so an empty dict is stored with one that is all null."""

from collections.abc import Callable, Collection
from typing import Any

FILLER = "_datafun_empty"


def filled(table: Any) -> Any:
    """The table with the filler in each struct that has no fields."""
    import pyarrow

    for number, field in enumerate(table.schema):
        if not pyarrow.types.is_nested(field.type):
            continue
        kind = _with_members(field.type, lambda members: members or [(FILLER, pyarrow.null())])
        if kind != field.type:
            # Older releases of Arrow cannot cast to a struct with more fields.
            column = pyarrow.array(table.column(number).to_pylist(), kind)
            table = table.set_column(number, field.with_type(kind), column)
    return table


def emptied(rows: Any, names: Collection[str]) -> Any:
    """The record batch without the fillers in these columns."""
    for number, field in enumerate(rows.schema):
        if field.name in names:
            kind = emptied_type(field.type)
            rows = rows.set_column(number, field.with_type(kind), rows.column(number).cast(kind))
    return rows


def emptied_type(kind: Any) -> Any:
    """The filler also goes from beside other fields, where a program has merged two schemas."""
    return _with_members(kind, lambda members: [each for each in members if each.name != FILLER])


def _with_members(kind: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """The type with that change to the fields of each struct in it."""
    import pyarrow
    from pyarrow import types

    def changed(field: Any) -> Any:
        return field.with_type(_with_members(field.type, change))

    if types.is_struct(kind):
        return pyarrow.struct(change(list(map(changed, kind))))
    if types.is_map(kind):
        return pyarrow.map_(kind.key_field, changed(kind.item_field), kind.keys_sorted)
    if types.is_list(kind):
        return pyarrow.list_(changed(kind.value_field))
    if types.is_large_list(kind):
        return pyarrow.large_list(changed(kind.value_field))
    if types.is_fixed_size_list(kind):
        return pyarrow.list_(changed(kind.value_field), kind.list_size)
    return kind
