"""A value stored in JSON so that it comes back exact: as itself if it can be, else pickled."""

from typing import Any

from datafun.serialize.pickling import dumps
from datafun.serialize.plain_json import is_json
from datafun.util.reprs import shorten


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
