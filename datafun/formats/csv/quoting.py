"""How a file quotes its values, and the sign that a quote was meant as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from io import StringIO
from typing import Any

from datafun.values.reprs import shorten


def _own_csv_module() -> Any:
    """The limit on a field's size is global to the module, and the user's program shares it."""
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


csv = _own_csv_module()
QUOTE_REMEDIES = (
    "If quotes are plain text in this file, give quotechar=None; "
    'if a backslash escapes them, escapechar="\\\\".'
)


def physical_lines(text: str) -> list[str]:
    return StringIO(text, newline="").readlines()


@dataclass(frozen=True)
class Quoting:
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
        return csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=self.quotechar,
            escapechar=self.escapechar,
            quoting=csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE,
            **options,
        )

    def occurs_in(self, text: str) -> bool:
        return any(mark in text for mark in (self.quotechar, self.escapechar) if mark)

    def quotes(self, cell: str, raw: str) -> bool:
        return bool(self.quotechar) and self._quoted(cell) in raw

    def quotes_all(self, cells: Sequence[str], raw: str, delimiter: str) -> bool:
        quoted = delimiter.join(map(self._quoted, cells))
        return bool(self.quotechar) and raw.rstrip("\r\n") == quoted

    def _quoted(self, cell: str) -> str:
        mark = self.quotechar or ""
        return mark + cell.replace(mark, mark * 2) + mark


def looks_like_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one record would each be a row, were its quotes plain text."""
    if width < 2 or len(lines) < 2 or lines[0].count(delimiter) < width - 1:
        return False
    later = [line.lstrip() for line in lines[1:] if not line.isspace()]
    # In prose a space follows a comma, and that is no row unless the first line is spaced too.
    prose = delimiter != "\t" and not lines[0].partition(delimiter)[2].startswith(" ")
    between = re.compile(re.escape(delimiter) + (r"(?=\S)" if prose else ""))
    rows = 0
    for line in later:
        # The last cell may be empty.
        found = len(between.findall(line.rstrip("\r\n") + ("x" if width > 2 else "")))
        rows += found == width - 1
    return 2 * rows > len(later)
