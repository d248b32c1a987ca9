"""Requests for a web file, through fsspec's aiohttp session, whose options users give.

`requests` would not do. Its urllib3 rewrites every address, `%3d` to `%3D` and `[` to `%5B`, which
breaks a signature over the text. And fsspec needs aiohttp for chains such as `simplecache::https://`.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from string import punctuation
from typing import Any, cast
from urllib.parse import quote

from aiohttp import (
    ClientError,
    ClientRequest,
    ClientResponseError,
    ClientSSLError,
    ClientTimeout,
    InvalidURL,
    TooManyRedirects,
)
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from requests.utils import get_environ_proxies
from yarl import URL

from datafun.concurrency.retry import TransientError
from datafun.errors import ServiceError
from datafun.storage.base import BLOCK, DamagedError
from datafun.storage.compression import import_zstd
from datafun.storage.http_errors import is_transient, root_cause, transient
from datafun.values.reprs import public_url

_SENT_AS_IS = re.sub('["<>]', "", punctuation)
#: Statuses that hold the file, or some of it. A range past the end (416) says that it has changed.
_OF_THE_FILE = (200, 203, 204, 206, 416)
_ENCODINGS = ("gzip", "deflate", "zstd")
_GZIP_BITS = 16 + zlib.MAX_WBITS
#: aiohttp's options that a user cannot give.
_SET_HERE = ("raise_for_status", "auto_decompress")
_LONE_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")


def _sendable(url: URL) -> URL:
    """The URL with only that escaped which no request can hold, as a signature covers its text."""
    if url.raw_host and not url.raw_host.isascii():
        url = url.with_host(url.raw_host)
    text = quote(_LONE_PERCENT.sub("%25", str(url)), _SENT_AS_IS, errors="surrogateescape")
    return URL(text, encoded=True)


def _proxy_for(url: URL) -> URL | None:
    """The environment's proxy. With `trust_env`, `.netrc` would clash with an `Authorization`."""
    proxy = get_environ_proxies(str(url)).get(url.scheme)
    if not proxy:
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class _Request(ClientRequest):
    """A request for the address as it is given. aiohttp makes one for each redirect too."""

    def __init__(self, method: str, url: URL, *, proxy: URL | None = None, **options: Any) -> None:
        url = _sendable(url)
        super().__init__(method, url, proxy=proxy or _proxy_for(url), **options)


def system_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of fsspec's HTTP file system: the user's, over datafun's defaults."""
    client = {
        # aiohttp's default would cut off any download after five minutes.
        "timeout": ClientTimeout(total=None, sock_connect=30, sock_read=60),
        "request_class": _Request,
        "requote_redirect_url": False,
        **given.get("client_kwargs", {}),
    }
    return {"encoded": True, **given, "client_kwargs": client}


@contextmanager
def _explained(url: str) -> Iterator[None]:
    """Replace aiohttp's errors, which show the URL's query, though it may be a signature."""
    failed = f"GET {public_url(url)} failed"
    try:
        yield
    except TooManyRedirects:
        raise ServiceError(
            f"{failed}: it redirects without end. If the server wants a login or a cookie, give "
            'that as in storage_options={"headers": {"Cookie": ...}}.'
        ) from None
    except ClientResponseError as error:
        problem = f"{failed}: {error.status} {error.message}"
        if is_transient(error.status):
            raise transient(problem, error.headers or {}) from None
        raise ServiceError(problem) from None
    except InvalidURL:
        raise ServiceError(f"{failed}: the address, or one it leads to, is not valid.") from None
    except ClientSSLError as error:
        raise ServiceError(f"{failed}: {root_cause(error)}") from None
    except (ClientError, TimeoutError) as error:
        raise TransientError(f"{failed}: {root_cause(error)}") from None


def _check_status(url: str, response: Any) -> None:
    if response.status in _OF_THE_FILE:
        return
    response.raise_for_status()
    response.release()
    raise ServiceError(
        f"GET {public_url(url)} failed: the answer is {response.status} {response.reason}, and not "
        "the file. Check the address or, if the file is still being made, run again later."
    )


