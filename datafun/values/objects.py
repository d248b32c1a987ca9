"""Ordinary objects, which hold their data in attributes that no class has declared as fields."""

import sys
from abc import ABC
from contextlib import suppress
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, Generic

from datafun.values.records import record_reader

_PLAIN_BASES = (object, ABC, Generic, SimpleNamespace)


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[MemberDescriptorType]:
    declaring = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    members = [member for namespace in declaring for member in namespace.values()]
    return [member for member in members if isinstance(member, MemberDescriptorType)]


def instance_attributes(thing: object) -> dict[str, Any]:
    """Make a new dict of what an object holds in its `__dict__` and its slots."""
    kind: type = type(thing)
    found = dict(getattr(thing, "__dict__", ()))
    for slot in _slots(kind):
        with suppress(AttributeError):  # it is unset
            found[slot.__name__] = slot.__get__(thing)
    return found


def is_plain_object(value: object) -> bool:
    """Whether it is a namespace, or no record and of a class that owes nothing to a library."""
    kind: type = type(value)
    return _is_plain_class(kind)


@lru_cache(maxsize=1024)
def _is_plain_class(kind: type) -> bool:
    if record_reader(kind):
        return False
    return not any(_is_of_library(base) for base in kind.__mro__ if base not in _PLAIN_BASES)


def _is_of_library(kind: type) -> bool:
    package = package_of(kind)
    if package == "__main__":
        return False
    if package == "datafun" or package in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path
