"""A value stored in JSON so that it comes back exact: as itself if it can be, else pickled."""

import gc
from itertools import compress
from math import isfinite
from typing import Any

from datafun.serialize.pickling import dumps
from datafun.util.reprs import shorten

ATOMS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list})


def all_plain(level: list[Any], atoms: frozenset[type] = ATOMS, depth: int = 50) -> bool:
    """Whether these are all lists, dicts with text keys, and atoms. Looks at a level at a time."""
    for _ in range(depth):
        kinds = set(map(type, level))
        if not kinds - _CONTAINERS <= atoms:
            return False
        if kinds.isdisjoint(_CONTAINERS):
            return True
        if not kinds <= _CONTAINERS:
            level = list(compress(level, map(_CONTAINERS.__contains__, map(type, level))))
        size, level = sum(map(len, level)), gc.get_referents(*level)
        if len(level) != size:  # a dict also shows its keys, unless they are all text
            return False
    return False


def is_json(value: Any, depth: int = 50) -> bool:
    kind = type(value)
    if kind is dict:
        return depth > 0 and all(
            type(key) is str and is_json(item, depth - 1) for key, item in value.items()
        )
    if kind is list:
        return depth > 0 and all(is_json(item, depth - 1) for item in value)
    if kind is int:
        return bool(value.bit_length() < 4000)
    return isfinite(value) if kind is float else value is None or kind in (str, bool)


def encode_exactly(value: Any) -> dict[str, Any]:
    if is_json(value):
        return {"element": value}
    import base64

    return {"element": shorten(value), "pickle": base64.b64encode(dumps(value)).decode()}


def decode_exactly(stored: dict[str, Any]) -> Any:
    import base64
    import pickle

    return (
        pickle.loads(base64.b64decode(stored["pickle"]))
        if "pickle" in stored
        else stored["element"]
    )
