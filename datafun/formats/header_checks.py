"""Refuses the likeliest header of a table, where taking it could lose a record or a name."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile, pairwise

from datafun.errors import DataError
from datafun.formats.preamble import (
    NULLS,
    NUMBER,
    SAMPLE_ROWS,
    YEAR,
    Row,
    are_numbers,
    heads_numbers,
    table_width,
    values_in,
)
from datafun.values.reprs import shorten

HEADER_AGAIN = (
    "the header comes again, perhaps under a title that was read as a record. Save each table "
    'apart; or give on_error="skip" to drop this row, or clean=False to keep it.'
)
_PERIOD = re.compile(r"\d{4}([-/.]\d\d?){0,2}( 00:00:00)?|(\d\d?[-/.]){1,2}\d{4}|(\d\d?/){2}\d\d")
_COMPACT_PERIOD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")
_YEAR_OF_RECORD = re.compile(r"(18|19|20)\d\d")
_AMOUNT = re.compile(r"[-+\u2212($€£]*\d[\d\s,]*(\.\d*)?(e[-+]?\d+)?\)?")
_UNIT = re.compile(
    r"[(\[]([^\W\d]|[%$€£°])[^,]{0,15}[)\]]|[%$€£]|°[CF]?|[kcm][gm]|ms|min|kWh?|EUR|USD|GBP|years"
    r"|k?m/[hs]"
)


def sure_header_index(rows: Sequence[Row], index: int, path: str, may_be_one_column: bool) -> int:
    """Checks what `header_index` found. It goes further down, or raises, if that is no header.

    If the table `may_be_one_column`, its delimiter could be a part of the values.
    """
    if _is_numbered_after_index(rows):
        return 0
    index = _below_other_titles(rows, index)
    table = rows[index : index + SAMPLE_ROWS]
    header = table[0]
    keep = f"skip_rows={header.line - 1}"
    above = rows[:index]
    for row in above:
        could_be_header = _could_be_header(row, above, table)
        if could_be_header or not _is_clear_title(row, table, may_be_one_column):
            raise _doubt(
                path,
                row,
                f"may be a title or the header. Give {keep} if line {header.line} is the header, "
                f"or skip_rows={row.line - 1} if line {row.line} is.",
            )
    if _is_record(table):
        problem = f"looks like a record. Name the columns with header=[...], or give {keep} if "
        raise _doubt(path, header, problem + "this is the header.")
    if _may_be_title(table):
        problem = f"may be a title. Give {keep} if it is the header, or else the number of lines "
        raise _doubt(path, header, problem + "above that.")
    if _has_second_row(table):
        raise two_rows_error(path, header, table[1])
    return index


def _doubt(path: str, row: Row, problem: str) -> DataError:
    shown = shorten(", ".join(filter(None, row.values)))
    return DataError(f"{path}, line {row.line}: {shown} {problem}")


def two_rows_error(path: str, upper: Row, lower: Row) -> DataError:
    return _doubt(
        path,
        lower,
        f"may be a second row of the header. Give skip_rows={lower.line - 1} if it holds the "
        f"names, skip_rows={lower.line} with header=[...] to name the columns yourself, or "
        f"skip_rows={upper.line - 1} if it is a record.",
    )


def _is_numbered_after_index(rows: Sequence[Row]) -> bool:
    """Whether the first row is `,0` or `,0,1`, which pandas writes for columns with no names."""
    first, *below = rows[:2]
    if not below or any(first.values[:1]) or not any(below[0].values[:1]):
        return False
    names = list(dropwhile(lambda name: not name, first.values))
    is_counting = bool(names) and names == [str(n) for n in range(len(names))]
    return is_counting and first.extent == len(below[0].cells)


def _below_other_titles(rows: Sequence[Row], index: int) -> int:
    """Passes the titles above names that are dates, and the details above a short table."""
    for at in range(index, min(len(rows), index + SAMPLE_ROWS)):
        row = rows[at]
        if row.is_labelled or (row.filled == 1 and not row.is_code_like):
            continue
        if at == index:
            break
        table = rows[at : at + SAMPLE_ROWS]
        if _has_numbers_as_names(table):
            return at
        if any(each.is_labelled for each in rows[index:at]) and not row.has_numbers:
            return at
        break
    return index


def _shape(value: str) -> str:
    """What numbers of one kind have in common, as against a date above amounts."""
    return "amount" if _AMOUNT.fullmatch(value) else re.sub(r"\d+", "0", value)


def _is_like_its_column(name: str, column: Sequence[str]) -> bool:
    if YEAR.fullmatch(name):  # a few amounts may look like years by chance
        years = list(filter(_YEAR_OF_RECORD.fullmatch, column))
        return bool(years) and 2 * len(years) >= len(column)
    return _shape(name) in map(_shape, column)


def _has_numbers_as_names(table: Sequence[Row]) -> bool:
    """Whether the first row's numbers are dates or a scale, above values of another kind."""
    numbers = {i: name for i, name in enumerate(table[0].values) if NUMBER.fullmatch(name)}
    names = list(numbers.values())
    columns = {i: values_in(table[1:], i) for i in numbers}
    values = [value for column in columns.values() for value in column]
    if not values:
        return False
    if len(names) > 1 and all(map(_COMPACT_PERIOD.fullmatch, names)):
        return not any(map(_COMPACT_PERIOD.fullmatch, values))
    if _is_scale(names) and not any(value.lstrip("-").isdecimal() for value in values):
        return True
    return all(map(_PERIOD.fullmatch, names)) and any(
        column and not _is_like_its_column(numbers[i], column) for i, column in columns.items()
    )


