"""Rows to staged files."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from datafun.connectors.files.file_names import REWRITTEN, Target
from datafun.connectors.sink import Receipt, SinkWriter, StagedPart
from datafun.engine.tables import Table
from datafun.formats.content import seekable
from datafun.values.arrow_rows import dicts_of


def unseen_among(names: tuple[str, ...], rows: list[Any]) -> tuple[str, ...]:
    return tuple(name for name in names if not any(name in row for row in rows))


class FileWriter(SinkWriter):
    """Writes elements to a target's staged files, beginning with number `part`."""

    def __init__(self, target: Target, part: int = 0) -> None:
        self.target, self.part = target, part
        self.writer = target.format.writer(target.options, self._emit)
        self.rows = self.rows_in_file = self._bytes_encoded = 0
        self.file: BinaryIO | None = None
        self.finished: list[StagedPart] = []
        self.unseen_columns: tuple[str, ...] = getattr(target.options, "columns", None) or ()
        self._compressor: Any = None
        #: Where the files are to go, and how many went elsewhere before.
        self._output, self._parts_before = target, 0
        self._suffix = ""

    @property
    def room(self) -> int | None:
        most = self.target.rows_per_file
        return None if most is None else most - self.rows_in_file

    def _emit(self, data: bytes) -> None:
        if self.file is None:
            self.file = self.target.storage.create(self.target.staged(self.part) + self._suffix)
        if self._compressor is None and self.target.codec:
            self._compressor = self.target.codec.new_compressor()
        self._bytes_encoded += len(data)
        self.file.write(self._compressor.compress(data) if self._compressor else data)

    def write(self, rows: list[Any]) -> int:
        before = self._bytes_encoded
        self.writer.write(rows)
        self.unseen_columns = unseen_among(self.unseen_columns, rows)
        size = self.writer.taken_bytes or self._bytes_encoded - before
        self._count(len(rows))
        return size

    def write_arrow(self, table: Table) -> None:
        if not self.writer.write_arrow(table):
            self.write(list(dicts_of(table.batch)))
            return
        self.unseen_columns = unseen_among(self.unseen_columns, [table.batch.schema.names])
        self._count(len(table))

    def _count(self, rows: int) -> None:
        self.rows += rows
        self.rows_in_file += rows
        self.writer.written += rows
        if self.room == 0:
            self._end_file()

    def begin_partition(self, path: str, folder_types: dict[str, str]) -> None:
        if self.rows_in_file:
            self._end_file()
        self._output, self._parts_before = replace(self.target, path=path), self.part
        self.writer.begin_partition(folder_types)
        self.writer.written = 0

    def rewrite(self, part: StagedPart, output: Target, number: int) -> None:
        """Stage it again with the writer's fields, to be that number of that output."""
        target = self.target
        self.part, self._suffix = part.number, REWRITTEN
        self._output, self._parts_before = output, part.number - number
        [file] = target.storage.find(target.staged(part.number))
        with seekable(file, [target.codec] if target.codec else []) as opened:
            opened.seek(0)
            self.writer.rewrite(opened, part.fields, part.changes)
        self._end_file()

    def sync(self, mark: str | None = None) -> None:
        """End the compressed member, so that the file is valid as far as it goes."""
        if self.file:
            if self._compressor:
                self.file.write(self._compressor.flush())
                self._compressor = None
            if mark:
                self.target.storage.mark(self.file, mark)
            self.target.storage.sync(self.file)

    def _end_file(self) -> None:
        writer, output = self.writer, self._output
        writer.end_file()
        if self.file is None:
            self._emit(b"")
        self.sync(output.mark(self.part - self._parts_before) if output.has_parts else None)
        if self.file:
            self.file.close()
        fields = writer.fields
        if self.finished and fields == self.finished[-1].fields:
            fields = self.finished[-1].fields  # so that they are held and pickled once
        path = None if output is self.target else output.path
        self.finished.append(StagedPart(self.part, fields, tuple(writer.changes), path))
        self.file, self.part, self.rows_in_file, writer.changes = None, self.part + 1, 0, []

    def finish(self) -> Receipt:
        """No rows at all still make one file."""
        if self.rows_in_file or not self.finished:
            self._end_file()
        return Receipt(self.rows, tuple(self.finished), self.unseen_columns)

    def close(self) -> None:
        self.writer.abandon()
        if self.file:
            with suppress(Exception):
                self.file.close()
