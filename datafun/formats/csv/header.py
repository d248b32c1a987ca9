"""Finds a CSV file's header among its first lines, and learns the delimiter from them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, takewhile
from typing import TypeAlias

from datafun.errors import DataError
from datafun.formats.base import Warn
from datafun.formats.cell_types import DOUBTFUL_POINT
from datafun.formats.content import undecodable
from datafun.formats.csv.dialect import (
    QUOTE_REMEDIES,
    Quoting,
    csv,
    default_delimiter,
    looks_like_rows,
    physical_lines,
    stray_quote_error,
)
from datafun.formats.csv.formulas import unescaped
from datafun.formats.csv.options import CSVOptions, quoting_of
from datafun.formats.csv.sample import Sample, is_blank
from datafun.formats.header_checks import sure_header_index
from datafun.formats.lines import too_long
from datafun.formats.preamble import (
    SAMPLE_LINES,
    SAMPLE_ROWS,
    Row,
    distinct_names,
    header_index,
)
from datafun.values.reprs import shorten

#: In order of preference: a comma is the likeliest to be part of a value.
DELIMITERS = "\t;|,"
#: Excel's `sep=;`. Quoted, and above another lone quoted cell, it names the only column instead.
_SEP_LINE = re.compile(
    r'(?i)(?!"sep=."\s+"([^"]|"")*"?\s*\Z)"?sep=(?P<delimiter>.)"?[ \t,;|]*(\r|\n|\Z)'
)
_POINTED = re.compile(r"[-+\u2212]?\d*\.\d+([eE][-+]?\d+)?")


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
    #: A blank line is a record, as there is only one column.
    keeps_blank_lines: bool = False
    #: A cell may have been escaped, so that no spreadsheet runs it.
    has_escapes: bool = False
    #: A row with the header's own text is no record.
    may_come_again: bool = False
    #: The columns in which a point may mark thousands.
    doubtful_points: frozenset[int] = frozenset()

    @property
    def line(self) -> int:
        """The number of the line on which the header begins."""
        return self.next_line - len(physical_lines(self.raw))


def _with_rules_for_records(
    header: Header, sample: Sample, options: CSVOptions, path: str
) -> Header:
    """The header with what it implies for the records. It raises if its quotes may be stray."""
    quoting = quoting_of(options)
    names = header.names
    if options.clean and not options.header:
        is_quoted = quoting.are_all_quoted(names, header.raw, header.delimiter)
        lines = physical_lines(header.raw)
        if not is_quoted and looks_like_rows(lines, header.delimiter, len(names)):
            raise stray_quote_error(path, header.line, header.next_line - 1)
        if "'" in header.raw:
            names = distinct_names(list(map(unescaped, names)))
    below = sample.lines[header.next_line - sample.first_line :]
    # A program that ends each line with CR CR LF means no blank line.
    is_double_spaced = below[:1] == ["\r\n"] and sample.lines[0].endswith("\r")
    return replace(
        header,
        names=names,
        keeps_blank_lines=len(names) == 1 and not is_double_spaced,
        has_escapes=options.clean,
        may_come_again=options.clean and _is_told_from_records(header),
        doubtful_points=_doubtful_points(header, below, options),
    )


def _is_told_from_records(header: Header) -> bool:
    """Whether a record that holds the same names could be quoted otherwise, as we write one."""
    if len(header.names) < 2 or len(physical_lines(header.raw)) != 1:
        return False
    return any(name.strip() and not {'"', header.delimiter} & set(name) for name in header.names)


def _doubtful_points(header: Header, lines: Sequence[str], options: CSVOptions) -> frozenset[int]:
    """A `;` comes with decimal commas, so a column needs a value like 1.25 to show otherwise."""
    are_marks_named = options.decimal != "." or options.thousands is not None
    if header.delimiter != ";" or are_marks_named or not options.types:
        return frozenset()
    doubtful = set(range(len(header.names)))
    for cells in islice(quoting_of(options).reader(lines, ";"), SAMPLE_ROWS - 1):
        for column, cell in enumerate(map(str.strip, cells)):
            if _POINTED.fullmatch(cell) and not DOUBTFUL_POINT.fullmatch(cell):
                doubtful.discard(column)
    return frozenset(doubtful)


def _literal_header(sample: Sample, options: CSVOptions, delimiter: str) -> Header | None:
    if options.header:
        return Header(tuple(options.header), delimiter, sample.first_line)
    reader = quoting_of(options).reader(sample.lines, delimiter)
    cells = next(filter(None, reader), None)
    if cells is None:
        return None
    raw = "".join(sample.lines[: reader.line_num])
    return Header(distinct_names(cells), delimiter, sample.first_line + reader.line_num, raw)


def _check_text(header: Header, options: CSVOptions, path: str) -> None:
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


@dataclass(frozen=True, kw_only=True)
class _TextRow(Row):
    raw: str
    #: The indexes in the sample of its first line, and of the line after its last.
    begin: int
    end: int
    is_all_quoted: bool


#: By delimiter, the first rows as that delimiter would cut them.
_Readings: TypeAlias = dict[str, list[_TextRow]]


class HeaderSearch:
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

    def _is_surely_tabbed(self) -> bool:
        return self._default == "\t" and any(
            "\t" in line for line in self._sample.lines[:SAMPLE_ROWS]
        )

    def _sure_index(self, rows: Sequence[Row], index: int, delimiter: str) -> int:
        may_be_one_column = delimiter != (self._named or self._default)
        return sure_header_index(rows, index, self._path, may_be_one_column)

    def _refuse(self, line: int, problem: str) -> None:
        raise DataError(f"{self._path}, line {line}: {problem}")

    def run(self) -> Header | None:
        """The file's header, or `None` if it has no rows."""
        sample = self._sample
        options = self._options
        path = self._path
        if sample.lines and "\0" in sample.lines[0]:
            raise DataError(f"{path}, line {sample.first_line}: {undecodable(options.encoding)}")
        delimiter = options.delimiter or self._default
        header = self._search() if options.clean else _literal_header(sample, options, delimiter)
        if header:
            _check_text(header, options, path)
            return self._settled(header)
        if not sample.oversize:
            return None
        if options.header:  # then the line that is too long is only a bad record
            return self._settled(Header(tuple(options.header), delimiter, sample.next_line))
        raise DataError(f"{path}, line {sample.next_line}: {too_long(options.max_record_bytes)}")

    def _settled(self, header: Header) -> Header:
        return _with_rules_for_records(header, self._sample, self._options, self._path)

    def _search(self) -> Header | None:
        top = 0
        if declared := _SEP_LINE.match("".join(self._sample.lines[:2])):
            top = 1
            self._named = self._named or declared["delimiter"]
        if not self._named and self._is_surely_tabbed():
            self._named = "\t"
        readings = self._readings(top, self._named or DELIMITERS)
        if not all(readings.values()):
            return None
        if self._options.header:
            return self._given_header(tuple(self._options.header), readings, top)
        header: Header | None
        if self._options.skip_rows is None:
            header = self._header_under_titles(readings)
        else:
            header = self._first_row_as_header(readings)
        if header and len(header.names) > 1 and self._default == "\t" and not self._named:
            self._refuse(
                header.line,
                f"a .tsv file has tabs between its cells, but this has none. Give delimiter="
                f"{header.delimiter!r} to split it there, or delimiter='\\t' if it is one column.",
            )
        if header and not self._named and self._default_fits_too(header):
            self._refuse(
                header.line,
                f"the header and the rows can be split at {self._default!r} or at "
                f"{header.delimiter!r}. Give delimiter={self._default!r} or "
                f"delimiter={header.delimiter!r}.",
            )
        return header

    def _default_fits_too(self, header: Header) -> bool:
        """Whether the extension's own delimiter lost, though it cuts the header like every row."""
        if header.delimiter == self._default or self._default not in header.raw:
            return False
        top = header.line - self._sample.first_line
        rows = _rows(self._sample, top, self._default, self._quoting)
        if not rows or len(rows[0].cells) == 1:
            return False
        first = rows[0]
        quote = self._quoting.quotechar
        if quote and any(quote in cell for cell in first.cells):
            return False
        if first.is_spaced and not all(row.is_spaced for row in rows):
            return False  # `Item;Price, net` above decimal commas
        return all(len(row.cells) == len(first.cells) for row in rows)

    def _readings(self, top: int, delimiters: Iterable[str]) -> _Readings:
        return {each: _rows(self._sample, top, each, self._quoting) for each in delimiters}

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
        index = 0
        if not _begins_with_quoted_header(rows):
            likeliest = header_index(rows)
            if likeliest is None:
                return self._header_among_comments(rows[0], readings)
            index = self._sure_index(rows, likeliest, delimiter)
        # A lone cell may still be several, by a delimiter that the titles hid.
        delimiters = [delimiter] if len(rows[index].cells) > 1 else list(readings)
        return self._first_row_as_header(self._readings(rows[index].begin, delimiters))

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
        self._refuse(
            line,
            f"the first {len(self._sample.lines):,} lines all look like comments. Give skip_rows="
            f"{line - 1} if this one is the header, or else their number.",
        )
        return self._first_row_as_header(readings)


def _rows(sample: Sample, top: int, delimiter: str, quoting: Quoting) -> list[_TextRow]:
    """The first rows that are not blank, from the line at index `top` on."""
    lines = sample.lines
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
        if not raw.replace(delimiter, "").strip() or (not rows and is_blank(raw)):
            continue
        if begin < comments_end and quoting.has_odd_quotes(raw):
            cells = raw.split(delimiter)  # with its quotes again, as it may yet be the header
        row = _TextRow(
            cells,
            after_gap=bool(rows) and begin > rows[-1].end,
            is_spaced=delimiter == "," and 0 < raw.count(", ") == raw.rstrip(",").count(","),
            line=sample.first_line + begin,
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
