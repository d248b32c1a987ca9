"""An error without the credentials of the HTTP request that it tells of."""

import pickle
import re
from io import BytesIO
from types import FunctionType, ModuleType
from typing import Any

_MASK = "***"
#: The top modules of requests, and of httpx under both of its names.
_CLIENTS = "requests", "httpx", "httpx2"
_SECRET_NAME = (
    r"[\w-]*(?:auth|authorization|cookie|credential|key|password|secret|sig|signature|token)"
)
_SECRET_IN_URL = re.compile(rf"""(?i)(://)[^/?#\s'"]+(?=@)|([?&]{_SECRET_NAME}=)[^&#\s'"]+""")
#: An API may take its key in a request header of any name, so only these keep their values.
_HARMLESS_HEADER = re.compile(r"(?i)accept(-.+)?|content-.+|connection|host|user-agent")


def masked_urls(text: str) -> str:
    """The text, without its URLs' logins and query values that are named like credentials."""
    return _SECRET_IN_URL.sub(rf"\1\2{_MASK}", text)


def may_hold_credentials(pickled: bytes) -> bool:
    text = pickled.decode("latin-1")
    return any(client in text for client in _CLIENTS) or bool(_SECRET_IN_URL.search(text))


def without_credentials(value: Any) -> Any:
    """A deep copy. Pickle makes it, and so it covers just the parts that would be stored."""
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
        return masked_urls(part)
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
            return kind(masked_urls(str(part)))
    return None


def _response_header(name: str, value: Any) -> str:
    return _MASK if re.fullmatch(_SECRET_NAME, name.lower()) else masked_urls(str(value))


def _bare_request(request: Any) -> Any:
    """Its method, URL and header names. Its body, cookies and hooks may all hold a login."""
    kind, url = type(request), masked_urls(str(request.url))
    headers = {
        name: value if _HARMLESS_HEADER.fullmatch(name) else _MASK
        for name, value in request.headers.items()
    }
    if not kind.__module__.startswith("requests"):
        return kind(request.method, url, headers=headers)
    bare = kind()
    bare.method, bare.url, bare.headers = request.method, url, type(request.headers)(headers)
    return bare
