"""Finds a CSV file's header among its first lines, and learns the delimiter from them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, takewhile
from typing import TypeAlias

from datafun.errors import DataError
from datafun.formats.base import Warn
from datafun.formats.content import undecodable
from datafun.formats.csv.dialect import (
    QUOTE_REMEDIES,
    Quoting,
    csv,
    default_delimiter,
    looks_like_rows,
    physical_lines,
    stray_quote_warning,
)
from datafun.formats.csv.options import CSVOptions, quoting_of
from datafun.formats.lines import Chunk, line_chunks, too_long
from datafun.formats.preamble import (
    SAMPLE_LINES,
    SAMPLE_ROWS,
    Row,
    distinct_names,
    header_index,
    is_clearly_no_header,
    title_warning,
)
from datafun.values.reprs import shorten

#: In order of preference: a comma is the likeliest to be part of a value.
DELIMITERS = "\t;|,"
_SAMPLE_BYTES = 1024 * 1024
#: Excel's `sep=;`. Quoted, and above another lone quoted cell, it names the only column instead.
_SEP_LINE = re.compile(
    r'(?i)(?!"sep=."\s+"([^"]|"")*"?\s*\Z)"?sep=(?P<delimiter>.)"?[ \t,;|]*(\r|\n|\Z)'
)
_BLANK = re.compile(r"[\s,;|]*")


@dataclass(frozen=True)
class Header:
    """The names of a file's columns, and how its records are to be read."""

    names: tuple[str, ...]
    delimiter: str
    #: The number of the line on which the records begin.
    next_line: int
    #: Its text in the file, which is empty if `header=` gave the names.
    raw: str = ""
    #: A space follows each delimiter.
    is_padded: bool = False
    #: How many of the last columns have neither a name nor, in the sample, a value.
    spare_columns: int = 0

    @property
    def line(self) -> int:
        """The number of the line on which the header begins."""
        return self.next_line - len(physical_lines(self.raw))


@dataclass
class Sample:
    """The first lines of a file, less those that `skip_rows=` skips and the blank ones after."""

    unread: Iterator[Chunk]
    lines: list[str] = field(default_factory=list)
    first_line: int = 1
    #: The offset that follows the last line.
    end: int = 0
    #: The line that follows the last, if it is too long to read.
    oversize: Chunk | None = None
    reaches_end_of_file: bool = False
    #: The text of the blank line just above the first, such as `,,`.
    blank_above: str = ""

    @property
    def next_line(self) -> int:
        return self.first_line + len(self.lines)

    def chunks_from(self, line: int) -> Iterator[Chunk]:
        """The rest of the file, from one of the sampled lines on."""
        rest = "".join(self.lines[line - self.first_line :]).encode(errors="surrogateescape")
        chunks = [Chunk(rest, self.end - len(rest))]
        if self.oversize:
            chunks.append(self.oversize)
        return chain(chunks, self.unread)


def take_sample(pieces: Iterable[bytes], options: CSVOptions) -> Sample:
    sample = Sample(line_chunks(pieces, 0, options.max_record_bytes))
    to_skip = options.skip_rows or 0
    size = rows = 0
    for chunk in sample.unread:
        if not chunk.is_oversize:
            lines = physical_lines(chunk.data.decode(errors="surrogateescape"))
        elif to_skip:
            lines = [""]
        else:
            sample.oversize = chunk
            return sample
        dropped = min(to_skip, len(lines))
        to_skip -= dropped
        if not sample.lines:
            for line in takewhile(lambda line: _is_empty(line, options.clean), lines[dropped:]):
                sample.blank_above = line.rstrip("\r\n")
                dropped += 1
        sample.first_line += dropped
        sample.lines += lines[dropped:]
        sample.end = chunk.offset + len(chunk.data)
        if sample.lines:
            size += len(chunk.data)
        rows += sum(not line.startswith("#") and not line.isspace() for line in lines[dropped:])
        if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES or len(sample.lines) >= SAMPLE_LINES:
            return sample
    sample.reaches_end_of_file = True
    return sample


def _is_empty(line: str, clean: bool) -> bool:
    return _is_blank(line) if clean else not line.rstrip("\r\n")


