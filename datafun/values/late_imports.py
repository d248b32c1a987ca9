"""Objects named by their place, as `module:name`, so that a program imports only what it uses."""

from importlib import import_module
from typing import Any


def imported(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(import_module(module), name)
