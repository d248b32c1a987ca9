"""Tells a table's header from the titles, details and comments above it.

The first row is the header, unless a title is likelier. The rule sees only rows of cells, so it
knows nothing of delimiters. Its caller must report what is dropped, unless `is_clearly_no_header`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

SAMPLE_ROWS = 30
_NUMBER = re.compile(r"[-+\u2212($€£]*\d[\d\s.,:/TZ+%)-]*(e[-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d")
_NULLS = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?"})
# Not `#`, `#id` or `# of rooms`, which name columns.
_REMARK = re.compile(r"#(#|\s+(?!of\b)\S)")


@dataclass(frozen=True)
class Row:
    """A row that is not blank."""

    cells: list[str]
    #: A blank row comes before it.
    after_gap: bool = False
    #: It reads as words with commas in them: `Sales, by town`.
    spaced: bool = False

    @cached_property
    def values(self) -> list[str]:
        """The cells up to the last that is not empty."""
        values = [cell.strip() for cell in self.cells]
        while values and not values[-1]:
            values.pop()
        return values

    @property
    def extent(self) -> int:
        return len(self.values)

    @property
    def filled(self) -> int:
        return sum(map(bool, self.values))

    @property
    def is_identifiers(self) -> bool:
        return all(value.isidentifier() for value in self.values if value)

    @property
    def is_code_like(self) -> bool:
        """Nobody writes a title as `user_id`."""
        return self.is_identifiers and "".join(self.values).islower()

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith("#")

    @property
    def is_remark(self) -> bool:
        return bool(_REMARK.match(self.cells[0].lstrip()))

    @property
    def has_numbers(self) -> bool:
        """Years do not count, as they often name columns."""
        return any(_NUMBER.fullmatch(v) and not _YEAR.fullmatch(v) for v in self.values)

    @property
    def is_detail(self) -> bool:
        """A label and its value: `Exported by:,Ada` or `Date,2024-01-05`."""
        if self.filled < 2:
            return False
        return self.values[0].endswith(":") or (self.filled == 2 and self.has_numbers)

    def is_phrase(self, least_words: int) -> bool:
        if self.filled != 1:
            return False
        text = self.values[-1]
        return len(text.split()) >= least_words or bool(re.search(r":|\b\d", text))


def table_width(rows: Sequence[Row]) -> int:
    # Rows nearer the end are likelier to be data, so they settle a tie.
    extents = Counter(row.extent for row in reversed(rows) if row.extent > 1 and not row.is_comment)
    return extents.most_common(1)[0][0] if extents else 1


def find_header(rows: Sequence[Row]) -> int | None:
    """The header's index, or `None` if the rows are all remarks."""
    if all(row.is_comment for row in rows):
        return None if all(row.is_remark for row in rows) and rows[0].extent == 1 else 0
    width = table_width(rows)
    for i, row in enumerate(rows[:-1]):
        above = rows[i - 1] if i else None
        if not _is_title(row, above, rows[i + 1 : i + SAMPLE_ROWS], width):
            return i
    return len(rows) - 1


def is_clearly_no_header(row: Row, table: Sequence[Row]) -> bool:
    """Whether a dropped row is too narrow for the table, and something else speaks against it."""
    if len(row.cells) >= table[0].extent:
        return False
    return row.is_comment or table[0].after_gap or (len(row.cells) == 1 and _heads_numbers(table))


def _heads_numbers(rows: Sequence[Row]) -> bool:
    """Whether the first row is all names, one of them above a column of numbers."""
    names = rows[0].values
    if rows[0].has_numbers or any(name.lower() in _NULLS for name in names[1:] or names):
        return False
    for i, name in enumerate(names):
        below = [row.values[i] for row in rows[1:] if i < row.extent]
        below = [value for value in below if value.lower() not in _NULLS]
        if below and not _NUMBER.fullmatch(name) and all(map(_NUMBER.fullmatch, below)):
            return True
    return False


