"""Files as a sink: written under hidden names, and renamed once all are whole."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from datafun.connectors.files.file_names import Target
from datafun.connectors.files.file_writer import FileWriter
from datafun.connectors.files.leftovers import new_token, remove_leftovers, showing_alive
from datafun.connectors.files.partition_paths import PartitionPaths
from datafun.connectors.files.partitioned import PartitionedWriter
from datafun.connectors.files.publishing import Publication
from datafun.connectors.sink import Receipt, Sink, SinkWriter, Written
from datafun.engine.context import StepContext
from datafun.errors import warn
from datafun.formats.base import absent_columns
from datafun.storage.file_lock import exclusively
from datafun.values.field_paths import is_path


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
    def writes_partitions(self) -> bool:
        """Not where fields choose the files: each task would make a small one for each value."""
        return self.target.has_parts and not (self.target.rows_per_file or self.partitions)

    @property
    def omits_empty_parts(self) -> bool:
        return self.target.format.writer.omits_empty_parts

    @property
    def takes_tables(self) -> bool:
        return self.target.format.writer.takes_tables and not self.paths

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(filter(is_path, getattr(self.target.options, "columns", None) or ()))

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
        files = FileWriter(self.target, partition or 0)
        files.writer.known_fields = context.known_fields
        return PartitionedWriter(files, self.partitions) if self.partitions else files

    def publish(self, receipts: list[Receipt]) -> Written:
        parts = [part for receipt in receipts for part in receipt.parts]
        publication = Publication(self.target, parts)
        self._carry_out(publication)
        if self.target.has_parts:
            self.target.discard()
        return self._written(receipts, publication)

    def _carry_out(self, publication: Publication) -> None:
        if self.partitions and self.is_incremental:
            publication.refuse_to_replace()
        publication.carry_out(is_resumable=self.checkpoint_every is not None)

    def _written(self, receipts: list[Receipt], publication: Publication) -> Written:
        if self.partitions and self.partitions.are_folders and not self.is_incremental:
            publication.warn_of_neighbours()
        else:
            publication.warn_of_doubtful()
        rows = sum(receipt.rows for receipt in receipts)
        unseen = [
            name
            for name in receipts[0].unseen_columns
            if all(name in receipt.unseen_columns for receipt in receipts)
        ]
        if rows and unseen:
            warn(absent_columns(self.target.options.path, unseen))
        return Written(rows, publication.paths)

    def discard(self) -> None:
        self.target.discard()
