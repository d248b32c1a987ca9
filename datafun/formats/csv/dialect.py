"""The delimiter and quotes of a CSV file, which the reader and the writer must agree on."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from io import StringIO
from typing import Any

from datafun.errors import DataError
from datafun.storage.compression import split_compression
from datafun.values.reprs import shorten


def _own_csv_module() -> Any:
    """Loads a second copy of `_csv`, whose limit on a field's size is ours alone.

    A plain `csv.field_size_limit` would also lift the limit for the user's own readers. Nor can
    it be set around each parse, as other threads would see it, or put it back too early.
    """
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


csv = _own_csv_module()
#: What databases write for a null. It keeps its backslash, so that `null_values=` can list it.
ESCAPED_NULL = "\\N"
_BACKSLASHED = re.compile(r"\\.")
#: The csv module only drops a backslash, so it is given the character that is meant.
_MEANINGS = {"\\n": "\\\n", "\\r": "\\\r", "\\t": "\\\t", ESCAPED_NULL: "\\\\N"}
QUOTE_REMEDIES = (
    "If quotes are plain text in this file, give quotechar=None; "
    'if a backslash escapes them, escapechar="\\\\".'
)


def check_delimiter(delimiter: Any) -> None:
    if delimiter is None:
        return
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"delimiter must be one character such as ';', not {shorten(delimiter)}")


def default_delimiter(path: str) -> str:
    name, _ = split_compression(path)
    return "\t" if name.endswith(".tsv") else ","


def physical_lines(text: str) -> list[str]:
    """The lines of the text with their line ends, whether or not those are within quotes."""
    return StringIO(text, newline="").readlines()


@dataclass(frozen=True)
class Quoting:
    """How a file marks a value that holds a delimiter, a quote or a line break."""

    quotechar: str | None = '"'
    escapechar: str | None = None

    def check(self, delimiters: str) -> None:
        for name, mark in ("quotechar", self.quotechar), ("escapechar", self.escapechar):
            if mark is None:
                continue
            if not isinstance(mark, str) or len(mark) != 1 or mark in delimiters + " \r\n":
                raise ValueError(
                    f"{name} must be None, or one character that is no delimiter or space, "
                    f"not {shorten(mark)}"
                )
        if self.escapechar and self.escapechar == self.quotechar:
            raise ValueError("escapechar cannot be the quotechar: a doubled quote needs no option")

    def reader(self, lines: Iterable[str], delimiter: str, **options: bool) -> Any:
        """A `csv.reader` that takes fields of any size."""
        return csv.reader(
            self._spelled_out(lines),
            delimiter=delimiter,
            quotechar=self.quotechar,
            escapechar=self.escapechar,
            quoting=csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE,
            **options,
        )

    def _spelled_out(self, lines: Iterable[str]) -> Iterable[str]:
        return map(_with_control_characters, lines) if self.escapechar == "\\" else lines

    def occurs_in(self, text: str) -> bool:
        return any(mark in text for mark in (self.quotechar, self.escapechar) if mark)

    def has_odd_quotes(self, text: str) -> bool:
        return self.quotechar is not None and text.count(self.quotechar) % 2 == 1

    def is_quoted(self, cell: str, raw: str) -> bool:
        """Whether the cell stands in quotes in `raw`, the text of its record."""
        return bool(self.quotechar) and self._quoted(cell) in raw

    def are_all_quoted(self, cells: Sequence[str], raw: str, delimiter: str) -> bool:
        quoted = delimiter.join(map(self._quoted, cells))
        return bool(self.quotechar) and raw.rstrip("\r\n") == quoted

    def _quoted(self, cell: str) -> str:
        mark = self.quotechar or ""
        return mark + cell.replace(mark, mark * 2) + mark


def _with_control_characters(line: str) -> str:
    if "\\" not in line:
        return line
    if not line.endswith(("\r", "\n")):  # or the csv module would wait for the rest of the value
        line += "\n"
    return _BACKSLASHED.sub(lambda found: _MEANINGS.get(found[0], found[0]), line)


def looks_like_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one record would each be a row, were its quotes plain text."""
    if width < 2 or len(lines) < 2 or lines[0].count(delimiter) < width - 1:
        return False
    pattern = re.escape(delimiter)
    # In prose a space follows a comma, and that is no row unless the first line is spaced too.
    is_first_spaced = lines[0].partition(delimiter)[2].startswith(" ")
    if delimiter != "\t" and not is_first_spaced:
        pattern += r"(?=\S)"
    separator = re.compile(pattern)
    last_cell = "x" if width > 2 else ""  # so that the delimiter before an empty one counts
    later = [line.lstrip().rstrip("\r\n") for line in lines[1:] if not line.isspace()]
    rows = sum(len(separator.findall(line + last_cell)) == width - 1 for line in later)
    return 2 * rows > len(later)


def stray_quote_error(path: str, first_line: int, last_line: int) -> DataError:
    return DataError(
        f"{path}, line {first_line}: a quote opens here and closes on line {last_line}, around "
        "lines that look like rows. If quotes are plain text in this file, give quotechar=None; "
        "if those lines are one value, give clean=False."
    )
