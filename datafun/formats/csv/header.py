"""Finds a CSV file's header line, and reads the file's conventions from it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from datafun.formats.csv.preamble import SAMPLE_ROWS, Row, find_header
from datafun.formats.csv.splitter import csv

#: In order of preference: a comma is the likeliest to be part of a value.
DELIMITERS = "\t;|,"
# Quoted, and above another lone quoted cell, it is the name of the only column.
_SEP_LINE = re.compile(
    r'(?i)(?!"sep=."\s+"([^"]|"")*"?\s*\Z)"?sep=(?P<delimiter>.)"?[ \t,;|]*(\r|\n|\Z)'
)
_BLANK = re.compile(r"[\s,;|]*")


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


def is_blank(line: str) -> bool:
    return bool(_BLANK.fullmatch(line))


def _rows(lines: Sequence[str], at: int, delimiter: str) -> list[Row]:
    # A quote in a comment opens nothing.
    comments = [
        line.replace('"', "'") if line.count('"') % 2 else line
        for line in takewhile(lambda line: line.startswith("# "), lines[at:])
    ]
    rest = [*comments, *lines[at + len(comments) :]]
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[Row] = []
    begin, gap = at, False
    for cells in reader:
        end = at + reader.line_num
        raw = "".join(lines[begin:end])
        if not raw.replace(delimiter, "").strip() or (not rows and is_blank(raw)):
            gap = bool(rows)
        else:
            rows.append(Row(cells, raw.rstrip("\r\n"), begin, end, gap))
            gap = False
            if len(rows) == SAMPLE_ROWS:
                break
        begin = end
    return rows


def _best_delimiter(tables: dict[str, list[Row]], default: str) -> str:
    def score(delimiter: str) -> tuple[int, ...]:
        widths = [len(row.cells) for row in tables[delimiter]]
        runs = [len(list(run)) for wide, run in groupby(widths, lambda n: n > 1) if wide]
        width, count = max(Counter(widths).items(), key=lambda pair: (pair[0] > 1, pair[1]))
        return max(runs, default=0), count, width

    split = [each for each, rows in tables.items() if any(len(row.cells) > 1 for row in rows)]
    for delimiter in split:
        first = tables[delimiter][0]
        quoted = len(first.cells) > 1 and first.is_quoted(delimiter)
        if quoted or (first.filled > 1 and first.is_identifiers):
            return delimiter
    return max(split, key=score, default=default)


def _names(cells: Sequence[str]) -> tuple[str, ...]:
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
    lines: Sequence[str], delimiter: str, names: Sequence[str] | None
) -> Header | None:
    if names:
        return Header(tuple(names), delimiter, 0)
    reader = csv.reader(lines, delimiter=delimiter)
    cells = next(filter(None, reader), None)
    if cells is None:
        return None
    return Header(_names(cells), delimiter, reader.line_num, raw="".join(lines[: reader.line_num]))


def clean_header(
    lines: Sequence[str],
    delimiter: str | None,
    default: str,
    names: Sequence[str] | None,
    at_top: bool,
) -> Header | None:
    """`at_top` says that nothing but blank lines is above the header."""
    at = next((i for i, line in enumerate(lines) if not is_blank(line)), len(lines))
    if declared := _SEP_LINE.match("".join(lines[at : at + 2])):
        at, delimiter = at + 1, delimiter or declared["delimiter"]
    tables = {each: _rows(lines, at, each) for each in delimiter or DELIMITERS}
    if not all(tables.values()):
        return None
    if names:
        fitting = {
            each: rows
            for each, rows in tables.items()
            if len(names) > 1 and any(len(row.cells) >= len(names) for row in rows)
        }
        chosen = delimiter or _best_delimiter(fitting or tables if len(names) > 1 else {}, default)
        return Header(tuple(names), chosen, at, _is_padded(tables[chosen][0], chosen))
    if not at_top:
        chosen = delimiter or _best_delimiter(tables, default)
        if (row := find_header(tables[chosen], chosen)) is None:
            return None
        if len(row.cells) > 1:
            tables = {chosen: tables[chosen]}
        tables = {each: _rows(lines, row.begin, each) for each in tables}
    in_header = {each: rows for each, rows in tables.items() if len(rows[0].cells) > 1}
    chosen = delimiter or _best_delimiter(in_header, default)
    return _read_header(tables[chosen], chosen)


def _is_padded(row: Row, delimiter: str) -> bool:
    between = re.sub(r'"[^"]*"', "x", row.raw).rstrip(delimiter + " ")
    return delimiter != " " and 0 < between.count(delimiter) == between.count(delimiter + " ")


def _read_header(rows: list[Row], delimiter: str) -> Header:
    header = rows[0]
    cells = [cell if header.quotes(cell) else cell.strip() for cell in header.cells]
    used = max(row.extent for row in rows)
    spare = 0 if cells[-1] else max(len(cells) - max(used, 1), 0)
    padded = _is_padded(header, delimiter)
    return Header(_names(cells), delimiter, header.end, padded, spare, header.raw)
