"""Requests to Elasticsearch or OpenSearch, made below the client's check of the server's brand."""

import json
import os
from base64 import b64encode
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from datafun.concurrency.retry import TransientError
from datafun.errors import ServiceError
from datafun.masking import public_url
from datafun.storage.http_errors import (
    describe_answer,
    is_transient,
    never_sent,
    persist,
    root_cause,
    transient,
)
from datafun.values import arguments
from datafun.values.reprs import shorten

USE_TIEBREAKER = 'Give tiebreaker="a_unique_field", which survives this.'
_ELK_PORT = 9200
_PORTS = {"http": 80, "https": 443}
_REMEDIES = {
    b"search_context_missing": f"The scroll expired: raise keep_alive=. Or: {USE_TIEBREAKER}",
    b"index_not_found": "No index matches. Check index=.",
    b"on the _id field is disallowed": (
        "Elasticsearch 8 and later do not sort on _id. Give tiebreaker= a unique keyword or number "
        "field, or leave it out, to scroll."
    ),
    b"Fielddata is disabled": "Sort by a keyword or number field, such as name.keyword.",
    b"Text fields are not": "Sort by a keyword or number field, such as name.keyword.",
}


class BusyError(TransientError):
    """Status 429: the server has surely not carried out the request."""


def _url(host: Any, port: Any) -> str:
    if not isinstance(host, str) or not host.strip():
        raise TypeError("elk needs host=, a name or a URL, or else cloud_id=")
    if port is not None and not (str(port).strip().isdigit() and 0 < int(port) < 65536):
        raise ValueError(f"port must be a number from 1 to 65535, not {shorten(port)}")
    is_bare_name = "://" not in host
    url = urlsplit(f"https://{host.strip()}" if is_bare_name else host.strip())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError(f"host must be a name or an http(s) URL, not {public_url(host)!r}")
    if url.port and port is not None and url.port != int(port):
        raise ValueError(f"host names port {url.port}, but port is {port}. Give one.")
    usual = _ELK_PORT if is_bare_name else _PORTS[url.scheme]
    netloc = url.netloc if url.port else f"{url.netloc}:{int(port or usual)}"
    return f"{url.scheme}://{netloc}{url.path.rstrip('/')}"


def _text(header: str | bytes) -> str:
    return header.decode("latin-1") if isinstance(header, bytes) else header


def _authorization(config: Any) -> str | None:
    def encoded(name: object, secret: object) -> str:
        return b64encode(f"{name}:{secret}".encode()).decode()

    if (config.username is None) != (config.password is None):
        raise TypeError("Give both username and password, or neither")
    if config.api_key is None:
        if not config.username:
            return None
        return f"Basic {encoded(config.username, config.password)}"
    if config.username:
        raise ValueError("Give api_key, or username and password, not both")
    key = config.api_key.strip() if isinstance(config.api_key, str) else encoded(*config.api_key)
    if not (key.isascii() and key.isprintable()):
        raise ValueError("api_key must be the encoded key, or a pair of its id and its secret")
    return f"ApiKey {key}"


@dataclass(frozen=True)
class Server:
    """How to reach a server; it holds no connection."""

    client_options: dict[str, Any] = field(repr=False)
    authorization: str | None = field(repr=False)
    timeout: float
    retries: int
    #: Takes a `requests.PreparedRequest`, and gives it signed.
    auth: Callable[[Any], Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, config: Any) -> "Server":
        if config.cloud_id and config.host:
            raise ValueError("Give host or cloud_id, not both")
        if config.cloud_id:
            options = {"cloud_id": config.cloud_id}
        else:
            options = {"hosts": _url(config.host, config.port)}
        if config.ca_certs:
            options["ca_certs"] = os.path.expanduser(config.ca_certs)
        timeout = arguments.positive("timeout", config.timeout)
        authorization = _authorization(config)
        auth = getattr(config, "auth", None)
        if auth is not None:
            arguments.function("auth", auth)
            if authorization:
                raise ValueError("Give auth, api_key, or username and password: only one")
        retries = arguments.integer("retries", config.retries)
        return cls(options, authorization, timeout, retries, auth)

    @property
    def address(self) -> str:
        """Text that tells this server from others, and holds no secret."""
        return str(self.client_options.get("cloud_id") or public_url(self.client_options["hosts"]))


