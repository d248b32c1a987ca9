"""Objects that count as records: dataclasses, named tuples, pydantic models and msgspec structs.

They are known without importing pydantic or msgspec.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any

from datafun.errors import DataError

Record = dict[str, Any]
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


def _attributes(names: tuple[str, ...], value: Any) -> Record:
    return {name: getattr(value, name) for name in names}


def _of_named_tuple(value: Any) -> Record:
    return dict(zip(value._fields, value, strict=True))


def _of_model(value: Any) -> Record:
    """The fields of its `model_dump`: the extra and the computed ones, but no excluded one."""
    declared = getattr(type(value), "model_fields", {})
    own = {name: item for name, item in value if not getattr(declared.get(name), "exclude", None)}
    return own | _attributes(tuple(getattr(type(value), "model_computed_fields", ())), value)


def _of_struct(value: Any) -> Record:
    from msgspec import UNSET

    record = _attributes(value.__struct_fields__, value)
    return {name: item for name, item in record.items() if item is not UNSET}


@lru_cache(maxsize=1024)
def record_reader(kind: type) -> Callable[[Any], Record] | None:
    """What makes a new dict of such an object's fields, if it is a record."""
    if issubclass(kind, Mapping):
        return dict
    if issubclass(kind, tuple):
        return _of_named_tuple if hasattr(kind, "_fields") else None
    if is_dataclass(kind):
        return partial(_attributes, tuple(field.name for field in fields(kind)))
    if hasattr(kind, "__struct_fields__"):
        return _of_struct
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    return _of_model if ("pydantic", "BaseModel") in bases else None


def as_record(value: Any) -> Record | None:
    """Make a new dict of a record's fields, or give `None` for what is no record."""
    kind: type = type(value)
    read = record_reader(kind)
    return read(value) if read else None


def is_record(value: Any) -> bool:
    kind: type = type(value)
    return record_reader(kind) is not None


def plain_records(elements: list[Any]) -> list[Any]:
    """Replace the objects that are records, and the records that they hold, by dicts."""
    kinds: set[Any] = {kind for kind in set(map(type, elements)) if not issubclass(kind, dict)}
    readers = {kind: read for kind in kinds if (read := record_reader(kind))}
    if not readers:
        return elements
    try:
        return [
            _with_dicts(readers[type(each)](each)) if type(each) in readers else each
            for each in elements
        ]
    except RecursionError:
        names = " or ".join(sorted(kind.__name__ for kind in readers))
        raise DataError(
            f"A record of the class {names} holds itself, or is nested too deep to become a dict. "
            "Map it to a dict without that field."
        ) from None


def _with_dicts(value: Any) -> Any:
    """Make a value plain. An enum becomes its value, and a named tuple stays a tuple."""
    if type(value) is list:
        return value if _ATOMS.issuperset(map(type, value)) else list(map(_with_dicts, value))
    if type(value) is dict:
        if _ATOMS.issuperset(map(type, value.values())):
            return value
        return dict(zip(value, map(_with_dicts, value.values()), strict=True))
    if isinstance(value, Enum):
        return _with_dicts(value.value)
    record = None if isinstance(value, tuple | dict) else as_record(value)
    return value if record is None else _with_dicts(record)
