"""An exception in builtins, so that it can leave a worker or wait in a checkpoint."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from traceback import format_exception
from typing import Any

from datafun import errors
from datafun.serialize.credentials import masked_urls, may_hold_credentials, without_credentials
from datafun.serialize.pickling import dumps
from datafun.util.reprs import describe_error


class OriginalTraceback(Exception):
    """The cause of an error that has travelled: where it was first raised."""


def pack_error(error: BaseException) -> dict[str, Any]:
    """Whole, for another process of the same run."""
    return _packed(error, lambda text: text, dumps)


def pack_error_to_store(error: BaseException) -> dict[str, Any]:
    """Without the credentials of an HTTP request. The error itself is left as it is."""
    return _packed(error, masked_urls, _dumps_without_credentials)


def _dumps_without_credentials(value: Any) -> bytes:
    data = dumps(value)
    return dumps(without_credentials(value)) if may_hold_credentials(data) else data


def _packed(
    error: BaseException, shown: Callable[[str], str], pickled: Callable[[Any], bytes]
) -> dict[str, Any]:
    notes = getattr(error, "__notes__", [])
    packed: dict[str, Any] = {
        "traceback": shown("".join(format_exception(error))),
        "notes": [shown(note) if isinstance(note, str) else note for note in notes],
    }
    if type(error).__module__ == errors.__name__:
        return {**packed, "name": type(error).__name__, "message": shown(str(error))}
    # Many exceptions pickle but do not load, as their `__init__` takes other arguments.
    kind = type(error)
    for form in error, (kind, error.args, vars(error)), (kind, (str(error),), {}):
        with suppress(Exception):
            whole = {**packed, "pickle": pickled(form)}
            if str(unpack_error(whole)) == shown(str(error)):
                return whole
    return {**packed, "name": "RunError", "message": shown(describe_error(error))}


def unpack_error(packed: dict[str, Any]) -> Exception:
    if "pickle" not in packed:
        error = getattr(errors, packed["name"], errors.DatafunError)(packed["message"])
    elif isinstance(error := pickle.loads(packed["pickle"]), tuple):
        kind, args, attributes = error
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(attributes)
    error.__notes__ = list(packed["notes"])
    error.__cause__ = OriginalTraceback("\n" + packed["traceback"].rstrip())
    return error
