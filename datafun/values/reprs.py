"""Short text for values, errors, URLs and functions, as messages and summaries show them.

A lambda is shown as its source. Its file may have been edited since it was imported, so the file is
compiled again, and a lambda in it counts only if it gives the same code at the same position.
"""

import __future__

import ast
import dis
import inspect
import os
import re
import reprlib
import time
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any, Self

from datafun.masking import masked, public_url as public_url

LAMBDA = "<lambda>"
_FILE_NAME = "datafun_lambda_source"
_STARTED = time.time()
#: By the code's id, since lambdas that differ only in their defaults may have equal code.
_sources: dict[int, str | None] = {}


def lambda_source(f: FunctionType) -> str | None:
    """Give a lambda's source on one line and masked, or `None` if Python does not have it."""
    code = f.__code__
    if id(code) not in _sources:
        try:
            source = _look_up(f)
        except Exception:  # there is no file, or it is no longer Python
            source = None
        remember_source(code, masked(source) if source else None)
    return _sources[id(code)]


def remembered_source(code: CodeType) -> str | None:
    return _sources.get(id(code))


def remember_source(code: CodeType, source: str | None) -> None:
    _sources[id(code)] = source
    weakref.finalize(code, _sources.pop, id(code), None)


def _look_up(f: FunctionType) -> str | None:
    text = "".join(inspect.findsource(f)[0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=_FILE_NAME)  # the import has given them already
        nodes = _nodes_of(f.__code__, text)
    if len(nodes) != 1:
        return None
    [node] = nodes
    if _may_be_edited(f.__code__.co_filename) and (sure := _without_unsure_defaults(node, f)):
        return ast.unparse(sure)
    if node.lineno != node.end_lineno:
        return ast.unparse(node)  # which also drops the comments
    line = re.split(r"\r\n?|\n", text)[node.lineno - 1]
    return line.encode()[node.col_offset : node.end_col_offset].decode()  # columns count bytes


def _nodes_of(code: CodeType, text: str) -> set[ast.Lambda]:
    flags = code.co_flags & __future__.annotations.compiler_flag
    module, lambdas = _parsed(text, flags)
    if code in lambdas:
        return lambdas[code]
    # A notebook compiles each statement alone, which changes how an imported name is called.
    for statement in module.body:
        if statement.lineno <= code.co_firstlineno <= (statement.end_lineno or 0):
            alone = _lambdas_in(ast.Module([statement], []), flags)
            if code in alone:
                return alone[code]
    return set()


@lru_cache(maxsize=8)
def _parsed(text: str, flags: int) -> tuple[ast.Module, dict[CodeType, set[ast.Lambda]]]:
    module = ast.parse(text, _FILE_NAME)
    return module, _lambdas_in(module, flags)


def _lambdas_in(module: ast.Module, flags: int) -> dict[CodeType, set[ast.Lambda]]:
    """The lambdas that compile to each code."""
    by_position: dict[Any, ast.Lambda] = {
        (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset): node
        for node in ast.walk(module)
        if isinstance(node, ast.Lambda)
    }
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    compiled = compile(module, _FILE_NAME, "exec", flags, dont_inherit=True)
    found: dict[CodeType, set[ast.Lambda]] = {}
    for load in _loads_of_lambdas(compiled):
        found.setdefault(load.argval, set()).add(by_position[load.positions])
    return found


def _loads_of_lambdas(code: CodeType) -> Iterator[dis.Instruction]:
    """The instruction that loads a lambda's code has the position of the whole lambda."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    if any(map(is_lambda_code, inner)):
        yield from (each for each in dis.get_instructions(code) if is_lambda_code(each.argval))
    for each in inner:
        yield from _loads_of_lambdas(each)


def is_lambda_code(value: object) -> bool:
    return type(value) is CodeType and value.co_name == LAMBDA


def _may_be_edited(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:  # a notebook's cell, or a doctest
        return False
    return max(status.st_mtime, status.st_ctime) >= _STARTED


def _without_unsure_defaults(node: ast.Lambda, f: FunctionType) -> ast.Lambda | None:
    """Defaults are no part of the code, so those that may have been edited become `...`.

    `None` if there are none such.
    """
    node = deepcopy(node)
    before = ast.dump(node)
    given = node.args
    values = f.__defaults__ or ()
    given.defaults = [_checked(*pair) for pair in zip(given.defaults, values, strict=True)]
    given.kw_defaults = [
        default and _checked(default, (f.__kwdefaults__ or {})[parameter.arg])
        for parameter, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    ]
    return None if ast.dump(node) == before else node


def _checked(default: ast.expr, value: object) -> ast.expr:
    with suppress(ValueError):  # it is no literal
        written = ast.literal_eval(default)
        if type(written) is type(value) and repr(written) == repr(value):
            return default
    return ast.Constant(...)


_MOST_KEYS = 8
#: Only the two ends of a text are shown, so only this much of each is searched for secrets.
_SEARCHED = 4000


def _masked_ends(text: str) -> str:
    if len(text) > 2 * _SEARCHED:
        text = text[:_SEARCHED] + text[-_SEARCHED:]
    return masked(text)


class _Verbatim(str):
    __repr__ = str.__str__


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
            for key, value in islice(x.items(), _MOST_KEYS)
        ]
        if len(x) > _MOST_KEYS:
            shown.append("...")
        return "{" + ", ".join(shown) + "}"

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(_masked_ends(x), level)

    def repr_instance(self, x: Any, level: int) -> str:
        try:
            text = _masked_ends(repr(x))
        except Exception:
            return f"<{type(x).__name__}>"
        return super().repr_instance(_Verbatim(text), level)

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 4000 else "<a huge int>"


_BRIEF = _Brief()
_LAMBDA_WIDTH = 60


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shorten(value: object, width: int = 200) -> str:
    """A masked repr of bounded length that never raises."""
    return clip(masked(_BRIEF.repr(value)), width)


def listing(values: Iterable[object], most: int = 40) -> str:
    shown = [shorten(value) for value in islice(values, most + 1)]
    if len(shown) > most:
        shown[-1] = "..."
    return ", ".join(shown) or "none"


def function_name(f: object) -> str:
    """The name of a function, which may be stored. Never its repr, which may hold bound secrets."""
    if not hasattr(f, "__name__") and "func" in dir(f):
        return function_name(f.func)  # type: ignore[attr-defined]
    return str(getattr(f, "__name__", type(f).__name__))


def function_text(f: object) -> str:
    """Give a function's name, or a lambda's source. No key or checkpoint may hold this text."""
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
    """List the functions that a wrapper is named after. Ours list them in `_named_after`."""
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
    """Escape line breaks, and whatever else a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def describe_error(error: BaseException) -> str:
    return clip(masked(f"{type(error).__name__}: {error}"), 500)
