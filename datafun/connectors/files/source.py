"""The step that reads files: a storage times a format."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import ref

from datafun.connectors.files.folders import Folders
from datafun.connectors.files.listing import Listing
from datafun.connectors.files.path_fields import PathFields
from datafun.engine.context import KnownFields, Scope, StepContext
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.traits import Traits
from datafun.errors import DataError, DatafunError, warn
from datafun.formats.arrow_types import storable
from datafun.formats.base import Part, Reader, absent_columns, as_setting, path_field
from datafun.storage.base import File, Storage
from datafun.storage.local_file import used_pipe
from datafun.values.field_paths import is_path

#: Comparing files' types opens each once more.
_MOST_COMPARED = 100
_READS_WHOLE, _NARROWS = Traits(portable=True), Traits(portable=True, narrows=True)


def _release(held: "ref[Storage]") -> None:
    """It is held weakly, or each pass of a `repeat` would keep its copies until the run ends."""
    if storage := held():
        storage.release()


def release_after_run(files: Iterable[File], scope: Scope) -> None:
    for storage in {file.storage for file in files}:
        scope.resources.callback(_release, ref(storage))


def fingerprints_of(files: Iterable[File]) -> dict[str, str | None]:
    unversioned = (file for file in files if file.is_known_by_fingerprint and not file.is_pipe)
    return {file.path: file.lasting_fingerprint for file in unversioned}


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(PartitionedSource[Part]):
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

    def partitions(self, context: StepContext) -> Sequence[Part]:
        files = self.listing.data_files(context.warn_once)
        if context.scope.revision == 1:  # a run goes on with the fields that it began with
            files = [replace(file, folder_fields=()) for file in files]
        release_after_run(files, context.scope)
        return self.reader.parts(files)

    def settings(self) -> dict[str, Any]:
        own = {name: as_setting(value) for name, value in self.reader.settings().items()}
        return own | self.folders.settings()

    def identify(self, partition: Part) -> Any:
        return partition.file.identity

    def fingerprints(self, partitions: Sequence[Part]) -> dict[str, str | None]:
        return fingerprints_of(partition.file for partition in partitions)

    def recipe(self) -> Any:
        return vars(self.reader.options), self.folders.types

    @property
    def has_data_versions(self) -> bool:
        return True

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [file.data_version for file in self.listing.data_files(context.warn_once)]

    def is_bounded(self, partition: Part) -> bool:
        return partition.end is not None

    def divide(self, partition: Part) -> Sequence[Part]:
        pieces = self.reader.divide(partition.file)
        return [replace(piece, inferred=partition.inferred) for piece in pieces]

    def can_read_again(self, partition: Part) -> bool:
        return not partition.file.is_pipe

    def pipe_among(self, partitions: Sequence[Part]) -> str | None:
        return next((part.file.path for part in partitions if part.file.is_pipe), None)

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
        """The first file's. Its types count only if the other files are seen to have them too."""
        with suppress(DatafunError, OSError):  # the pass says what is wrong with them
            if self not in scope.listed:
                self.list_partitions(StepContext(self, scope))
            if not (parts := scope.listed[self]) or parts[0].file.is_pipe:
                return None
            if (types := self.reader.declared_types(parts[0].file)) is None:
                return None
            are_shared = len(parts) <= _MOST_COMPARED and self.can_give_tables(parts)
            known = {name: storable(kind) if are_shared else None for name, kind in types}
            added = self._path_fields(parts[0].file)
            return added.completed_names(known) if added else known
        return None

    def weight(self, partition: Part) -> int:
        return (
            (partition.file.size or 1) if partition.end is None else partition.end - partition.begin
        )

    def may_idle(self, partition: Part) -> bool:
        return partition.file.is_pipe

    def read(self, partition: Part, start: Any, context: StepContext) -> RawBatches:
        if partition.file.is_pipe:
            if partition.file.location in self._used_pipes:
                raise used_pipe(partition.file)
            self._used_pipes.add(partition.file.location)
        added = self._path_fields(partition.file)
        if added and added.columns and added.is_none_absent:
            context.scope.fields_found.setdefault(context.label, set()).update(added.of_folders)
        with closing(self.reader.read(partition, start, context)) as batches:
            for batch in batches:
                self._look_for_columns(batch, context)
                if added:
                    added.add_to(batch)
                yield batch

    def _path_fields(self, file: File) -> PathFields | None:
        reader, of_folders = self.reader, self.folders.values_of(file)
        columns = getattr(reader.options, "columns", None)
        if columns:
            of_folders = {name: value for name, value in of_folders.items() if name in columns}
        include_path = reader.options.include_path
        has_paths = reader.declares_nested and any(map(is_path, columns or ()))
        if not (include_path or of_folders or has_paths):
            return None
        if include_path and path_field(include_path) in of_folders:
            raise DataError(
                f"{file.path}: a folder gives the field {path_field(include_path)!r}. Name another "
                'for the file, such as include_path="file".'
            )
        return PathFields(
            file.path,
            path_field(include_path) if include_path else None,
            of_folders,
            reader.lone_field,
            columns if of_folders or has_paths else None,
            is_none_absent=reader.fills_columns,
        )

    def _unseen_columns(self, context: StepContext) -> list[str]:
        found = context.scope.fields_found.get(context.label, ())
        columns = getattr(self.reader.options, "columns", None) or ()
        return [name for name in columns if name not in found]

    def _look_for_columns(self, batch: RawBatch, context: StepContext) -> None:
        if unseen := self._unseen_columns(context):
            found = self.reader.columns_in(batch, set(unseen))
            if found is not None:
                context.scope.fields_found.setdefault(context.label, set()).update(found)

    def after_whole_pass(self, context: StepContext) -> None:
        found = context.scope.fields_found.get(context.label)
        if found is not None and (unseen := self._unseen_columns(context)):
            found.update(unseen)  # so that the run's later passes are quiet
            warn(absent_columns(str(self.listing), unseen))
