"""Key functions, and hashable stand-ins that are equal where the keys are."""

from collections.abc import Callable, Hashable, Mapping, Set
from datetime import UTC, datetime, timezone
from itertools import repeat
from operator import is_not, itemgetter
from typing import Any, TypeAlias, TypeVar, cast

from datafun.values import arguments
from datafun.values.arrays import is_tensor
from datafun.values.coroutines import refusing_coroutines
from datafun.values.field_paths import ABSENT, NOT_THERE, is_path, missing_field, value_of
from datafun.values.nan import is_nan
from datafun.values.reprs import shorten

T = TypeVar("T")
Key: TypeAlias = Callable[[T], Any] | str | tuple[str, ...] | list[str]


class Fields:
    """A key function that reads one field, or a tuple of them. Each may be a path."""

    def __init__(self, given: str | tuple[str, ...]) -> None:
        self.names = (given,) if isinstance(given, str) else given
        self.has_paths = any(map(is_path, self.names))
        self.get = itemgetter(*self.names)
        self.__name__ = ", ".join(self.names)

    def __call__(self, record: Any) -> Any:
        if not self.has_paths:
            try:
                return self.get(record)
            except NOT_THERE:
                pass
        values = []
        for name in self.names:
            if (value := value_of(record, name)) is ABSENT:
                raise missing_field(record, self.names)
            values.append(value)
        return values[0] if len(values) == 1 else tuple(values)

    def source(self, target: str, record: str, prefix: str) -> tuple[list[str], dict[str, Any]]:
        """For a generated loop: lines that assign its value to `target`, and what they name."""
        slowly = f"{target} = {prefix}({record})"
        if self.has_paths:
            return [slowly], {prefix: self}
        names = {f"{prefix}_{at}": name for at, name in enumerate(self.names)}
        quickly = f"{target} = {', '.join(f'{record}[{name}]' for name in names)}"
        lines = [f"try: {quickly}", f"except not_there: {slowly}"]
        return lines, {**names, prefix: self, "not_there": NOT_THERE}


def identity(value: T) -> T:
    return value


def key_function(name: str, key: Key[Any] | None) -> Callable[[Any], Any]:
    if key is None:
        return identity
    if callable(key):
        return refusing_coroutines(key)
    if not isinstance(key, str | tuple | list):
        raise TypeError(
            f"{name} must be a function, a field name or a tuple of names, not {shorten(key)}"
        )
    return Fields(key if isinstance(key, str) else arguments.names(name, key))


_MAY_HOLD_TIMES = frozenset({datetime, tuple, list})


def unambiguous(moment: datetime) -> datetime:
    """Give a time in UTC where the clocks change, as Python would confuse the repeated hour."""
    if moment.tzinfo is None or type(moment.tzinfo) is timezone:
        return moment
    if moment.replace(fold=1 - moment.fold).utcoffset() == moment.utcoffset():
        return moment
    return moment.astimezone(UTC)


def by_instant(key: Any) -> Any:
    """Make each time in a key `unambiguous`, also among the parts of a tuple or list."""
    kind = type(key)
    if kind is datetime:
        return unambiguous(key)
    if (kind is tuple or kind is list) and not _MAY_HOLD_TIMES.isdisjoint(map(type, key)):
        return kind(map(by_instant, key))
    return key


#: Types whose values are keys as they are.
PLAIN_KEYS = frozenset({str, int, bool, bytes})
_NAN = (float, "nan")
#: Below this, a stand-in is flat: comparing a nested one takes three frames for each level.
_DEEPEST_NESTED = 100


