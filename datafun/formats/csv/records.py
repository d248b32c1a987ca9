"""Runs of CSV records that are not yet decoded, and what the reader does to a stream of them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from datafun.errors import DataError
from datafun.formats.content import is_plain
from datafun.formats.csv.dialect import Quoting, physical_lines, stray_quote_error
from datafun.formats.csv.header import Header
from datafun.formats.lines import split_text
from datafun.storage.base import File, changed

#: A smaller block is sent to a worker, as opening the file there would cost more.
_WORTH_OPENING = 128 * 1024
_LARGE_BLOCK_BYTES = 1024**2
_LARGE_BLOCK_RECORDS = 16_384
#: A block is at most about this share of what was read before it, so `take` reads little.
_SHARE_OF_READ = 1 / 16


@dataclass(slots=True)
class Records:
    """Records that follow one another in a file."""

    #: The byte offset and the line at which the first begins.
    start: tuple[int, int]
    #: A `RecordBlock`; lines, if `is_plain`; or else pairs of a record's cells and its text.
    items: Sequence[Any]
    #: The line on which each begins.
    lines: Sequence[int]
    #: They hold no quote or escape, so each is a line that only needs splitting.
    is_plain: bool = False
    #: Some pair may hold the text of a problem in place of cells.
    may_be_faulty: bool = False
    #: The first and last line of a record whose quotes seem to have swallowed rows.
    swallowed_lines: tuple[int, int] | None = None
    #: Their text, unless they `may_be_faulty`.
    data: bytes = b""

    def text_at(self, index: int) -> str:
        """One record's text, without its line end."""
        item = self.items[index]
        if isinstance(item, str):
            return item
        text: str = item[1]
        return text.rstrip("\r\n")

    def first(self, count: int) -> "Records":
        if count == len(self.items):
            return self
        if isinstance(self.items, RecordBlock):
            block = self.items.first(count)
            return replace(self, items=block, lines=block.lines, data=block.data)
        data = b""
        if not self.may_be_faulty:
            data = "".join(self.text_at(index) + "\n" for index in range(count)).encode()
        return replace(self, items=self.items[:count], lines=self.lines[:count], data=data)


class RecordBlock(Sequence[str]):
    """The text of whole, soundly quoted records, which stays bytes until one is asked for."""

    def __init__(self, data: bytes, lines: Sequence[int], next_line: int) -> None:
        self.data = data
        #: The line on which each record begins.
        self.lines = lines
        #: The line that follows the last record.
        self.next_line = next_line

    @classmethod
    def joined(cls, blocks: Sequence["RecordBlock"]) -> "RecordBlock":
        next_line = blocks[-1].next_line
        lines: Sequence[int] = range(blocks[0].lines[0], next_line)
        if any(block.spans_lines for block in blocks):
            lines = list(chain.from_iterable(block.lines for block in blocks))
        return cls(b"".join(block.data for block in blocks), lines, next_line)

    @property
    def spans_lines(self) -> bool:
        """Whether some value has a line break in it."""
        return self.next_line - self.lines[0] > len(self.lines)

    @cached_property
    def _records(self) -> list[str]:
        text = self.data.decode()
        if not self.spans_lines:
            return split_text(text)
        lines = text.split("\n")
        first = self.lines[0]
        return [
            "\n".join(lines[begin - first : end - first]).removesuffix("\r")
            for begin, end in pairwise([*self.lines, self.next_line])
        ]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        return self._records[index]

    def __iter__(self) -> Iterator[str]:
        # The generator puts off the decoding until the first record is taken.
        return chain.from_iterable(block._records for block in [self])

    def first(self, count: int) -> "RecordBlock":
        """A block of the first records. `count` must be less than the number of all."""
        next_line = self.lines[count]
        rest = self.data.split(b"\n", next_line - self.lines[0])[-1]
        return RecordBlock(self.data[: -len(rest)], self.lines[:count], next_line)


class _BlockInFile(RecordBlock):
    """A block that a worker reads from the file, which costs far less than sending it there."""

    def __init__(self, block: RecordBlock, file: File, offset: int) -> None:
        self.lines = block.lines
        self.next_line = block.next_line
        self._file = file
        self._offset = offset
        self._size = len(block.data)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        with self._file.storage.open(self._file) as opened:
            opened.seek(self._offset)
            data = opened.read(self._size)
        if len(data) < self._size:
            raise changed(self._file)
        return data


def block_in_file(block: RecordBlock, file: File, offset: int, encoding: str) -> RecordBlock | None:
    """The block as its place in the file, if it is large and any local process can read that."""
    if len(block.data) < _WORTH_OPENING:
        return None
    if not (file.storage.divisible and file.size and is_plain(file, encoding)):
        return None
    # Another process may have another working folder, and has other descriptors.
    location = os.path.realpath(file.location)
    if location.startswith("/dev/fd/") or not os.path.isfile(location):
        return None
    return _BlockInFile(block, replace(file, location=location), offset)


