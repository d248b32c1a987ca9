"""Files as a resumable sink: a hidden file beside the output holds the checkpoint."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Self

from datafun.connectors.checkpointing import check_settings, marking_dead_letters, unpickled
from datafun.connectors.files.file_names import WAITING, Target
from datafun.connectors.files.file_writer import FileWriter
from datafun.connectors.files.partition_paths import PartitionPaths
from datafun.connectors.files.partitioned import PartitionedWriter
from datafun.connectors.files.publishing import Publication
from datafun.connectors.files.sink import FileSink
from datafun.connectors.sink import (
    Receipt,
    RunState,
    SinkWriter,
    StagedPart,
    WriteCheckpoint,
    Written,
)
from datafun.engine.context import StepContext
from datafun.engine.pauses import PAUSE_SECONDS
from datafun.errors import CheckpointError
from datafun.formats.hive import PART
from datafun.values.pickling import dumps, dumps_by_name
from datafun.values.reprs import public_url

#: Format 1 lacks `open_rows`. Formats 1 and 2 lack `finished`, `changes` and `partitions`.
FORMAT = 3
#: For parts that can be taken up only whole, where the user names no size.
_ROWS_PER_PART = 1_000_000
#: What the rows of such a part may cost to keep: in bytes, and as a share of the time.
_MOST_OPEN_BYTES, _OPEN_ROWS_SHARE = 16 * 1024**2, 0.02


def _appends(target: Target) -> bool:
    """Whether a file can be cut back to a checkpoint and continued."""
    return target.format.appendable and target.is_local


def _settings(target: Target) -> dict[str, Any]:
    return {**target.format.write_settings(target.options), "rows_per_file": target.rows_per_file}


class _OpenPart:
    """The rows of a part that cannot be continued, kept for checkpoints while they come slowly."""

    def __init__(self, position: dict[str, Any]) -> None:
        #: Where the part began.
        self.position = {**position, "writer": deepcopy(position["writer"])}
        self.chunks: list[bytes] = []
        self._bytes, self._seconds, self._began = 0, 0.0, monotonic()
        #: Not counted, or one stall, as for an import, would end the part's checkpoints.
        self._slowest = 0.0

    def keeps(self, rows: list[Any]) -> bool:
        before = monotonic()
        try:
            self.chunks.append(dumps(rows))
        except Exception:  # then the part is taken up only once it is whole
            return False
        self._bytes += len(self.chunks[-1])
        spent = monotonic() - before
        self._seconds += spent
        self._slowest = max(self._slowest, spent)
        allowed = max(monotonic() - self._began, PAUSE_SECONDS) * _OPEN_ROWS_SHARE
        return self._bytes <= _MOST_OPEN_BYTES and self._seconds - self._slowest <= allowed


def _store(target: Target, run_state: RunState, position: dict[str, Any]) -> None:
    saved = {
        "format": FORMAT,
        "settings": _settings(target),
        "run": run_state.run,
        "dead_letters": run_state.dead_letters,
        **position,
    }
    storage, path = target.storage, target.checkpoint_path
    storage.write_bytes(path + ".tmp", dumps_by_name(saved))
    storage.rename(path + ".tmp", path)


def _finished_parts(saved: dict[str, Any], fields: Any) -> list[StagedPart]:
    """Before format 3, all had the same fields."""
    if "finished" in saved:
        return [StagedPart(*part) for part in saved["finished"]]
    return [StagedPart(number, fields) for number in range(saved["part"])]


class _ResumableWriter(FileWriter):
    def __init__(self, target: Target, saved: dict[str, Any] | None, context: StepContext) -> None:
        super().__init__(target)
        self.writer.known_fields = context.known_fields
        self._is_complete = False
        self._open_part: _OpenPart | None = None
        if saved:
            self._restore(saved)

    def _restore(self, saved: dict[str, Any]) -> None:
        self.part, self.rows_in_file = saved["part"], saved["rows_in_file"]
        self.rows = self.writer.written = saved["written"]
        self.unseen_columns = saved.get("unseen_columns", ())
        self.writer.restore(saved["writer"])
        self.writer.changes = list(saved.get("changes", ()))
        self.finished = _finished_parts(saved, self.writer.fields)
        if saved["bytes"] is not None:
            self.file = open(self.target.staged(self.part), "r+b")  # noqa: SIM115
            self.file.truncate(self.file.seek(saved["bytes"]))
        if "open_rows" in saved:
            self._open_part = _OpenPart(self._position())
            self._open_part.chunks = saved["open_rows"]
            for chunk in saved["open_rows"]:
                super().write(pickle.loads(chunk))

    def write(self, rows: list[Any]) -> int:
        if not _appends(self.target) and not self.rows_in_file:
            self._open_part = _OpenPart(self._position())
        if self._open_part and not self._open_part.keeps(rows):
            self._open_part = None
        return super().write(rows)

    def can_commit(self) -> bool:
        return _appends(self.target) or not self.rows_in_file or self._open_part is not None

    def _position(self) -> dict[str, Any]:
        self.sync()
        return {
            "part": self.part,
            "bytes": self.file.tell() if self.file else None,
            "rows_in_file": self.rows_in_file,
            "written": self.rows,
            "writer": self.writer.save(),
            "changes": tuple(self.writer.changes),
            "finished": list(map(tuple, self.finished)),
        }

    def commit(self, run_state: RunState) -> None:
        if self._open_part and self.rows_in_file:
            position = {**self._open_part.position, "open_rows": self._open_part.chunks}
        else:
            position = self._position()
        position |= {"is_complete": self._is_complete, "unseen_columns": self.unseen_columns}
        _store(self.target, run_state, position)

    def finish(self) -> Receipt:
        receipt = super().finish()
        self._is_complete = True
        return receipt


class _ResumablePartitionedWriter(PartitionedWriter):
    """Each checkpoint stages the rows that have begun to wait since the last."""

    def __init__(self, files: FileWriter, paths: PartitionPaths, saved: Any) -> None:
        super().__init__(files, paths)
        self._target = files.target
        self._waiting_files = 0
        self._receipt: Receipt | None = None
        if saved:
            self._restore(saved)

    def _restore(self, saved: dict[str, Any]) -> None:
        self.rows, self.unseen_columns = saved["written"], saved["unseen_columns"]
        self._waiting_files = saved["waiting_files"]
        self.partitions.restore(saved["partitions"])
        self.files.writer.restore(saved["writer"])
        for number in range(self._waiting_files):
            [file] = self._target.storage.find(self._target.staged(number) + WAITING)
            self.spool.restore_from(file)

    def can_commit(self) -> bool:
        return True

    def commit(self, run_state: RunState) -> None:
        storage = self._target.storage
        self.spool.flush()
        if self._receipt is None and self.spool.has_unsaved:
            with storage.create(self._target.staged(self._waiting_files) + WAITING) as file:
                self.spool.save_to(file)
                storage.sync(file)
            self._waiting_files += 1
        position = {
            "is_complete": self._receipt is not None,
            "written": self.rows,
            "unseen_columns": self.unseen_columns,
            "waiting_files": self._waiting_files,
            "partitions": self.partitions.found,
            "writer": self.files.writer.save(),
            "finished": list(map(tuple, self._receipt.parts if self._receipt else ())),
        }
        _store(self._target, run_state, position)

    def finish(self) -> Receipt:
        self._receipt = super().finish()
        return self._receipt


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableFileSink(FileSink):
    every: float

    @classmethod
    def of(cls, target: Target, partitions: PartitionPaths | None, every: float) -> Self:
        if not (partitions or _appends(target)):
            if not target.has_parts:
                raise ValueError(
                    f"resume=True can continue a local text file, but not {target.options.path}. "
                    f"Write numbered parts: put {PART} in the name. rows_per_file= sets their size."
                )
            target = replace(target, rows_per_file=target.rows_per_file or _ROWS_PER_PART)
        target = replace(target, token="resume")
        return cls(target=target, partitions=partitions, every=every, name="write")

    @property
    def checkpoint_every(self) -> float:
        return self.every

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {public_url(self.target.checkpoint_path)}."

    @contextmanager
    def lock(self) -> Iterator[None]:
        target = self.target
        output = os.path.abspath(target.path) if target.is_local else target.options.path
        with marking_dead_letters(output), self._exclusively():
            self._clear_up()
            yield

    def load_checkpoint(self) -> WriteCheckpoint | None:
        storage, path = self.target.storage, self.target.checkpoint_path
        existing = self.target.existing()
        saved = unpickled(storage.read_bytes(path) or b"", FORMAT) if path in existing else None
        if self.target.overtaken_path in existing:
            if saved and saved["is_complete"]:  # the parts that it published may have been replaced
                storage.remove(path)
                saved = None
            storage.remove(self.target.overtaken_path)
        if saved is None:
            return None
        check_settings(saved, _settings(self.target))
        run_state = RunState(saved["run"], saved["dead_letters"])
        if saved["is_complete"]:
            unseen = saved.get("unseen_columns", ())
            receipt = Receipt(saved["written"], tuple(_finished_parts(saved, None)), unseen)
            return WriteCheckpoint(run_state, None, receipt)
        self._check_staged(existing, saved)
        return WriteCheckpoint(run_state, saved, None)

    def spoil_checkpoint(self) -> None:
        self.target.storage.remove(self.target.checkpoint_path)
        self.target.discard()

    def _check_staged(self, existing: set[str], saved: dict[str, Any]) -> None:
        staged = self.target.staged
        if self.partitions:
            sizes = {staged(number) + WAITING: 0 for number in range(saved["waiting_files"])}
        else:
            sizes = dict.fromkeys(map(staged, range(saved["part"])), 0)
            if saved["bytes"] is not None:
                sizes[staged(saved["part"])] = saved["bytes"]
        for path, size in sizes.items():
            if path not in existing or (size and os.path.getsize(path) < size):
                raise CheckpointError(
                    f"The unfinished file {public_url(path)} is gone or cut short."
                )

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        if not self.partitions:
            return _ResumableWriter(self.target, saved, context)
        files = FileWriter(self.target)
        files.writer.known_fields = context.known_fields
        return _ResumablePartitionedWriter(files, self.partitions, saved)

    def publish(self, receipts: list[Receipt]) -> Written:
        [receipt], target = receipts, self.target
        publication = Publication(target, receipt.parts)
        publication.pass_over_published()
        self._carry_out(publication)
        target.discard()
        target.storage.remove(target.checkpoint_path)
        return self._written(receipts, publication)
