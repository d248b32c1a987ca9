"""One request to an API: retried when that is safe, with credentials for its own origin only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import sleep
from typing import Any
from urllib.parse import urljoin, urlsplit

from datafun.concurrency.retry import RateLimit
from datafun.connectors.rest.page_signs import has_only_errors
from datafun.errors import ServiceError
from datafun.formats.json.decoder import decode_json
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
from datafun.values.reprs import public_url

_MOST_REDIRECTS = 20
#: Any other header may be a credential.
_HARMLESS = ("accept", "accept-language", "content-type", "user-agent")
_UNSAFE = ". It may have been carried out; if repeating it does no harm, give idempotent=True."


class RefusedError(Exception):
    """A status from 400 to 499. The pager may know what caused it."""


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
        ends = [
            (u.scheme, u.port or {"http": 80, "https": 443}.get(u.scheme)) for u in (own, other)
        ]
        same = ends[0] == ends[1] or ends == [("http", 80), ("https", 443)]
        return same and own.hostname == other.hostname


@dataclass(frozen=True)
class Answer:
    url: str
    content: bytes
    body: Any
    link_header: str


class Client:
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
        if "authorization" in map(str.lower, headers) or (
            "authorization" in session.headers and not session.auth
        ):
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

    def fetch(self, url: str, json: Any) -> Answer:
        return persist(self._endpoint.retries, self._follow, url, json)

    def _follow(self, url: str, json: Any) -> Answer:
        method = self._endpoint.method
        taken = False  # the server has acted on it, and sent us on for the result
        for _ in range(_MOST_REDIRECTS):
            asked = f"{method} {public_url(url)}"
            response = self._send(method, url, json, asked, taken)
            if not response.is_redirect:
                return self._read(response, asked, taken)
            url = urljoin(url, self._session(url).get_redirect_target(response))
            if response.status_code == 303 and method != "HEAD":  # a 302 keeps its body
                method, json, taken = "GET", None, True
        raise ServiceError(f"{asked} redirects over {_MOST_REDIRECTS} times. Check the URL.")

    def _failure(self, problem: str, headers: Mapping[str, str], maybe_taken: bool) -> Exception:
        if maybe_taken and not self._endpoint.idempotent:
            return ServiceError(problem + _UNSAFE)
        return transient(problem, headers)

    def _send(self, method: str, url: str, json: Any, asked: str, taken: bool) -> Any:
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
            problem = f"{asked} failed: {root_cause(error)}"
            if isinstance(error, SSLError) and "CERTIFICATE" in problem:
                raise ServiceError(f"{problem}. Give a session= with the right verify.") from None
            if isinstance(error, ValueError):  # the URL itself
                raise ServiceError(problem) from None
            raise self._failure(problem, {}, taken or not never_sent(error)) from None

    def _read(self, response: Any, asked: str, taken: bool) -> Answer:
        status, content, headers = response.status_code, response.content, response.headers
        if 200 <= status < 300:
            # With no length declared, a cut connection looks like the end of the body.
            delimited = "content-length" in headers or "transfer-encoding" in headers
            delimited = delimited or status != 200 or self._endpoint.method == "HEAD"
            try:
                body = None if delimited and not content.strip() else decode_json(content)
            except (ValueError, RecursionError) as error:
                problem = f"{asked} got no JSON ({error}), but {self._describe(response)}"
                if content.lstrip()[:1] in b"[{":
                    raise self._failure(problem, {}, maybe_taken=True) from None
                raise ServiceError(problem) from None
            if is_rate_limit(headers) and has_only_errors(body):
                raise self._failure(f"{asked} got {self._describe(response)}", headers, taken)
            return Answer(response.url, content, body, headers.get("link", ""))
        problem = f"{asked} got {self._describe(response)}"
        if status == 403 and is_rate_limit(headers):
            raise self._failure(problem, headers, taken)
        if is_transient(status):
            raise self._failure(problem, headers, taken or status not in (408, 429))
        if status in (401, 403) and not self._endpoint.trusts(response.url):
            problem += ". Credentials are sent only to the origin of path=."
        raise RefusedError(problem) if 400 <= status < 500 else ServiceError(problem)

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
