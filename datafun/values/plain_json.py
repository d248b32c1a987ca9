"""Telling JSON's own kinds of value, and storing any other exactly inside JSON."""

import gc
import json
import pickle
from base64 import b64decode, b64encode
from itertools import chain, compress
from typing import Any

from datafun.values.pickling import dumps
from datafun.values.reprs import shorten

ATOMS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list})
#: Past this, each container is taken once, or one that holds itself twice would double each level.
_MANY_VALUES = 2**16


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
        count = sum(map(len, level))
        if count > _MANY_VALUES:
            level = list(dict(zip(map(id, level), level, strict=True)).values())
            count = sum(map(len, level))
        children = gc.get_referents(*level)
        # A dict shows the collector its keys too, if it has ever had one that is not text.
        if len(children) != count:
            keys = chain.from_iterable(each for each in level if type(each) is dict)
            if not set(map(type, keys)) <= {str}:
                return False
        level = children
    return False


def is_json(value: Any) -> bool:
    """Whether it is plain, and its numbers are ones that any reader of JSON takes."""
    if not all_plain([value]):
        return False
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        return False
    return True


def encode_exactly(value: Any) -> dict[str, Any]:
    if is_json(value):
        return {"element": value}
    return {"element": shorten(value), "pickle": b64encode(dumps(value)).decode()}


def decode_exactly(stored: dict[str, Any]) -> Any:
    if "pickle" in stored:
        return pickle.loads(b64decode(stored["pickle"]))
    return stored["element"]