def _is_title(row: Row, above: Row | None, below: Sequence[Row], width: int) -> bool:
    """Whether a row is likelier to stand above the header than to be it."""
    if row.is_remark and (below[0].is_comment or not below[0].has_numbers):
        return True
    if row.is_comment and len(row.cells) < width:
        return True
    if row.is_comment and len(row.cells) == 1 and _heads_numbers(below):
        return True
    if row.is_code_like and row.filled > 1:
        return False
    if _heads_numbers(below) and not row.is_code_like:
        width = max(width, below[0].extent)
    if row.extent < width or (row.filled == 1 and width > 2):
        return _is_narrow_title(row, above, below, width)
    return _is_wide_title(row, below, under_title=above is not None)


def _is_narrow_title(row: Row, above: Row | None, below: Sequence[Row], width: int) -> bool:
    at = next((i for i, each in enumerate(below) if each.extent >= width), None)
    if at is None:
        return False
    between, table = below[:at], below[at:]
    if table[0].has_numbers:
        return False  # a record, so no better header follows
    set_apart = any(each.after_gap for each in below[: at + 1])
    if len(row.cells) == 1 and not _heads_numbers(table):
        # One column, with the delimiter in some of its values?
        if sum(len(each.cells) == 1 for each in table) > len(table) / 5:
            return (set_apart or above is not None) and row.is_phrase(2)
        if table[0].spaced and not all(each.is_phrase(2) for each in between):
            return set_apart
    if set_apart or row.is_detail or row.is_phrase(2) or (between and _heads_numbers(table)):
        return True
    if len(row.cells) < width:
        return _heads_numbers(table) or not row.is_code_like
    if row.extent == 1:
        return _heads_numbers(table) or table[0].is_code_like or width > 2
    # Else it has empty names, as the upper row of a two-row header does, or it is a padded detail.
    if row.extent != 2 or table[0].filled < width:
        return False
    in_a_list = above is not None and above.filled == 2 and not row.after_gap
    return in_a_list or width > 3


def _is_wide_title(row: Row, below: Sequence[Row], under_title: bool) -> bool:
    if row.is_code_like:
        return False
    gaps = [i for i, each in enumerate(below[:10]) if each.after_gap]
    words = len(" ".join(row.values).split())
    sentence = row.spaced and not below[0].spaced and words >= row.extent + 2
    worded = sentence or row.is_detail or row.is_phrase(2 if gaps else 3)
    # Where every row is set apart, or the header comes again, a gap says nothing.
    if gaps and gaps[:2] != [0, 1] and below[gaps[0]].values != row.values:
        table = below[gaps[0] :]
        if _heads_numbers(table):
            return worded or under_title or not gaps[0] or not row.is_identifiers
        if worded and (table[0].is_code_like or not (gaps[0] or table[0].has_numbers)):
            return True
    return worded and (_heads_numbers(below) or (sentence and below[0].is_code_like))


def may_differ_from_1_0(rows: Sequence[Row], at: int) -> bool:
    """Whether release 1.0, which dropped rows more readily, may have taken a later header."""
    row, below = rows[at], rows[at + 1 :]
    if not below or (row.is_code_like and row.filled > 1):
        return False
    if row.is_comment:
        return below[0].is_comment or not below[0].has_numbers or row.has_numbers
    width = max(table_width(rows), below[0].extent)
    head = next((i for i, each in enumerate(below) if each.extent >= width), None)
    if row.extent < width and head is not None and not below[head].has_numbers:
        return at > 0 or not row.is_identifiers or _heads_numbers(below[head:])
    gap = next((i for i, each in enumerate(below[:10]) if each.after_gap), None)
    return gap is not None and not row.is_identifiers and _heads_numbers(below[gap:])


def title_warning(path: str, line: int, shown: str, header_line: int) -> str:
    return (
        f"{path}, line {line}: {shown} is dropped as a title, and line {header_line} is taken as "
        f"the header. Give skip_rows={header_line - 1} if that is right, or skip_rows={line - 1} "
        f"if line {line} is the header."
    )
