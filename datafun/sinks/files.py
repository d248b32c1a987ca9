"""Files as a sink: written under hidden names, and renamed once all are whole."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self

from datafun.engine.context import StepContext
from datafun.engine.tables import Table
from datafun.errors import warn
from datafun.formats.base import absent_columns
from datafun.sinks.base import Receipt, Sink, SinkWriter, Written
from datafun.sinks.file_names import Target
from datafun.sinks.leftovers import new_token, remove_leftovers, showing_alive
from datafun.sinks.stale_parts import find_stale_parts, write_manifest
from datafun.storage.file_lock import exclusively
from datafun.util.arrow_rows import dicts_of


class FileWriter(SinkWriter):
    """Writes elements to a target's staged files, beginning with number `part`."""

    def __init__(self, target: Target, part: int = 0) -> None:
        self.target, self.part = target, part
        self.writer = target.format.writer(target.options, self._emit)
        self.rows = self.rows_in_file = self._bytes_encoded = 0
        self.file: BinaryIO | None = None
        self.unseen_columns: tuple[str, ...] = getattr(target.options, "columns", None) or ()
        self._first = part
        self._compressor: Any = None

    @property
    def room(self) -> int | None:
        most = self.target.rows_per_file
        return None if most is None else most - self.rows_in_file

    def _emit(self, data: bytes) -> None:
        if self.file is None:
            self.file = self.target.storage.create(self.target.staged(self.part))
        if self._compressor is None and self.target.codec:
            self._compressor = self.target.codec.new_compressor()
        self._bytes_encoded += len(data)
        self.file.write(self._compressor.compress(data) if self._compressor else data)

    def write(self, rows: list[Any]) -> int:
        before = self._bytes_encoded
        self.writer.write(rows)
        self.unseen_columns = tuple(
            name for name in self.unseen_columns if not any(name in row for row in rows)
        )
        size = self.writer.taken_bytes or self._bytes_encoded - before
        self._count(len(rows))
        return size

    def write_arrow(self, table: Table) -> None:
        if not self.writer.write_arrow(table):
            self.write(list(dicts_of(table.batch)))
            return
        names = table.batch.schema.names
        self.unseen_columns = tuple(name for name in self.unseen_columns if name not in names)
        self._count(len(table))

    def _count(self, rows: int) -> None:
        self.rows += rows
        self.rows_in_file += rows
        self.writer.written = self.rows
        if self.room == 0:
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
        self.writer.end_file()
        if self.file is None:
            self._emit(b"")
        self.sync(self.target.mark(self.part) if self.target.has_parts else None)
        if self.file:
            self.file.close()
        self.file, self.part, self.rows_in_file = None, self.part + 1, 0

    def finish(self) -> Receipt:
        """No rows at all still make one file."""
        if self.rows_in_file or self.part == self._first:
            self._end_file()
        return Receipt(self.rows, range(self._first, self.part), self.unseen_columns)

    def close(self) -> None:
        self.writer.abandon()
        if self.file:
            with suppress(Exception):
                self.file.close()


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSink(Sink):
    kind = "Files"
    target: Target

    @classmethod
    def plain(cls, target: Target) -> Self:
        return cls(target=replace(target, token=new_token(target)), name="write")

    @property
    def writes_partitions(self) -> bool:
        return self.target.has_parts and not self.target.rows_per_file

    @property
    def takes_tables(self) -> bool:
        return self.target.format.writer.takes_tables

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Plain writes may overlap, but do not cut across a resumable one."""
        target = self.target
        with self._exclusively() if os.path.exists(target.lock_path) else nullcontext():
            hidden_names = self._clear_up()
            if target.checkpoint_path.removeprefix(target.folder) in hidden_names:
                target.storage.write_bytes(target.overtaken_path, b"")
            with showing_alive(target):
                yield

    def _clear_up(self) -> list[str]:
        """Remove what killed writes left, and give the hidden names that were found."""
        try:
            hidden_names = self.target.storage.hidden_names(self.target.folder)
        except PermissionError:  # a drop box can be written to, but not listed
            return []
        remove_leftovers(self.target, hidden_names)
        return hidden_names

    def _exclusively(self) -> AbstractContextManager[object]:
        shown = self.target.options.path
        refusal = f"Another process is writing {shown}. Wait for it, or stop it."
        return exclusively(self.target.lock_path, refusal)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        return FileWriter(self.target, partition or 0)

    def publish(self, receipts: list[Receipt]) -> Written:
        """The staged parts are numbered anew from 0."""
        target, kept = self.target, receipts
        if target.format.writer.omits_empty_parts:
            kept = [receipt for receipt in receipts if receipt.rows] or receipts[:1]
        parts = [part for receipt in kept for part in receipt.parts]
        stale = find_stale_parts(target, len(parts))
        for number, part in enumerate(parts):
            target.storage.rename(target.staged(part), target.final(number))
        if target.has_parts:
            target.discard()
        stale.remove()
        write_manifest(target, len(parts))
        stale.warn_of_doubtful()
        return self._written(receipts, len(parts))

    def _written(self, receipts: list[Receipt], parts: int) -> Written:
        rows = sum(receipt.rows for receipt in receipts)
        unseen = [
            name
            for name in receipts[0].unseen_columns
            if all(name in receipt.unseen_columns for receipt in receipts)
        ]
        if rows and unseen:
            warn(absent_columns(self.target.options.path, unseen))
        return Written(rows, [self.target.final(part) for part in range(parts)])

    def discard(self) -> None:
        self.target.discard()
