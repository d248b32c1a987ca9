"""Whether a user's iterator may wait for input, and whether another thread may read it.

Neither can be asked, or tried without harm. So this looks at what the iterator's code can reach.
What it does not know stays on its thread: unknown is slower, never different.
"""

import gc
import io
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, islice
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from datafun.values.own_classes import is_ours
from datafun.values.snapshots import IMMUTABLE

_MOST_OBJECTS, _MOST_ITEMS = 2000, 200
#: Modules of the standard library, without any leading underscore.
_WAITING = {
    *("queue", "threading", "socket", "ssl", "select", "subprocess", "multiprocessing"),
    *("http", "urllib", "concurrent"),
}
_BOUND = {"sqlite3", "tkinter", "signal", "dbm", "shelve"}
_HOLDING = {"builtins", "collections", "itertools", "functools", "operator", "types"}
_HARMLESS = {
    *("time", "thread", "io", "os", "posix", "posixpath", "genericpath", "sys", "json", "csv"),
    *("re", "math", "random", "string", "struct", "datetime", "pathlib", "uuid", "logging"),
    *("codecs", "base64", "hashlib", "heapq", "copy", "enum", "typing", "abc", "selectors"),
    *("dataclasses", "gzip", "zlib", "bz2", "lzma", "pickle", "zoneinfo"),
}
#: Installed clients of feeds, queues and servers, which the caller's loop may use at the same time.
_WAITING_CLIENTS = {
    *("requests", "urllib3", "httpx", "httpcore", "websocket", "websockets", "grpc"),
    *("confluent_kafka", "cimpl", "redis", "boto3", "botocore"),
    *("pymongo", "psycopg", "psycopg2", "elasticsearch"),
}
#: Those whose objects are for one thread at a time, so that the caller's loop may need them.
_UNSHARED_CLIENTS = {"kafka", "pika", "kombu", "zmq", "serial"}
#: Helpers whose objects hold the user's own functions where the collector sees them.
_VALIDATORS = {"pydantic", "pydantic_core", "annotated_types"}
#: Their functions and classes touch only what they are given. Their objects may hold anything.
_HELPERS = {
    *("tenacity", "backoff", "tqdm", "dateutil", "numpy", "pandas", "msgspec", "orjson", "yaml"),
    *_VALIDATORS,
    "_pytest",  # which each `assert` in a test's module reaches
}
#: Installed packages that keep a connection or a transaction for each thread.
_BOUND_PACKAGES = {"sqlalchemy", "django", "peewee", "playwright"}
_WAITING_CALLS = frozenset({"sleep", "input"})
_THREAD_NAMES = frozenset({"get_ident", "get_native_id", "current_thread", "local", "RLock"})
#: With these, code reaches what it does not name.
_OPAQUE_NAMES = frozenset({"getattr", "globals", "eval", "exec", "__import__", "modules"})
_IMPLIED_NAMES = "__iter__ __next__ __call__ __getitem__ __getattr__ __init__ __enter__ __exit__"
_NAMES_OF_MODELS = (
    "__pydantic_validator__ __pydantic_serializer__ __private_attributes__ model_post_init"
)


@dataclass
class Affinity:
    #: It reaches a queue, a socket, a pipe, `sleep` or their like.
    may_wait: bool = False
    #: It reaches something that works only on its own thread.
    is_bound: bool = False
    #: It reaches something that might.
    is_unknown: bool = False

    @property
    def may_move(self) -> bool:
        return not (self.is_bound or self.is_unknown)


def affinity_of(iterator: object) -> Affinity:
    search = _Search()
    try:
        search.run(iterator)
    except Exception:  # an object that will not be looked at
        search.found.is_unknown = True
    return search.found


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return not is_installed and module.partition(".")[0] != "datafun"


def _is_helper(value: Any) -> bool:
    if type(value) is FunctionType:
        module = value.__globals__.get("__name__")  # `wraps` has changed its `__module__`
    elif issubclass(type(value), ModuleType):
        module = value.__name__
    else:
        module = value.__module__ if issubclass(type(value), type) else None
    return (module or "").partition(".")[0] in _HELPERS


