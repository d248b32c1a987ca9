"""Has Arrow parse a block of CSV records at once, without the fields that no step uses."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from datafun.engine.raw_batches import BlockDecoder
from datafun.formats.base import give_up
from datafun.formats.cell_types import CellError
from datafun.formats.csv.records import RecordBlock
from datafun.formats.csv.row_decoder import RowDecoder
from datafun.values.arrow_rows import rows_of

#: In a smaller block, a call of Arrow costs more than it saves.
_WORTH_A_CALL = 16 * 1024
#: Arrow is not imported for a file until so much of it has been read.
_WORTH_AN_IMPORT = 2 * 1024**2


@dataclass(frozen=True)
class CSVBlockDecoder(BlockDecoder):
    """It takes only what `RecordScanner` has passed, as Arrow is more lenient about quotes."""

    break_even = 0.2
    row_decoder: RowDecoder
    #: Where in the file's content the block begins.
    offset: int

    def rows(self, items: Sequence[str], fields: tuple[str, ...] | None) -> Iterable[Any] | None:
        decoder = self.row_decoder
        if decoder.calls_users_functions:
            return None
        if self.offset < _WORTH_AN_IMPORT and "pyarrow" not in sys.modules:
            return None
        text = _text_of(items)
        wanted = [field for field in decoder.fields if fields is None or field.name in fields]
        unread = [field for field in decoder.typed_fields if field not in wanted]
        if len(text.data) < _WORTH_A_CALL or len(wanted) >= len(decoder.header.names):
            return None
        table = self._parsed(text, [field.column for field in wanted + unread])
        if table is None:
            return None
        cells = {int(name): table[name].to_pylist() for name in table.column_names}
        has_no_blank_row = any(all(map(str.strip, column)) for column in cells.values())
        if not has_no_blank_row and _may_have_blank_row(text.data, decoder.header.delimiter):
            return None
        try:
            for field in unread:  # a cell that does not convert still makes a bad record
                list(field.values(set(cells[field.column])))
            columns = [list(field.values(cells[field.column])) for field in wanted]
        except CellError:
            return None
        return rows_of(tuple(field.name for field in wanted), columns, len(items))

    def whole(self, items: Sequence[str], index: int) -> Any:
        return self.row_decoder.row_of(items[index], give_up)

    def table(self, items: Sequence[str]) -> Any:
        """A `pyarrow.RecordBatch` of all the fields, as text, or `None` if any item is odd."""
        import pyarrow as pa
        import pyarrow.compute as pc

        decoder = self.row_decoder
        text = _text_of(items)
        if any(field.convert for field in decoder.fields):
            return None
        columns = {field.name: field.column for field in decoder.fields}
        table = self._parsed(text, columns.values())
        if table is None:
            return None
        has_no_blank_row = "0" in table.column_names and pc.min(table["0"]).as_py() >= "!"
        if not has_no_blank_row and _may_have_blank_row(text.data, decoder.header.delimiter):
            return None
        [batch] = table.combine_chunks().to_batches()
        arrays = [batch[str(column)] for column in columns.values()]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def _parsed(self, text: "_Text", columns: Iterable[int]) -> Any:
        """A table of those columns, named by index, if every record is as wide as the header."""
        import pyarrow as pa
        from pyarrow import csv

        data = text.data
        # Arrow drops a byte order mark, and its search for delimiters may stop at a NUL.
        if data.startswith(BOM_UTF8) or b"\0" in data:
            return None
        decoder = self.row_decoder
        names = list(map(str, range(len(decoder.header.names))))
        included = [names[i] for i in sorted({*columns, *decoder.spare_columns})] or names[:1]
        reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        parsing = csv.ParseOptions(
            delimiter=decoder.header.delimiter,
            quote_char=decoder.quoting.quotechar or False,
            newlines_in_values=text.spans_lines,
        )
        converting = csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
        )
        try:
            table = csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        if any(any(table[names[i]].to_pylist()) for i in decoder.spare_columns):
            return None
        if table.num_rows != text.records:  # Arrow passes over empty lines
            return None
        return table


class _Text(NamedTuple):
    data: bytes
    records: int
    spans_lines: bool


def _text_of(records: Sequence[str]) -> _Text:
    if isinstance(records, RecordBlock):
        return _Text(records.data, len(records), records.spans_lines)
    # A worker may be sent a part of a block, as a list.
    return _Text("\n".join([*records, ""]).encode(), len(records), spans_lines=True)


def _may_have_blank_row(data: bytes, delimiter: str) -> bool:
    """Whether a line may hold only delimiters and white space. It must begin in ASCII."""
    blank = rb"\t\v\f\x1c-\x20" + re.escape(delimiter.encode())
    return bool(re.search(rb"\n[%b][%b\x80-\xff]*+(?![^\r\n])" % (blank, blank), b"\n" + data))
