"""Release 1.0 dropped a CSV file's first rows more readily, so its positions may not fit today.

Today's reader only says where it finds the header. What 1.0 made of that row is judged here, by
rules that are frozen, and so they share no code with today's search.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatches
from datafun.errors import CheckpointError
from datafun.formats.base import Part, Reader
from datafun.formats.content import Content
from datafun.formats.csv.dialect import Quoting, physical_lines
from datafun.formats.csv.options import CSVOptions
from datafun.formats.csv.reader import CSVReader
from datafun.formats.lines import line_chunks
from datafun.storage.base import File

#: A third item in a position, which shows that it was counted from today's header.
_TODAYS_HEADER = 2
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 30
#: Enough lines for those rows, though some are blank or have line breaks in their values.
_SAMPLE_LINES = 300
_NO_TITLE = re.compile(r'(?i)("?sep=."?)?[\s,;|]*')
_NUMBER = re.compile(r"[-+($€£]*\d[\d\s.,:/TZ+%)-]*(e[-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d")
_NULLS = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?"})


def checked_batches(
    batches: RawBatches, reader: Reader[Any], file: File, start: Any, context: StepContext
) -> RawBatches:
    """The same batches, for a run that 1.0 began, unless they would not follow on from it."""
    with closing(batches):
        first_record = _first_record_in_doubt(reader, file)
        if first_record is None:
            yield from batches
            return
        problem = (
            f"{file.path}: the checkpoint is from datafun 1.0, which may have taken a later line "
            f"than {first_record - 1} for the header"
        )
        if not start:
            context.warn_once(f"{problem}. If it had read from this file, start again.", "resumed")
        elif _TODAYS_HEADER not in start[2:] and start[1] != first_record:
            raise CheckpointError(
                f"{problem}, so the rows would not match. Start again without it."
            )
        for batch in batches:
            batch.start = (*batch.start, _TODAYS_HEADER)
            yield batch


def _first_record_in_doubt(reader: Reader[Any], file: File) -> int | None:
    """The line after today's header, if 1.0 may have found another."""
    if not isinstance(reader, CSVReader) or file.is_pipe:
        return None
    options = reader.options
    has_searched = options.clean and not options.header and options.skip_rows is None
    header = reader.header_of(file) if has_searched else None
    if header is None:
        return None
    lines = _first_lines(file, options, header.line + _SAMPLE_LINES)
    is_under_title = not all(map(_NO_TITLE.fullmatch, lines[: header.line - 1]))
    # Under a header of one name, 1.0 may have seen a table with another delimiter.
    delimiters = options.delimiter or _DELIMITERS
    if len(header.names) > 1:
        delimiters = header.delimiter
    for delimiter in delimiters:
        rows = _rows(lines[header.line - 1 :], delimiter)
        is_quoted = Quoting().are_all_quoted(header.names, header.raw, delimiter)
        if is_quoted and not is_under_title and _is_regular(rows):
            continue
        if _may_have_dropped_first(rows, is_under_title):
            return header.next_line
    return None


def _first_lines(file: File, options: CSVOptions, count: int) -> list[str]:
    with closing(Content(Part(file), options.encoding).pieces(0)) as pieces:
        chunks = line_chunks(pieces, 0, options.max_record_bytes)
        readable = takewhile(lambda chunk: not chunk.is_oversize, chunks)
        texts = (chunk.data.decode(errors="surrogateescape") for chunk in readable)
        return list(islice(chain.from_iterable(map(physical_lines, texts)), count))


@dataclass(frozen=True)
class _Row:
    #: How many cells it has, and their text up to the last that is not empty.
    width: int
    values: list[str]
    after_gap: bool

    @property
    def is_comment(self) -> bool:
        return self.values[0].startswith("#")

    @property
    def is_identifiers(self) -> bool:
        return all(value.isidentifier() for value in self.values if value)

    @property
    def has_numbers(self) -> bool:
        return any(_NUMBER.fullmatch(each) and not _YEAR.fullmatch(each) for each in self.values)


def _rows(lines: Sequence[str], delimiter: str) -> list[_Row]:
    rows: list[_Row] = []
    after_gap = False
    for cells in Quoting().reader(lines, delimiter, skipinitialspace=delimiter != " "):
        values = [cell.strip() for cell in cells]
        while values and not values[-1]:
            values.pop()
        if values:
            rows.append(_Row(len(cells), values, after_gap))
        after_gap = not values
    return rows[:_SAMPLE_ROWS]


def _is_regular(rows: Sequence[_Row]) -> bool:
    return all(row.width == rows[0].width and not row.after_gap for row in rows)


def _may_have_dropped_first(rows: Sequence[_Row], is_under_title: bool) -> bool:
    """Whether 1.0 may have taken the first row for a comment or a title."""
    if len(rows) < 2:
        return False
    first, *below = rows
    names = list(filter(None, first.values))
    if len(names) > 1 and first.is_identifiers and "".join(names).islower():
        return False
    if first.is_comment:
        return below[0].is_comment or not below[0].has_numbers or first.has_numbers
    width = max(_usual_width(rows), len(below[0].values))
    wide = next((i for i, row in enumerate(below) if len(row.values) >= width), None)
    if len(first.values) < width and wide is not None and not below[wide].has_numbers:
        return is_under_title or not first.is_identifiers or _heads_numbers(below[wide:])
    gap = next((i for i, row in enumerate(below[:10]) if row.after_gap), None)
    return gap is not None and not first.is_identifiers and _heads_numbers(below[gap:])


def _usual_width(rows: Sequence[_Row]) -> int:
    widths = [len(row.values) for row in reversed(rows) if not row.is_comment]
    counts = Counter(width for width in widths if width > 1)
    return max(counts, key=counts.__getitem__, default=1)


def _heads_numbers(rows: Sequence[_Row]) -> bool:
    """Whether the first row is all names, one of them above a column of numbers."""
    names = rows[0].values
    if rows[0].has_numbers or any(name.lower() in _NULLS for name in names[1:] or names):
        return False
    for i, name in enumerate(names):
        column = [row.values[i] for row in rows[1:] if i < len(row.values)]
        column = [value for value in column if value.lower() not in _NULLS]
        if column and not _NUMBER.fullmatch(name) and all(map(_NUMBER.fullmatch, column)):
            return True
    return False