def in_large_blocks(split: Iterable[Records]) -> Iterator[Records]:
    """Joins blocks once a file proves large, as each call of Arrow or of a worker has a cost."""
    joiner = _BlockJoiner()
    try:
        for records in split:
            if not isinstance(records.items, RecordBlock):
                yield from joiner.flush()
                yield records
                continue
            joiner.add(records.items, records.start)
            if joiner.is_full:
                yield from joiner.flush()
    except Exception:
        yield from joiner.flush()  # what was read before the error is still delivered
        raise
    yield from joiner.flush()


class _BlockJoiner:
    def __init__(self) -> None:
        self._blocks: list[RecordBlock] = []
        self._start = (0, 0)
        self._bytes = 0
        self._records = 0
        self._flushed_bytes = 0

    def add(self, block: RecordBlock, start: tuple[int, int]) -> None:
        if not self._blocks:
            self._start = start
        self._blocks.append(block)
        self._bytes += len(block.data)
        self._records += len(block)

    @property
    def is_full(self) -> bool:
        most_bytes = min(self._flushed_bytes * _SHARE_OF_READ, _LARGE_BLOCK_BYTES)
        return self._bytes >= most_bytes or self._records >= _LARGE_BLOCK_RECORDS

    def flush(self) -> list[Records]:
        if not self._blocks:
            return []
        block = RecordBlock.joined(self._blocks)
        self._flushed_bytes += self._bytes
        self._blocks = []
        self._bytes = self._records = 0
        return [Records(self._start, block, block.lines)]


class _Held(NamedTuple):
    records: Records
    #: The indexes of its last rows that are not blank, from the end: at most the footer's and one.
    last_rows: list[int]


def without_footer(
    split: Iterable[Records], count: int, delimiter: str, clean: bool
) -> Iterator[Records]:
    """Drops the last `count` rows. Blank rows do not count, and those next to the footer go too."""
    held: deque[_Held] = deque()
    rows_held = 0
    for records in split:
        last_rows = list(islice(_rows_from_end(records, delimiter, clean), count + 1))
        held.append(_Held(records, last_rows))
        rows_held += len(last_rows)
        while rows_held - len(held[0].last_rows) > count:
            oldest = held.popleft()
            rows_held -= len(oldest.last_rows)
            yield oldest.records
    if rows_held > count:  # then the last record is among the oldest that are held
        oldest = held[0]
        later_rows = rows_held - len(oldest.last_rows)
        last_record = oldest.last_rows[count - later_rows]
        yield oldest.records.first(last_record + 1)


def _rows_from_end(records: Records, delimiter: str, clean: bool) -> Iterator[int]:
    for index in reversed(range(len(records.items))):
        text = records.text_at(index)
        if clean:
            text = text.replace(delimiter, "").strip()
        if text:
            yield index


def without_last_blanks(split: Iterable[Records], delimiter: str, clean: bool) -> Iterator[Records]:
    """Drops the blank lines at the end of a file. Only records that end with one are held back."""
    held: list[Records] = []
    for records in split:
        last = next(_rows_from_end(records, delimiter, clean), None)
        if last is not None:
            yield from held
            held = []
        if last == len(records.items) - 1:
            yield records
        else:
            held.append(records)
    if held and (last := next(_rows_from_end(held[0], delimiter, clean), None)) is not None:
        yield held[0].first(last + 1)


def refusing_lost_rows(
    split: Iterable[Records], header: Header, quoting: Quoting, path: str
) -> Iterator[Records]:
    """Passes the records on, up to one that has swallowed others or that is cut short."""
    for records in split:
        if records.swallowed_lines:
            index = records.lines.index(records.swallowed_lines[0])
            error = stray_quote_error(path, *records.swallowed_lines)
        elif _is_cut_short(records, header, quoting):
            index = len(records.items) - 1
            error = DataError(
                f"{path}, line {records.lines[index]}: the last row lacks cells and a line end, "
                "so the file may be cut short. Get it again; or give skip_footer=1 to drop the "
                "row, or clean=False to keep it."
            )
        else:
            yield records
            continue
        if index:
            yield records.first(index)
        raise error


def _is_cut_short(records: Records, header: Header, quoting: Quoting) -> bool:
    if records.data.endswith((b"\n", b"\r")) or not records.items:
        return False
    if records.may_be_faulty:
        cells, raw = records.items[-1]
        if isinstance(cells, str) or raw.endswith(("\n", "\r")):
            return False
    text = records.text_at(-1)
    if not text.replace(header.delimiter, "").strip():
        return False
    lines = physical_lines(text)
    cells = next(quoting.reader(lines, header.delimiter, skipinitialspace=header.is_padded))
    return len(cells) < len(header.names) - header.spare_columns
