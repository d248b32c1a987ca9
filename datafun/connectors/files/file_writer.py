"""Rows to staged files, and the state from which a resumed write continues them."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from time import monotonic
from typing import Any, BinaryIO, NamedTuple

from datafun.connectors.files.target import REWRITTEN, Target
from datafun.connectors.sink import Receipt, SinkWriter
from datafun.engine.context import KnownFields, nowhere
from datafun.engine.stages import PAUSE_SECONDS
from datafun.engine.tables import ArrowTable
from datafun.formats.content import seekable
from datafun.values.arrow_rows import dicts_of
from datafun.values.pickling import dumps

#: What the rows of an `_OpenPart` may cost to keep: in bytes, and as a share of the time.
_MOST_OPEN_BYTES = 16 * 1024**2
_OPEN_ROWS_SHARE = 0.02


class StagedPart(NamedTuple):
    """A finished file. Receipts and checkpoints hold it as a plain tuple."""

    number: int
    #: The `fields` and `changes` of the format's `Writer`, when the file ended.
    fields: Any
    changes: tuple[int, ...]
    #: The path of its partition, if the output has such.
    path: str | None


def receipt_for(rows: int, parts: Iterable[StagedPart], unseen_columns: tuple[str, ...]) -> Receipt:
    """`unseen_columns` are the names in `columns=` that none of the rows has."""
    return Receipt(rows, {"parts": list(map(tuple, parts)), "unseen_columns": unseen_columns})


def parts_in(receipts: list[Receipt]) -> list[StagedPart]:
    return [StagedPart(*part) for receipt in receipts for part in receipt.staged["parts"]]


def unseen_in(receipts: list[Receipt]) -> list[str]:
    """The names in `columns=` that no row of any writer has."""
    first, *others = (receipt.staged["unseen_columns"] for receipt in receipts)
    return [name for name in first if all(name in unseen for unseen in others)]


def unseen_among(names: tuple[str, ...], rows: list[Any]) -> tuple[str, ...]:
    return tuple(name for name in names if not any(name in row for row in rows))


class FileWriter(SinkWriter):
    """Writes rows to a target's staged files. In a worker, it writes its `partition`'s one file."""

    def __init__(
        self,
        target: Target,
        known_fields: Callable[[], KnownFields | None] = nowhere,
        partition: int | None = None,
    ) -> None:
        self.target = target
        self.encoder = target.format.writer(target.options, self._emit)
        self.encoder.known_fields = known_fields
        self.rows = 0
        self.finished: list[StagedPart] = []
        self.unseen_columns = target.columns
        self._is_in_worker = partition is not None
        self._bytes_encoded = 0
        # The open file.
        self._part = partition or 0
        self._rows_in_file = 0
        self._file: BinaryIO | None = None
        self._compressor: Any = None
        self._suffix = ""
        # Where the files are to go, and how many went elsewhere before.
        self._output = target
        self._parts_before = 0

    @property
    def room(self) -> int | None:
        most = self.target.rows_per_file
        return None if most is None else most - self._rows_in_file

    def _emit(self, data: bytes) -> None:
        if self._file is None:
            # A further part of a private output is private too.
            finals = self._output.final(0), self._output.final(self._part - self._parts_before)
            staged = self.target.staged(self._part) + self._suffix
            self._file = self.target.create_hidden(staged, to_replace=finals)
        if self._compressor is None and self.target.codec:
            self._compressor = self.target.codec.new_compressor()
        self._bytes_encoded += len(data)
        self._file.write(self._compressor.compress(data) if self._compressor else data)

    def write(self, rows: list[Any]) -> int:
        before = self._bytes_encoded
        self.encoder.write(rows)
        self.unseen_columns = unseen_among(self.unseen_columns, rows)
        size = self.encoder.taken_bytes or self._bytes_encoded - before
        self._count(len(rows))
        return size

    def write_arrow(self, table: ArrowTable) -> None:
        while (room := self.room) and room < len(table):
            self._write_to_one_file(table.slice(0, room))
            table = table.slice(room)
        if len(table):
            self._write_to_one_file(table)

    def _write_to_one_file(self, table: ArrowTable) -> None:
        if not self.encoder.write_arrow(table):
            self.write(list(dicts_of(table.batch)))
            return
        self.unseen_columns = unseen_among(self.unseen_columns, [table.batch.schema.names])
        self._count(len(table))

    def _count(self, rows: int) -> None:
        self.rows += rows
        self._rows_in_file += rows
        self.encoder.written += rows
        if self.room == 0:
            self._end_file()

    def begin_partition(self, path: str, folder_types: dict[str, str]) -> None:
        if self._rows_in_file:
            self._end_file()
        self._output = replace(self.target, path=path)
        self._parts_before = self._part
        self.encoder.begin_partition(folder_types)
        self.encoder.written = 0

    def rewrite(self, part: StagedPart, output: Target, number: int) -> None:
        """Stage a part again with the encoder's fields, to be that number of that output."""
        target = self.target
        self._part = part.number
        self._suffix = REWRITTEN
        self._output = output
        self._parts_before = part.number - number
        [file] = target.storage.find(target.staged(part.number))
        with seekable(file, [target.codec] if target.codec else []) as opened:
            opened.seek(0)
            self.encoder.rewrite(opened, part.fields, part.changes)
        self._end_file()

    def _sync(self, mark: str | None = None) -> None:
        """End the compressed member, so that the file is valid as far as it goes."""
        if self._file is None:
            return
        if self._compressor:
            self._file.write(self._compressor.flush())
            self._compressor = None
        if mark:
            self.target.storage.mark(self._file, mark)
        self.target.storage.sync(self._file)

    def _end_file(self) -> None:
        output = self._output
        self.encoder.end_file()
        if self._file is None:
            self._emit(b"")
        is_marked = self.target.has_parts or self.target.shard
        self._sync(output.mark(self._part - self._parts_before) if is_marked else None)
        if self._file:
            self._file.close()
        fields = self.encoder.fields
        if self.finished and fields == self.finished[-1].fields:
            fields = self.finished[-1].fields  # so that they are held and pickled once
        path = None if output is self.target else output.path
        self.finished.append(StagedPart(self._part, fields, tuple(self.encoder.changes), path))
        self.encoder.changes = []
        self._file = None
        self._part += 1
        self._rows_in_file = 0

    def finish(self) -> Receipt:
        if self._is_in_worker and not self.rows and self.encoder.omits_empty_parts:
            return Receipt(0)
        if self._rows_in_file or not self.finished:  # no rows at all still make one file
            self._end_file()
        return receipt_for(self.rows, self.finished, self.unseen_columns)

    def close(self) -> None:
        self.encoder.abandon()
        if self._file:
            with suppress(Exception):
                self._file.close()


