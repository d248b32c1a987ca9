"""One request to an API: retried when that is safe, with credentials for its own origin only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import sleep
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

from datafun.concurrency.retry import RateLimit
from datafun.connectors.rest.page_signs import has_only_errors
from datafun.errors import ServiceError
from datafun.formats.json.decoder import decode_json
from datafun.masking import public_url
from datafun.storage.http_errors import (
    describe_answer,
    is_rate_limit,
    is_transient,
    never_sent,
    persist,
    root_cause,
    transient,
)
from datafun.values.hashes import digest

_MOST_REDIRECTS = 20
_DEFAULT_PORTS = {"http": 80, "https": 443}
#: Any other header may be a credential.
_HARMLESS = ("accept", "accept-language", "content-type", "user-agent")
_UNSAFE = ". It may have been carried out; if repeating it does no harm, give idempotent=True."


class RefusedError(Exception):
    """The server answered with a status from 400 to 499. The pager may know the cause."""


@dataclass(frozen=True)
class Endpoint:
    method: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    session: Any = field(repr=False)
    idempotent: bool
    timeout: float
    retries: int
    #: One for the dataset, so that it holds from one pass to the next.
    rate_limit: RateLimit | None

    def trusts(self, url: str) -> bool:
        """Whether a URL is of the user's origin, or is that origin's move from http to https."""
        own, other = urlsplit(self.url), urlsplit(url)
        move = _scheme_and_port(own), _scheme_and_port(other)
        is_same = move[0] == move[1]
        is_upgrade = move == (("http", 80), ("https", 443))
        return own.hostname == other.hostname and (is_same or is_upgrade)


def _scheme_and_port(url: SplitResult) -> tuple[str, int | None]:
    return url.scheme, url.port or _DEFAULT_PORTS.get(url.scheme)


@dataclass(frozen=True)
class JSONResponse:
    url: str
    content: bytes
    body: Any
    #: Their names are in lower case.
    headers: Mapping[str, str]


class RESTClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._sessions: dict[tuple[str, str], Any] = {}

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _session(self, url: str) -> Any:
        """A session of ours for each origin, which reads the environment once and no .netrc."""
        from requests import Session

        given = self._endpoint.session
        if given is not None and self._endpoint.trusts(url):
            return given
        origin = urlsplit(url)[:2]
        if origin not in self._sessions:
            session = self._sessions[origin] = Session()
            found = (given or session).merge_environment_settings(url, {}, None, None, None)
            session.proxies, session.verify = found["proxies"], found["verify"]
            session.trust_env = False
        return self._sessions[origin]

    def _credentials(self, url: str, session: Any) -> dict[str, Any]:
        from requests.utils import get_auth_from_url

        headers = self._endpoint.headers
        if not self._endpoint.trusts(url):
            return {"headers": {k: v for k, v in headers.items() if k.lower() in _HARMLESS}}
        is_in_headers = "authorization" in map(str.lower, headers)
        is_in_session = "authorization" in session.headers and not session.auth
        if is_in_headers or is_in_session:
            return {"headers": headers, "auth": lambda request: request}  # keeps .netrc out
        in_url = get_auth_from_url(self._endpoint.url)
        return {"headers": headers, "auth": in_url if any(in_url) else None}

    def fingerprint(self, url: str, json: Any) -> str:
        """A hash of the whole request, credentials included."""
        from requests import Request

        session = self._session(url)
        request = Request(self._endpoint.method, url, json=json, **self._credentials(url, session))
        sent = session.prepare_request(request)
        return digest([sent.method, sent.url, sorted(sent.headers.lower_items()), json])

    def fetch(self, url: str, json: Any) -> JSONResponse:
        return persist(self._endpoint.retries, self._follow, url, json)

    def probe(self, url: str, json: Any) -> JSONResponse | None:
        """Ask for what may not exist. Some servers fail at that, so status 500 also means no."""
        try:
            return persist(self._endpoint.retries, self._follow, url, json, True)
        except RefusedError:
            return None

    def _follow(self, url: str, json: Any, is_probe: bool = False) -> JSONResponse:
        method = self._endpoint.method
        was_carried_out = False  # as when the server sends us elsewhere for the result
        for _ in range(_MOST_REDIRECTS):
            request_text = f"{method} {public_url(url)}"
            response = self._send(method, url, json, request_text, was_carried_out)
            if is_probe and response.status_code == 500:
                raise RefusedError
            if not response.is_redirect:
                return self._read(response, request_text, was_carried_out)
            url = urljoin(url, self._session(url).get_redirect_target(response))
            if response.status_code == 303 and method != "HEAD":  # a 302 keeps its body
                method = "GET"
                json = None
                was_carried_out = True
        raise ServiceError(f"{request_text} redirects over {_MOST_REDIRECTS} times. Check the URL.")

    def _failure(
        self, problem: str, headers: Mapping[str, str], may_be_carried_out: bool
    ) -> Exception:
        if may_be_carried_out and not self._endpoint.idempotent:
            return ServiceError(problem + _UNSAFE)
        return transient(problem, headers)

    def _send(
        self, method: str, url: str, json: Any, request_text: str, was_carried_out: bool
    ) -> Any:
        from requests.exceptions import RequestException, SSLError

        if self._endpoint.rate_limit:
            sleep(self._endpoint.rate_limit.delay())
        session = self._session(url)
        try:
            return session.request(
                method,
                url,
                json=json,
                timeout=self._endpoint.timeout,
                allow_redirects=False,
                **self._credentials(url, session),
            )
        except RequestException as error:
            problem = f"{request_text} failed: {root_cause(error)}"
            if isinstance(error, SSLError) and "CERTIFICATE" in problem:
                raise ServiceError(f"{problem}. Give a session= with the right verify.") from None
            if isinstance(error, ValueError):  # the URL itself
                raise ServiceError(problem) from None
            raise self._failure(problem, {}, was_carried_out or not never_sent(error)) from None

    def _read(self, response: Any, request_text: str, was_carried_out: bool) -> JSONResponse:
        status = response.status_code
        headers = response.headers
        if 200 <= status < 300:
            body = self._decode(response, request_text)
            if is_rate_limit(headers) and has_only_errors(body):
                problem = f"{request_text} got {self._describe(response)}"
                raise self._failure(problem, headers, was_carried_out)
            return JSONResponse(response.url, response.content, body, dict(headers.lower_items()))
        problem = f"{request_text} got {self._describe(response)}"
        if status == 403 and is_rate_limit(headers):
            raise self._failure(problem, headers, was_carried_out)
        if is_transient(status):
            raise self._failure(problem, headers, was_carried_out or status not in (408, 429))
        if status in (401, 403) and not self._endpoint.trusts(response.url):
            problem += ". Credentials are sent only to the origin of path=."
        if 400 <= status < 500:
            raise RefusedError(problem)
        raise ServiceError(problem)

    def _decode(self, response: Any, request_text: str) -> Any:
        """The value of a successful response's body, or `None` if it is meant to be empty."""
        content = response.content
        # With no length declared, a cut connection looks like the end of the body.
        has_length = "content-length" in response.headers or "transfer-encoding" in response.headers
        may_be_empty = has_length or response.status_code != 200 or self._endpoint.method == "HEAD"
        if may_be_empty and not content.strip():
            return None
        try:
            return decode_json(content)
        except (ValueError, RecursionError) as error:
            problem = f"{request_text} got no JSON ({error}), but {self._describe(response)}"
            may_be_cut_short = content.lstrip()[:1] in b"[{"
            if may_be_cut_short:
                raise self._failure(problem, {}, may_be_carried_out=True) from None
            raise ServiceError(problem) from None

    def _describe(self, response: Any) -> str:
        request = response.request
        secrets = [
            word
            for name, value in request.headers.items()
            if name.lower() not in _HARMLESS
            for word in str(value).split()
        ]
        secrets += [pair.partition("=")[2] for pair in urlsplit(request.url).query.split("&")]
        return describe_answer(response.status_code, response.content, secrets)
