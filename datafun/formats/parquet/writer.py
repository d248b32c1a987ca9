"""Writes Parquet, a row group at a time."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import RawIOBase
from typing import Any, BinaryIO

from datafun.formats.arrow.table_writer import TableWriter
from datafun.formats.base import SchemaWriteOptions
from datafun.formats.parquet.empty_structs import filled
from datafun.formats.parquet.reader import FOLDERS_FORMAT, FOLDERS_KEY
from datafun.formats.parquet.row_groups import RowGroups
from datafun.values import arguments

#: So many first rows show whether a column is worth a dictionary.
_SAMPLE_ROWS = 8192
_CODECS = "snappy", "zstd", "gzip", "brotli", "lz4", "none"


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
    """Each table becomes a row group."""

    title = "Parquet"
    options_class = ParquetWriteOptions
    options: ParquetWriteOptions
    takes_tables = True
    _metadata: dict[bytes, str] | None = None

    def begin_partition(self, folder_types: Mapping[str, str]) -> None:
        stored = json.dumps({"format": FOLDERS_FORMAT, "types": dict(folder_types)})
        self._metadata = {FOLDERS_KEY: stored} if folder_types else None

    def open_file(self, sink: RawIOBase, first: Any) -> Any:
        from pyarrow import parquet

        schema = filled(first.slice(0, 0)).schema
        if self._metadata:
            schema = schema.with_metadata(self._metadata)
        return parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=_worth_a_dictionary(first),
            compression=self.options.compression,
            write_page_checksum=True,
        )

    def write_table(self, file: Any, table: Any) -> None:
        file.write_table(filled(table))

    def read_back(self, opened: BinaryIO) -> Iterator[Any]:
        groups = RowGroups(opened, self.options.path)
        for group in range(groups.metadata.num_row_groups):
            yield from groups.batches(group, None)


def _worth_a_dictionary(table: Any) -> list[str] | bool:
    """The columns to encode with a dictionary, or `True` for all.

    Left to itself, Arrow spends a third of its time on dictionaries that it then finds too large.
    """
    from pyarrow import types

    if table.num_rows < 4 * _SAMPLE_ROWS or any(map(types.is_nested, table.schema.types)):
        return True
    sample = table.slice(0, _SAMPLE_ROWS)
    return [name for name in sample.column_names if not _is_mostly_distinct(sample[name])]


def _is_mostly_distinct(column: Any) -> bool:
    is_usual = str(column.type) in ("string", "int64", "double")
    return is_usual and len(column.unique()) > 0.9 * len(column)