def _is_validator(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _VALIDATORS


class _Search:
    def __init__(self) -> None:
        self.found = Affinity()
        self._waiting: deque[Any] = deque()
        self._seen: dict[int, Any] = {}
        #: The attributes that any code names, and the objects that may have them.
        self._names = set(_IMPLIED_NAMES.split())
        self._namespaces: list[Any] = []

    def run(self, start: object) -> None:
        self._add([start])
        while self._waiting:
            while self._waiting:
                if len(self._seen) > _MOST_OBJECTS:
                    self.found.is_unknown = True
                    return
                self._visit(self._waiting.popleft())
            for namespace in self._namespaces:
                self._add(namespace[name] for name in self._names if name in namespace)

    def _add(self, values: Any) -> None:
        for value in values:
            if type(value) not in IMMUTABLE and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._waiting.append(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if _is_helper(value):
            self._add([vars(value).get("__wrapped__")])
        elif kind is GeneratorType:
            self._visit_generator(value)
        elif kind is MethodType:
            self._add([value.__self__, value.__func__])
        elif kind in (list, tuple, set, frozenset, deque, dict):
            self._add(islice(value.values() if kind is dict else value, _MOST_ITEMS))
        elif issubclass(kind, ModuleType):
            if self._is_open_to_view(value.__name__) or value.__name__ in sys.stdlib_module_names:
                self._namespaces.append(vars(value))
        elif kind is FunctionType:
            if self._is_open_to_view(value.__module__):
                self._visit_code(value.__code__, value.__globals__)
                self._add([value.__closure__, value.__defaults__, value.__kwdefaults__])
        elif issubclass(kind, type):
            self._visit_class(value)
        else:
            self._visit_object(value)

    def _visit_generator(self, generator: Any) -> None:
        frame = generator.gi_frame
        if frame and self._is_open_to_view(frame.f_globals.get("__name__")):
            self._visit_code(generator.gi_code, frame.f_globals)
            self._add(each for each in gc.get_referents(generator) if each is not frame)

    def _visit_code(self, code: CodeType, module: dict[str, Any]) -> None:
        from dis import get_instructions

        names = set(code.co_names)
        self._names |= names
        self.found.may_wait |= not names.isdisjoint(_WAITING_CALLS)
        self.found.is_unknown |= not names.isdisjoint(_THREAD_NAMES | _OPAQUE_NAMES)
        for instruction in get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._add([module.get(instruction.argval)])
            elif instruction.opname == "IMPORT_NAME" and self._is_open_to_view(instruction.argval):
                self.found.is_unknown = True  # it may not be imported yet
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._visit_code(constant, module)

    def _visit_class(self, kind: type) -> None:
        if any(map(_is_validator, kind.__mro__)):
            self._visit_model(kind)
        for base in filterfalse(_is_validator, kind.__mro__):
            # A source of the user's inherits much that it does not use.
            if is_ours(base) or self._is_open_to_view(base.__module__):
                self._namespaces.append(vars(base) if _is_users(base.__module__) else {})

    def _visit_model(self, kind: Any) -> None:
        if getattr(kind, "__pydantic_complete__", False):
            self._names.update(_NAMES_OF_MODELS.split(), kind.model_computed_fields)
        else:  # what it will call is not settled yet
            self.found.is_unknown = True

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        if kind.__name__ in ("_local", "RLock"):
            self.found.is_unknown = True
        elif issubclass(kind, io.IOBase) and kind.__module__ == "_io":
            with suppress(ValueError):  # it is closed
                self.found.may_wait |= value.readable() and not value.seekable()
        elif kind.__module__.lstrip("_") in _HOLDING or _is_validator(kind):
            self._add(gc.get_referents(value)[:_MOST_ITEMS])
        else:
            self._add([kind])
            if hasattr(kind, "__slots__") and _is_users(kind.__module__):
                self._add(gc.get_referents(value))
            if self._is_open_to_view(kind.__module__) and hasattr(value, "__dict__"):
                self._namespaces.append(vars(value))

    def _is_open_to_view(self, module: str | None) -> bool:
        """Whether it is the user's own. For any other, its name decides what goes in `found`."""
        package = (module or "__main__").partition(".")[0]
        if package in _BOUND_PACKAGES:
            self.found.is_bound = True
            return False
        if package in _WAITING_CLIENTS:
            self.found.may_wait = True
            return False
        if package not in sys.stdlib_module_names:
            is_users = _is_users(module or "__main__")
            self.found.may_wait |= package in _UNSHARED_CLIENTS
            self.found.is_unknown |= not is_users
            return is_users
        package = package.lstrip("_")
        if package in _BOUND:
            self.found.is_bound = True
        elif package in _WAITING:
            self.found.may_wait = True
        elif package not in _HARMLESS | _HOLDING:
            self.found.is_unknown = True
        return False
