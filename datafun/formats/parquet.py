"""`parquet`, a row group at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from io import RawIOBase
from typing import Any

from datafun.engine.partitions import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.arrow_batches import (
    to_records,
)
from datafun.formats.arrow_tables import TableWriter
from datafun.formats.base import Extensions, Part, Reader, check_columns
from datafun.formats.compression import GZIP
from datafun.formats.content import seekable
from datafun.formats.parquet_groups import RowGroups
from datafun.storage.base import File


@dataclass
class ParquetOptions:
    allowed_extensions: Extensions = ("parquet",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    include_path: bool | str = False


@contextmanager
def _opened(file: File, whole: bool = False) -> Iterator[RowGroups]:
    import pyarrow as arrow

    # The name says nothing: pandas' users call a plain file `a.parquet.gzip`.
    with seekable(file, [GZIP] if file.gzipped else []) as opened:
        try:
            yield RowGroups(opened, file.path)
        except (arrow.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise  # the storage's own; Arrow reports damaged pages as a bare OSError
            raise DataError(
                f"{file.path} cannot be read as Parquet: {error} If it is damaged, get it again."
            ) from None
        if whole:
            file.storage.confirm(opened)


class ParquetReader(Reader[ParquetOptions]):
    options_class = ParquetOptions

    def settings(self) -> dict[str, Any]:
        return {
            "columns": self.options.columns,
            "include_path": self.options.include_path,
        }

    def divide(self, file: File) -> list[Part]:
        with _opened(file) as groups:
            return [Part(file, group, group + 1) for group in range(groups.metadata.num_row_groups)]

    def read(self, part: Part, start: Any) -> RawBatches:
        path, columns = part.file.path, self.options.columns
        with _opened(part.file, whole=not (columns or start or part.end)) as groups:
            check_columns(path, groups.names, columns)
            end = groups.metadata.num_row_groups if part.end is None else part.end
            for group in range(start or part.begin, end):
                done, total = 0, groups.metadata.row_group(group).num_rows
                for rows in groups.batches(group, columns):
                    done += rows.num_rows
                    fraction = (group - part.begin + done / total) / (end - part.begin)
                    yield RawBatch(to_records(rows, path), group, path=path, fraction=fraction)


class ParquetWriter(TableWriter):
    """Each table is a row group."""

    title = "Parquet"

    def open_file(self, sink: RawIOBase, schema: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetWriter(sink, schema)
