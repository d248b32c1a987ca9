"""Keys, results and failures as the text that a store holds."""

import json
import pickle
import re
from base64 import b64decode, b64encode
from hashlib import blake2b
from typing import Any

import msgspec

from datafun.engine.failures import Failure
from datafun.errors import RunError
from datafun.values.exceptions import pack_error_to_store, unpack_error
from datafun.values.hashes import canonical
from datafun.values.pickling import dumps
from datafun.values.plain_json import decode_exactly, encode_exactly
from datafun.values.reprs import describe_error, shorten

_LONGEST_KEY = 200
_PICKLED = "pickle:"
_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode


def key_text(key: Any) -> str:
    if key is None:
        raise ValueError("The item's key is None")
    text = canonical(key)
    return text if len(text) <= _LONGEST_KEY else "#" + blake2b(text.encode()).hexdigest()


def encode_result(result: Any) -> bytes:
    """Encode a result before it can change: as JSON if that reads back equal, else as a pickle."""
    try:
        if _from_json(data := _to_json(result)) == result:
            return data
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    try:
        return dumps(result)
    except Exception as error:
        raise TypeError(f"The result {shorten(result)} cannot be stored: {error}") from error


def _decode_result(data: bytes) -> Any:
    return pickle.loads(data) if data[:1] == pickle.PROTO else _from_json(data)


def join_results(encoded: list[bytes]) -> str:
    for each in encoded:
        if each[:1] == pickle.PROTO:
            results = list(map(_decode_result, encoded))
            return _PICKLED + b64encode(dumps(results)).decode()
    return f"[{b','.join(encoded).decode()}]"


def decode_results(text: str) -> list[Any]:
    if text.startswith(_PICKLED):
        results: list[Any] = pickle.loads(b64decode(text.removeprefix(_PICKLED)))
    else:
        results = _from_json(text)
    return results


def describe_failure(error: Exception, item: Any) -> dict[str, str]:
    """A failure's columns. Its cause is its error less the values, so that like ones group."""
    said = describe_error(error)
    said = said.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    cause = said if isinstance(error, KeyError) else re.sub(r"""'.*'|".*"|\d+""", "_", said)
    packed = pack_error_to_store(error)
    if "pickle" in packed:
        packed["pickle"] = b64encode(packed["pickle"]).decode()
    try:
        stored = encode_exactly(item)
    except Exception as why:
        stored = {"element": shorten(item), "lost": describe_error(why)}
    return {
        "cause": cause,
        "message": said,
        "error": json.dumps(packed),
        "item": json.dumps(stored),
    }


def restore_failure(row: Any, job: str) -> Failure:
    packed = json.loads(row.error)
    try:
        if "pickle" in packed:
            packed["pickle"] = b64decode(packed["pickle"])
        error = unpack_error(packed)
    except Exception:  # its class has gone since
        packed.pop("pickle", None)
        error = unpack_error({**packed, "name": RunError.__name__, "message": row.message})
    return Failure(error, decode_exactly(json.loads(row.item)), job)
