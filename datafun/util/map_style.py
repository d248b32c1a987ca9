"""Map-style datasets, as PyTorch calls them: they have `__getitem__` and `__len__`, no `__iter__`.

Python's own loop ignores their length, and reads on until an `IndexError` that may never come.
"""

from contextlib import suppress
from functools import lru_cache
from types import WrapperDescriptorType
from typing import Any


@lru_cache(maxsize=1024)
def _is_map_style(kind: type) -> bool:
    bases = [vars(base) for base in kind.__mro__]
    if any("__iter__" in base or "__aiter__" in base for base in bases):
        return False
    getter = next((base["__getitem__"] for base in bases if "__getitem__" in base), None)
    # One in C keeps to its length, and may give a loop other items than an index, as mmap does.
    return getter is not None and not isinstance(getter, WrapperDescriptorType)


def map_style_length(data: Any) -> int | None:
    """`None` if it is not one, or has no length."""
    kind: type = type(data)
    if _is_map_style(kind):
        with suppress(TypeError, NotImplementedError):
            return len(data)
    return None


def within_length(data: Any) -> Any:
    """A map-style dataset's elements. Anything else is given back."""
    length = map_style_length(data)
    # No generator: it would hide the dataset from the check for what is bound to a thread.
    return data if length is None else map(data.__getitem__, range(length))
