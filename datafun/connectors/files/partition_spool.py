"""Rows that wait on disk, by partition, so that each partition can be written in one go."""

import pickle
from abc import ABC, abstractmethod
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, BinaryIO

from datafun.errors import DataError
from datafun.formats.arrow.builder import TableBuilder
from datafun.formats.arrow.table_writer import schema_of
from datafun.storage.base import File
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error
from datafun.values.sizes import live_size
from datafun.values.tape import Tape

#: How much may stay in memory before it goes to disk.
_HELD_BYTES = 24 * 1024**2
_HELD_TABLES = 2048
#: Small batches are joined up to this size, as each has its cost for a writer.
_JOINED_BYTES = 1024**2
_MEASURED_ROWS = 4


class _PartitionSpool(ABC):
    """A block of its tape is a partition's number, a schema or `None`, and rows as bytes."""

    def __init__(self) -> None:
        self._tape = Tape()
        #: The offset up to which checkpoints have the tape's blocks.
        self._saved = 0
        self._offsets: dict[int, array[int]] = defaultdict(partial(array, "q"))
        self._held_bytes = 0.0

    def _append(self, block: list[Any]) -> None:
        self._offsets[block[0]].append(self._tape.end)
        self._tape.write(block)

    def _blocks(self, number: int) -> Iterator[list[Any]]:
        return (self._tape.read(offset)[0] for offset in self._offsets[number])

    @abstractmethod
    def flush(self) -> None:
        """Move the rows that are in memory to the tape."""

    @property
    def has_unsaved(self) -> bool:
        return self._saved < self._tape.end

    def save_to(self, file: BinaryIO) -> None:
        """Write what has been flushed since the last call."""
        while self.has_unsaved:
            block, self._saved = self._tape.read(self._saved)
            file.write(pickle.dumps(block))

    def restore_from(self, file: File) -> None:
        from tempfile import TemporaryFile

        with TemporaryFile() as copy:
            copy.writelines(file.storage.stream(file, 0))
            size = copy.tell()
            copy.seek(0)
            while copy.tell() < size:
                self._append(pickle.load(copy))
        self._saved = self._tape.end

    def close(self) -> None:
        self._tape.close()


class RowSpool(_PartitionSpool):
    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[int, list[Any]] = defaultdict(list)

    def add(self, rows: list[Any], numbers: list[int]) -> int:
        for number, row in zip(numbers, rows, strict=True):
            self._rows[number].append(row)
        sample = rows[:: max(len(rows) // _MEASURED_ROWS, 1)]
        size = live_size(sample) * len(rows) / len(sample)
        self._held_bytes += size
        if self._held_bytes > _HELD_BYTES:
            self.flush()
        return int(size)

    def flush(self) -> None:
        for number, rows in self._rows.items():
            try:
                data = dumps(rows)
            except Exception as error:
                raise DataError(
                    f"Records wait on disk for their partition's turn, but these do not pickle "
                    f"({describe_error(error)}). Map them to plain values."
                ) from error
            self._append([number, None, data])
        self._rows.clear()
        self._held_bytes = 0

    def rows_of(self, number: int) -> Iterator[list[Any]]:
        return (pickle.loads(data) for _, _, data in self._blocks(number))


class TableSpool(_PartitionSpool):
    """As Arrow, rows take a fraction of the room and the time."""

    def __init__(self, builder: TableBuilder) -> None:
        super().__init__()
        self.builder = builder
        self._tables: list[Any] = []
        self._numbers: list[int] = []

    def add(self, table: Any, numbers: list[int]) -> int:
        self._tables.append(table)
        self._numbers += numbers
        size = int(table.nbytes)
        self._held_bytes += size + 16 * len(numbers)
        if self._held_bytes > _HELD_BYTES or len(self._tables) >= _HELD_TABLES:
            self.flush()
        return size

    def flush(self) -> None:
        import pyarrow
        from pyarrow import compute

        if not self._tables:
            return
        table = self.builder.joined(self._tables).combine_chunks()
        numbers = self._numbers
        self._tables = []
        self._numbers = []
        self._held_bytes = 0
        [batch] = table.take(compute.sort_indices(pyarrow.array(numbers))).to_batches()
        schema = batch.schema.serialize().to_pybytes()
        begin = 0
        for number, count in sorted(Counter(numbers).items()):
            self._append([number, schema, batch.slice(begin, count).serialize().to_pybytes()])
            begin += count

    def batches_of(self, number: int) -> Iterator[Any]:
        """Give a partition's rows, in the final schema."""
        import pyarrow

        parsed = lru_cache(maxsize=1)(schema_of)
        held = []
        size = 0
        for _, schema, data in self._blocks(number):
            batch = pyarrow.ipc.read_record_batch(pyarrow.py_buffer(data), parsed(schema))
            held.append(self.builder.conformed(pyarrow.Table.from_batches([batch])))
            size += len(data)
            if size > _JOINED_BYTES:
                yield from pyarrow.concat_tables(held).combine_chunks().to_batches()
                held = []
                size = 0
        if held:
            yield from pyarrow.concat_tables(held).combine_chunks().to_batches()
