"""Tells a CSV header from the titles, details and comments above it, or says that it cannot."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

SAMPLE_ROWS = 30
_NUMBER = re.compile(r"[-+($€£]*\d[\d\s.,:/TZ+%)-]*(e[-+]?\d+)?")
_YEAR = re.compile(r"(19|20)\d\d")
_NULLS = frozenset({"", "na", "n/a", "nan", "null", "none", "-", "?"})


class AmbiguousHeaderError(Exception):
    """Its arguments are the two rows that could be the header."""


@dataclass(frozen=True)
class Row:
    """A record that is not blank, on the sampled lines from `begin` to `end`."""

    cells: list[str]
    raw: str
    begin: int
    end: int
    after_gap: bool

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
        return self.is_identifiers and self.raw.islower()

    @property
    def is_comment(self) -> bool:
        return self.raw.lstrip().startswith("#")

    @property
    def has_numbers(self) -> bool:
        """Years do not count, as they often name columns."""
        return any(_NUMBER.fullmatch(v) and not _YEAR.fullmatch(v) for v in self.values)

    def is_prose(self, least_words: int) -> bool:
        if self.filled > 1:
            return self.has_numbers or ":" in self.values[0]
        text = " ".join(self.values)
        return len(text.split()) >= least_words or bool(re.search(r":|\b\d", text))

    def quotes(self, cell: str) -> bool:
        return '"' + cell.replace('"', '""') + '"' in self.raw

    def is_quoted(self, delimiter: str) -> bool:
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in self.cells)
        return self.raw == delimiter.join(quoted)


def _heads_numbers(rows: list[Row]) -> bool:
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


def find_header(rows: list[Row], delimiter: str) -> Row | None:
    # Rows nearer the end are likelier to be data, so they settle a tie.
    extents = Counter(row.extent for row in reversed(rows) if row.extent > 1 and not row.is_comment)
    width = extents.most_common(1)[0][0] if extents else 1
    for i, row in enumerate(rows):
        if not _is_preamble(row, rows[i + 1 :], width, delimiter, inside=i > 0):
            return row
    return None


def _is_preamble(row: Row, below: list[Row], width: int, delimiter: str, inside: bool) -> bool:
    remark = bool(re.match(r"\s*#(\s+\w|#)", row.raw))
    if not below:
        return remark and row.filled == 1
    if not inside and _is_written_header(row, below, delimiter):
        return False
    if row.is_comment:
        names_data = row.extent >= width and below[0].has_numbers and not row.has_numbers
        if row.extent < width or _heads_numbers(below):
            return True
        if remark and (below[0].is_comment or not names_data):
            return True
    if _heads_numbers(below) and not row.is_code_like:
        width = max(width, below[0].extent)
    if row.extent < width or (row.filled == 1 and width > 2 and row.is_prose(2)):
        table = next((below[i:] for i, each in enumerate(below) if each.extent >= width), None)
        gap = any(each.after_gap for each in below[: len(below) - len(table or below) + 1])
        return bool(table) and _is_title(row, table or [], delimiter, inside or gap)
    return _is_full_width_detail(row, below, width, delimiter, inside)


def _is_written_header(row: Row, below: list[Row], delimiter: str) -> bool:
    """Whether the row is a header as programs write one, ours among them: every name quoted."""
    return (
        row.is_quoted(delimiter)
        and all(row.cells)
        and all(len(each.cells) == len(row.cells) and not each.after_gap for each in below)
        and not (len(row.cells) > 1 and below[0].is_quoted(delimiter) and _heads_numbers(below))
    )


def _is_title(row: Row, table: list[Row], delimiter: str, set_apart: bool) -> bool:
    """For a row that is narrower than the table below it."""
    other = table[0]
    prose = row.is_prose(2 if delimiter == "," or len(row.cells) > 1 else 3)
    if _heads_numbers(table) and not (row.is_code_like and row.filled > 1):
        return True
    regular = sum(1 < len(each.cells) <= len(other.cells) for each in table) >= 0.8 * len(table)
    if len(row.cells) == 1 and not regular and not (set_apart and prose):
        return False  # one column, with the delimiter in some values
    if other.has_numbers:
        if prose and row.filled == 1:
            raise AmbiguousHeaderError(row, other)
        return False
    if row.is_code_like and (len(row.cells) > 1 or not set_apart):
        return False
    if prose or set_apart:
        return True
    if len(row.cells) >= len(other.cells) and 2 * row.filled > other.extent:
        return False  # a header whose last names are empty
    raise AmbiguousHeaderError(row, other)


def _is_full_width_detail(
    row: Row, below: list[Row], width: int, delimiter: str, inside: bool
) -> bool:
    """For a row as wide as the table, which is nearly always its header."""
    gaps = [i for i, each in enumerate(below[:10]) if each.after_gap]
    if row.is_code_like or (not gaps and row.is_identifiers):
        return False
    if width == 1:
        if not (row.is_prose(3) or (row.is_prose(2) and gaps)) or below[0].has_numbers:
            return False
        if any(_heads_numbers(below[i:]) for i in [0, *gaps[:1]]):
            return True
        if len(gaps) == 1 and gaps[0] < 4 and (inside or not gaps[0] or below[0].is_prose(3)):
            raise AmbiguousHeaderError(row, below[gaps[0]])
        return False
    odd = row.is_prose(2) or row.extent != width or _is_sentence(row, delimiter)
    for i in [0] * odd + gaps[:1]:
        if below[i].values == row.values:
            continue  # files joined end to end
        if _heads_numbers(below[i:]) or (odd and below[i].is_code_like and i in gaps):
            if i in gaps and (odd or inside):
                return True
            raise AmbiguousHeaderError(row, below[i])
    if _is_sentence(row, delimiter) and not below[0].has_numbers and ", " not in below[0].raw:
        raise AmbiguousHeaderError(row, below[0])
    return False


def _is_sentence(row: Row, delimiter: str) -> bool:
    """Words with a comma in them, which only look like cells."""
    spaced = delimiter == "," and row.raw.count(", ") == row.extent - 1
    return spaced and row.raw[0] != " " and len(row.raw.split()) >= row.extent + 2