class ElkClient:
    def __init__(self, server: Server) -> None:
        from elastic_transport import HttpHeaders
        from elasticsearch import Elasticsearch

        self._server = server
        self._client = Elasticsearch(**server.client_options)
        self._node = self._client.transport.node_pool.get()
        self._headers = HttpHeaders(
            {"accept": "application/json", "content-type": "application/json"}
        )
        self._secrets = (server.authorization or "").split()
        if server.authorization:
            self._headers["authorization"] = server.authorization

    def close(self) -> None:
        self._client.close()

    def describe(self, method: str, target: str) -> str:
        return f"{method} {public_url(self._node.base_url + target)}"

    def request(self, method: str, target: str, body: Any = None, repeatable: bool = True) -> bytes:
        return persist(self._server.retries, self.once, method, target, body, repeatable)

    def once(self, method: str, target: str, body: Any, repeatable: bool = True) -> bytes:
        """A request that is not `repeatable` is tried again only if the server did not take it."""
        data = None if body is None else json.dumps(body).encode()
        return self.exchange(method, target, data, repeatable=repeatable)[1]

    def describe_answer(self, status: int, answer: bytes) -> str:
        return describe_answer(status, answer, self._secrets)

    def _signed(self, method: str, target: str, data: bytes | None) -> tuple[str, Any]:
        """The target and the headers. Each try is signed anew, as a signature expires."""
        from elastic_transport import HttpHeaders
        from requests import Request

        if self._server.auth is None:
            return target, self._headers
        url = self._node.base_url + target
        own = dict(self._headers)
        signed = Request(method, url, own, data=data, auth=self._server.auth).prepare()
        headers = {name: _text(value) for name, value in signed.headers.items()}
        added = (value for name, value in headers.items() if name not in own)
        self._secrets = [word for value in added for word in value.split()]
        return signed.path_url.removeprefix(self._node.path_prefix), HttpHeaders(headers)

    def exchange(
        self,
        method: str,
        target: str,
        data: bytes | None = None,
        expected: Container[int] = (200,),
        repeatable: bool = True,
    ) -> tuple[int, bytes]:
        """Try a request once. Gives the status, which is among those `expected`, and the body."""
        from elastic_transport import TlsError, TransportError

        asked = self.describe(method, target)
        lost = f". Asking again could skip a page of the scroll. {USE_TIEBREAKER}"
        target, headers = self._signed(method, target, data)
        try:
            meta, answer = self._node.perform_request(
                method, target, data, headers, self._server.timeout
            )
        except TlsError as error:
            raise ServiceError(
                f"{asked} failed: {root_cause(error)}. For a private authority give ca_certs=; "
                'for a server without TLS, give host="http://...".'
            ) from None
        except TransportError as error:
            problem = f"{asked} failed: {root_cause(error)}"
            if repeatable or never_sent(error):
                raise TransientError(problem) from None
            raise ServiceError(problem + lost) from None
        if meta.status in expected:
            return meta.status, answer
        problem = f"{asked} got {self.describe_answer(meta.status, answer)}"
        if remedy := next((text for sign, text in _REMEDIES.items() if sign in answer), None):
            raise ServiceError(f"{problem}. {remedy}")
        if meta.status in (401, 403):
            raise ServiceError(f"{problem}. Check username and password, api_key or auth.")
        if is_transient(meta.status) and (repeatable or meta.status == 429):
            failure = transient(problem, meta.headers)
            if meta.status == 429 and isinstance(failure, TransientError):
                raise BusyError(problem, failure.retry_after)
            raise failure
        if is_transient(meta.status):
            raise ServiceError(problem + lost)
        raise ServiceError(problem)
