"""Reads Parquet a row group at a time, and only the columns that a pass uses."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import FileIO
from os import SEEK_END
from typing import Any, BinaryIO, NamedTuple, cast

from datafun.engine.context import StepContext
from datafun.engine.demand import Everything
from datafun.engine.raw_batches import RawBatches
from datafun.errors import DataError
from datafun.formats.arrow.decoder import BatchDecoder, convertible_rows, raw_batch
from datafun.formats.arrow.records import to_records
from datafun.formats.arrow.types import always_converts
from datafun.formats.base import (
    Extensions,
    Part,
    Reader,
    TypedFileOptions,
    check_columns,
    holding_columns,
    is_from_storage,
    path_field,
)
from datafun.formats.content import seekable
from datafun.formats.parquet.prefetched import Prefetched, keep_footer_of, kept_footer
from datafun.formats.parquet.row_groups import RowGroups
from datafun.storage.base import File
from datafun.storage.compression import GZIP
from datafun.storage.local import LocalStorage
from datafun.values.field_paths import outer_names

#: This entry of a footer has the types of the fields that the folders above the file hold.
FOLDERS_KEY = b"datafun.folders"
FOLDERS_FORMAT = 1


@dataclass
class ParquetOptions(TypedFileOptions):
    allowed_extensions: Extensions = ("parquet",)


@dataclass(frozen=True)
class _RowGroupPart(Part):
    #: A remote file's footer travels with the part, so that no worker fetches it again.
    footer: bytes = field(default=b"", compare=False, repr=False)


@contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    import pyarrow as arrow

    try:
        yield
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if is_from_storage(error):
            raise
        raise DataError(
            f"{path} cannot be read as Parquet: {error} If it is damaged, get it again."
        ) from None


def _seekable(file: File) -> AbstractContextManager[BinaryIO]:
    if file.gzipped:  # the name says nothing: pandas' users call a plain file `a.parquet.gzip`
        return seekable(file, [GZIP])
    return file.storage.open_sparse(file)


@contextmanager
def _row_groups_in(file: File, opened: BinaryIO) -> Iterator[tuple[RowGroups, Prefetched | None]]:
    """Gives the file's row groups and, if it is remote, what fetches their bytes."""
    is_copy = file.gzipped or not file.storage.seeks_cheaply
    is_on_disk = is_copy or isinstance(file.storage, LocalStorage) or type(opened) is FileIO
    with _reporting_damage(file.path):
        if is_on_disk:
            yield RowGroups(opened, file.path), None
            return
        remote = Prefetched(opened, file)
        try:
            groups = RowGroups(cast(BinaryIO, remote), file.path)
            remote.keep_footer()
            yield groups, remote
        finally:
            remote.release()


@contextmanager
def _open_row_groups(file: File) -> Iterator[RowGroups]:
    with _seekable(file) as opened, _row_groups_in(file, opened) as (groups, _):
        yield groups


class _WholeRecords:
    """The records of a row group that is read in part. It reads all columns when first asked."""

    def __init__(self, batches: Iterator[Any], path: str) -> None:
        self._batches = batches
        self._path = path
        self._batch: Any = None
        self._begin = self._end = 0

    def record(self, first_row: int, index: int) -> Any:
        """The caller must ask for rows in order."""
        row = first_row + index
        while row >= self._end:
            with _reporting_damage(self._path):
                self._batch = next(self._batches)
            self._begin = self._end
            self._end += self._batch.num_rows
        return to_records(self._batch.slice(row - self._begin, 1), self._path)[0]


class _Selection(NamedTuple):
    """Which columns of a file a pass reads, and how."""

    #: The columns of a whole record; `None` for all.
    columns: Sequence[str] | None
    #: The columns that are decoded for every row.
    fetched: Sequence[str]
    #: A whole record has more columns than are fetched.
    is_partial: bool
    has_int96: bool
    #: Few fields become Python's values, so batches may be longer.
    has_long_batches: bool


