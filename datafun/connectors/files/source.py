"""The step that reads files: a storage times a format."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from weakref import ref

from datafun.concurrency.idle_sources import without_waiting
from datafun.connectors.files import columns
from datafun.connectors.files.folders import Folders
from datafun.connectors.files.listing import Listing, endings
from datafun.connectors.files.path_fields import PathFields
from datafun.engine.context import KnownFields, Listed, Scope, StepContext
from datafun.engine.delivery import Listener
from datafun.engine.partitions import P, PartitionedSource
from datafun.engine.raw_batches import RawBatches
from datafun.engine.traits import Traits
from datafun.errors import DataError, DatafunError
from datafun.formats.arrow.types import storable
from datafun.formats.base import Part, Reader, absent_columns, as_setting, path_field
from datafun.formats.registry import Format
from datafun.storage.base import File, Storage
from datafun.storage.local import used_pipe
from datafun.values.field_paths import is_path

#: Comparing files' types opens each once more.
_MOST_COMPARED = 100
_READS_WHOLE = Traits(portable=True)
_NARROWS = Traits(portable=True, narrows=True)


def _release(held: "ref[Storage]") -> None:
    if storage := held():
        storage.release()


def release_after_run(files: Iterable[File], scope: Scope) -> None:
    for storage in {file.storage for file in files}:
        # Held weakly, or each pass of a `repeat` would keep its copies until the run ends.
        scope.resources.callback(_release, ref(storage))


class Picker(Protocol):
    """Chooses which of a source's whole partitions are read."""

    @property
    def listener(self) -> Listener: ...

    def pick(self, partitions: Sequence[Any], context: StepContext) -> Sequence[Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class ListedFiles(PartitionedSource[P]):
    """A source whose partitions are the files that a listing finds."""

    picker: Picker | None = None

    @property
    def listener(self) -> Listener | None:
        return self.picker.listener if self.picker else None

    def files_of(self, partitions: Sequence[P]) -> Iterable[File]:
        """The files whose fingerprints a checkpoint keeps, where they have no version."""
        return ()

    def identify_all(self, partitions: Sequence[P]) -> list[Any]:
        return list(map(self.identify, partitions))

    def list_now(self, context: StepContext) -> Listed:
        partitions = self.partitions(context)
        if self.picker:
            partitions = self.picker.pick(partitions, context)
        listed = Listed(partitions, self.identify_all(partitions))
        for file in self.files_of(partitions):
            if file.is_pipe:
                listed.pipe = listed.pipe or file.path
            elif file.is_known_by_fingerprint:
                listed.fingerprints[file.path] = file.lasting_fingerprint
        return listed


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(ListedFiles[Part]):
    listing: Listing
    reader: Reader[Any]
    folders: Folders
    _used_pipes: set[str] = field(default_factory=set, repr=False)

    @property
    def traits(self) -> Traits:
        return _NARROWS if self.reader.narrows else _READS_WHOLE

    @property
    def detail(self) -> str:
        return str(self.listing)

    def files(self, context: StepContext) -> Sequence[File]:
        return self.listing.data_files()

    def files_of(self, partitions: Sequence[Part]) -> Iterable[File]:
        return (partition.file for partition in partitions)

    def partitions(self, context: StepContext) -> Sequence[Part]:
        files = self.files(context)
        release_after_run(files, context.scope)
        if columns.columns_of(self.reader) and not context.scope.only_explains:
            files = self.with_columns_checked(files, context)
        try:
            return self.reader.parts(files)
        except DataError:
            if not any(file.may_lack_columns for file in files):
                raise
        return self.reader.parts([columns.with_lacking_columns(self.reader, f) for f in files])

    def with_columns_checked(self, files: Sequence[File], context: StepContext) -> Sequence[File]:
        """Raises if no file has one of `columns=`. A pipe is checked only as it is read."""
        stored = [file for file in files if not file.is_pipe]
        has_pipes = len(stored) < len(files)
        if self.reader.fills_columns:
            columns.look_in_records(self.reader, stored, context)
            if not has_pipes:
                self._refuse_unseen_columns(context)
            return files
        if len(files) < 2 or has_pipes:  # the reader refuses a file that lacks a column
            return files
        columns.look_in_headers(self.reader, files, context)
        if columns.unseen_columns(self.reader, context):  # no file has a row
            return files
        return [replace(file, may_lack_columns=True) for file in files]

    def settings(self) -> dict[str, Any]:
        own = {name: as_setting(value) for name, value in self.reader.settings().items()}
        return own | self.folders.settings()

    def identify(self, partition: Part) -> Any:
        return partition.file.identity

    def recipe(self) -> Any:
        return self.reader.recipe(), self.folders.types

    @property
    def has_data_versions(self) -> bool:
        return True

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [file.data_version for file in self.files(context)]

    def is_bounded(self, partition: Part) -> bool:
        return partition.end is not None

    def divide(self, partition: Part) -> Sequence[Part]:
        pieces = self.reader.divide(partition.file)
        return [replace(piece, inferred=partition.inferred) for piece in pieces]

    def can_read_again(self, partition: Part) -> bool:
        return not partition.file.is_pipe

    def can_give_tables(self, partitions: Sequence[Part]) -> bool:
        files = dict.fromkeys(partition.file for partition in partitions)
        if len(files) < 2:
            return True
        declared = map(self.reader.declared_types, files)
        try:
            first = next(declared)
            return all(types == first for types in declared)
        except (DatafunError, OSError):  # raised again when that file's turn comes
            return False

    def known_fields(self, scope: Scope) -> KnownFields | None:
        """The first file's fields. Their types count only if the other files have them too."""
        with suppress(DatafunError, OSError):  # the pass says what is wrong with them
            parts = self.list_partitions(StepContext(self, scope), is_resumed=True)
            if not parts or parts[0].file.is_pipe:
                return None
            if (types := self.reader.declared_types(parts[0].file)) is None:
                return None
            are_shared = len(parts) <= _MOST_COMPARED and self.can_give_tables(parts)
            known = {name: storable(kind) if are_shared else None for name, kind in types}
            added = self._path_fields(parts[0].file)
            return added.completed_names(known) if added else known
        return None

    def weight(self, partition: Part) -> int:
        if partition.end is None:
            return partition.file.size or 1
        return partition.end - partition.begin

    def read(self, partition: Part, start: Any, context: StepContext) -> RawBatches:
        batches = self._batches(partition, start, context)
        return without_waiting(batches, context) if partition.file.is_pipe else batches

    def _batches(self, partition: Part, start: Any, context: StepContext) -> RawBatches:
        if partition.file.is_pipe:
            if partition.file.location in self._used_pipes:
                raise used_pipe(partition.file)
            self._used_pipes.add(partition.file.location)
        if self.reader.gives_lines:
            partition = replace(partition, file=replace(partition.file, may_be_html=True))
        has_begun = False
        try:
            with closing(self._completed_batches(partition, start, context)) as batches:
                for batch in batches:
                    has_begun = True
                    yield batch
            return
        except DataError:
            if has_begun or not partition.file.may_lack_columns:
                raise
        # If a column was not the cause, this raises the same error again.
        file = columns.with_lacking_columns(self.reader, partition.file)
        yield from self._completed_batches(replace(partition, file=file), start, context)

    def _completed_batches(self, partition: Part, start: Any, context: StepContext) -> RawBatches:
        added = self._path_fields(partition.file)
        with closing(self.reader.read(partition, start, context)) as batches:
            for batch in batches:
                if partition.file.is_pipe:
                    columns.look_in_batch(self.reader, batch, context)
                if added:
                    added.add_to(batch)
                yield batch

    def _path_fields(self, file: File) -> PathFields | None:
        reader = self.reader
        of_folders = self.folders.values_of(file)
        wanted = columns.columns_of(reader)
        if wanted:
            of_folders = {name: value for name, value in of_folders.items() if name in wanted}
        include_path = reader.options.include_path
        has_paths = reader.declares_nested and any(map(is_path, wanted))
        if not (include_path or of_folders or has_paths):
            return None
        path_name = path_field(include_path) if include_path else None
        if path_name in of_folders:
            raise DataError(
                f"{file.path}: a folder gives the field {path_name!r}. Name another for the file, "
                'such as include_path="file".'
            )
        return PathFields(
            path=file.path,
            path_name=path_name,
            of_folders=of_folders,
            lone_name=reader.lone_field if include_path or self.folders.hive else None,
            columns=wanted if wanted and (of_folders or has_paths) else None,
            is_none_absent=reader.fills_columns,
        )

    def _refuse_unseen_columns(self, context: StepContext) -> None:
        has_records = context.label in context.scope.sources.fields_found
        if has_records and (unseen := columns.unseen_columns(self.reader, context)):
            raise DataError(absent_columns(str(self.listing), unseen))

    def after_whole_pass(self, context: StepContext) -> None:
        self._refuse_unseen_columns(context)


def file_source(format: Format, config: Any, listing: Listing, **step: Any) -> FileSource:
    reader = format.new_reader(config)
    folders = Folders(config, reader)
    extensions = reader.options.allowed_extensions
    listing = replace(
        listing,
        endings=endings(extensions),
        pick=folders.pick,
        is_hive=bool(folders.hive),
        skips_notes=not reader.gives_lines,
    )
    if extensions == reader.options_class.allowed_extensions:  # the user has not chosen them
        listing = replace(listing, format_endings=format.extensions + format.rare_extensions)
    return FileSource(listing=listing, reader=reader, folders=folders, **step)
