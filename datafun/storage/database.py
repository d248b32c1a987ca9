"""Reaching a database through SQLAlchemy, with errors that hold no password."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datafun.errors import ServiceError
from datafun.util.extras import require
from datafun.util.reprs import clip, shorten

#: How long SQLite waits for another writer, and PostgreSQL for a connection.
_CONNECT_TIMEOUT = 60


class Database:
    """A URL, or the path of a SQLite file. It holds no connection."""

    def __init__(self, name: str, location: Any) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise TypeError(
                f"{name} must be a database's URL or a SQLite file, not {shorten(location)}"
            )
        text = os.fspath(location)
        self._url = text if "://" in text else None
        #: The file, if this is SQLite.
        self.path: str | None = None
        if not self._url or text.startswith("sqlite"):
            path = text.partition("://")[2][1:] if self._url else text
            if path not in ("", ":memory:") and not (self._url and "?" in path):
                self.path, self._url = os.path.abspath(os.path.expanduser(path)), None

    def __str__(self) -> str:
        scheme, _, rest = (self._url or "").partition("://")
        return self.path or f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"

    @contextmanager
    def connect(self, **engine_options: Any) -> Iterator[Any]:
        from sqlalchemy import URL, NullPool, create_engine, make_url

        with self.explained():
            url = make_url(self._url) if self._url else URL.create("sqlite", database=self.path)
            options: dict[str, Any] = {}
            if url.drivername in ("postgres", "postgresql"):
                require("psycopg", "postgres")
                url = url.set(drivername="postgresql+psycopg")
                options = (
                    {} if "connect_timeout" in url.query else {"connect_timeout": _CONNECT_TIMEOUT}
                )
            elif url.drivername == "sqlite":
                options = {"timeout": _CONNECT_TIMEOUT, "check_same_thread": False}
                engine_options = {}
            engine = create_engine(
                url,
                poolclass=NullPool,
                connect_args=options,
                hide_parameters=True,
                **engine_options,
            )
            connection = engine.connect()
        with connection:
            yield connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", None) or error.args[0]
            said = (
                "it is no valid URL"
                if "parse" in str(cause) and not hasattr(error, "orig")
                else cause
            )
            raise ServiceError(
                f"The database {self} failed: {clip(' '.join(str(said).split()), 500)}"
            ) from None
