"""`include_path=`: each record gets a field that names its file."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from datafun.engine.narrowed import BlockDecoder
from datafun.engine.partitions import Decode, RawBatch, Reject
from datafun.engine.steps import Block
from datafun.errors import DataError


def add_path(batch: RawBatch, name: str, path: str, lone_field: str) -> None:
    batch.decode = partial(_with_path, name, path, lone_field, batch.decode)
    if batch.block_decoder:
        batch.block_decoder = _WithPath(batch.block_decoder, name, path)


def _with_path(
    name: str, path: str, lone: str, decode: Decode | None, items: Iterator[Any], reject: Reject
) -> Block:
    for element in decode(items, reject) if decode else items:
        record = element if isinstance(element, dict) else {lone: element}
        if name in record:
            raise DataError(
                f"{path}: a record has its own field {name!r}. Name another for the file, "
                'such as include_path="file".'
            )
        record[name] = path
        yield record


class _WithPath(BlockDecoder):
    def __init__(self, inner: BlockDecoder, name: str, path: str) -> None:
        self._inner, self._name, self._path = inner, name, path
        self.break_even = inner.break_even
        self.declares_types = inner.declares_types

    def rows(self, items: Sequence[Any], fields: tuple[str, ...] | None) -> list[Any] | None:
        name = self._name
        if fields is not None and name not in fields:
            fields = (*fields, name)  # a record that has its own is refused
        decoded = self._inner.rows(items, fields)
        if decoded is None:
            return None
        rows = list(decoded)
        for row in rows:
            if type(row) is not dict or name in row:
                return None
            row[name] = self._path
        return rows

    def whole(self, items: Sequence[Any], index: int) -> Any:
        return self._inner.whole(items, index) | {self._name: self._path}

    def table(self, items: Sequence[Any]) -> Any:
        batch = self._inner.table(items)
        if batch is None or self._name in batch.schema.names:
            return None
        import pyarrow

        try:
            return batch.append_column(self._name, pyarrow.repeat(self._path, batch.num_rows))
        except UnicodeError:  # a name that is not UTF-8
            return None
