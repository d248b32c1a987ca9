"""Files as a sink: written under hidden names, and renamed once all are whole."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from datafun.connectors import driver
from datafun.connectors.envelope import Envelope
from datafun.connectors.files.file_writer import (
    FileWriter,
    ResumableFileWriter,
    parts_in,
    unseen_in,
)
from datafun.connectors.files.hive import PART
from datafun.connectors.files.leftovers import new_token, remove_leftovers, showing_alive
from datafun.connectors.files.partition_paths import PartitionPaths
from datafun.connectors.files.partitioned import PartitionedWriter
from datafun.connectors.files.publishing import Publication
from datafun.connectors.files.target import Target, checked_target, sole_writer
from datafun.connectors.sink import (
    Receipt,
    ResumableSink,
    Sink,
    SinkWriter,
    Written,
    checkpoint_interval,
    with_path_fields,
)
from datafun.engine.context import StepContext
from datafun.engine.delivery import has_listeners
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError, warn
from datafun.formats.base import absent_columns
from datafun.storage.routing import Path, path_text
from datafun.storage.temporary_files import exclusively
from datafun.values import arguments
from datafun.values.arguments import Resume
from datafun.values.field_paths import is_path
from datafun.values.reprs import public_url

#: For parts that a resumed write can take up only whole, where the user names no size.
_ROWS_PER_PART = 1_000_000


def write_files(
    plan: Plan,
    path: Path,
    format: str | None,
    rows_per_file: int | None,
    *,
    resume: Resume,
    checkpoint_every: float,
    spreadsheet: bool | None,
    storage_options: Mapping[str, Any] | None,
    progress: bool | None,
    **format_options: Any,
) -> Written:
    """Check the arguments of `Dataset.write`, and carry it out."""
    format_options["spreadsheet"] = spreadsheet
    target = checked_target(
        path_text(path), format, rows_per_file, storage_options, **format_options
    )
    partitions = PartitionPaths.of(target.path)
    if partitions:
        target = replace(target, path=target.storage.target(partitions.staging_path))
    sink: FileSink
    if arguments.resume(resume):
        sink = ResumableFileSink.of(target, partitions, checkpoint_interval(checkpoint_every))
    else:
        sink = FileSink.plain(target, partitions)
    sink = replace(sink, is_incremental=has_listeners(plan.walk()))
    with sole_writer(target.path, plan):
        return driver.write(plan, sink, progress, trusts_input=resume == "anyway")


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSink(Sink):
    kind = "Files"
    #: For an output in partitions, it only names the staged files.
    target: Target
    partitions: PartitionPaths | None = None
    #: Its records are only those that earlier runs did not deliver.
    is_incremental: bool = False

    @classmethod
    def plain(cls, target: Target, partitions: PartitionPaths | None) -> Self:
        target = replace(target, token=new_token(target))
        if not (target.has_parts or partitions):
            target = replace(target, storage=target.storage.for_one_file(target.path))
        return cls(target=target, partitions=partitions, name="write")

    @property
    def detail(self) -> str:
        return self.target.options.path

    @property
    def takes_tables(self) -> bool:
        return self.target.format.writer.takes_tables and not any(map(is_path, self.target.columns))

    @property
    def writes_partitions(self) -> bool:
        if self.partitions:  # each task would make a small file for each value of the fields
            return False
        return self.target.has_parts and not self.target.rows_per_file

    def prepared(self, elements: list[Any]) -> list[Any]:
        return with_path_fields(super().prepared(elements), self.target.columns)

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
        refusal = f"Another process is writing {self.detail}. Wait for it, or stop it."
        return exclusively(self.target.lock_path, refusal)

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        files = FileWriter(self.target, context.known_fields, partition)
        if self.partitions:
            return PartitionedWriter(files, self.partitions, saved)
        return files

    def publish(self, receipts: list[Receipt]) -> Written:
        publication = Publication(self.target, parts_in(receipts))
        self._protect_earlier_runs(publication)
        publication.carry_out(is_resumable=False)
        if self.target.has_parts:
            self.target.discard()
        return self._report(receipts, publication)

    def _protect_earlier_runs(self, publication: Publication) -> None:
        if self.partitions and self.is_incremental:
            publication.refuse_to_replace()

    def _report(self, receipts: list[Receipt], publication: Publication) -> Written:
        """Give the warnings of a finished write, and its result."""
        if self.partitions and self.partitions.are_folders and not self.is_incremental:
            publication.warn_of_neighbours()
        else:
            publication.warn_of_doubtful()
        rows = sum(receipt.rows for receipt in receipts)
        unseen = unseen_in(receipts)
        if rows and unseen:
            warn(absent_columns(self.detail, unseen))
        return Written(rows, publication.paths)

    def discard(self) -> None:
        self.target.discard()


@dataclass(frozen=True, eq=False, kw_only=True)
class ResumableFileSink(FileSink, ResumableSink):
    """A hidden file beside the output holds the checkpoint."""

    @classmethod
    def of(cls, target: Target, partitions: PartitionPaths | None, every: float) -> Self:
        if not (partitions or target.is_appendable):
            if not target.has_parts:
                raise ValueError(
                    f"resume=True can continue a local text file, but not {target.options.path}. "
                    f"Write numbered parts: put {PART} in the name. rows_per_file= sets their size."
                )
            target = replace(target, rows_per_file=target.rows_per_file or _ROWS_PER_PART)
        target = replace(target, token="resume")
        return cls(target=target, partitions=partitions, every=every, name="write")

    def settings(self) -> dict[str, Any]:
        of_format = self.target.format.write_settings(self.target.options)
        return {**of_format, "rows_per_file": self.target.rows_per_file}

    @property
    def address(self) -> str:
        return os.path.abspath(self.target.path) if self.target.is_local else self.detail

    @property
    def how_to_start_again(self) -> str:
        return f"To start again, delete {public_url(self.target.checkpoint_path)}."

    @contextmanager
    def lock(self) -> Iterator[None]:
        with self._exclusively():
            self._clear_up()
            yield

    def load(self) -> bytes | None:
        target = self.target
        existing = target.existing()
        if target.checkpoint_path in existing:
            return target.storage.read_bytes(target.checkpoint_path) or b""
        if target.overtaken_path in existing:
            target.storage.remove(target.overtaken_path)
        return None

    def commit(self, envelope: bytes) -> None:
        path = self.target.checkpoint_path
        self.target.storage.write_bytes(path + ".tmp", envelope)
        self.target.storage.rename(path + ".tmp", path)

    def can_go_on(self, envelope: Envelope) -> bool:
        target = self.target
        existing = target.existing()
        is_overtaken = target.overtaken_path in existing
        # A plain write may have replaced the parts that this one had begun to publish.
        starts_again = is_overtaken and envelope.receipt is not None
        if starts_again:
            target.storage.remove(target.checkpoint_path)
        if is_overtaken:
            target.storage.remove(target.overtaken_path)
        if envelope.receipt is None:
            self._check_staged(existing, envelope.writer)
        return not starts_again

    def _check_staged(self, existing: set[str], saved: dict[str, Any]) -> None:
        writer = PartitionedWriter if self.partitions else ResumableFileWriter
        for path, size in writer.files_needed(self.target, saved).items():
            if path not in existing or (size and os.path.getsize(path) < size):
                raise CheckpointError(
                    f"The unfinished file {public_url(path)} is gone or cut short."
                )

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        if self.partitions:
            return super().open(context, saved, partition)
        return ResumableFileWriter(self.target, context.known_fields, saved)

    def publish(self, receipts: list[Receipt]) -> Written:
        publication = Publication(self.target, parts_in(receipts))
        publication.pass_over_published()
        self._protect_earlier_runs(publication)
        publication.carry_out(is_resumable=True)
        self.target.discard()
        self.target.storage.remove(self.target.checkpoint_path)
        return self._report(receipts, publication)

    def discard(self) -> None:
        self.target.storage.remove(self.target.checkpoint_path)
        self.target.discard()