class _OpenPart:
    """The rows of a part that cannot be continued, kept for checkpoints while they come slowly."""

    def __init__(self, position: dict[str, Any]) -> None:
        #: Where the part began.
        self.position = {**position, "encoder": deepcopy(position["encoder"])}
        self.chunks: list[bytes] = []
        self._began = monotonic()
        self._bytes = 0
        self._seconds = 0.0
        #: Not counted, or one stall, as for an import, would end the part's checkpoints.
        self._slowest = 0.0

    def keep(self, rows: list[Any]) -> bool:
        """Gives false once no more can be kept, and checkpoints must wait for the part to end."""
        before = monotonic()
        try:
            self.chunks.append(dumps(rows))
        except Exception:
            return False
        self._bytes += len(self.chunks[-1])
        spent = monotonic() - before
        self._seconds += spent
        self._slowest = max(self._slowest, spent)
        allowed = max(monotonic() - self._began, PAUSE_SECONDS) * _OPEN_ROWS_SHARE
        return self._bytes <= _MOST_OPEN_BYTES and self._seconds - self._slowest <= allowed


class ResumableFileWriter(FileWriter):
    def __init__(
        self,
        target: Target,
        known_fields: Callable[[], KnownFields | None],
        saved: dict[str, Any] | None,
    ) -> None:
        super().__init__(target, known_fields)
        self._open_part: _OpenPart | None = None
        if saved:
            self._restore(saved)

    @staticmethod
    def files_needed(target: Target, saved: dict[str, Any]) -> dict[str, int]:
        """The staged files that a saved state relies on, each with the least size it may have."""
        sizes = {target.staged(number): 0 for number in range(saved["part"])}
        if saved["bytes"] is not None:
            sizes[target.staged(saved["part"])] = saved["bytes"]
        return sizes

    def _restore(self, saved: dict[str, Any]) -> None:
        self.rows = saved["rows"]
        self.finished = [StagedPart(*part) for part in saved["finished"]]
        self.unseen_columns = saved["unseen_columns"]
        self._part = saved["part"]
        self._rows_in_file = saved["rows_in_file"]
        self.encoder.written = self.rows
        self.encoder.restore(saved["encoder"])
        self.encoder.changes = list(saved["changes"])
        if saved["bytes"] is not None:
            self._file = open(self.target.staged(self._part), "r+b")  # noqa: SIM115
            self._file.seek(saved["bytes"])
            self._file.truncate()
        if saved["open_rows"]:
            self._open_part = _OpenPart(self._position())
            self._open_part.chunks = saved["open_rows"]
            for chunk in saved["open_rows"]:
                super().write(pickle.loads(chunk))

    def write(self, rows: list[Any]) -> int:
        if not self.target.is_appendable and not self._rows_in_file:
            self._open_part = _OpenPart(self._position())
        if self._open_part and not self._open_part.keep(rows):
            self._open_part = None
        return super().write(rows)

    def _position(self) -> dict[str, Any]:
        self._sync()
        return {
            "rows": self.rows,
            "finished": list(map(tuple, self.finished)),
            "part": self._part,
            "rows_in_file": self._rows_in_file,
            "bytes": self._file.tell() if self._file else None,
            "encoder": self.encoder.save(),
            "changes": tuple(self.encoder.changes),
        }

    def save(self) -> dict[str, Any] | None:
        if self.target.is_appendable or not self._rows_in_file:
            state = {**self._position(), "open_rows": []}
        elif self._open_part:
            state = {**self._open_part.position, "open_rows": self._open_part.chunks}
        else:
            return None
        return {**state, "unseen_columns": self.unseen_columns}
