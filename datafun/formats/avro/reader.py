"""Reads a record for each value in the blocks of an Avro file."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from io import BytesIO
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.formats.avro.container import (
    BATCH_RECORDS,
    PIECE_BYTES,
    SYNC_BYTES,
    ByteStream,
    ContainerHeader,
    read_header,
    reporting_damage,
)
from datafun.formats.avro.limits import MAX_BLOCK_BYTES, Budget, too_large
from datafun.formats.avro.schemas import fastavro_module, parse_for_reading, top_record
from datafun.formats.base import (
    BadRecord,
    Extensions,
    Part,
    Reader,
    TypedFileOptions,
    byte_ranges,
    check_columns,
    holding_columns,
    reject_bad,
)
from datafun.formats.content import codecs_of
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.field_paths import outer_names


@dataclass
class AvroOptions(TypedFileOptions):
    """The options for reading Avro.

    Args:
        max_record_bytes: The size of the largest block of records that is read, once it is
            decompressed. It is 128 MiB by default.
    """

    allowed_extensions: Extensions = ("avro",)
    _: KW_ONLY
    max_record_bytes: int = MAX_BLOCK_BYTES


class _RecordDecoder:
    """Makes records of one file's blocks."""

    def __init__(self, header: ContainerHeader, columns: Sequence[str] | None, file: File) -> None:
        path = file.path
        self._read = fastavro_module().schemaless_reader
        self._schema_converting = cache(partial(parse_for_reading, header.schema))
        converted = outer_names(columns) if columns else None
        with reporting_damage(path, "the schema"):
            self._schema = self._schema_converting(converted)
            self._names = [field["name"] for field in top_record(self._schema)["fields"]]
        self._columns = holding_columns(file, self._names, columns)
        check_columns(path, self._names, self._columns)

    def decode(self, block: BytesIO, count: int) -> RawBatch:
        records: list[Any] = []
        batch = RawBatch(records)
        read = self._read
        schema = self._schema
        columns = self._columns
        for _ in range(count):
            begin = block.tell()
            try:
                record = read(block, schema)
            except (ValueError, OverflowError) as error:
                records.append(self._bad_record(block, begin, error))
                batch.decode = reject_bad
                continue
            if columns and isinstance(record, dict):
                record = {name: record[name] for name in columns}
            records.append(record)
        return batch

    def _bad_record(self, block: BytesIO, begin: int, error: Exception) -> BadRecord:
        """Reads past a valid record that Python cannot hold, such as one with the year 10,000."""

        def read_converting(*names: str) -> Any:
            block.seek(begin)
            return self._read(block, self._schema_converting(names))

        culprit = "a record"
        for name in self._columns or self._names:
            try:
                read_converting(name)
            except (ValueError, OverflowError):
                culprit = f"field {name!r}"
                break
        stored = read_converting()  # if even this fails, the block is damaged
        problem = (
            f"{culprit} holds a value that Python cannot ({error}). Leave it out with columns=."
        )
        return BadRecord(problem, repr(stored))


class AvroReader(Reader[AvroOptions]):
    """A batch starts at its block's offset. A block belongs to the range in which it begins."""

    options_class = AvroOptions
    declares_nested = True

    def __init__(self, config: object) -> None:
        super().__init__(config)
        arguments.integer("max_record_bytes", self.options.max_record_bytes, 1)
        if self.options.max_record_bytes == MAX_BLOCK_BYTES:
            # The class's own value serves, and stays out of a disk cache's key.
            del self.options.max_record_bytes

    def settings(self) -> dict[str, Any]:
        return {"columns": self.options.columns, "include_path": self.options.include_path}

    def divide(self, file: File) -> list[Part]:
        if not (file.storage.divisible and file.size) or codecs_of(file):
            return [Part(file)]
        return byte_ranges(file, PIECE_BYTES)

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        limit = self.options.max_record_bytes
        with closing(ByteStream(part, 0, limit)) as source:
            header = read_header(source)
            decoder = _RecordDecoder(header, self.options.columns, part.file)
            if start is None and part.begin <= header.end:
                yield from self._blocks(source, header, decoder, part.end)
                return
        # A block that begins just at the range's start has its marker before the range.
        offset = part.begin - SYNC_BYTES if start is None else start
        with closing(ByteStream(part, offset, limit)) as source:
            if start is not None or source.pass_marker(header.sync, part.end or 0):
                yield from self._blocks(source, header, decoder, part.end)

    def _blocks(
        self, source: ByteStream, header: ContainerHeader, decoder: _RecordDecoder, end: int | None
    ) -> RawBatches:
        read = fastavro_module().schemaless_reader
        while (end is None or source.offset < end) and source.has(1):
            offset = source.offset
            with reporting_damage(source.path, f"the block at byte {offset:,}"):
                count = read(source, "long")
                stored = source.read(read(source, "long"))
                if source.read(SYNC_BYTES) != header.sync:
                    raise ValueError("its sync marker is wrong")
                if count > source.limit:  # records may take no bytes at all
                    raise too_large(source.limit)
                block = BytesIO(header.decompress(stored, source.limit))
                budget = Budget(source.limit)
                for done in range(0, count, BATCH_RECORDS):
                    with budget.applied():
                        batch = decoder.decode(block, min(count - done, BATCH_RECORDS))
                    batch.start = offset
                    batch.path = source.path
                    batch.fraction = source.content.fraction
                    yield batch
                if block.read(1):
                    raise ValueError("it holds more than its records")
