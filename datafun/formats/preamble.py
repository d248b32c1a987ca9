"""Tells a table's header from the titles, details and comments above it.

The first row is the header, unless a title is likelier. The rules see only rows of cells, so CSV
and workbooks share them. What they find is then checked by `header_checks`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

SAMPLE_ROWS = 30
#: Comments do not count towards `SAMPLE_ROWS`, so this bounds them.
SAMPLE_LINES = 10_000
#: A gap that sets a title apart comes within so many rows of it.
_GAP_ROWS = 10
NUMBER = re.compile(r"[-+\u2212($€£]*\d[\d\s.,:/TZ+%)-]*(e[-+]?\d+)?")
YEAR = re.compile(r"(19|20)\d\d")
NULLS = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?"})
# Not `#`, `#id` or `# of rooms`, which name columns.
_REMARK = re.compile(r"#(#|\s+(?!of\b)\S)")


@dataclass(frozen=True)
class Row:
    """A row that is not blank."""

    cells: list[str]
    #: A blank row comes before it.
    after_gap: bool = False
    #: It reads as words with commas in them: `Sales, by town`.
    is_spaced: bool = False
    #: The number of its line, from 1.
    line: int = 0

    @cached_property
    def values(self) -> list[str]:
        """The cells up to the last that is not empty."""
        values = [cell.strip() for cell in self.cells]
        while values and not values[-1]:
            values.pop()
        return values

    @property
    def extent(self) -> int:
        """How many cells the row has, less the empty ones at its end."""
        return len(self.values)

    @property
    def filled(self) -> int:
        """How many of its cells are not empty."""
        return sum(map(bool, self.values))

    @property
    def is_identifiers(self) -> bool:
        return all(value.isidentifier() for value in self.values if value)

    @property
    def is_code_like(self) -> bool:
        """Whether the cells read like `user_id`, as nobody writes a title."""
        return self.is_identifiers and "".join(self.values).islower()

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith("#")

    @property
    def is_remark(self) -> bool:
        """Whether the row is a comment that cannot also be a column's name."""
        return bool(_REMARK.match(self.cells[0].lstrip()))

    @property
    def has_numbers(self) -> bool:
        """Whether some cell is a number. Years do not count, as they often name columns."""
        return any(NUMBER.fullmatch(v) and not YEAR.fullmatch(v) for v in self.values)

    @property
    def is_detail(self) -> bool:
        """Whether the row is a label and its value: `Exported by:,Ada` or `Date,2024-01-05`."""
        if self.filled < 2:
            return False
        return self.values[0].endswith(":") or (self.filled == 2 and self.has_numbers)

    @property
    def is_labelled(self) -> bool:
        """Whether the row is a detail that no header looks like, such as `Account:,12`."""
        filled = list(filter(None, self.values))
        return len(filled) == 2 and filled[0].endswith(":") and not filled[1].endswith(":")

    def is_phrase(self, least_words: int) -> bool:
        """Whether the row is a lone cell of so many words, or with a colon or a number in it."""
        if self.filled != 1:
            return False
        text = self.values[-1]
        return len(text.split()) >= least_words or bool(re.search(r":|\b\d", text))


def table_width(rows: Sequence[Row]) -> int:
    # Rows nearer the end are likelier to be data, so they settle a tie.
    extents = Counter(row.extent for row in reversed(rows) if row.extent > 1 and not row.is_comment)
    return extents.most_common(1)[0][0] if extents else 1


def header_index(rows: Sequence[Row]) -> int | None:
    """The header's index, or `None` if the rows are all remarks."""
    if all(row.is_remark for row in rows) and rows[0].extent == 1:
        return None
    if all(row.is_comment for row in rows):
        return 0
    width = table_width(rows)
    above = None
    for i, row in enumerate(rows[:-1]):
        if not _is_title(row, above, rows[i + 1 : i + SAMPLE_ROWS], width):
            return i
        above = row
    return len(rows) - 1


def values_in(rows: Sequence[Row], index: int) -> list[str]:
    """The values in a column, less those that stand for none."""
    values = (row.values[index] for row in rows if index < row.extent)
    return [value for value in values if value.lower() not in NULLS]


def are_numbers(values: Sequence[str]) -> bool:
    return bool(values) and all(map(NUMBER.fullmatch, values))


