"""`parquet`, a row group at a time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import FileIO, RawIOBase
from os import SEEK_END
from typing import Any, BinaryIO, cast

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatches
from datafun.engine.wanted import WHOLE_RECORDS, Everything, Needs, union
from datafun.errors import DataError
from datafun.formats.arrow_batches import to_records
from datafun.formats.arrow_decoder import BatchDecoder, checked, raw_batch
from datafun.formats.arrow_tables import TableWriter
from datafun.formats.arrow_types import always_converts, has_empty_struct
from datafun.formats.base import (
    Extensions,
    Part,
    Reader,
    SchemaWriteOptions,
    TypedFileOptions,
    check_columns,
    holding_columns,
    path_field,
)
from datafun.formats.compression import GZIP
from datafun.formats.content import seekable
from datafun.formats.faults import is_from_storage
from datafun.formats.parquet_groups import RowGroups
from datafun.formats.prefetched import Prefetched, keep_footer_of, kept_footer
from datafun.storage.base import File
from datafun.storage.local import LocalStorage
from datafun.values import arguments
from datafun.values.field_paths import outer_names

_SAMPLE_ROWS = 8192
_CODECS = "snappy", "zstd", "gzip", "brotli", "lz4", "none"
#: In a footer: the types of the fields that the folders above the file hold.
_FOLDERS_KEY, _FOLDERS_FORMAT = b"datafun.folders", 1


@dataclass
class ParquetOptions(TypedFileOptions):
    allowed_extensions: Extensions = ("parquet",)


@dataclass(frozen=True)
class _RowGroup(Part):
    #: Of a remote file, so that no worker fetches it again.
    footer: bytes = field(default=b"", compare=False, repr=False)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    import pyarrow as arrow

    try:
        yield
    except (arrow.ArrowException, OSError) as error:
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
def _row_groups(file: File, opened: BinaryIO) -> Iterator[tuple[RowGroups, Prefetched | None]]:
    is_copy = file.gzipped or not file.storage.seeks_cheaply
    is_on_disk = is_copy or isinstance(file.storage, LocalStorage) or type(opened) is FileIO
    with _explained(file.path):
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
def _opened(file: File) -> Iterator[RowGroups]:
    with _seekable(file) as opened, _row_groups(file, opened) as (groups, _):
        yield groups


class _WholeRecords:
    """Of a row group that is read in part. Its other columns are read when first asked for."""

    def __init__(self, batches: Iterator[Any], path: str) -> None:
        self._batches, self._path = batches, path
        self._batch: Any = None
        self._begin = self._end = 0

    def record(self, first_row: int, index: int) -> Any:
        """Rows are asked for in order."""
        row = first_row + index
        while row >= self._end:
            with _explained(self._path):
                self._batch = next(self._batches)
            self._begin, self._end = self._end, self._end + self._batch.num_rows
        return to_records(self._batch.slice(row - self._begin, 1), self._path)[0]


class ParquetReader(Reader[ParquetOptions]):
    options_class = ParquetOptions
    narrows = has_folder_fields = declares_nested = True

    def settings(self) -> dict[str, Any]:
        return {
            "columns": self.options.columns,
            "include_path": self.options.include_path,
        }

    def declared_types(self, file: File) -> list[tuple[str, Any]]:
        columns = self.options.columns
        with _opened(file) as groups:
            unsteady = groups.int96_fields(columns)
            return [
                (name, None if name in unsteady else groups.types.get(name))
                for name in columns or groups.names
            ]

    def folder_types(self, file: File) -> Mapping[str, str]:
        with _opened(file) as groups:
            stored = json.loads((groups.metadata.metadata or {}).get(_FOLDERS_KEY, b"{}"))
        if stored.get("format", _FOLDERS_FORMAT) > _FOLDERS_FORMAT:
            raise DataError(f"{file.path} is from a newer datafun. Upgrade, or give hive=False.")
        return dict(stored.get("types", {}))

    def divide(self, file: File) -> list[Part]:
        if not file.storage.seeks_cheaply:
            return [Part(file)]
        with _opened(file) as groups:
            numbers = range(groups.metadata.num_row_groups)
        return [_RowGroup(file, group, group + 1, footer=kept_footer(file)) for group in numbers]

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        wanted, for_tables = context.demand.wanted, context.demand.tables is not None
        file, path, columns = part.file, part.file.path, self.options.columns
        fields = WHOLE_RECORDS.fields if wanted.is_late or for_tables else wanted.fields
        if not isinstance(fields, Everything):
            fields = outer_names(fields)
        if own_path := self.options.include_path:  # a record that has such a field is refused
            fields = union(fields, frozenset([path_field(own_path)]))
        is_narrow = not isinstance(fields, Everything)
        if isinstance(part, _RowGroup) and part.footer:
            keep_footer_of(file, part.footer)
        with _seekable(file) as opened, _row_groups(file, opened) as (groups, remote):
            if not (start or part.begin) and groups.is_joined(opened.seek(0, SEEK_END)):
                raise DataError(
                    f"{path} is several Parquet files joined end to end. "
                    "Keep each in a file of its own."
                )
            columns = holding_columns(file, groups.names, columns)
            check_columns(path, groups.names, columns)
            has_int96 = bool(groups.int96_fields(columns))
            is_narrow = is_narrow and not (has_int96 or groups.has_periods)
            few_dicts = is_narrow or (for_tables and not has_int96)
            fetched = _needed(groups, columns, fields) if is_narrow else columns or groups.names
            is_partial = len(fetched) < len(columns or groups.names)
            end = groups.metadata.num_row_groups if part.end is None else part.end
            for group in range(start or part.begin, end):
                if remote:
                    remote.expect(groups.byte_ranges(group, fetched))
                whole = _WholeRecords(groups.batches(group, columns), path)
                done, total = 0, groups.metadata.row_group(group).num_rows
                for batch in groups.batches(group, fetched if is_partial else columns, few_dicts):
                    for rows in checked(batch, path):
                        fetch_whole = partial(whole.record, done) if is_partial else None
                        decoder = BatchDecoder(rows, fetch_whole, has_steady_types=not has_int96)
                        done += rows.num_rows
                        fraction = (group - part.begin + done / total) / (end - part.begin)
                        yield raw_batch(decoder, group, path, fraction)
            if not set(fetched).issuperset(groups.names):
                return
            if part.end:
                file.storage.confirm_piece(opened, part.begin, groups.metadata.num_row_groups)
            elif not start:
                file.storage.confirm(opened)


def _needed(groups: RowGroups, columns: Sequence[str] | None, fields: Needs) -> list[str]:
    """The columns that steps use, and those that may hold a value that must stop the read."""
    return [
        name
        for name in columns or groups.names
        if isinstance(fields, Everything)
        or name in fields
        or (name in groups.types and not always_converts(groups.types[name]))
    ]


@dataclass(frozen=True, kw_only=True)
class ParquetWriteOptions(SchemaWriteOptions):
    """The options for writing Parquet.

    Args:
        compression: `"snappy"`, `"zstd"`, `"gzip"`, `"brotli"`, `"lz4"` or `"none"`.
    """

    compression: str = "snappy"

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.one_of("compression", self.compression, _CODECS)


class ParquetWriter(TableWriter):
    """Each table is a row group."""

    title = "Parquet"
    options_class = ParquetWriteOptions
    options: ParquetWriteOptions
    takes_tables = True
    _metadata: dict[bytes, str] | None = None

    def begin_partition(self, folder_types: Mapping[str, str]) -> None:
        stored = json.dumps({"format": _FOLDERS_FORMAT, "types": dict(folder_types)})
        self._metadata = {_FOLDERS_KEY: stored} if folder_types else None

    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        from pyarrow import parquet

        schema = first.schema.with_metadata(self._metadata) if self._metadata else first.schema
        return parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=_worth_a_dictionary(first),
            compression=self.options.compression,
        )

    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        groups = RowGroups(opened, self.options.path)
        for group in range(groups.metadata.num_row_groups):
            yield from groups.batches(group, None)

    def can_hold(self, schema: Any) -> bool:
        return not any(map(has_empty_struct, schema.types))


def _worth_a_dictionary(table: Any) -> list[str] | bool:
    """Arrow spends a third of its time on dictionaries that it then finds too large."""
    if table.num_rows < 4 * _SAMPLE_ROWS or any(kind.num_fields for kind in table.schema.types):
        return True
    sample = table.slice(0, _SAMPLE_ROWS)
    return [name for name in sample.column_names if not _is_mostly_distinct(sample[name])]


def _is_mostly_distinct(column: Any) -> bool:
    is_usual = str(column.type) in ("string", "int64", "double")
    return is_usual and len(column.unique()) > 0.9 * len(column)
