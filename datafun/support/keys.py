"""Keys: how a step is told what to compare elements by, and how any value becomes hashable."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

from datafun.errors import MissingFieldError
from datafun.support import arguments
from datafun.support.text import listing, shorten

T = TypeVar("T")
Key: TypeAlias = Callable[[T], Any] | str | tuple[str, ...] | list[str]


class Fields:
    """A key function that reads one field, or a tuple of them."""

    def __init__(self, given: str | tuple[str, ...]) -> None:
        self.names = (given,) if isinstance(given, str) else given
        self.get = itemgetter(*self.names)
        self.__name__ = ", ".join(self.names)

    def __call__(self, record: Any) -> Any:
        try:
            return self.get(record)
        except (KeyError, TypeError, IndexError):
            raise missing_field(record, self.names) from None


def missing_field(record: object, wanted: Iterable[object]) -> Exception:
    if not isinstance(record, Mapping):
        return TypeError(f"Fields are read from dict records, but this is {shorten(record)}")
    missing = [name for name in wanted if name not in record]
    return MissingFieldError(
        f"The record has no field {listing(missing)}. Its fields are: {listing(record)}."
    )


def identity(value: T) -> T:
    return value


def key_function(name: str, key: Key[Any] | None) -> Callable[[Any], Any]:
    if key is None:
        return identity
    if callable(key):
        return key
    if not isinstance(key, str | tuple | list):
        raise TypeError(
            f"{name} must be a function, a field name or a tuple of names, not {shorten(key)}"
        )
    return Fields(key if isinstance(key, str) else arguments.names(name, key))


def hashable(value: Any) -> Hashable:
    """A stand-in that is equal for exactly the values that are equal, dicts and lists too."""
    try:
        hash(value)
    except TypeError:
        if isinstance(value, Mapping):
            return dict, frozenset((key, hashable(item)) for key, item in value.items())
        if isinstance(value, list):
            return list, tuple(map(hashable, value))
        if isinstance(value, tuple):
            return tuple(map(hashable, value))
        if isinstance(value, Set):
            return frozenset(value)
        if isinstance(value, bytearray):
            return bytes(value)
        raise TypeError(
            f"A {type(value).__name__} cannot be a key, as it is not hashable. "
            "Give a key function that returns text, numbers, tuples, lists or dicts."
        ) from None
    return value  # type: ignore[no-any-return]


def field_path(name: str, value: Any) -> tuple[str, ...]:
    """The names in a path such as "data.rows". A lone dot is the top level."""
    if not isinstance(value, str):
        raise TypeError(f'{name} must be a path such as "data.rows", not {shorten(value)}')
    names = tuple(value.removeprefix(".").split("."))
    if value != "." and not all(names):
        raise ValueError(f'{name} must be a path such as "data.rows", or ".", not {value!r}')
    return () if value == "." else names
