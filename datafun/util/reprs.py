"""Users' values as they appear in messages."""

import re
import reprlib
from collections.abc import Iterable
from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import Any, Self

from datafun.util.lambda_source import LAMBDA, is_lambda_code, lambda_source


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
_LAMBDA_WIDTH = 60


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shorten(value: object, width: int = 200) -> str:
    """A repr of bounded length that never raises."""
    return clip(_BRIEF.repr(value), width)


def listing(values: Iterable[object], most: int = 40) -> str:
    shown = [shorten(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most)) or "none"


def function_name(f: object) -> str:
    """The name of a function, which may be stored. Never its repr, which may hold bound secrets."""
    if not hasattr(f, "__name__") and "func" in dir(f):
        return function_name(f.func)  # type: ignore[attr-defined]
    return str(getattr(f, "__name__", type(f).__name__))


def function_text(f: object) -> str:
    """Its name or, for a lambda, its source. It is for people: no key or checkpoint may hold it."""
    name = function_name(f)
    if LAMBDA not in name:
        return name
    if isinstance(f, FunctionType) and is_lambda_code(f.__code__) and not hasattr(f, "__wrapped__"):
        return clip(escaped(lambda_source(f) or name), _LAMBDA_WIDTH)
    return ", ".join(map(function_text, _functions_in(f))) or name


def raised_in(error: BaseException, functions: Iterable[object]) -> Any:
    """The outermost of these functions that the error has come through, or `None`."""
    by_code = {code: f for f in functions for code in _codes_of(f)}
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code not in by_code:
        entry = entry.tb_next
    return by_code[entry.tb_frame.f_code] if entry else None


def _codes_of(f: object) -> list[object]:
    if isinstance(f, FunctionType) and not hasattr(f, "__wrapped__"):
        return [f.__code__]
    return [code for inner in _functions_in(f) for code in _codes_of(inner)]


def _functions_in(wrapper: Any) -> Iterable[object]:
    """Those that it has its name from. A wrapper of datafun's lists them in `_named_after`."""
    if isinstance(wrapper, MethodType):
        return [wrapper.__func__]
    if isinstance(wrapper, partial) and function_name(wrapper.func) != function_name(wrapper):
        # It has been named after an argument, as by `refusing_coroutines`.
        return [each for each in wrapper.args if function_name(each) == function_name(wrapper)]
    if hasattr(wrapper, "_named_after"):
        return list(wrapper._named_after)
    for name in "__wrapped__", "func":
        if hasattr(wrapper, name):
            return [getattr(wrapper, name)]
    return []


class FunctionName(str):
    """A function's name, whose `function_text` is looked up only if it is shown.

    It pickles as plain text, since the function may not pickle.
    """

    function: object

    def __new__(cls, f: object) -> Self:
        name = super().__new__(cls, function_name(f))
        name.function = f if LAMBDA in name else None
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def shown_name(name: str) -> str:
    f = name.function if isinstance(name, FunctionName) else None
    return str(name) if f is None else function_text(f)


def escaped(text: str) -> str:
    """With escapes for line breaks, and for what a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def describe_error(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}", 500)


def public_url(url: str) -> str:
    """A URL without the parts that may be secret: its password and, on the web, its query."""
    if "://" not in url:
        return url
    url = re.sub(r"(?<=://)[^/?#]*@", "", url)
    return re.split(r"[?#]", url)[0] if re.search(r"(?i)\bhttps?://", url) else url
