"""`parquet`, a row group at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from io import RawIOBase
from typing import Any

from datafun.engine.partitions import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.arrow_tables import TableWriter
from datafun.formats.base import Extensions, Part, Reader, check_columns
from datafun.formats.compression import GZIP
from datafun.formats.content import seekable
from datafun.storage.base import BLOCK, File

_BATCH_BYTES = 1024**2


@dataclass
class ParquetOptions:
    allowed_extensions: Extensions = ("parquet",)
    _: KW_ONLY
    columns: Sequence[str] | None = None
    include_path: bool | str = False


@contextmanager
def _opened(file: File, whole: bool = False) -> Iterator[Any]:
    import pyarrow as arrow
    from pyarrow import parquet

    # The name says nothing: pandas' users call a plain file `a.parquet.gzip`.
    with seekable(file, [GZIP] if file.gzipped else []) as opened:
        try:
            yield parquet.ParquetFile(opened, buffer_size=16 * BLOCK, pre_buffer=False)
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
        with _opened(file) as table:
            return [Part(file, group, group + 1) for group in range(table.num_row_groups)]

    def read(self, part: Part, start: Any) -> RawBatches:
        path, columns = part.file.path, self.options.columns
        with _opened(part.file, whole=not (columns or start or part.end)) as table:
            check_columns(path, table.schema_arrow.names, columns)
            end = table.num_row_groups if part.end is None else part.end
            for group in range(start or part.begin, end):
                stored = table.metadata.row_group(group)
                size = _BATCH_BYTES * stored.num_rows // max(stored.total_byte_size, 1)
                done = 0
                for rows in table.iter_batches(
                    min(max(size, 1), 1024), [group], columns, use_threads=False
                ):
                    done += rows.num_rows
                    fraction = (group - part.begin + done / stored.num_rows) / (end - part.begin)
                    records = (rows.select(columns) if columns else rows).to_pylist()
                    yield RawBatch(records, group, path=path, fraction=fraction)


class ParquetWriter(TableWriter):
    """Each table is a row group."""

    title = "Parquet"

    def open_file(self, sink: RawIOBase, schema: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetWriter(sink, schema)