class WebResponse:
    """A response whose body is yet to be read."""

    def __init__(self, url: str, loop: Any, response: Any, decodes: bool) -> None:
        self._url = url
        self._loop = loop
        self._response = response
        self._peeked = b""
        self.status: int = response.status
        self.headers: Mapping[str, str] = response.headers
        named = self.headers.get("Content-Encoding", "").lower()
        #: The body's `Content-Encoding`. It is empty if there is none.
        self.encoding = named.replace("identity", "").replace("x-gzip", "gzip")
        self._read: Callable[[int], bytes] = self._read_as_sent
        is_empty = self.status == 204 or self.headers.get("Content-Length") == "0"
        if decodes and self.encoding in _ENCODINGS and not is_empty:
            self._read = _DecodedBody(self.encoding, self._read_as_sent, public_url(url)).read

    def read(self, most: int) -> bytes:
        if self._peeked:
            piece = self._peeked[:most]
            self._peeked = self._peeked[most:]
            return piece
        return self._read(most)

    def _read_as_sent(self, most: int) -> bytes:
        with _explained(self._url):
            return cast(bytes, sync(self._loop, self._response.content.read, most))

    def peek(self, size: int) -> bytes:
        start = b""
        while len(start) < size and (piece := self.read(size - len(start))):
            start += piece
        self._peeked = start
        return start

    def close(self) -> None:
        # Its connection is used again only if the body was read to its end.
        self._loop.call_soon_threadsafe(self._response.release)


class WebClient:
    """Asks for one URL. Each call is one try, and raises `TransientError` if another may work."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        own = {name: value for name, value in options.items() if name not in _SET_HERE}
        self._system = HTTPFileSystem(**system_options(own))

    def info(self) -> Mapping[str, Any] | None:
        """What fsspec says of the file, with the response's `Date`. `None` if it is not there."""
        dated = {}

        async def check(response: Any) -> None:
            _check_status(self._url, response)
            dated["Date"] = response.headers.get("Date")

        with _explained(self._url):
            try:
                found = self._system.info(self._url, raise_for_status=check, auto_decompress=False)
                return {**found, **dated}
            except FileNotFoundError as error:  # fsspec's word for any failure
                if error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None
        return None

    def get(self, headers: Mapping[str, str], decodes: bool) -> WebResponse:
        loop = self._system.loop
        with _explained(self._url):
            response = sync(loop, self._get, headers, auto_decompress=False)
            # Sent unasked. aiohttp decodes it, if Brotli is installed.
            if decodes and response.headers.get("Content-Encoding") == "br":
                loop.call_soon_threadsafe(response.release)
                response = sync(loop, self._get, headers, auto_decompress=True)
        return WebResponse(self._url, loop, response, decodes)

    async def _get(self, headers: Mapping[str, str], auto_decompress: bool) -> Any:
        session = await self._system.set_session()
        options = {**self._system.kwargs, "auto_decompress": auto_decompress}
        options["headers"] = {**options.get("headers", {}), **headers}
        if "accept-encoding" not in map(str.lower, [*options["headers"], *session.headers]):
            options["headers"]["Accept-Encoding"] = ", ".join(_ENCODINGS)
        response = await session.get(self._system.encode_url(self._url), **options)
        _check_status(self._url, response)
        return response


def _decompressor(encoding: str, start: bytes) -> Any:
    if encoding == "zstd":
        return import_zstd().ZstdDecompressor()
    if encoding == "gzip":
        return zlib.decompressobj(_GZIP_BITS)
    has_header = start[0] & 0x0F == zlib.DEFLATED  # some servers leave it out
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


class _DecodedBody:
    """A body less its `Content-Encoding`. aiohttp's own decoding takes a cut for the end."""

    def __init__(self, encoding: str, read: Callable[[int], bytes], path: str) -> None:
        self._encoding = encoding
        self._read = read
        self._path = path
        #: The decompressor of the current member. A body may hold several, one after another.
        self._member: Any = None
        #: Bytes that have been received, and not yet decompressed.
        self._waiting = b""

    def read(self, most: int) -> bytes:
        while True:
            is_within = self._member and not self._member.eof
            if is_within and (piece := self._decompress(most)):
                return piece
            self._waiting = self._waiting or self._read(BLOCK)
            has_ended = self._member and self._member.eof
            if not self._waiting and has_ended:
                return b""
            if not self._waiting:
                raise TransientError(
                    f"GET {self._path} failed: its {self._encoding} data ends early"
                )
            if has_ended:
                self._waiting = self._waiting.lstrip(b"\0")  # padding may follow a member
            if self._waiting and (has_ended or not self._member):
                self._member = _decompressor(self._encoding, self._waiting)

    def _decompress(self, most: int) -> bytes:
        member = self._member
        try:
            piece: bytes = member.decompress(self._waiting, most)
        except Exception as error:
            raise DamagedError(
                f"{self._path} is not the {self._encoding} data that its Content-Encoding says "
                f"({error}), so the records read from it may be wrong. Run again, or check the "
                "server."
            ) from None
        if member.eof:
            self._waiting = member.unused_data
        else:
            self._waiting = getattr(member, "unconsumed_tail", b"")  # zstd keeps its own
        return piece
