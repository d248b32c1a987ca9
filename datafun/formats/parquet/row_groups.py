"""A Parquet file's row groups, as Arrow batches of bounded size that hold what was written."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from typing import Any, BinaryIO

from datafun.errors import DataError
from datafun.formats.arrow.records import (
    RangeIndex,
    field_names,
    has_periods,
    largest_value,
    leaves,
    rows_that_fit,
)
from datafun.formats.parquet.empty_structs import FILLER, emptied, emptied_type
from datafun.storage.base import BLOCK

#: A column chunk of this size holds no value that is worth looking for.
_SMALL_CHUNK = 16 * 1024
#: So many first rows are tried for a value, in a column with no dictionary to tell.
_DELTA_SAMPLE = 16
_MAGIC = b"PAR1"
#: One file's last bytes, and the next one's first.
_JOINT = _MAGIC + _MAGIC
#: After a footer come its length and the magic.
_TAIL_BYTES = 4 + len(_MAGIC)
#: The most that page indexes and Bloom filters are taken to fill before a footer.
_MOST_INDEX_BYTES = 2**20


class RowGroups:
    """An open Parquet file, whose row groups can be read in any order."""

    def __init__(self, opened: BinaryIO, path: str) -> None:
        self._opened = opened
        self._path = path
        self.metadata: Any = None
        self._file = self._open()
        self.metadata = self._file.metadata
        schema = self._file.schema_arrow
        index = RangeIndex.of(schema)
        self._index = index if index and len(index.values) == self.metadata.num_rows else None
        self.has_periods = has_periods(schema)
        self.types = dict(zip(schema.names, schema.types, strict=True))
        self.names = field_names(schema, self._index)
        #: For each of Parquet's columns, which are the leaves, the field that it is part of.
        paths = self._file.reader.column_paths
        self._field_of_leaf = [path[0] for path in paths]
        self._filled = {path[0] for path in paths if FILLER in path[1:]}
        for name in self._filled:
            self.types[name] = emptied_type(self.types[name])

    def _open(self, buffer_size: int = 16 * BLOCK, **options: Any) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(
            self._opened,
            metadata=self.metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
            **options,
        )

    def is_joined(self, size: int) -> bool:
        """Whether the footer is of a file that follows another, whose bytes it would be read from.

        Its offsets then fall short by that file's length, less any indexes before the footer.
        """
        last = self.metadata.num_row_groups - 1
        ranges = self.byte_ranges(last, self.names) if last >= 0 else ()
        data_end = max((end for _, end in ranges), default=len(_MAGIC))
        shortfall = size - _TAIL_BYTES - self.metadata.serialized_size - data_end
        if shortfall <= len(_JOINT):
            return False
        begin = self._opened.seek(max(shortfall - _MOST_INDEX_BYTES, 0))
        return _JOINT in self._opened.read(shortfall + len(_JOINT) - begin)

    def _leaf_numbers(self, columns: Sequence[str] | None) -> list[int]:
        """The numbers of Parquet's columns that these fields are made of."""
        wanted = set(self.names if columns is None else columns)
        return [number for number, owner in enumerate(self._field_of_leaf) if owner in wanted]

    def int96_fields(self, columns: Sequence[str] | None) -> set[str]:
        """The fields with INT96 times, whose Arrow type depends on which rows share a batch."""
        return self._int96_fields(self._leaf_numbers(columns))

    def byte_ranges(self, group: int, columns: Sequence[str]) -> Iterator[tuple[int, int]]:
        for chunk in map(self.metadata.row_group(group).column, self._leaf_numbers(columns)):
            begin = min(chunk.dictionary_page_offset or inf, chunk.data_page_offset)
            yield int(begin), int(begin) + chunk.total_compressed_size

    def batches(
        self, group: int, columns: Sequence[str] | None, is_narrow: bool = False
    ) -> Iterator[Any]:
        """Yields a row group in batches of bounded size, with these columns in this order."""
        wanted = self.names if columns is None else columns
        numbers = self._leaf_numbers(columns)
        size = self._batch_rows(group, numbers, is_narrow)
        batches = self._decode(self._file, group, numbers, size)
        if int96 := self._int96_fields(numbers):
            coarse = self._open(coerce_int96_timestamp_unit="us")
            int96_numbers = [number for number in numbers if self._field_of_leaf[number] in int96]
            pairs = zip(batches, self._decode(coarse, group, int96_numbers, size), strict=True)
            batches = (rows for pair in pairs for rows in _mend_int96(*pair, self._path))
        if self._index and self._index.name in wanted:
            batches = self._with_index(batches, group, self._index)
        if self._filled:
            batches = (emptied(rows, self._filled) for rows in batches)
        missing = self.metadata.row_group(group).num_rows
        for rows in batches:
            missing -= rows.num_rows
            yield rows.select(columns) if columns else rows
        # No checksum covers a page's header, and Arrow passes over a page of an unknown kind.
        if missing and numbers:
            raise DataError(
                f"{self._path} is damaged: row group {group + 1:,} does not have as many rows "
                "as the footer says. Get it again."
            )

    @staticmethod
    def _decode(file: Any, group: int, numbers: list[int], size: int) -> Iterator[Any]:
        """Columns go by number, since pyarrow takes a dot in a name for a step into a struct."""
        yield from file.reader.iter_batches(size, [group], numbers, use_threads=False)

    def _int96_fields(self, numbers: list[int]) -> set[str]:
        column = self.metadata.schema.column
        return {
            self._field_of_leaf[each] for each in numbers if column(each).physical_type == "INT96"
        }

    def _with_index(self, batches: Iterator[Any], group: int, index: RangeIndex) -> Iterator[Any]:
        row = sum(self.metadata.row_group(before).num_rows for before in range(group))
        for rows in batches:
            yield index.add_to(rows, row)
            row += rows.num_rows

    def _batch_rows(self, group: int, numbers: list[int], is_narrow: bool) -> int:
        stored = self.metadata.row_group(group)
        stored_bytes = shared_bytes = 0
        for number in numbers:
            chunk = stored.column(number)
            stored_bytes += chunk.total_uncompressed_size
            shared_bytes += chunk.num_values * self._value_bytes(group, number, chunk)
        return rows_that_fit(stored.num_rows, stored_bytes, shared_bytes, is_narrow)

    def _value_bytes(self, group: int, number: int, chunk: Any) -> int:
        """The decoded size of a column's largest value that may be stored once for many rows."""
        if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
            return int(self.metadata.schema.column(number).length)
        if chunk.physical_type != "BYTE_ARRAY":
            return 8
        if chunk.total_uncompressed_size <= _SMALL_CHUNK:
            return 0
        if {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}.intersection(chunk.encodings):
            file = self._open(BLOCK, read_dictionary=[number])  # one value brings the whole of it
            size = rows_that_fit(chunk.num_values, chunk.total_uncompressed_size, 0)
            samples = self._decode(file, group, [number], size)
        elif "DELTA_BYTE_ARRAY" in chunk.encodings:  # any value may repeat the one before it
            samples = islice(self._decode(self._open(BLOCK), group, [number], 1), _DELTA_SAMPLE)
        else:
            return 0
        sizes = (largest_value(array) for rows in samples for array in leaves(rows.column(0)))
        return next(filter(None, sizes), 0)


