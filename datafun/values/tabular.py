"""One table, as text and as HTML. Users' values stay text in both."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from datafun.values.reprs import clip, escaped

# Colours come from the page, so that light and dark themes both work.
_CELL = "padding:3px 10px;text-align:left;border-bottom:1px solid #8884;white-space:pre-wrap"
_BAR = "display:inline-block;height:0.8em;margin-right:6px;background:#4c8edb"
_COLUMN = "display:inline-block;width:6px;margin-right:1px;background:#4c8edb"
_COLUMN_PIXELS = 20
#: From an empty bin to the fullest.
_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"


@dataclass(frozen=True)
class Share:
    """A cell that shows a part of the whole, as a bar."""

    fraction: float

    def __str__(self) -> str:
        return f"{self.fraction:.0%}"


@dataclass(frozen=True)
class Bars:
    """A cell that shows a histogram."""

    #: Each bar's label and count.
    bars: Sequence[tuple[str, int]]

    def _heights(self, full: int) -> list[int]:
        """Scale the counts, rounding up so that a lone outlier shows."""
        most = max(count for _, count in self.bars)
        return [-(-count * full // most) for _, count in self.bars]

    def __str__(self) -> str:
        blocks = _BLOCKS if _encodable(_BLOCKS) == _BLOCKS else _ASCII_BLOCKS
        return "".join(blocks[height] for height in self._heights(len(blocks) - 1))

    def html(self) -> str:
        from html import escape

        columns = (
            f'<span title="{escape(label)}: {count:,}" style="{_COLUMN};height:{height}px"></span>'
            for (label, count), height in zip(self.bars, self._heights(_COLUMN_PIXELS), strict=True)
        )
        return f'<span style="white-space:nowrap">{"".join(columns)}</span>'


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def without_empty_columns(self) -> "Table":
        """Drop each column that has only empty cells, except the first."""
        places = range(len(self.headings))
        kept = [at for at in places if at == 0 or any(row[at] for row in self.rows)]
        headings = [self.headings[at] for at in kept]
        return Table(headings, [[row[at] for at in kept] for row in self.rows])

    def text(self) -> str:
        rows = [self.headings, *self.rows]
        lines = [[_encodable(printable(cell)) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def html(self) -> str:
        head = "".join(_cell("th", heading) for heading in self.headings)
        body = "".join(
            f"<tr>{''.join(_cell('td', cell) for cell in row)}</tr>" for row in self.rows
        )
        # The classes stop Jupyter from typesetting what lies between two dollar signs.
        return (
            '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse">'
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


def printable(cell: object) -> str:
    return escaped(clip(str(cell), 100))


def _encodable(text: str) -> str:
    """Escape what standard output could not print."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _cell(tag: str, value: object) -> str:
    from html import escape

    content = value.html() if isinstance(value, Bars) else escape(printable(value))
    if isinstance(value, Share):
        content = f'<span style="{_BAR};width:{value.fraction * 120:.0f}px"></span>{content}'
    return f'<{tag} style="{_CELL}">{content}</{tag}>'


class Tabular:
    """Makes a plain value print, and display in a notebook, as its `_table`."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
