"""What a query's text shows outside its strings, quoted names and comments."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

_STANDARD = r""" --[^\n]* | /\*.*?\*/ | "[^"]*" | `[^`]*` | '[^']*' """
_POSTGRES = r"""
    (?P<nesting>/\*) | --[^\n]* | "[^"]*" | `[^`]*`
    | (?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | (?<!\w)[Ee]'(?:[^'\\]|\\.|'')*' | '[^']*'
"""
#: The server runs what follows `/*!`, so only that mark is left out.
_MYSQL = r"""
    /\*M?!\d* | (?:--\s|\#)[^\n]* | /\*.*?\*/ | `[^`]*` | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*"
"""
#: Any other database is read as PostgreSQL is, but with comments that do not nest.
_OTHER = rf"/\*.*?\*/ | {_POSTGRES}"
_QUOTED = {
    "sqlite": rf"{_STANDARD} | \[[^\]]*\]",
    "mssql": rf"(?P<nesting>/\*) | {_STANDARD} | \[(?:[^\]]|\]\])*\]",
    **dict.fromkeys(("postgres", "postgresql"), _POSTGRES),
    **dict.fromkeys(("mysql", "mariadb"), _MYSQL),
}
_COMMENT_MARK = re.compile(r"/\*|\*/")
#: What SQLAlchemy takes for a parameter, wherever it stands.
_PARAMETER = re.compile(r"(?<![:\w$\\]):[\w$]+(?![:\w$])")
_BEFORE_A_CAST = re.compile(r"(?<![:\w$\\]):(\w+)(?=::)")
_TOKEN = re.compile(r"[()]|\w+")
#: After these, a query in brackets gives the rows, and in practice their order.
_BEFORE_ROWS = (None, "from", "as", "materialized", "(")
_CHANGES = frozenset(
    {"insert", "update", "delete", "merge", "replace", "create", "drop", "alter", "truncate"}
)


def _end_of_comment(text: str, begin: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, begin):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)


def _pieces(text: str, dialect: str) -> Iterator[tuple[str, str]]:
    """Each stretch of code, with the string, quoted name or comment that follows it."""
    quoted = re.compile(_QUOTED.get(dialect, _OTHER), re.VERBOSE | re.DOTALL)
    at = 0
    while found := quoted.search(text, at):
        begin, end = found.span()
        if found.lastgroup == "nesting":
            end = _end_of_comment(text, begin)
        yield text[at:begin], text[begin:end]
        at = end
    yield text[at:], ""


class QueryText:
    def __init__(self, text: str, dialect: str) -> None:
        self._pieces = list(_pieces(text, dialect))
        self._tokens: list[str] = _TOKEN.findall(" ".join(code for code, _ in self._pieces).lower())

    def for_sqlalchemy(self, parameters: Collection[str]) -> str:
        """The query, with a colon in a string escaped, and `:day::date` split before its cast."""

        def spaced(found: re.Match[str]) -> str:
            return f"{found[0]} " if found[1] in parameters else found[0]

        return "".join(
            _BEFORE_A_CAST.sub(spaced, code) + _PARAMETER.sub(r"\\\g<0>", quoted)
            for code, quoted in self._pieces
        )

    @property
    def is_ordered(self) -> bool:
        """An `ORDER BY` of a window, an aggregate or a condition's subquery does not count."""
        gives_rows = [True]
        padded = [None, *self._tokens, None]
        for before, token, after in zip(padded, self._tokens, padded[2:], strict=False):
            if token == "(":
                is_query = before in _BEFORE_ROWS and after in ("select", "with", "(")
                gives_rows.append(gives_rows[-1] and is_query)
            elif token == ")" and len(gives_rows) > 1:
                gives_rows.pop()
            elif (token, after) == ("order", "by") and gives_rows[-1]:
                return True
        return False

    @property
    def change(self) -> str | None:
        """The keyword, such as "delete", that makes it a statement that changes the database."""
        first = self._tokens[0] if self._tokens else None
        if first != "with":
            return first if first in _CHANGES else None
        depth = 0
        for before, token in pairwise(self._tokens):
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            elif depth == 0 and before == ")":
                if token == "select":
                    return None
                if token in _CHANGES:
                    return token
        return None
