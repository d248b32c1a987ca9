"""What counts as a secret in text. Whatever datafun shows or stores of such text is masked here."""

import re
from collections.abc import Iterable

MASK = "***"
#: A known secret that is shorter than this would match ordinary words and numbers.
_SHORTEST_SECRET = 6

#: In `abfss://container@account`, the part before the @ is a place and not a login.
_NO_CONTAINER = r"(?!(?:(?<=abfs://)|(?<=abfss://)|(?<=wasb://)|(?<=wasbs://)|(?<=az://))[\w$-]+@)"
_LOGIN_OF_URL = re.compile(rf"://{_NO_CONTAINER}[^/?#]*@")
_LOGIN_IN_TEXT = re.compile(rf'://{_NO_CONTAINER}[^/?#\s"]+@')

#: A value ends before the punctuation of its sentence. One in braces is a template's field.
_VALUE = r"""(?!\{)[^&#\s'"]+(?<![.,:;)>\\])"""
#: An API may take its key under any name, and some errors quote a URL from its path on.
_QUERY_VALUE = re.compile(rf"([?&][\w$%.\[\]-]+=){_VALUE}")
_NAMELESS_QUERY = re.compile(r"""(https?://[^\s?'"]{1,2000}\?)[\w%.~+-]++(?![=\[])""")

#: How the name of a credential ends. A bare `key` is far more often a record's key.
_NAME = (
    r"(?:passw(?:or)?d|pwd|secret|credentials?|token|auth|authorization|cookies?|appid"
    r"|passphrase|auth_headers|(?:api|app|access|account|private|secret|subscription)[_-]?key)"
)
#: What comes before a credential's value: a keyword, a key, an assignment, or `"Bearer " +`.
_BEFORE_VALUE = re.compile(
    rf"""(?i){_NAME}(?:['"]\s*:|(?:['"]\])?\s*=(?!=))[ \t]*|Bearer ['"]\s*\+\s*"""
)
_PART_OF_VALUE = re.compile(
    r"""
    (?<![\w*])(?P<prefix>(?P<f>[rR]?[fF][rR]?)|[bBrRuU]{0,2})(?P<quote>"{3}|'{3}|"|')
        (?:(?(f)\{[^{}\n]{0,200}\}|(?!))|\\.|(?!(?P=quote)).)*+(?P=quote)
    | (?P<opening>[(\[{])
    | (?P<closing>[)\]}])
    | (?P<operator>[ ]*(?:[+%|]|[=!]=|\b(?:if|else|or|and|not|in)\b)[ ]*|[ ]+(?=[bfr]?['"]))
    | (?P<end>['"]|\n(?![ ])|\n[ |]+File[ ]")  # a traceback may show only a call's first line
    | (?P<separator>[,;:&]|[ ]+|\s)
    """,
    re.VERBOSE,
)
#: As in a database's connection string. A call or an index is code that fetches the password.
_BARE_PASSWORD = re.compile(r"""(?i)((?:passw(?:or)?d|pwd)=)(?![.{])[^\s'";,)&]++(?<![\[(])""")
_BEARER = re.compile(r"(Bearer )[\w.~+/=-]+")

_RULES = [
    ("@", _LOGIN_IN_TEXT, f"://{MASK}@"),
    ("=", _QUERY_VALUE, rf"\1{MASK}"),
    ("?", _NAMELESS_QUERY, rf"\1{MASK}"),
    ("=", _BARE_PASSWORD, rf"\1{MASK}"),
    ("Bearer", _BEARER, rf"\1{MASK}"),
]


def masked(text: str, known: Iterable[str] = ()) -> str:
    """Put `***` for each login and query value of a URL, named credential and `known` secret.

    Mask a text before shortening it, as a cut may remove what marks the secret.
    """
    for secret in known:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, MASK)
    text = _without_named_literals(text)
    for needed, pattern, replacement in _RULES:
        if needed in text:
            text = pattern.sub(replacement, text)
    return text


def _without_named_literals(text: str) -> str:
    """Mask each quoted text in the value of a credential, which may be any expression."""
    pieces: list[str] = []
    copied = 0
    searched = 0
    while name := _BEFORE_VALUE.search(text, searched):
        literals, searched = _read_value(text, name.end())
        for literal in literals:
            pieces += text[copied : literal.end("quote")], MASK, literal["quote"]
            copied = literal.end()
    return "".join(pieces) + text[copied:]


def _read_value(text: str, start: int) -> tuple[list[re.Match[str]], int]:
    """Find an expression's literals and its end. The text need not be valid Python."""
    literals = []
    depth = 0
    for part in _PART_OF_VALUE.finditer(text, start):
        if part["quote"]:
            literals.append(part)
        elif part["opening"]:
            depth += 1
        elif part["closing"] and depth:
            depth -= 1
        elif part["closing"] or part["end"] or (part["separator"] and not depth):
            return literals, part.start()
    return literals, len(text)


def public_url(url: str) -> str:
    """Name a place by its URL, less the parts that `masked` hides. Checkpoints hold such names.

    Only the web has queries. In other storages, `?` is a wildcard or part of a file's name.
    """
    if "://" not in url:
        return url
    url = _LOGIN_OF_URL.sub("://", url)
    return re.split(r"[?#]", url)[0] if re.search(r"(?i)\bhttps?://", url) else url