def _is_scale(names: Sequence[str]) -> bool:
    """Whether these are three or more whole numbers that rise in equal steps."""
    if len(names) < 3 or not all(name.isdecimal() and len(name) < 10 for name in names):
        return False
    steps = {after - before for before, after in pairwise(map(int, names))}
    return len(steps) == 1 and min(steps) > 0


def _is_record(table: Sequence[Row]) -> bool:
    """Whether the first row has numbers like those below them, and no name above numbers."""
    first, *below = table
    numbers = list(filter(NUMBER.fullmatch, first.values))
    if not numbers or _has_numbers_as_names(table):
        return False
    counted_from = 0 if NUMBER.fullmatch(first.values[0]) else 1
    for start in 0, counted_from:  # columns that are numbered, as pandas does
        if len(numbers) > start + 1 and numbers == [str(start + n) for n in range(len(numbers))]:
            return False
    if not below:
        return any(_shape(each) == "amount" and not YEAR.fullmatch(each) for each in numbers)
    is_alike = False
    for i, name in enumerate(first.values):
        column = values_in(below, i)
        if NUMBER.fullmatch(name):
            is_alike = is_alike or _is_like_its_column(name, column)
        elif name.lower() not in NULLS and are_numbers(column):
            return False
    return is_alike


def _may_be_title(table: Sequence[Row]) -> bool:
    """Whether the first row is a detail, or names only one of several columns."""
    first, *below = table
    if first.is_labelled and (first.has_numbers or not heads_numbers(table)):
        return True
    if first.filled != 1 or not below or first.is_code_like:
        return False
    if len(first.cells) > 2:
        return table_width(below) > 2
    are_cut = all(row.extent > 1 and not row.is_spaced for row in below)
    return first.extent == 1 and first.is_phrase(3) and are_cut


def _has_second_row(table: Sequence[Row]) -> bool:
    """Whether the second row has names or units above every column of numbers."""
    if len(table) < 3 or table[1].has_numbers:
        return False
    upper, lower, *records = table
    numeric = [i for i in range(lower.extent) if are_numbers(values_in(records, i))]
    words = {i: lower.values[i] for i in numeric if lower.values[i]}
    if not words or any(w.lower() in NULLS or NUMBER.fullmatch(w) for w in words.values()):
        return False
    names = upper.values + [""] * lower.extent
    if any(i and (not names[i] or names.count(names[i]) > 1) for i in words):
        return True  # as merged cells leave them
    if has_units(words.values()):
        return True
    return not upper.is_identifiers and len(records) > 1 and len(set(words.values())) > 1


def _could_be_header(row: Row, above: Sequence[Row], table: Sequence[Row]) -> bool:
    """Whether one of the rows `above` a table would do as well for its header.

    Text above numbers does not settle that, since a first record may say `unknown`.
    """
    header = table[0]
    if len(row.cells) != len(header.cells) or (row.is_spaced and not header.is_spaced):
        return False
    if row.is_comment and (row is not above[-1] or len(row.cells) == 1):
        return False
    reaches_last_column = row.extent >= header.extent
    if row.is_labelled:
        is_detail = row.has_numbers or sum(each.is_labelled for each in above) > 1
        return reaches_last_column and not (is_detail or header.after_gap or _has_even_names(table))
    if row.filled > 1:
        return reaches_last_column or (row.is_comment and not row.is_detail)
    if header.after_gap or _has_numbers_as_names(table):
        return False
    if reaches_last_column or row.is_code_like:
        return True
    is_short = len(" ".join(row.values).split()) < 3
    return header.extent == 2 and is_short and not _has_even_names(table)


def _has_even_names(table: Sequence[Row]) -> bool:
    """Whether the first row heads numbers, and all its names or none begin with a capital."""
    capitals = {name[0].isupper() for name in table[0].values if name[:1].isalpha()}
    return len(capitals) == 1 and heads_numbers(table)


def _is_clear_title(row: Row, table: Sequence[Row], may_be_one_column: bool) -> bool:
    """Whether a dropped row cannot well be the header, as the table plainly has its own."""
    header, *records = table
    if header.after_gap or row.is_labelled:
        return True
    if row.filled == 1 and row.has_numbers and header.extent == 1:
        return False
    if row.is_phrase(4) and len(row.values[-1].split()) > 2:  # `Address 1` may name a column
        return True
    are_rows_cut = bool(records) and len(records[0].cells) > 1
    if len(row.cells) == 1 and header.extent > 1 and not (are_rows_cut or row.is_comment):
        # It may head one column, of which only this value holds the delimiter.
        return False
    is_narrow = len(row.cells) < header.extent
    if is_narrow and (row.is_comment or not (may_be_one_column or header.is_spaced)):
        return True
    if row.filled > 1 and not (row.is_comment or row.is_detail or row.is_spaced):
        return False  # it may be the upper row of the header
    if heads_numbers(table) or _has_numbers_as_names(table):
        return True
    return header.is_code_like and not any(each.is_code_like for each in records)


def has_units(cells: Iterable[str]) -> bool:
    """Whether a record of these cells could be taken for a row of units, under a header."""
    return any(_UNIT.fullmatch(cell.strip()) for cell in cells)