def _mend_int96(rows: Any, coarse: Any, path: str) -> Iterator[Any]:
    """Mends INT96 times outside 1677 to 2262, which wrap around when read as nanoseconds.

    `coarse` has those columns in microseconds, which reach every year but may drop digits.
    """
    from pyarrow import ArrowInvalid

    mended = rows
    for name, micros in zip(coarse.schema.names, coarse.columns, strict=True):
        nanos = rows.column(name)
        try:
            micros.cast(nanos.type)
        except ArrowInvalid:
            if _same_times(micros, nanos):
                mended = mended.set_column(rows.schema.get_field_index(name), name, micros)
                continue
            if rows.num_rows == 1:
                raise DataError(
                    f"{path}: column {name!r} holds nanoseconds and a year outside 1677 to 2262, "
                    "which no type of Python's can. Leave it out with columns=."
                ) from None
            for row in range(rows.num_rows):  # no one type holds them all
                yield from _mend_int96(rows.slice(row, 1), coarse.slice(row, 1), path)
            return
    yield mended


def _same_times(micros: Any, nanos: Any) -> bool:
    """Cast unchecked, microseconds wrap alike, so they differ only if they have dropped digits."""
    pairs = zip(leaves(micros), leaves(nanos), strict=True)
    return all(
        coarse.cast(fine.type, safe=False).equals(fine)
        for coarse, fine in pairs
        if coarse.type != fine.type
    )