def settled(key: Any, depth: int = 0) -> Hashable:
    """A stand-in that is equal for the keys that are equal: dicts and lists too, and every NaN."""
    if type(key) in PLAIN_KEYS or key is None:
        return key  # type: ignore[no-any-return]
    if isinstance(key, float):
        return key if key == key else _NAN
    if type(key) is datetime:
        return unambiguous(key)
    if isinstance(key, tuple) and PLAIN_KEYS.issuperset(map(type, key)):
        return key
    if depth == _DEEPEST_NESTED:
        return _flattened(key)
    if isinstance(key, tuple):
        return tuple(map(settled, key, repeat(depth + 1)))
    if isinstance(key, list):
        return list, tuple(map(settled, key, repeat(depth + 1)))
    if isinstance(key, dict | Mapping):
        values = map(settled, key.values(), repeat(depth + 1))
        return dict, frozenset(zip(key, values, strict=True))
    if isinstance(key, Set):
        return frozenset(map(settled, key))
    if isinstance(key, bytearray):
        return bytes(key)
    if is_nan(key):
        return _NAN
    if type(key).__module__ == "numpy" and isinstance(key, Hashable) and hasattr(key, "dtype"):
        return _of_numpy(key)
    if type(key).__hash__ is None:
        raise TypeError(
            f"A {type(key).__name__} cannot be a key, as it is not hashable. "
            "Give a key function that returns text, numbers, tuples, lists or dicts."
        )
    return _of_tensor(key) if is_tensor(key) else cast(Hashable, key)


def without_tensors(key: Any) -> Any:
    """The key with a number for each scalar tensor, also among the parts of a tuple or list."""
    if not isinstance(key, (tuple, list)):
        return _of_tensor(key) if is_tensor(key) else key
    if PLAIN_KEYS.issuperset(map(type, key)):
        return key
    parts = []
    for part in key:  # a plain loop takes one frame for each level
        parts.append(without_tensors(part))
    if not any(map(is_not, parts, key)):
        return key
    return getattr(key, "_make", type(key))(parts)


def _of_tensor(tensor: Any) -> Hashable:
    if tensor.ndim:
        raise TypeError(
            f"A tensor of shape {tuple(tensor.shape)} cannot be a key, as only a scalar one can. "
            "Give a key function that returns its .tolist()."
        )
    return cast(Hashable, tensor.item())


def _of_numpy(scalar: Any) -> Hashable:
    """A `Decimal` cannot be compared with its integers, and its times go by their units."""
    if scalar.dtype.kind in "iu":
        return int(scalar)
    if scalar.dtype.kind == "M" and (usual := scalar.astype("datetime64[us]")) == scalar:
        scalar = usual
    return cast(Hashable, scalar)


def _flattened(key: Any) -> Hashable:
    """Each container's kind and size, and each other value, in one tuple."""
    tokens: list[Hashable] = []
    _add_tokens(key, tokens)
    return Ellipsis, tuple(tokens)


def _add_tokens(key: Any, tokens: list[Hashable]) -> None:
    if isinstance(key, list | tuple):
        tokens.append((list if isinstance(key, list) else tuple, len(key)))
        parts = key
    elif isinstance(key, Mapping) and all(isinstance(name, str) for name in key):
        names = sorted(key)
        tokens.append((dict, tuple(names)))
        parts = [key[name] for name in names]
    else:
        tokens.append(settled(key))
        return
    for part in parts:
        _add_tokens(part, tokens)


def key_names(key: object) -> list[str] | None:
    return list(key.names) if isinstance(key, Fields) else None


def tuple_hint(key: object, extra: object) -> str:
    """What to write, if `extra` was meant as one more field of the key."""
    names = key_names(key)
    if not names or not isinstance(extra, str):
        return "For a key of several parts, give a tuple of names or a function that returns one."
    return f"For a key of several fields, give a tuple: {(*names, extra)!r}."


def field_path(name: str, value: Any) -> tuple[str, ...]:
    """The names in a path such as "data.rows". A lone dot is the top level."""
    if not isinstance(value, str):
        raise TypeError(f'{name} must be a path such as "data.rows", not {shorten(value)}')
    names = tuple(value.removeprefix(".").split("."))
    if value != "." and not all(names):
        raise ValueError(f'{name} must be a path such as "data.rows", or ".", not {value!r}')
    return () if value == "." else names


def reading(
    key: Callable[[Any], Any], target: str, record: str, prefix: str
) -> tuple[list[str], dict[str, Any]]:
    """Give the lines of a generated loop that assign any key to `target`, and what they name."""
    if isinstance(key, Fields):
        return key.source(target, record, prefix)
    return [f"{target} = {prefix}({record})"], {prefix: key}
