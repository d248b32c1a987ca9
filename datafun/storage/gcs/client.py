"""Talking to Google Cloud Storage: credentials, retries, and errors in plain words."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from datafun.concurrency.retry import TransientError
from datafun.errors import NoFilesError, ServiceError
from datafun.storage.http_errors import (
    describe_answer,
    is_transient,
    persist,
    root_cause,
    transient,
)
from datafun.values import arguments

T = TypeVar("T")
DOWNLOAD_PATH = "~/.cache/data-engineering"
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


@dataclass
class GCSOptions:
    download_path: str | os.PathLike[str] = DOWNLOAD_PATH
    service_account: str | os.PathLike[str] | None = None
    project: str | None = None
    _: KW_ONLY
    anonymous: bool = False
    user_project: str | None = None
    cache: bool = True
    timeout: float = 60
    retries: int = 5

    def check(self) -> None:
        arguments.positive("timeout", self.timeout)
        arguments.integer("retries", self.retries)
        if self.anonymous and self.service_account:
            raise ValueError("Give service_account or anonymous=True, not both")
        if str(self.service_account).lstrip().startswith("{"):
            raise TypeError("service_account must be the path of a key file, not its content")


class NotThereError(ServiceError):
    """The server answered 404."""


def _credentials(options: GCSOptions) -> Any:
    import google.auth
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import DefaultCredentialsError
    from google.oauth2.service_account import Credentials

    if options.service_account:
        path = os.path.expanduser(options.service_account)
        try:
            return Credentials.from_service_account_file(path, scopes=_SCOPES)
        except (OSError, ValueError, AttributeError) as error:
            why = getattr(error, "strerror", "it is not a service account's JSON key")
            raise ServiceError(f"Cannot use service_account={path!r}: {why}.") from None
    if options.anonymous or os.environ.get("STORAGE_EMULATOR_HOST"):
        return AnonymousCredentials()
    try:
        return google.auth.default(_SCOPES)[0]
    except DefaultCredentialsError as error:
        raise ServiceError(
            "No Google Cloud credentials were found. Run `gcloud auth application-default login`, "
            'or give service_account="key.json", or anonymous=True for a public bucket.'
        ) from error


class Connection:
    """Google's client, with its own retries turned off in favour of ours."""

    def __init__(self, options: GCSOptions) -> None:
        from google.auth.transport.requests import AuthorizedSession
        from google.cloud.storage import Client

        self.options = options
        credentials = _credentials(options)
        self.session = AuthorizedSession(credentials)
        self.client = Client(options.project, credentials, _http=self.session)
        # Or the client would look the bucket up on a thread, only to label its traces.
        self.client._bucket_metadata_cache = None
        self.endpoint: str = self.client.api_endpoint
        self.per_call = {"timeout": options.timeout, "retry": None}

    def bucket(self, name: str) -> Any:
        return self.client.bucket(name, user_project=self.options.user_project)

    def no_bucket(self, name: str) -> NoFilesError:
        return NoFilesError(
            f"The bucket {name!r} does not exist at {self.endpoint}. Check its name."
        )

    def call(self, doing: str, request: Callable[[], T]) -> T:
        """Make a request, with retries. `doing` begins the message of any error."""
        doing = f"{doing} at {self.endpoint}"
        return persist(self.options.retries, lambda: self._once(doing, request))

    def _once(self, doing: str, request: Callable[[], T]) -> T:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import RefreshError, TransportError
        from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
        from requests import HTTPError, RequestException
        from urllib3.exceptions import HTTPError as StreamError

        try:
            return request()
        except (GoogleAPICallError, InvalidResponse, HTTPError) as error:
            raise _error_for(doing, error.response) from None
        except RefreshError as error:
            problem = f"{doing} failed, as the credentials were refused: {error.args[0]}"
            if error.retryable:
                raise TransientError(problem) from None
            raise ServiceError(f"{problem}. Log in again, or check service_account=.") from None
        except (RequestException, StreamError, TransportError, DataCorruption, EOFError) as error:
            raise TransientError(f"{doing} failed: {root_cause(error)}") from None


def _error_for(doing: str, response: Any) -> Exception:
    status = response.status_code
    problem = f"{doing} got {describe_answer(status, response.content)}"
    if is_transient(status):
        return transient(problem, response.headers)
    if b"requester pays" in response.content.lower():
        problem += ". Give user_project=, the project to bill."
    elif status in (401, 403):
        problem += ". Check that the credentials have access, or give service_account=."
    return NotThereError(problem) if status == 404 else ServiceError(problem)
