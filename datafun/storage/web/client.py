"""Requests for a web file, through fsspec's session, whose options users give."""

import re
from collections.abc import Iterator, Mapping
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
)
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from requests.utils import get_environ_proxies
from yarl import URL

from datafun.errors import ServiceError
from datafun.storage.http_errors import is_transient, root_cause, transient
from datafun.util.reprs import public_url
from datafun.util.retry import TransientError

_SENT_AS_IS = re.sub('["<>]', "", punctuation)
_LONE_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")


def _sendable(url: URL) -> URL:
    """Only what no request can hold is escaped, since a signature covers the very text."""
    if url.raw_host and not url.raw_host.isascii():
        url = url.with_host(url.raw_host)
    text = quote(_LONE_PERCENT.sub("%25", str(url)), _SENT_AS_IS, errors="surrogateescape")
    return URL(text, encoded=True)


def _proxy_for(url: URL) -> URL | None:
    """Not by `trust_env`, with which `.netrc` would clash with an `Authorization` header."""
    proxy = get_environ_proxies(str(url)).get(url.scheme)
    if not proxy:
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class _Request(ClientRequest):
    """Made for each redirect too."""

    def __init__(self, method: str, url: URL, *, proxy: URL | None = None, **options: Any) -> None:
        url = _sendable(url)
        super().__init__(method, url, proxy=proxy or _proxy_for(url), **options)


def system_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """For fsspec's HTTP file system."""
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
    """aiohttp's own errors show the URL's query, which may be a signature."""
    failed = f"GET {public_url(url)} failed"
    try:
        yield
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


class Answer:
    """A response whose body is yet to be read."""

    def __init__(self, url: str, loop: Any, response: Any) -> None:
        self._url, self._loop, self._response = url, loop, response
        self._peeked = b""
        self.status: int = response.status
        self.headers: Mapping[str, str] = response.headers
        #: Its `Content-Encoding`, or nothing.
        self.encoding = self.headers.get("Content-Encoding", "").lower().replace("identity", "")

    def read(self, most: int) -> bytes:
        if self._peeked:
            piece, self._peeked = self._peeked[:most], self._peeked[most:]
            return piece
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


class Client:
    """Each call is one try, and raises `TransientError` if another may work."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._system = HTTPFileSystem(**system_options(options))

    def info(self) -> Mapping[str, Any] | None:
        with _explained(self._url):
            try:
                return cast(Mapping[str, Any], self._system.info(self._url))
            except FileNotFoundError as error:  # fsspec's word for any failure
                if error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None
        return None

    def get(self, headers: Mapping[str, str], decodes: bool) -> Answer:
        with _explained(self._url):
            response = sync(self._system.loop, self._get, headers, decodes)
        return Answer(self._url, self._system.loop, response)

    async def _get(self, headers: Mapping[str, str], decodes: bool) -> Any:
        options = dict(self._system.kwargs)
        options["headers"] = {**options.get("headers", {}), **headers}
        if not decodes:
            options["auto_decompress"] = False
        session = await self._system.set_session()
        response = await session.get(self._system.encode_url(self._url), **options)
        if response.status != 416:  # a range past the end says that the file has changed
            response.raise_for_status()
        return response