def _is_blank(line: str) -> bool:
    return bool(_BLANK.fullmatch(line))


def find_header(sample: Sample, options: CSVOptions, path: str, warn: Warn) -> Header | None:
    """The file's header, or `None` if it has no rows. There is a warning where it is a guess."""
    if sample.lines and "\0" in sample.lines[0]:
        raise DataError(f"{path}, line {sample.first_line}: {undecodable(options.encoding)}")
    delimiter = options.delimiter or default_delimiter(path)
    if options.clean:
        header = _HeaderSearch(sample, options, path, warn).run()
    else:
        header = _literal_header(sample, options, delimiter)
    if header:
        _check_text(header, options, path, warn)
        return header
    if not sample.oversize:
        return None
    if options.header:  # then the line that is too long is only a bad record
        return Header(tuple(options.header), delimiter, sample.next_line)
    raise DataError(f"{path}, line {sample.next_line}: {too_long(options.max_record_bytes)}")


def _literal_header(sample: Sample, options: CSVOptions, delimiter: str) -> Header | None:
    if options.header:
        return Header(tuple(options.header), delimiter, sample.first_line)
    reader = quoting_of(options).reader(sample.lines, delimiter)
    cells = next(filter(None, reader), None)
    if cells is None:
        return None
    raw = "".join(sample.lines[: reader.line_num])
    return Header(distinct_names(cells), delimiter, sample.first_line + reader.line_num, raw)


