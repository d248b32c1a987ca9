"""Files as a resumable sink: a hidden file beside the output holds the checkpoint."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, Self

from datafun.engine.checkpoints import differing_setting
from datafun.engine.context import StepContext
from datafun.engine.failures import resumable_output
from datafun.engine.pauses import PAUSE_SECONDS
from datafun.errors import CheckpointError
from datafun.serialize.pickling import dumps, dumps_by_name
from datafun.sinks.base import Receipt, RunState, SinkWriter, WriteCheckpoint, Written
from datafun.sinks.file_names import PART, Target
from datafun.sinks.files import FileSink, FileWriter
from datafun.sinks.stale_parts import find_stale_parts, write_manifest
from datafun.util.reprs import public_url

#: Format 2 adds `open_rows`. A checkpoint without them is written as format 1.
FORMAT = 2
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
        self.position = deepcopy(position)
        self.chunks: list[bytes] = []
        self._bytes, self._seconds, self._began = 0, 0.0, monotonic()

    def keeps(self, rows: list[Any]) -> bool:
        before = monotonic()
        try:
            self.chunks.append(dumps(rows))
        except Exception:  # then the part is taken up only once it is whole
            return False
        self._bytes += len(self.chunks[-1])
        self._seconds += monotonic() - before
        allowed = max(monotonic() - self._began, PAUSE_SECONDS) * _OPEN_ROWS_SHARE
        return self._bytes <= _MOST_OPEN_BYTES and self._seconds <= allowed


class _ResumableWriter(FileWriter):
    def __init__(self, target: Target, saved: dict[str, Any] | None) -> None:
        super().__init__(target)
        self._is_complete = False
        self._open_part: _OpenPart | None = None
        if saved:
            self._restore(saved)

    def _restore(self, saved: dict[str, Any]) -> None:
        self.part, self.rows_in_file = saved["part"], saved["rows_in_file"]
        self.rows = self.writer.written = saved["written"]
        self.unseen_columns = saved.get("unseen_columns", ())
        self.writer.restore(saved["writer"])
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
        }

    def commit(self, run_state: RunState) -> None:
        saved = {
            "format": 1,
            "settings": _settings(self.target),
            "run": run_state.run,
            "dead_letters": run_state.dead_letters,
            "is_complete": self._is_complete,
        }
        if self.unseen_columns:
            saved["unseen_columns"] = self.unseen_columns
        if self._open_part and self.rows_in_file:
            saved |= self._open_part.position
            saved |= {"format": FORMAT, "open_rows": self._open_part.chunks}
        else:
            saved |= self._position()
        storage, path = self.target.storage, self.target.checkpoint_path
        storage.write_bytes(path + ".tmp", dumps_by_name(saved))
        storage.rename(path + ".tmp", path)

    def finish(self) -> Receipt:
        receipt = super().finish()
        self._is_complete = True
        return receipt


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableFileSink(FileSink):
    every: float

    @classmethod
    def of(cls, target: Target, every: float) -> Self:
        if not _appends(target):
            if not target.has_parts:
                raise ValueError(
                    f"resume=True can continue a local text file, but not {target.options.path}. "
                    f"Write numbered parts: put {PART} in the name, and give rows_per_file=."
                )
            target = replace(target, rows_per_file=target.rows_per_file or _ROWS_PER_PART)
        return cls(target=replace(target, token="resume"), every=every, name="write")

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
        mark = resumable_output.set(output)
        try:
            with self._exclusively():
                self._clear_up()
                yield
        finally:
            resumable_output.reset(mark)

    def load_checkpoint(self) -> WriteCheckpoint | None:
        storage, path = self.target.storage, self.target.checkpoint_path
        existing = self.target.existing()
        saved = _unpickled(storage.read_bytes(path) or b"") if path in existing else None
        if self.target.overtaken_path in existing:
            if saved and saved["is_complete"]:  # the parts that it published may have been replaced
                storage.remove(path)
                saved = None
            storage.remove(self.target.overtaken_path)
        if saved is None:
            return None
        if difference := differing_setting(saved["settings"], _settings(self.target)):
            name, then, _ = difference
            raise CheckpointError(f"The write was begun with {name}={then}.")
        run_state = RunState(saved["run"], saved["dead_letters"])
        if saved["is_complete"]:
            unseen = saved.get("unseen_columns", ())
            receipt = Receipt(saved["written"], range(saved["part"]), unseen)
            return WriteCheckpoint(run_state, None, receipt)
        self._check_staged(existing, saved["part"], saved["bytes"])
        return WriteCheckpoint(run_state, saved, None)

    def _check_staged(self, existing: set[str], open_part: int, size: int | None) -> None:
        for part in range(open_part if size is None else open_part + 1):
            path = self.target.staged(part)
            if path not in existing or (part == open_part and os.path.getsize(path) < (size or 0)):
                raise CheckpointError(
                    f"The unfinished file {public_url(path)} is gone or cut short."
                )

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        return _ResumableWriter(self.target, saved)

    def publish(self, receipts: list[Receipt]) -> Written:
        """A crash may have cut an earlier call short."""
        [receipt], target = receipts, self.target
        existing = target.existing()
        stale = find_stale_parts(target, len(receipt.parts))
        for part in receipt.parts:
            if target.staged(part) in existing:
                target.storage.rename(target.staged(part), target.final(part))
            elif target.final(part) not in existing:
                raise CheckpointError(f"The file {public_url(target.final(part))} is gone.")
        stale.remove()
        write_manifest(target, len(receipt.parts))
        target.discard()
        target.storage.remove(target.checkpoint_path)
        stale.warn_of_doubtful()
        return self._written(receipts, len(receipt.parts))


def _unpickled(data: bytes) -> dict[str, Any]:
    try:
        saved: dict[str, Any] = pickle.loads(data)
        version = saved["format"]
    except Exception as error:
        raise CheckpointError(f"The checkpoint cannot be read: {error!r}.") from None
    if version > FORMAT:
        raise CheckpointError("The checkpoint is from a newer datafun. Upgrade.")
    return saved
