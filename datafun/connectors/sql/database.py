"""Reaching a database through SQLAlchemy, with errors that hold no password."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from datafun.errors import ServiceError, require
from datafun.masking import masked
from datafun.values.reprs import clip, shorten

#: How long SQLite waits for another writer, and PostgreSQL for a connection.
_CONNECT_TIMEOUT = 60
_SQLITE_EXTENSIONS = ".db", ".db3", ".s3db", ".sl3", ".sqlite", ".sqlite3"
_SQLITE_HEADER = b"SQLite format 3\0"
#: A URL's options, which may hold an @ of their own.
_OPTIONS = re.compile(r"^((?:[^/?]*@)?[^/?@:]*(?::\d+)?/[^/@?]*)\?\w+=.*")
# Each list holds the `_place` of some databases.
#: Those to which this process is connected, once for each connection.
_connected: list[str] = []
#: Those in which it has a resumable write.
_committing: list[str] = []
#: Those that the chain of a running `write_sql` reads.
_copied: list[str] = []


@contextmanager
def _listed(places: list[str], place: str) -> Iterator[None]:
    places.append(place)
    try:
        yield
    finally:
        places.remove(place)


def _wants_pymysql() -> bool:
    """Whether to use PyMySQL if a URL names no driver: yes, unless only mysqlclient is there."""
    return bool(find_spec("pymysql") or not find_spec("MySQLdb"))


@contextmanager
def leaving_unread(connection: Any) -> Iterator[None]:
    """PyMySQL would fetch the rest of a streamed result to close it, and has no way to say no."""
    try:
        yield
    finally:
        if connection.dialect.driver == "pymysql" and not connection.invalidated:
            result = connection.connection.dbapi_connection._result
            if result and result.unbuffered_active:
                result.unbuffered_active = False
                connection.invalidate()


def _sqlite_file(location: str) -> str | None:
    """The file that a path or a SQLite URL names, unless the URL has options."""
    path = location
    if "://" in location:
        path = location.partition("://")[2][1:]
        if not location.startswith("sqlite") or "?" in path:
            return None
    if path in ("", ":memory:"):
        return None
    return os.path.abspath(os.path.expanduser(path))


def _is_sqlite_file(path: str) -> bool:
    """An empty file counts, as SQLite writes nothing until there is a table."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_HEADER)) in (_SQLITE_HEADER, b"")


def _check_bare_path(name: str, text: str, path: str) -> None:
    """Any text is a valid file name, so a mistyped URL would make a database of that name."""
    has_extension = text.lower().endswith(_SQLITE_EXTENSIONS)
    has_password = masked(text) != text
    if (has_extension and not has_password) or _is_sqlite_file(path):
        return
    # The text is not shown, since a password may be anywhere in it.
    problem = f"{name} is neither a database's URL nor a SQLite file."
    if text.startswith(("$", "%")):
        problem += " It looks like a variable's name: take its value from os.environ."
    raise ValueError(
        f'{problem} Give a URL such as "postgresql://user:password@host/shop", or a path that ends '
        'in .db, .sqlite or .sqlite3. For a new SQLite file of another name, give "sqlite:///name".'
    )


class Database:
    """A URL, or the path of a SQLite file. It holds no connection."""

    def __init__(self, name: str, location: Any) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise TypeError(
                f"{name} must be a database's URL or a SQLite file, not {shorten(location)}"
            )
        text = os.fspath(location)
        path = _sqlite_file(text)
        if path and "://" not in text:
            _check_bare_path(name, text, path)
        self._url = text if "://" in text and path is None else None
        #: The file, if this is SQLite.
        self.path = path

    def __str__(self) -> str:
        """The file, or the URL without its user, password and options."""
        if self.path:
            return self.path
        scheme, _, rest = (self._url or "").partition("://")
        # A password may hold / and ? here, which it may not in a web address.
        after_password = _OPTIONS.sub(r"\1", rest).rpartition("@")[2]
        return masked(f"{scheme}://{after_password.partition('?')[0]}")

    @property
    def dialect(self) -> str:
        """The kind of database, as the URL names it but without the driver."""
        return (self._url or "sqlite").partition("://")[0].partition("+")[0]

    @property
    def gives_json_as_text(self) -> bool:
        return self.dialect in ("sqlite", "mysql", "mariadb")

    @property
    def _place(self) -> str:
        """What identifies the database, whatever the user and the driver."""
        return os.path.realpath(self.path) if self.path else str(self).partition("://")[2]

    def is_same(self, other: object) -> bool:
        return isinstance(other, Database) and other._place == self._place

    @property
    def connections(self) -> int:
        """How many connections to it this process has open."""
        return _connected.count(self._place)

    def committing(self) -> AbstractContextManager[None]:
        """Mark the database as having a write that commits as it goes."""
        return _listed(_committing, self._place)

    @property
    def is_committing(self) -> bool:
        return self._place in _committing

    def copying(self) -> AbstractContextManager[None]:
        """Mark the database as one whose rows are going into a table."""
        return _listed(_copied, self._place)

    @property
    def is_copied(self) -> bool:
        return self._place in _copied

    def _parsed(self) -> Any:
        from sqlalchemy import URL, make_url

        if not self._url:
            return URL.create("sqlite", database=self.path)
        with suppress(ValueError):
            url = make_url(self._url)
            if (url.host or "") in str(self):
                return url
        # Part of the password was taken for the host or the port, which an error would show.
        raise ServiceError(
            f"The database {self} failed: it is no valid URL. In a password, write @ as %40."
        )

    @contextmanager
    def connect(self, **engine_options: Any) -> Iterator[Any]:
        from sqlalchemy import NullPool, create_engine

        with self.explained():
            url = self._parsed()
            options: dict[str, Any] = {}
            if url.drivername in ("postgres", "postgresql"):
                require("psycopg", "postgres")
                url = url.set(drivername="postgresql+psycopg")
                if "connect_timeout" not in url.query:
                    options["connect_timeout"] = _CONNECT_TIMEOUT
            elif url.drivername in ("mariadb", "mysql") and _wants_pymysql():
                require("pymysql", "mariadb")
                url = url.set(drivername=f"{url.drivername}+pymysql")
            elif url.drivername == "sqlite":
                options = {"timeout": _CONNECT_TIMEOUT, "check_same_thread": False}
                engine_options = {}
            if url.drivername == "postgresql+psycopg":
                options["prepare_threshold"] = None  # a pooler may change the server's connection
            engine = create_engine(
                url,
                poolclass=NullPool,
                connect_args=options,
                hide_parameters=True,
                **engine_options,
            )
            connection = engine.connect()
        with _listed(_connected, self._place), connection:
            yield connection

    @contextmanager
    def explained(self, connection: Any = None) -> Iterator[None]:
        """Turn SQLAlchemy's errors, and those of a `connection`'s driver, into `ServiceError`."""
        from sqlalchemy.exc import SQLAlchemyError

        of_driver = connection.dialect.loaded_dbapi.Error if connection else SQLAlchemyError
        try:
            yield
        except (SQLAlchemyError, of_driver) as error:
            said: object = error
            if isinstance(error, SQLAlchemyError):
                said = getattr(error, "orig", None) or error.args[0]
                if "parse" in str(said) and not hasattr(error, "orig"):
                    said = "it is no valid URL"
            cause = masked(" ".join(str(said).split()))
            raise ServiceError(f"The database {self} failed: {clip(cause, 500)}") from None