def heads_numbers(rows: Sequence[Row]) -> bool:
    """Whether the first row is all names, one of them above a column of numbers."""
    names = rows[0].values
    if rows[0].has_numbers or any(name.lower() in NULLS for name in names[1:] or names):
        return False
    for i, name in enumerate(names):
        if not NUMBER.fullmatch(name) and are_numbers(values_in(rows[1:], i)):
            return True
    return False


def _is_title(row: Row, above: Row | None, below: Sequence[Row], width: int) -> bool:
    """Whether a row is likelier to stand above the header than to be it."""
    if row.is_remark and (below[0].is_comment or not below[0].has_numbers):
        return True
    if row.is_comment and len(row.cells) < width:
        return True
    if row.is_comment and len(row.cells) == 1 and heads_numbers(below):
        return True
    if row.is_code_like and row.filled > 1:
        return False
    if heads_numbers(below) and not row.is_code_like:
        width = max(width, below[0].extent)
    if row.extent < width or (row.filled == 1 and width > 2):
        return _is_narrow_title(row, above, below, width)
    return _is_wide_title(row, below, is_under_title=above is not None)


def _is_narrow_title(row: Row, above: Row | None, below: Sequence[Row], width: int) -> bool:
    """Whether a row that fills fewer cells than the table is a title."""
    table_start = next((i for i, each in enumerate(below) if each.extent >= width), None)
    if table_start is None:
        return False
    between = below[:table_start]
    table = below[table_start:]
    if table[0].has_numbers:
        return False  # a record, so no better header follows
    is_set_apart = any(each.after_gap for each in below[: table_start + 1])
    has_clear_header = heads_numbers(table)
    if len(row.cells) == 1 and not has_clear_header:
        # The table may be one column, with the delimiter in some of its values.
        lone_cells = sum(len(each.cells) == 1 for each in table)
        if lone_cells > len(table) / 5:
            return (is_set_apart or above is not None) and row.is_phrase(2)
        if table[0].is_spaced and not all(each.is_phrase(2) for each in between):
            return is_set_apart
    if is_set_apart or row.is_detail or row.is_phrase(2):
        return True
    if between and has_clear_header:
        return True
    if len(row.cells) < width:
        return has_clear_header or not row.is_code_like
    if row.extent == 1:
        return has_clear_header or table[0].is_code_like or width > 2
    # Else it has empty names, as the upper row of a two-row header does, or it is a padded detail.
    if row.extent != 2 or table[0].filled < width:
        return False
    follows_a_detail = above is not None and above.filled == 2 and not row.after_gap
    return follows_a_detail or width > 3


def _is_wide_title(row: Row, below: Sequence[Row], is_under_title: bool) -> bool:
    """Whether a row that is as wide as the table is a title, which few such rows are."""
    if row.is_code_like:
        return False
    gaps = [i for i, each in enumerate(below[:_GAP_ROWS]) if each.after_gap]
    words = len(" ".join(row.values).split())
    is_sentence = row.is_spaced and not below[0].is_spaced and words >= row.extent + 2
    is_prose = is_sentence or row.is_detail or row.is_phrase(2 if gaps else 3)
    # Where every row is set apart, or the header comes again, a gap says nothing.
    if gaps and gaps[:2] != [0, 1] and below[gaps[0]].values != row.values:
        table = below[gaps[0] :]
        is_gap_next = gaps[0] == 0
        if heads_numbers(table):
            return is_prose or is_under_title or is_gap_next or not row.is_identifiers
        if is_prose and table[0].is_code_like:
            return True
        if is_prose and is_gap_next and not table[0].has_numbers:
            return True
    if is_sentence and below[0].is_code_like:
        return True
    return is_prose and heads_numbers(below)


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    """The header's cells, with empty and repeated ones named as pandas names them."""
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    taken = set(names)
    repeats = Counter[str]()
    # A name from the file goes before one that is made up.
    for i in sorted(range(len(names)), key=lambda i: not cells[i]):
        name = names[i]
        if not repeats[name]:
            repeats[name] = 1
            continue
        while names[i] in taken:
            names[i] = f"{name}.{repeats[name]}"
            repeats[name] += 1
        taken.add(names[i])
    return tuple(names)
