"""Errors on their way: their text, their passage to other processes, and their stored form."""

import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from traceback import format_exception
from types import FunctionType, ModuleType
from typing import Any, Self

from datafun import errors
from datafun.masking import MASK, masked
from datafun.values.coroutines import NotAwaitedError
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error, listing


class ListOfFields(str):
    """Error text that lists a record's fields, which `restate` completes if it was narrowed."""

    parts: tuple[str, Any, str]

    def __new__(cls, before: str, record: Any, after: str = "") -> Self:
        text = super().__new__(cls, before + listing(record) + after)
        text.parts = before, record, after
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def restate(error: BaseException, whole: Callable[[Any], Any]) -> None:
    def restated(text: Any) -> Any:
        if type(text) is not ListOfFields:
            return text
        before, record, after = text.parts
        return before + listing(whole(record)) + after

    if any(type(each) is ListOfFields for each in error.args):
        error.args = tuple(map(restated, error.args))
    if notes := getattr(error, "__notes__", None):
        notes[:] = map(restated, notes)


#: A note marks a fatal error, as notes survive being sent from another process.
_MARK = "datafun: the run cannot go on without "


def as_fatal(error: Exception, needed: str) -> Exception:
    error.add_note(_MARK + needed)
    return error


def is_fatal(error: BaseException) -> bool:
    notes = getattr(error, "__notes__", ())
    return isinstance(error, NotAwaitedError) or any(str(each).startswith(_MARK) for each in notes)


#: The top modules of requests, and of httpx under both of its names.
_CLIENTS = "requests", "httpx", "httpx2"
_SECRET_HEADER = re.compile(
    r"(?i).*(auth|authorization|cookie|credential|key|password|secret|sig|signature|token)"
)
#: An API may take its key in a request header of any name, so only these keep their values.
_HARMLESS_HEADER = re.compile(r"(?i)accept(-.+)?|content-.+|connection|host|user-agent")


def _may_hold_credentials(pickled: bytes) -> bool:
    text = pickled.decode("latin-1")
    return any(client in text for client in _CLIENTS) or masked(text) != text


def _without_credentials(value: Any) -> Any:
    """Copy a value without credentials. Pickle does it, so it covers just what would be stored."""
    stand_ins: list[Any] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if (stand_in := _stand_in(part)) is None:
                return None
            stand_ins.append(stand_in)
            return len(stand_ins) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return stand_ins[number]

    data = BytesIO()
    Pickler(data, 5).dump(value)
    return Unpickler(BytesIO(data.getvalue())).load()


def _stand_in(part: Any) -> Any:
    """What the copy has in this part's place, or `None` if the part is to be copied."""
    kind = type(part)
    if kind is str:
        return masked(part)
    if kind is bytes:
        return _masked_body(part)
    if isinstance(part, type | FunctionType | ModuleType):  # pickle may have no name for it
        return part
    if kind.__module__.partition(".")[0] not in _CLIENTS:
        return None
    match kind.__name__:
        case "Request" | "PreparedRequest":
            return _bare_request(part)
        case "Headers" | "CaseInsensitiveDict":
            return kind({name: _response_header(name, value) for name, value in part.items()})
        case "Cookies" | "RequestsCookieJar":
            return kind()
        case "URL":
            return kind(masked(str(part)))
    return None


def _masked_body(data: bytes) -> bytes | None:
    """A server's answer may quote the request. Bytes that are no text are left whole."""
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return masked(data.decode()).encode()
    return None


def _response_header(name: str, value: Any) -> str:
    return MASK if _SECRET_HEADER.fullmatch(name) else masked(str(value))


def _bare_request(request: Any) -> Any:
    """Copy a request's method, URL and header names. All else in it may hold a login."""
    kind = type(request)
    url = masked(str(request.url))
    headers = {
        name: value if _HARMLESS_HEADER.fullmatch(name) else MASK
        for name, value in request.headers.items()
    }
    if not kind.__module__.startswith("requests"):
        return kind(request.method, url, headers=headers)
    bare = kind()
    bare.method = request.method
    bare.url = url
    bare.headers = type(request.headers)(headers)
    return bare


class OriginalTraceback(Exception):
    """The cause of an error that has travelled: where it was first raised."""


def pack_error(error: BaseException) -> dict[str, Any]:
    """Pack an error whole, for another process of the same run."""
    return _packed(error, lambda text: text, dumps)


def pack_error_to_store(error: BaseException) -> dict[str, Any]:
    """Pack an error without the credentials of an HTTP request. The error is left as it is."""
    return _packed(error, masked, _dumps_without_credentials)


def _dumps_without_credentials(value: Any) -> bytes:
    data = dumps(value)
    return dumps(_without_credentials(value)) if _may_hold_credentials(data) else data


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
