"""Files as a sink: written under hidden names, and renamed once all are whole."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from datafun.connectors import driver
from datafun.connectors.branches import sole_writer
from datafun.connectors.envelope import Envelope
from datafun.connectors.files.file_writer import (
    FileWriter,
    ResumableFileWriter,
    parts_in,
    unseen_in,
)
from datafun.connectors.files.hive import PART
from datafun.connectors.files.leftovers import new_token, remove_leftovers, showing_alive
from datafun.connectors.files.own_input import named_lookalikes, place_of, rewritten_files
from datafun.connectors.files.partition_paths import PartitionPaths
from datafun.connectors.files.partitioned import PartitionedWriter
from datafun.connectors.files.publishing import Publication
from datafun.connectors.files.stale_parts import FolderContents, refuse_other_shards
from datafun.connectors.files.target import Target, checked_target, shard_of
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
from datafun.engine.failures import Journal
from datafun.engine.steps import Plan
from datafun.errors import CheckpointError, DataError, RunError, warn
from datafun.storage.routing import Path, path_text
from datafun.storage.temporary_files import exclusively
from datafun.values import arguments
from datafun.values.arguments import Resume
from datafun.values.field_paths import is_path
from datafun.values.reprs import listing, public_url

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
    output = target.path
    _refuse_dead_letters(output, plan)
    target = replace(target, shard=shard_of(plan))
    partitions = PartitionPaths.of(output)
    if partitions:
        target = replace(target, path=target.storage.target(partitions.staging_path))
    if not (partitions or target.has_parts):
        shown = target.options.path
        target.format.check_replacing(shown, lambda: target.storage.read_bytes(target.path))
    sink: FileSink
    if arguments.resume(resume):
        sink = ResumableFileSink.of(target, partitions, checkpoint_interval(checkpoint_every))
    else:
        sink = FileSink.plain(target, partitions)
    with sole_writer(place_of(sink.target.folder + sink.target.name), sink.detail):
        rewritten = sink.checked_input(plan, output)
        sink = replace(sink, is_incremental=has_listeners(plan.walk()), rewritten=rewritten)
        sink = replace(sink, lookalikes=named_lookalikes(plan, output))
        return driver.write(plan, sink, progress, trusts_input=resume == "anyway")


def _refuse_dead_letters(path: str, plan: Plan) -> None:
    for step in plan.walk():
        if isinstance(step.on_error, Journal) and place_of(step.on_error.path) == place_of(path):
            raise ValueError(f"{path} also holds the dead letters. Give them a file of their own.")


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSink(Sink):
    kind = "Files"
    #: For an output in partitions, it only names the staged files.
    target: Target
    partitions: PartitionPaths | None = None
    #: Its records are only those that earlier runs did not deliver.
    is_incremental: bool = False
    #: The files of the output that are also its input.
    rewritten: frozenset[str] = frozenset()
    #: Input files with names like the output's. They are `rewritten` too if one is replaced.
    lookalikes: frozenset[str] = frozenset()
    #: Each name in `columns=` must be in some record.
    requires_columns: bool = True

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

    @property
    def _shares_partitions(self) -> bool:
        """Whether it is one of the shards that together replace partitions of a lake."""
        if self.partitions is None or self.is_incremental:
            return False
        return self.target.shard is not None and PART in self.partitions.pattern

    def prepared(self, elements: list[Any]) -> list[Any]:
        return with_path_fields(super().prepared(elements), self.target.columns)

    def checked_input(self, plan: Plan, output: str) -> frozenset[str]:
        """Refuse what can be known to go wrong before the run, and give `rewritten`."""
        rewritten = rewritten_files(plan, output)
        if rewritten and self.target.shard and PART in output:
            raise DataError(
                f"A shard cannot rewrite {self.detail} in place, as the other shards read those "
                "files too. Write to another folder."
            )
        if not self.partitions:
            refuse_other_shards(self.target, FolderContents(self.target.storage))
        return rewritten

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
        if remove_leftovers(self.target, hidden_names):
            finished = (
                f"An earlier write of {self.detail} had stopped while it renamed its files, and is "
                "now finished."
            )
            if self.rewritten:
                raise RunError(
                    f"{finished} This write reads that output, and would change it a second time. "
                    "If that is what you want, make the call again."
                )
            warn(finished)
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
        self._check(receipts, publication)
        publication.carry_out(is_resumable=False, shares_partitions=self._shares_partitions)
        if self.target.has_parts:
            self.target.discard()
        return Written(sum(receipt.rows for receipt in receipts), publication.paths)

    def _check(self, receipts: list[Receipt], publication: Publication) -> None:
        """Raise if publishing would lose rows or values, or leave old rows among the new."""
        unseen = unseen_in(receipts)
        if unseen and self.requires_columns and any(receipt.rows for receipt in receipts):
            raise DataError(
                f"{self.detail}: columns= names {listing(unseen)}, which no record has. Check the "
                "spelling. For an empty column, add the field with assign."
            )
        if self.partitions and self.is_incremental:
            publication.refuse_to_replace()
            return
        if self.partitions and self.partitions.are_folders:
            publication.refuse_neighbours()
        read = self.rewritten
        if publication.replaces_any(self.lookalikes):
            read |= self.lookalikes
        if self.partitions and read:
            publication.refuse_emptied_partitions(read)
        publication.refuse_unread(read)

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
        unsharded = replace(target, shard=None)
        if target.shard and unsharded.checkpoint_path in target.existing():
            from datafun.stored.defaults.outputs import was_begun_without_shard

            if was_begun_without_shard(unsharded):
                target = unsharded
        return cls(target=target, partitions=partitions, every=every, name="write")

    def settings(self) -> dict[str, Any]:
        of_format = self.target.format.write_settings(self.target.options)
        return {**of_format, "rows_per_file": self.target.rows_per_file}

    @property
    def address(self) -> str:
        target = self.target
        if target.is_local:
            return os.path.abspath(target.folder + target.name)
        return f"{self.detail} {target.shard.label}" if target.shard else self.detail

    def checked_input(self, plan: Plan, output: str) -> frozenset[str]:
        try:
            return super().checked_input(plan, output)
        except DataError:
            if self.target.checkpoint_path not in self.target.existing():
                raise
            return frozenset()  # a write that has begun goes on with the input that it had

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
        with self.target.create_hidden(path + ".tmp") as file:  # it may hold rows
            file.write(envelope)
            self.target.storage.sync(file)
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
        self._check(receipts, publication)
        publication.carry_out(is_resumable=True, shares_partitions=self._shares_partitions)
        self.target.discard()
        self.target.storage.remove(self.target.checkpoint_path)
        return Written(sum(receipt.rows for receipt in receipts), publication.paths)

    def discard(self) -> None:
        self.target.storage.remove(self.target.checkpoint_path)
        self.target.discard()
