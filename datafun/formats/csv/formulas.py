"""Escapes the cells that a spreadsheet would run, and undoes exactly that.

A cell that could run gets an apostrophe in front. So does one that is such a cell behind
apostrophes of its own, which makes the escape reversible. No other cell is touched either way.
"""

import re

# After a sign, it takes a cell's address, a call or a link to another program to run anything.
# A space may stand before a call's bracket, so `- item (a)` cannot be told from `- SUM (a)`.
_COULD_RUN = re.compile(
    r"'*+\s*+(?:=|[-+]\$?[A-Z]{1,3}\$?\d|[-+@](?=.*[^\W\d])(?=.*(?:[(|]|!\S)))", re.DOTALL
)
#: It finds every escaped cell in a file's bytes, and little else.
_MAYBE_ESCAPED = re.compile(rb"'[\s\x1c-\x1f\x80-\xff]*+[-+@=]")

could_run = _COULD_RUN.match


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and could_run(cell) else cell


def may_have_escapes(data: bytes) -> bool:
    return b"'" in data and _MAYBE_ESCAPED.search(data) is not None
