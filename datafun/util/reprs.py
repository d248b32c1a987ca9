"""Users' values as they appear in messages."""

import re
import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import Any


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxstring = self.maxother = 80

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        # The base class sorts the keys; a record is easier to recognise in its own order.
        if level <= 0 and x:
            return "{...}"
        shown = [
            f"{self.repr1(key, level - 1)}: {self.repr1(value, level - 1)}"
            for key, value in islice(x.items(), 8)
        ]
        return "{" + ", ".join(shown + ["..."] * (len(x) > 8)) + "}"

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 4000 else "<a huge int>"


_BRIEF = _Brief()


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shorten(value: object, width: int = 200) -> str:
    """A repr of bounded length that never raises."""
    return clip(_BRIEF.repr(value), width)


def listing(values: Iterable[object], most: int = 40) -> str:
    shown = [shorten(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most)) or "none"


def function_name(f: object) -> str:
    """The name of a function. Never its repr, which may hold bound secrets."""
    if not hasattr(f, "__name__") and "func" in dir(f):
        return function_name(f.func)  # type: ignore[attr-defined]
    return str(getattr(f, "__name__", type(f).__name__))


def describe_error(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}", 500)


def public_url(url: str) -> str:
    """A URL without the parts that may be secret: its password and, on the web, its query."""
    url = re.sub(r"(?<=://)[^/?#]*@", "", url)
    return re.split(r"[?#]", url)[0] if re.search(r"(?i)\bhttps?://", url) else url
