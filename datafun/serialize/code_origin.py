"""Whose code something is, and what outside itself it names."""

import dis
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    own = os.path.dirname(os.path.dirname(__file__))
    folders = [*standard, *site.getsitepackages(), site.getusersitepackages(), own]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@cache
def _is_users_file(path: str) -> bool:
    real = os.path.realpath(path)
    return not (real.startswith(_library_folders()) or "site-packages" in real.split(os.sep))


def is_users_module(name: str | None) -> bool:
    module = sys.modules.get(name or "")
    if module is None or name in ("__main__", "__mp_main__"):
        return True
    places = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
    return any(_is_users_file(place) for place in places if place)


def is_users_function(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    if path.startswith("<"):  # it was typed in, generated, or sent by another process
        return is_users_module(function.__globals__.get("__name__"))
    return _is_users_file(path)


def release_of(module: str | None) -> str | None:
    """The version of the installed package that a module is in."""
    package = (module or "").partition(".")[0]
    is_known = not package or package == "datafun" or package in sys.stdlib_module_names
    return None if is_known else _installed_version(package)


@cache
def _installed_version(package: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:  # it is installed under another name
        own = getattr(sys.modules.get(package), "__version__", None)
        return own if isinstance(own, str) else None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def names_in(code: CodeType) -> list[str]:
    """Those of globals and of attributes alike."""
    return sorted({name for each in _with_nested(code) for name in each.co_names})


def named_by(function: FunctionType) -> dict[str, Any]:
    """The globals that it reads, and the user's modules that it imports."""
    found, known = {}, function.__globals__
    for code in _with_nested(function.__code__):
        instructions = [
            each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"
        ]
        for at, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in known and name != "__name__":  # a script has another in its workers
                    found[name] = known[name]
            elif instruction.opname == "IMPORT_NAME":
                level, taken = (each.argval for each in instructions[at - 2 : at])
                found[f"import {name}"] = _users_import(
                    name, level, taken, known.get("__package__")
                )
    return found


def _users_import(name: str, level: int, taken: Any, package: str | None) -> ModuleType | None:
    with suppress(Exception):  # the function will say so, if it gets that far
        if not level:
            spec = find_spec(name.partition(".")[0])
            assert spec
            places = [spec.origin] if spec.has_location else spec.submodule_search_locations
            if not any(_is_users_file(place) for place in places or () if place):
                return None
        module = import_module("." * level + name, package)
        return __import__(module.__name__, fromlist=taken or ["__name__"])
    return None
