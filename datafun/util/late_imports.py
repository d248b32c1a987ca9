"""Objects named by their place, as `module:name`, so that a program imports only what it uses."""

from importlib import import_module
from typing import Any


def imported(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(module), name)


class LateMethod:
    """Stands for a method of the class at `place`, until its first use puts that in its stead."""

    def __init__(self, owner: type, name: str, place: str) -> None:
        self._owner, self._name, self._place = owner, name, place

    def __get__(self, instance: object, kind: type | None = None) -> Any:
        method = getattr(imported(self._place), self._name)
        setattr(self._owner, self._name, method)
        return method.__get__(instance, kind)