def _check_text(header: Header, options: CSVOptions, path: str, warn: Warn) -> None:
    """Checks the header's encoding and quotes, as the splitter does those of the records."""
    place = f"{path}, line {header.line}"
    try:
        header.raw.encode()
    except UnicodeEncodeError:
        raise DataError(f"{place}: {undecodable(options.encoding)}") from None
    lines = physical_lines(header.raw)
    quoting = quoting_of(options)
    try:
        list(quoting.reader(lines, header.delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if len(lines) > 1 or "end of data" in str(error):
            raise DataError(
                f"{place}: a quote opens in the header and never closes. Close it. {QUOTE_REMEDIES}"
            ) from None
    is_quoted = quoting.are_all_quoted(header.names, header.raw, header.delimiter)
    if not is_quoted and looks_like_rows(lines, header.delimiter, len(header.names)):
        warn(stray_quote_warning(path, header.line, header.next_line - 1), "quotes")


@dataclass(frozen=True, kw_only=True)
class _TextRow(Row):
    raw: str
    #: The indexes in the sample of its first line, and of the line after its last.
    begin: int
    end: int
    is_all_quoted: bool


#: By delimiter, the first rows as that delimiter would cut them.
_Readings: TypeAlias = dict[str, list[_TextRow]]


class _HeaderSearch:
    """Finds the header and the delimiter of a file that may have titles and comments on top."""

    def __init__(self, sample: Sample, options: CSVOptions, path: str, warn: Warn) -> None:
        self._sample = sample
        self._options = options
        self._path = path
        self._warn = warn
        self._quoting = quoting_of(options)
        self._default = default_delimiter(path)
        #: The delimiter, if the user or the file names it.
        self._named = options.delimiter

    def run(self) -> Header | None:
        top = 0
        if declared := _SEP_LINE.match("".join(self._sample.lines[:2])):
            top = 1
            self._named = self._named or declared["delimiter"]
        readings = self._readings(top, self._named or DELIMITERS)
        if not all(readings.values()):
            return None
        if self._options.header:
            return self._given_header(tuple(self._options.header), readings, top)
        if self._options.skip_rows is not None:
            return self._first_row_as_header(readings)
        return self._header_under_titles(readings)

    def _readings(self, top: int, delimiters: Iterable[str]) -> _Readings:
        return {each: _rows(self._sample.lines, top, each, self._quoting) for each in delimiters}

    def _line(self, index: int) -> int:
        return self._sample.first_line + index

    def _given_header(self, names: tuple[str, ...], readings: _Readings, top: int) -> Header:
        delimiter = self._named or self._default
        if not self._named and len(names) > 1:
            wide_enough = {
                each: rows
                for each, rows in readings.items()
                if any(len(row.cells) >= len(names) for row in rows)
            }
            delimiter = _best_delimiter(wide_enough or readings, self._default)
        is_padded = _is_padded(readings[delimiter][0], delimiter, self._quoting)
        return Header(names, delimiter, self._line(top), is_padded=is_padded)

    def _first_row_as_header(self, readings: _Readings) -> Header:
        in_header = {each: rows for each, rows in readings.items() if len(rows[0].cells) > 1}
        for_one_column = _delimiter_of_one_column(readings, self._default)
        delimiter = self._named or _best_delimiter(in_header, for_one_column)
        rows = readings[delimiter]
        first = rows[0]
        cells = [
            cell if self._quoting.is_quoted(cell, first.raw) else cell.strip()
            for cell in first.cells
        ]
        used = max(1, *(row.extent for row in rows))
        return Header(
            names=distinct_names(cells),
            delimiter=delimiter,
            next_line=self._line(first.end),
            raw=first.raw,
            is_padded=_is_padded(first, delimiter, self._quoting),
            spare_columns=0 if cells[-1] else max(len(cells) - used, 0),
        )

    def _header_under_titles(self, readings: _Readings) -> Header | None:
        delimiter = self._named or _best_delimiter(readings, self._default)
        rows = readings[delimiter]
        index = 0 if _begins_with_quoted_header(rows) else header_index(rows)
        if index is None:
            return self._header_among_comments(rows[0], readings)
        # A lone cell may still be several, by a delimiter that the titles hid.
        delimiters = [delimiter] if len(rows[index].cells) > 1 else list(readings)
        header = self._first_row_as_header(self._readings(rows[index].begin, delimiters))
        self._warn_of_empty_names(header)
        is_expected = delimiter == (self._named or self._default)
        if title := _first_doubtful_title(rows, index, is_expected):
            line = self._line(title.begin)
            self._warn(title_warning(self._path, line, shorten(title.raw), header.line), "header")
        return header

    def _header_among_comments(self, first: _TextRow, readings: _Readings) -> Header | None:
        line = self._line(first.begin)
        place = f"{self._path}, line {line}: {shorten(first.raw)}"
        if self._sample.reaches_end_of_file or self._sample.oversize:
            self._warn(
                f"{place} and all that follows are dropped as comments. "
                f"Give skip_rows={line - 1} if it is the header.",
                "header",
            )
            return None
        self._warn(
            f"{place} is taken as the header, as the first {len(self._sample.lines):,} lines all "
            f"look like comments. Give skip_rows={line - 1} if that is right, or else their "
            "number.",
            "header",
        )
        return self._first_row_as_header(readings)

    def _warn_of_empty_names(self, header: Header) -> None:
        """Warns if the header looks like a record, under a line of as many empty cells."""
        above = self._sample.blank_above
        if not above or above != header.delimiter * (len(header.names) - 1):
            return
        if header.next_line == self._line(1) and Row(list(header.names)).has_numbers:
            line = header.line - 1
            self._warn(
                f"{self._path}, line {line}: {above!r} is dropped as empty, and the next is taken "
                f"as the header. Give skip_rows={line} if that is right, or clean=False if it is "
                "a record.",
                "header",
            )


def _rows(lines: Sequence[str], top: int, delimiter: str, quoting: Quoting) -> list[_TextRow]:
    """The first rows that are not blank, from the line at index `top` on."""
    comments = _leading_comments(lines[top:], delimiter, quoting)
    comments_end = top + len(comments)
    reader = quoting.reader(
        [*comments, *lines[comments_end:]], delimiter, skipinitialspace=delimiter != " "
    )
    rows: list[_TextRow] = []
    non_comments = 0
    end = top
    for cells in reader:
        begin = end
        end = top + reader.line_num
        raw = "".join(lines[begin:end]).rstrip("\r\n")
        if not raw.replace(delimiter, "").strip() or (not rows and _is_blank(raw)):
            continue
        if begin < comments_end and quoting.has_odd_quotes(raw):
            cells = raw.split(delimiter)  # with its quotes again, as it may yet be the header
        row = _TextRow(
            cells,
            after_gap=bool(rows) and begin > rows[-1].end,
            is_spaced=delimiter == "," and 0 < raw.count(", ") == raw.rstrip(",").count(","),
            raw=raw,
            begin=begin,
            end=end,
            is_all_quoted=quoting.are_all_quoted(cells, raw, delimiter),
        )
        rows.append(row)
        non_comments += not row.is_comment
        if non_comments == SAMPLE_ROWS or len(rows) == SAMPLE_LINES:
            break
    return rows


def _leading_comments(lines: Sequence[str], delimiter: str, quoting: Quoting) -> list[str]:
    """The `# ` lines on top, less any unpaired quotes, since a quote in a comment opens nothing."""
    may_head_table = len(lines) > 1 and not lines[1].startswith("# ")
    if may_head_table and _begins_a_table(lines, delimiter, quoting):
        return []
    comments = []
    for line in takewhile(lambda line: line.startswith("# "), lines):
        if quoting.quotechar and quoting.has_odd_quotes(line):
            line = line.replace(quoting.quotechar, "?")
        comments.append(line)
    return comments


def _begins_a_table(lines: Sequence[str], delimiter: str, quoting: Quoting) -> bool:
    """Whether the first two records are soundly quoted, and as wide as each other."""
    try:
        first_two = islice(quoting.reader(lines, delimiter, strict=True), 2)
        return len(set(map(len, first_two))) == 1
    except csv.Error:
        return False


def _begins_with_quoted_header(rows: list[_TextRow]) -> bool:
    """Whether the first row is a header as programs write one, ours among them: all quoted."""
    first = rows[0]
    is_regular = all(len(row.cells) == len(first.cells) and not row.after_gap for row in rows)
    return first.is_all_quoted and all(first.cells) and is_regular


def _first_doubtful_title(
    rows: list[_TextRow], index: int, is_expected_delimiter: bool
) -> _TextRow | None:
    """The first row above the header at `index` that could have been the header."""
    table = rows[index : index + SAMPLE_ROWS]
    # Then a lone cell could head one column, whose values only look like several cells.
    may_be_one_column = not is_expected_delimiter or table[0].is_spaced
    for row in rows[:index]:
        if not is_clearly_no_header(row, table):
            return row
        if may_be_one_column and len(row.cells) == 1:
            return row
    return None


def _best_delimiter(readings: _Readings, default: str) -> str:
    used = [each for each, rows in readings.items() if any(len(row.cells) > 1 for row in rows)]
    for delimiter in used:
        first = readings[delimiter][0]
        if len(first.cells) > 1 and first.is_all_quoted:
            return delimiter
        if first.filled > 1 and first.is_identifiers:
            return delimiter
    return max(used, key=lambda each: _regularity(readings[each]), default=default)


def _regularity(rows: list[_TextRow]) -> tuple[int, int, int]:
    """The longest run of rows with several cells, how many have the usual width, and that width."""
    widths = [len(row.cells) for row in rows[-SAMPLE_ROWS:]]
    runs = [len(list(run)) for is_cut, run in groupby(widths, lambda n: n > 1) if is_cut]
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (width > 1, counts[width]))
    return max(runs, default=0), counts[usual], usual


def _delimiter_of_one_column(readings: _Readings, default: str) -> str:
    """A delimiter that leaves `Lee, Bo` whole, where every comma is of that kind."""
    cut = [row for row in readings.get(default, ()) if len(row.cells) > 1]
    if cut and all(row.is_spaced for row in cut):
        for delimiter, rows in readings.items():
            if all(len(row.cells) == 1 for row in rows):
                return delimiter
    return default


def _is_padded(row: _TextRow, delimiter: str, quoting: Quoting) -> bool:
    """Whether a space follows each delimiter that is outside quotes."""
    text = row.raw
    if quoting.quotechar:
        quote = re.escape(quoting.quotechar)
        text = re.sub(f"{quote}[^{quote}]*{quote}", "x", text)
    text = text.rstrip(delimiter + " ")
    return delimiter != " " and 0 < text.count(delimiter) == text.count(delimiter + " ")
