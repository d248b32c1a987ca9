"""A hash of values and code that is the same in every process, wherever their lines stand."""

import dis
import os
import random
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, cached_property
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from inspect import CO_NESTED
from itertools import pairwise
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import msgspec

import datafun
from datafun.values.hashes import object_parts
from datafun.values.own_classes import is_ours
from datafun.values.pickling import without_cached
from datafun.values.plain_json import ATOMS, all_plain

#: Our functions that steps hold, by name, each with the module that it has in a cache's key. That
#: is a stored name, which stays when the function moves. Their names and bytecode, docstrings
#: included, are hashed too, so a change to one of them makes users' caches fill again.
_STORED_MODULES = {
    "Config.<lambda>": "datafun.dataset",
    "Dataset._one_shot": "datafun.dataset",
    "_Flattener.__call__": "datafun.operators.flatten",
    "_all_outputs": "datafun.operators.map",
    "_assign": "datafun.operators.fields",
    "_call": "datafun.util.coroutines",
    "_drop": "datafun.operators.fields",
    "_elements": "datafun.sources.dead_letters",
    "_explode": "datafun.operators.explode",
    "_failures": "datafun.jobs.job",
    "_gathered": "datafun.operators.pivot",
    "_on_pair": "datafun.operators.arithmetic",
    "_rename": "datafun.operators.fields",
    "_results": "datafun.jobs.job",
    "_select": "datafun.operators.fields",
    "_select_any": "datafun.operators.fields",
    "_streamed_rows": "datafun.formats.frames",
    "_unpivot": "datafun.operators.explode",
    "_with_scalar": "datafun.operators.arithmetic",
    "identity": "datafun.util.keys",
    "no_key": "datafun.operators.group_by_measures",
    "per_worker": "datafun.workers.per_worker",
    "worker_index": "datafun.workers.workplace",
}
_LOADS_A_NAME = re.compile("LOAD_(GLOBAL|NAME|DEREF|FAST|ATTR)")
_LOADS_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD"


@cache
def _library_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    own = os.path.dirname(datafun.__file__)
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
    if not package or package == "datafun" or package in sys.stdlib_module_names:
        return None
    return _installed_version(package)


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
    """List the names of the globals and attributes that the code uses."""
    return sorted({name for each in _with_nested(code) for name in each.co_names})


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _used_whole(code: CodeType) -> set[str]:
    """Find the names whose values the code may pass on, and not only take an attribute of."""
    whole: set[str] = set()
    imported: dict[str, str] = {}
    for inner in _with_nested(code):
        for instruction, following in pairwise(_instructions(inner)):
            name = instruction.argval
            if instruction.opname == "IMPORT_NAME" and following.opname != "IMPORT_FROM":
                imported[f"import {name}"] = _names_of(following)[0]
            elif instruction.opname == "IMPORT_FROM":
                imported[name] = _names_of(following)[0]
            elif _LOADS_A_NAME.search(instruction.opname):
                names = _names_of(instruction)
                whole.update(names[:-1] if following.opname in _LOADS_ATTRIBUTE else names)
    return whole | {name for name, alias in imported.items() if alias in whole}


def _names_of(instruction: dis.Instruction) -> tuple[Any, ...]:
    """Since Python 3.13, one instruction may do the work of two."""
    names = instruction.argval
    return names if isinstance(names, tuple) else (names,)


def named_by(function: FunctionType) -> dict[str, Any]:
    """Find the globals that a function reads, and the user's modules that it imports."""
    found = {}
    known = function.__globals__
    for code in _with_nested(function.__code__):
        instructions = _instructions(code)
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


_packed = msgspec.msgpack.Encoder().encode
_PACKED_AT_ONCE = 1024
#: Their objects serve a function, and have no say in its results.
_INERT_PACKAGES = frozenset(
    {"_abc", "_asyncio", "_contextvars", "_queue", "_thread", "_weakrefset", "asyncio"}
    | {"concurrent", "filelock", "logging", "multiprocessing", "queue", "threading", "tqdm"}
    | {"weakref"}
)
_METHODS = FunctionType, staticmethod, classmethod, property
#: The others with two underscores are Python's notes on a class, such as its first line.
_DECLARATIONS = ("__annotations__", "__pydantic_fields__")


class Fingerprinter:
    """A hasher that follows the user's code to all that it names.

    A library's code goes by its name and version.

    Args:
        stand_in: A function that gives what counts in a value's place, or the value itself.
    """

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        self._stand_in = stand_in
        #: The types of the objects that it could not look into.
        self.opaque: set[str] = set()
        #: By id. Each value is held, so that no other takes its id.
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> bytes:
        kind = type(value)
        if kind is int:
            return _hash("int", [hex(value).encode()])
        if kind in ATOMS:
            return _hash(kind.__name__, [str(value).encode(errors="surrogatepass")])
        if kind is bytes or kind is bytearray:
            return _hash(kind.__name__, [value])
        if id(value) not in self._known:
            if _is_engine(value):
                self.opaque.add(kind.__qualname__)
            self._known[id(value)] = value, b"itself"
            try:
                found = _hash(kind.__name__, self._parts(self._stand_in(value)))
            except Exception:  # it does not pickle, or is too deep
                self.opaque.add(kind.__qualname__)
                found = _hash(kind.__name__, [])
            self._known[id(value)] = value, found
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is list or kind is tuple:
            return self._items(value)
        if kind is dict or kind is MappingProxyType:
            return [*self._items(list(value)), *self._items(list(value.values()))]
        if isinstance(value, set | frozenset):
            are_text = set(map(type, value)) == {str}
            return self._items(sorted(value)) if are_text else sorted(map(self.of, value))
        if (data := _array_bytes(value)) is not None:
            return [self.of([str(value.dtype), list(value.shape)]), data]
        return map(self.of, _code_parts(value) or _object_parts(value))

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Iterable[bytes]:
        for at in range(0, len(items), _PACKED_AT_ONCE):
            some = list(items[at : at + _PACKED_AT_ONCE])
            yield _plain_hash(some) or _hash("items", map(self.of, some))


