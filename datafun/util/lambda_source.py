"""A lambda's source, on one line.

Its file may have been edited since it was imported. So the file is compiled again, and a lambda in
it counts only if it gives the very same code, at the same lines and columns.
"""

import __future__

import ast
import dis
import inspect
import os
import re
import time
import warnings
import weakref
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

LAMBDA = "<lambda>"
_FILE_NAME = "datafun_lambda_source"
_STARTED = time.time()
#: By the code's id, since lambdas that differ only in their defaults may have equal code.
_sources: dict[int, str | None] = {}


def lambda_source(f: FunctionType) -> str | None:
    """`None` if Python does not have it. Each lambda is looked up once."""
    code = f.__code__
    if id(code) not in _sources:
        try:
            source = _look_up(f)
        except Exception:  # there is no file, or it is no longer Python
            source = None
        remember_source(code, source)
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
    before, given = ast.dump(node), node.args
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
