"""Fields that each record gets from its file's path: `include_path=`, and `name=value` folders.

They take their places among `columns=`, so the nested fields that it names are picked here too.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from datafun.engine.context import KnownFields
from datafun.engine.raw_batches import BlockDecoder, Decode, RawBatch, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError
from datafun.values.field_paths import (
    ABSENT,
    is_past_a_list,
    is_path,
    missing_field,
    outer_names,
    value_of,
)


@dataclass(frozen=True)
class PathFields:
    path: str
    #: The field for the path, if that is wanted. No record may have such a field.
    path_name: str | None
    #: A record's own field of such a name wins.
    of_folders: dict[str, Any]
    #: The field for an element that is no dict. With `None`, such an element stays as it is.
    lone_name: str | None
    #: All the fields and their order, where the reader has not seen to that.
    columns: Sequence[str] | None
    #: The reader may give `None` for a field that a record lacks.
    is_none_absent: bool

    def add_to(self, batch: RawBatch) -> None:
        batch.decode = partial(self._decode, batch.decode)
        if batch.block_decoder:
            batch.block_decoder = _WithPathFields(batch.block_decoder, self)

    def _decode(self, decode: Decode | None, items: Iterator[Any], reject: Reject) -> Block:
        for element in decode(items, reject) if decode else items:
            if isinstance(element, dict):
                record = element
            elif self.lone_name:
                record = {self.lone_name: element}
            else:
                yield element
                continue
            if self.path_name and self.path_name in record:
                raise DataError(
                    f"{self.path}: a record has its own field {self.path_name!r}. Name another "
                    'for the file, such as include_path="file".'
                )
            yield self.completed(record)

    def completed_names(self, known: KnownFields) -> KnownFields:
        names = self.completed(dict.fromkeys([*known, *filter(is_path, self.columns or ())]))
        return {name: known.get(name) for name in names}

    def completed(self, record: dict[str, Any]) -> dict[str, Any]:
        for name, value in self.of_folders.items():
            if name not in record or (self.is_none_absent and record[name] is None):
                record[name] = value
        if self.columns:
            record = {
                name: record[name] if name in record else self._nested(record, name)
                for name in self.columns
                if name in record or not outer_names([name]).isdisjoint(record)
            }
        if self.path_name:
            record[self.path_name] = self.path
        return record

    def with_folder_fields(self, rows: list[Any]) -> list[Any] | None:
        """A faster `completed`, where only folders add fields. `None` if a row is no dict."""
        try:
            for name, value in self.of_folders.items():
                for row in rows:
                    if row.get(name) is None and (self.is_none_absent or name not in row):
                        row[name] = value
        except AttributeError:
            return None
        return rows

    def _nested(self, record: dict[str, Any], name: str) -> Any:
        """Lists differ in length, but a struct that lacks a member never has it."""
        if (value := value_of(record, name)) is not ABSENT:
            return value
        if is_past_a_list(record, name):
            return None
        raise DataError(f"{self.path}: columns= names {name!r}. {missing_field(record, [name])}")


class _WithPathFields(BlockDecoder):
    def __init__(self, inner: BlockDecoder, added: PathFields) -> None:
        self._inner = inner
        self._added = added
        self.break_even = inner.break_even
        self.declares_types = inner.declares_types

    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        added = self._added
        path_name = added.path_name
        if path_name and fields is not None and path_name not in fields:
            fields = (*fields, path_name)  # a record that has its own is refused
        if fields is not None:  # an unread field of the record's own must not seem absent
            wanted = {name: value for name, value in added.of_folders.items() if name in fields}
            added = replace(added, of_folders=wanted)
        if fields is not None and added.columns and not added.is_none_absent:
            fields = tuple(outer_names(fields))
        decoded = self._inner.rows(items, fields)
        if decoded is None:
            return None
        if not (added.of_folders or added.columns or path_name):
            return decoded
        rows = list(decoded)
        if not (added.columns or path_name):
            return added.with_folder_fields(rows)
        if not all(type(row) is dict and path_name not in row for row in rows):
            return None
        try:
            return list(map(added.completed, rows))
        except DataError:  # raised again in its turn
            return None

    def whole(self, items: Sequence[Any], index: int) -> Any:
        element = self._inner.whole(items, index)
        return self._added.completed(element) if isinstance(element, dict) else element

    def table(self, items: Sequence[Any]) -> Any:
        added = self._added
        batch = self._inner.table(items)
        if batch is None or added.path_name in batch.schema.names:
            return None
        if added.is_none_absent and added.of_folders:
            return None
        for name, value in added.of_folders.items():
            if batch is not None and name not in batch.schema.names:
                batch = _with_constant(batch, name, value)
        if batch is not None and added.columns:
            has_all = set(added.columns) <= set(batch.schema.names)
            batch = batch.select(list(added.columns)) if has_all else None
        if batch is not None and added.path_name:
            batch = _with_constant(batch, added.path_name, added.path)
        return batch


def _with_constant(batch: Any, name: str, value: Any) -> Any:
    """The batch with one more column. `None` if Arrow cannot hold the value exactly."""
    import pyarrow

    from datafun.formats.arrow.columns import exact_column

    column = exact_column([value])
    if column is None or pyarrow.types.is_decimal(column.type):  # its precision is no file's own
        return None
    return batch.append_column(name, pyarrow.repeat(column[0], batch.num_rows))
