"""Finds a CSV file's header line, and reads the file's conventions from it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, takewhile

from datafun.formats.csv.dialect import Quoting, csv
from datafun.formats.csv.preamble import (
    SAMPLE_ROWS,
    Row,
    find_header,
    is_clearly_no_header,
    may_differ_from_1_0,
)

#: Comments do not count towards `SAMPLE_ROWS`, so this bounds them.
SAMPLE_LINES = 10_000
#: In order of preference: a comma is the likeliest to be part of a value.
DELIMITERS = "\t;|,"
# Quoted, and above another lone quoted cell, it is the name of the only column.
_SEP_LINE = re.compile(
    r'(?i)(?!"sep=."\s+"([^"]|"")*"?\s*\Z)"?sep=(?P<delimiter>.)"?[ \t,;|]*(\r|\n|\Z)'
)
_BLANK = re.compile(r"[\s,;|]*")


@dataclass(frozen=True, kw_only=True)
class TextRow(Row):
    """A record on the sampled lines from `begin` to `end`."""

    raw: str
    begin: int
    end: int
    #: Every cell is in quotes.
    quoted: bool


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    #: How many of the sampled lines come before the first record.
    lines: int
    padded: bool = False
    #: How many of the last columns have neither a name nor, in the sample, a value.
    spare: int = 0
    raw: str = ""
    #: A row above it that could have been the header.
    dropped: TextRow | None = None
    may_differ_from_1_0: bool = False


def is_blank(line: str) -> bool:
    return bool(_BLANK.fullmatch(line))


def _begins_a_table(lines: Sequence[str], delimiter: str, quoting: Quoting) -> bool:
    """Whether the first two records are soundly quoted, and as wide as each other."""
    try:
        first_two = islice(quoting.reader(lines, delimiter, strict=True), 2)
        return len(set(map(len, first_two))) == 1
    except csv.Error:
        return False


def _rows(lines: Sequence[str], at: int, delimiter: str, quoting: Quoting) -> list[TextRow]:
    quote = quoting.quotechar
    comments: list[str] = []
    heads_table = at + 1 < len(lines) and not lines[at + 1].startswith("# ")
    if not (heads_table and _begins_a_table(lines[at:], delimiter, quoting)):
        # A quote in a comment opens nothing.
        comments = [
            line.replace(quote, "?") if quote and line.count(quote) % 2 else line
            for line in takewhile(lambda line: line.startswith("# "), lines[at:])
        ]
    rest = [*comments, *lines[at + len(comments) :]]
    reader = quoting.reader(rest, delimiter, skipinitialspace=delimiter != " ")
    rows: list[TextRow] = []
    begin, gap, counted = at, False, 0
    for cells in reader:
        end = at + reader.line_num
        raw = "".join(lines[begin:end]).rstrip("\r\n")
        if not raw.replace(delimiter, "").strip() or (not rows and is_blank(raw)):
            gap = bool(rows)
        else:
            if begin < at + len(comments) and quote and raw.count(quote) % 2:
                cells = raw.split(delimiter)  # it may yet be the header
            spaced = delimiter == "," and 0 < raw.count(", ") == raw.rstrip(",").count(",")
            quoted = quoting.are_all_quoted(cells, raw, delimiter)
            rows.append(TextRow(cells, gap, spaced, raw=raw, begin=begin, end=end, quoted=quoted))
            gap = False
            counted += not rows[-1].is_comment
            if counted == SAMPLE_ROWS or len(rows) == SAMPLE_LINES:
                break
        begin = end
    return rows


def _best_delimiter(tables: dict[str, list[TextRow]], default: str) -> str:
    def score(delimiter: str) -> tuple[int, ...]:
        widths = [len(row.cells) for row in tables[delimiter][-SAMPLE_ROWS:]]
        runs = [len(list(run)) for wide, run in groupby(widths, lambda n: n > 1) if wide]
        width, count = max(Counter(widths).items(), key=lambda pair: (pair[0] > 1, pair[1]))
        return max(runs, default=0), count, width

    split = [each for each, rows in tables.items() if any(len(row.cells) > 1 for row in rows)]
    for delimiter in split:
        first = tables[delimiter][0]
        quoted = len(first.cells) > 1 and first.quoted
        if quoted or (first.filled > 1 and first.is_identifiers):
            return delimiter
    return max(split, key=score, default=default)


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Empty and repeated names made distinct, as pandas names them."""
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    taken, repeats = set(names), Counter[str]()
    for i in sorted(range(len(names)), key=lambda i: not cells[i]):
        name = names[i]
        if repeats[name]:
            while names[i] in taken:
                names[i] = f"{name}.{repeats[name]}"
                repeats[name] += 1
            taken.add(names[i])
        else:
            repeats[name] = 1
    return tuple(names)