class ParquetReader(Reader[ParquetOptions]):
    """A batch starts at the number of its row group."""

    options_class = ParquetOptions
    narrows = has_folder_fields = declares_nested = True

    def settings(self) -> dict[str, Any]:
        return {
            "columns": self.options.columns,
            "include_path": self.options.include_path,
        }

    def declared_types(self, file: File) -> list[tuple[str, Any]]:
        columns = self.options.columns
        with _open_row_groups(file) as groups:
            int96 = groups.int96_fields(columns)
            return [
                (name, None if name in int96 else groups.types.get(name))
                for name in columns or groups.names
            ]

    def folder_types(self, file: File) -> Mapping[str, str]:
        with _open_row_groups(file) as groups:
            stored = json.loads((groups.metadata.metadata or {}).get(FOLDERS_KEY, b"{}"))
        if stored.get("format", FOLDERS_FORMAT) > FOLDERS_FORMAT:
            raise DataError(f"{file.path} is from a newer datafun. Upgrade, or give hive=False.")
        return dict(stored.get("types", {}))

    def divide(self, file: File) -> list[Part]:
        if not file.storage.seeks_cheaply:
            return [Part(file)]
        with _open_row_groups(file) as groups:
            numbers = range(groups.metadata.num_row_groups)
        return [
            _RowGroupPart(file, group, group + 1, footer=kept_footer(file)) for group in numbers
        ]

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        file = part.file
        if isinstance(part, _RowGroupPart) and part.footer:
            keep_footer_of(file, part.footer)
        with _seekable(file) as opened, _row_groups_in(file, opened) as (groups, remote):
            first = start or part.begin
            if first == 0 and groups.is_joined(opened.seek(0, SEEK_END)):
                raise DataError(
                    f"{file.path} is several Parquet files joined end to end. "
                    "Keep each in a file of its own."
                )
            selection = self._select(file, groups, context)
            end = groups.metadata.num_row_groups if part.end is None else part.end
            for group in range(first, end):
                if remote:
                    remote.expect(groups.byte_ranges(group, selection.fetched))
                for decoder, share in _decoders(groups, group, selection, file.path):
                    fraction = (group - part.begin + share) / (end - part.begin)
                    yield raw_batch(decoder, group, file.path, fraction)
            # A storage can verify its checksum only if every byte has been read.
            if not set(selection.fetched).issuperset(groups.names):
                return
            if part.end:
                file.storage.confirm_piece(opened, part.begin, groups.metadata.num_row_groups)
            elif not start:
                file.storage.confirm(opened)

    def _select(self, file: File, groups: RowGroups, context: StepContext) -> _Selection:
        columns = holding_columns(file, groups.names, self.options.columns)
        check_columns(file.path, groups.names, columns)
        names = columns or groups.names
        has_int96 = bool(groups.int96_fields(columns))
        used = self._used_fields(context)
        if used is None or has_int96 or groups.has_periods:
            fetched = names
            has_long_batches = context.demand.tables is not None and not has_int96
        else:
            fetched = [name for name in names if name in used or _may_not_convert(groups, name)]
            has_long_batches = True
        is_partial = len(fetched) < len(names)
        return _Selection(columns, fetched, is_partial, has_int96, has_long_batches)

    def _used_fields(self, context: StepContext) -> frozenset[str] | None:
        """The fields that later steps use, or `None` if they may use any."""
        wanted = context.demand.wanted
        wants_tables = context.demand.tables is not None
        if wanted.is_late or wants_tables or isinstance(wanted.fields, Everything):
            return None
        fields = outer_names(wanted.fields)
        if self.options.include_path:  # a record that has such a field is refused
            fields |= {path_field(self.options.include_path)}
        return fields


def _may_not_convert(groups: RowGroups, name: str) -> bool:
    """Such a column is read even if no step uses it, as a value in it must stop the read."""
    return name in groups.types and not always_converts(groups.types[name])


def _decoders(
    groups: RowGroups, group: int, selection: _Selection, path: str
) -> Iterator[tuple[BatchDecoder, float]]:
    """Yields a decoder for each batch of a row group, with the share of the group read by then."""
    whole = _WholeRecords(groups.batches(group, selection.columns), path)
    columns = selection.fetched if selection.is_partial else selection.columns
    total_rows = groups.metadata.row_group(group).num_rows
    rows_read = 0
    for batch in groups.batches(group, columns, selection.has_long_batches):
        for rows in convertible_rows(batch, path):
            fetch_whole = partial(whole.record, rows_read) if selection.is_partial else None
            decoder = BatchDecoder(rows, fetch_whole, has_steady_types=not selection.has_int96)
            rows_read += rows.num_rows
            yield decoder, rows_read / total_rows
