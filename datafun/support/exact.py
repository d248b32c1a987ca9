"""A value stored in JSON so that it comes back exact: as itself if it can be, else pickled."""

from math import isfinite
from typing import Any

from datafun.support.text import shorten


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
    import pickle

    return {"element": shorten(value), "pickle": base64.b64encode(pickle.dumps(value, 5)).decode()}


def decode_exactly(stored: dict[str, Any]) -> Any:
    import base64
    import pickle

    return (
        pickle.loads(base64.b64decode(stored["pickle"]))
        if "pickle" in stored
        else stored["element"]
    )
