"""Where in a sheet the table is: its header, by CSV's rule, and its last record."""

from collections import deque
from dataclasses import dataclass, replace

from datafun.formats.base import Warn
from datafun.formats.csv.options import TableOptions
from datafun.formats.csv.preamble import (
    SAMPLE_LINES,
    SAMPLE_ROWS,
    Row,
    distinct_names,
    header_index,
    is_clearly_no_header,
    title_warning,
)
from datafun.formats.xlsx.cells import cell_text
from datafun.formats.xlsx.sheet import Sheet, is_blank
from datafun.values.reprs import shorten


@dataclass(frozen=True, kw_only=True)
class _SheetRow(Row):
    number: int


@dataclass(frozen=True)
class SheetHeader:
    #: By name, the place of each column among a row's cells.
    places: dict[str, int]
    #: How many of the sheet's rows come before the first record.
    rows: int


def sheet_header(sheet: Sheet, options: TableOptions, path: str, warn: Warn) -> SheetHeader | None:
    rows = _sample(sheet, options.skip_rows or 0)
    if not rows:
        return None
    if options.header:
        return _named(sheet, list(options.header), rows[0].number - 1)
    first = rows[0]
    is_marked = sheet.has_frozen_top and first.number == 1 and all(first.cells)
    if is_marked or not options.clean:
        return _named(sheet, first.cells, first.number)
    index = 0 if options.skip_rows is not None else header_index(rows) or 0
    header, table = rows[index], rows[index : index + SAMPLE_ROWS]
    for row in rows[:index]:
        # In CSV, empty cells at the end say that a row is as wide as the table. Here all are.
        if not is_clearly_no_header(replace(row, cells=row.values), table):
            shown = shorten(", ".join(filter(None, row.values)))
            warn(title_warning(path, row.number, shown, header.number), "header")
            break
    own = [cell.strip() for cell in header.cells]
    names = own if all(own) else _spread_over_merged(sheet, own, header.number)
    below = table[1] if len(table) > 1 else None
    if names != own and options.skip_rows is None and below and not below.has_numbers:
        warn(
            f"{path}, line {header.number}: the header has merged cells, and line {below.number} "
            f"is read as a record. Give skip_rows={header.number - 1} if that is right, or "
            f"skip_rows={below.number - 1} if it holds the names.",
            "header",
        )
    return _named(sheet, names, header.number)


def _spread_over_merged(sheet: Sheet, names: list[str], number: int) -> list[str]:
    """A merged cell names each column below it that has values."""
    spread = list(names)
    for merged in sheet.merged_across(number):
        for at in merged:
            if sheet.last_filled[at] > number:
                spread[at] = names[merged.start]
    return spread


def _sample(sheet: Sheet, skip: int) -> list[_SheetRow]:
    rows: list[_SheetRow] = []
    counted = 0
    for number, cells in sheet.rows(skip):
        if is_blank(cells):
            continue
        after_gap = bool(rows) and number > rows[-1].number + 1
        rows.append(_SheetRow(list(map(cell_text, cells)), after_gap, number=number))
        counted += not rows[-1].is_comment
        if counted == SAMPLE_ROWS or len(rows) == SAMPLE_LINES:
            break
    return rows


def _named(sheet: Sheet, names: list[str], rows: int) -> SheetHeader:
    """A column with neither a name nor a value is a margin."""
    left = sheet.columns.start
    padding = [""] * (len(sheet.columns) - len(names))
    distinct = distinct_names([""] * left + names + padding)[left:]
    return SheetHeader(
        {
            distinct[at]: at
            for at, name in enumerate(names + padding)
            if name or sheet.last_filled[at] > rows
        },
        rows,
    )


def last_record(sheet: Sheet, header: SheetHeader, footer: int) -> int:
    """The number of its row. Blank rows do not count towards the footer."""
    if not footer:
        return max(sheet.last_filled)
    filled = (number for number, cells in sheet.rows(header.rows) if not is_blank(cells))
    last = deque(filled, maxlen=footer + 1)
    return last[0] if len(last) > footer else 0
