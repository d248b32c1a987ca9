"""Which dialect a database gets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from datafun.connectors.sql.database import Database
from datafun.connectors.sql.dialect import Dialect


@contextmanager
def connected(database: Database) -> Iterator[Dialect]:
    if database.path:
        os.makedirs(os.path.dirname(database.path), exist_ok=True)
    with database.connect() as connection:
        with database.explained(connection):
            dialect = _class_for(connection.dialect)(connection)
        yield dialect


def _class_for(dialect: Any) -> type[Dialect]:
    """Imports only that one, as each costs time."""
    if (dialect.name, dialect.driver) == ("sqlite", "pysqlite"):
        from datafun.connectors.sql.sqlite import SQLite

        return SQLite
    if (dialect.name, dialect.driver) == ("postgresql", "psycopg"):
        from datafun.connectors.sql.postgres import PostgreSQL

        return PostgreSQL
    if dialect.driver == "pymysql" and dialect.is_mariadb:
        from datafun.connectors.sql.mariadb import MariaDB

        return MariaDB
    from datafun.connectors.sql.generic import Generic

    return Generic
