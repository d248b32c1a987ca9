"""What a query's text shows outside its strings, quoted names and comments."""

import re
from collections.abc import Collection
from itertools import pairwise

_QUOTED = r"""
    --[^\n]* | /\*.*?\*/ | "[^"]*" | `[^`]*`
    | (?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
    | (?<!\w)[Ee]'(?:[^'\\]|\\.|'')*' | '[^']*'
"""
_STANDARD = re.compile(_QUOTED, re.VERBOSE | re.DOTALL)
_MYSQL = re.compile(
    r"""(?:--\s|\#)[^\n]* | /\*.*?\*/ | `[^`]*` | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" """,
    re.VERBOSE | re.DOTALL,
)
#: What SQLAlchemy takes for a parameter, wherever it stands.
_PARAMETER = re.compile(r"(?<![:\w$\\]):[\w$]+(?![:\w$])")
_BEFORE_A_CAST = re.compile(r"(?<![:\w$\\]):(\w+)(?=::)")
_TOKEN = re.compile(r"[()]|\w+")
#: After these, a query in brackets gives the rows, and in practice their order.
_BEFORE_ROWS = (None, "from", "as", "materialized", "(")
_CHANGES = frozenset(
    {"insert", "update", "delete", "merge", "replace", "create", "drop", "alter", "truncate"}
)


class QueryText:
    def __init__(self, text: str, is_mysql: bool) -> None:
        self._text, self._quoted = text, _MYSQL if is_mysql else _STANDARD
        self._tokens: list[str] = _TOKEN.findall(self._quoted.sub(" ", text).lower())

    def for_sqlalchemy(self, parameters: Collection[str]) -> str:
        """With a colon in a string as text, and `:day::date` as a parameter and its cast."""

        def spaced(found: re.Match[str]) -> str:
            return found[0] + " " * (found[1] in parameters)

        pieces, at = [], 0
        for quoted in self._quoted.finditer(self._text):
            pieces.append(_BEFORE_A_CAST.sub(spaced, self._text[at : quoted.start()]))
            pieces.append(_PARAMETER.sub(r"\\\g<0>", quoted[0]))
            at = quoted.end()
        return "".join([*pieces, _BEFORE_A_CAST.sub(spaced, self._text[at:])])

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
        """The word by which it is a statement that changes the database."""
        if self._tokens[:1] != ["with"]:
            return next((word for word in self._tokens[:1] if word in _CHANGES), None)
        depth = 0
        for before, token in pairwise(self._tokens):
            if depth == 0 and before == ")" and token in _CHANGES | {"select"}:
                return None if token == "select" else token
            depth += (token == "(") - (token == ")")
        return None
