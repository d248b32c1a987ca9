"""An exception in builtins, so that it can leave a worker or wait in a checkpoint."""

import pickle
from contextlib import suppress
from traceback import format_exception
from typing import Any

from datafun import errors
from datafun.serialize.pickling import dumps
from datafun.util.reprs import describe_error


class OriginalTraceback(Exception):
    """The cause of an error that has travelled: where it was first raised."""


def pack_error(error: BaseException) -> dict[str, Any]:
    packed: dict[str, Any] = {
        "traceback": "".join(format_exception(error)),
        "notes": getattr(error, "__notes__", []),
    }
    if type(error).__module__ == errors.__name__:
        return {**packed, "name": type(error).__name__, "message": str(error)}
    # Many exceptions pickle but do not load, as their `__init__` takes other arguments.
    kind = type(error)
    for form in error, (kind, error.args, vars(error)), (kind, (str(error),), {}):
        with suppress(Exception):
            whole = {**packed, "pickle": dumps(form)}
            if str(unpack_error(whole)) == str(error):
                return whole
    return {**packed, "name": "RunError", "message": describe_error(error)}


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