def literal_header(
    lines: Sequence[str], delimiter: str, names: Sequence[str] | None, quoting: Quoting
) -> Header | None:
    if names:
        return Header(tuple(names), delimiter, 0)
    reader = quoting.reader(lines, delimiter)
    cells = next(filter(None, reader), None)
    if cells is None:
        return None
    return Header(
        distinct_names(cells), delimiter, reader.line_num, raw="".join(lines[: reader.line_num])
    )


def clean_header(
    lines: Sequence[str],
    delimiter: str | None,
    default: str,
    names: Sequence[str] | None,
    quoting: Quoting,
    at_top: bool,
) -> Header | None:
    """`at_top` says that nothing but blank lines is above the header."""
    at = next((i for i, line in enumerate(lines) if not is_blank(line)), len(lines))
    if declared := _SEP_LINE.match("".join(lines[at : at + 2])):
        at, delimiter = at + 1, delimiter or declared["delimiter"]
    tables = {each: _rows(lines, at, each, quoting) for each in delimiter or DELIMITERS}
    if not all(tables.values()):
        return None
    if names:
        fitting = {
            each: rows
            for each, rows in tables.items()
            if len(names) > 1 and any(len(row.cells) >= len(names) for row in rows)
        }
        chosen = delimiter or _best_delimiter(fitting or tables if len(names) > 1 else {}, default)
        return Header(tuple(names), chosen, at, _is_padded(tables[chosen][0], chosen, quoting))
    dropped, differs = None, False
    if not at_top:
        chosen = delimiter or _best_delimiter(tables, default)
        rows = tables[chosen]
        if not _is_written_header(rows):
            index = find_header(rows)
            if index is None:
                return Header((), chosen, len(lines), dropped=rows[0])
            dropped = _first_in_doubt(rows, index, chosen == (delimiter or default))
            differs = may_differ_from_1_0(rows, index)
            rows = rows[index:]
        if len(rows[0].cells) > 1:
            tables = {chosen: rows}
        tables = {each: _rows(lines, rows[0].begin, each, quoting) for each in tables}
    in_header = {each: rows for each, rows in tables.items() if len(rows[0].cells) > 1}
    chosen = delimiter or _best_delimiter(in_header, _for_one_column(tables, default))
    header = _read_header(tables[chosen], chosen, quoting)
    return replace(header, dropped=dropped, may_differ_from_1_0=differs)


def _is_written_header(rows: list[TextRow]) -> bool:
    """Whether the first row is a header as programs write one, ours among them: all quoted."""
    first = rows[0]
    regular = all(len(row.cells) == len(first.cells) and not row.after_gap for row in rows)
    return first.quoted and all(first.cells) and regular


def _first_in_doubt(rows: list[TextRow], index: int, usual_delimiter: bool) -> TextRow | None:
    """The first row above the header that could have been the header."""
    table = rows[index : index + SAMPLE_ROWS]
    # Then a lone cell could head one column, whose values only look like several cells.
    one_column_fits = not usual_delimiter or table[0].spaced
    for row in rows[:index]:
        if not is_clearly_no_header(row, table):
            return row
        if one_column_fits and len(row.cells) == 1:
            return row
    return None


def _for_one_column(tables: dict[str, list[TextRow]], default: str) -> str:
    """A delimiter that leaves `Lee, Bo` whole, where every comma is of that kind."""
    split = [row for row in tables.get(default, ()) if len(row.cells) > 1]
    if not split or not all(row.spaced for row in split):
        return default
    unused = (each for each, rows in tables.items() if all(len(row.cells) == 1 for row in rows))
    return next(unused, default)


def _is_padded(row: TextRow, delimiter: str, quoting: Quoting) -> bool:
    between = row.raw
    if quoting.quotechar:
        quote = re.escape(quoting.quotechar)
        between = re.sub(f"{quote}[^{quote}]*{quote}", "x", between)
    between = between.rstrip(delimiter + " ")
    return delimiter != " " and 0 < between.count(delimiter) == between.count(delimiter + " ")


def _read_header(rows: list[TextRow], delimiter: str, quoting: Quoting) -> Header:
    header = rows[0]
    cells = [cell if quoting.is_quoted(cell, header.raw) else cell.strip() for cell in header.cells]
    used = max(row.extent for row in rows)
    spare = 0 if cells[-1] else max(len(cells) - max(used, 1), 0)
    padded = _is_padded(header, delimiter, quoting)
    return Header(distinct_names(cells), delimiter, header.end, padded, spare, header.raw)