def _hash(kind: str, parts: Iterable[Any]) -> bytes:
    hashed = sha256(kind.encode() + b"\0")
    for part in parts:
        hashed.update(len(part).to_bytes(8))
        hashed.update(part)
    return hashed.digest()


def _plain_hash(items: list[Any]) -> bytes | None:
    with suppress(OverflowError, ValueError):  # a huge integer, or a lone surrogate
        if all_plain(items, depth=8):
            return _hash("plain", [_packed(items)])
    return None


def _package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_engine(value: Any) -> bool:
    """SQLAlchemy's engine stands for connections, though it may have none open to be found."""
    return _package_of(value) == "sqlalchemy" and hasattr(type(value), "raw_connection")


def _array_bytes(value: Any) -> Any:
    """Give an array's or tensor's bytes, as its pickle depends on where and how it is stored."""
    numpy = sys.modules.get("numpy")
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
    if numpy and type(value) in (numpy.ndarray, numpy.memmap) and not value.dtype.hasobject:
        return numpy.ascontiguousarray(value).reshape(-1).view("u1").data
    return None


def _code_parts(value: Any) -> list[Any] | None:
    if isinstance(value, CodeType):
        counts = [value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount]
        program = [value.co_code, value.co_exceptiontable, value.co_flags & ~CO_NESTED]
        names = [value.co_names, value.co_varnames, value.co_freevars]
        return [sys.implementation.cache_tag, counts, *program, *names, value.co_consts]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, ModuleType) and is_users_module(value.__name__):
        return [{name: each for name, each in vars(value).items() if not name.startswith("__")}]
    if isinstance(value, ModuleType):
        return [value.__name__, release_of(value.__name__)]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinFunctionType):
        return [value.__qualname__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return None


def _function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    cells = dict(zip(code.co_freevars, map(_held_by, function.__closure__ or ()), strict=True))
    own = [code, function.__defaults__, function.__kwdefaults__]
    if not is_users_function(function):
        module = _stored_module(function)
        return [*own, cells, module, code.co_qualname, release_of(module)]
    names = names_in(code)
    outside = named_by(function) | cells
    has_modules = any(isinstance(value, ModuleType) for value in outside.values())
    whole = _used_whole(code) if has_modules else set()
    used = _used_among(outside, names, whole)
    return [*own, used, vars(function)]


def _stored_module(function: FunctionType) -> str | None:
    module: str | None = function.__globals__.get("__name__")
    if str(module).partition(".")[0] != "datafun":
        return module
    return _STORED_MODULES.get(function.__code__.co_qualname, "datafun")


def _held_by(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its name is not bound yet
        return None


def _used_among(
    values: dict[str, Any], names: list[str], whole: set[str], above: tuple[ModuleType, ...] = ()
) -> dict[str, Any]:
    """Of a module of the user's, only the named attributes count, unless it is used `whole`."""
    used = dict(values)
    for name, value in values.items():
        if not isinstance(value, ModuleType) or not is_users_module(value.__name__):
            continue
        if value in above:
            used[name] = None
        elif name not in whole:
            members = {each: vars(value)[each] for each in names if each in vars(value)}
            used[name] = _used_among(members, names, whole, (*above, value))
    return used


def _class_parts(kind: type) -> list[Any]:
    if not is_users_module(kind.__module__):
        # datafun's own classes may move from release to release.
        return [
            kind.__qualname__,
            None if is_ours(kind) else kind.__module__,
            release_of(kind.__module__),
        ]
    members = {
        name: member
        for name, member in sorted(vars(kind).items())
        if not name.startswith("__")
        or isinstance(member, _METHODS)
        or (name in _DECLARATIONS and member)
    }
    return [kind.__name__, kind.__bases__, members]


def _object_parts(value: Any) -> list[Any]:
    kind = type(value)
    if _is_inert(value):
        return []
    if isinstance(value, Enum):
        return [kind, value.name, value.value]
    is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    if is_wrapper and not is_users_module(kind.__module__):  # such as `functools.cache`
        return [kind, value.__wrapped__]
    if _package_of(value) == "datafun" and is_dataclass(value):
        return [
            kind,
            {each.name: getattr(value, each.name) for each in fields(value) if each.compare},
        ]
    parts = object_parts(value)
    if parts is None:
        return [kind, getattr(value, "__name__", None) or value.__reduce_ex__(4)]
    return [kind, *(without_cached(part, kind) for part in parts)]


def _is_inert(value: Any) -> bool:
    is_stream = any(value is each for each in (sys.stdout, sys.stderr))
    is_shared_chance = value is getattr(random.random, "__self__", None)
    return is_stream or is_shared_chance or _package_of(value) in _INERT_PACKAGES
