"""`sql`: the rows of a query."""

import os
import pickle
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any

from datafun.concurrency.idle_sources import without_waiting
from datafun.connectors.record_hashes import record_hasher
from datafun.connectors.sql.database import Database, leaving_unread
from datafun.connectors.sql.query_text import QueryText
from datafun.connectors.sql.source_types import arrow_type, described, is_sent_rounded
from datafun.engine.config import Config
from datafun.engine.context import KnownFields, Scope, StepContext
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.engine.traits import Traits
from datafun.errors import DataError, NoFilesError, warn
from datafun.values.hashes import digest
from datafun.values.pickling import dumps
from datafun.values.reprs import listing, shorten

_ROWS = 1000
_Pages = Generator[list[dict[str, Any]], None, None]


@dataclass
class SQLDatasetConfig(Config):
    """The options of `load("sql", ...)`, which gives a dict for each row of a query.

    Args:
        url: A SQLAlchemy URL, such as `"postgresql://user:password@host/shop"`, or the path of a
            SQLite file.
        query: The SQL text. A statement that changes the database is refused. A run can be resumed
            only if the query has an `ORDER BY`.
        params: The values of the query's `:name` parameters. A list fills `IN :name`.
        path: Not used. Every config has this field.

    Example:
        >>> _ = dfn.load([{"id": 1}, {"id": 2}]).write_sql("sqlite:///shop.db", "orders")
        >>> query = "select id from orders where id > :last"
        >>> dfn.load("sql", url="sqlite:///shop.db", query=query, params={"last": 1}).collect()
        [{'id': 2}]
    """

    url: str | os.PathLike[str] = field(repr=False)
    query: str
    params: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class _QuerySource(PartitionedSource[None]):
    database: Database
    query: str
    params: Mapping[str, Any]

    @cached_property
    def _text(self) -> QueryText:
        return QueryText(self.query, self.database.dialect)

    @cached_property
    def traits(self) -> Traits:
        if self._text.is_ordered:
            return Traits()
        return Traits(why_not_resumable="its rows have no fixed order. Add ORDER BY a unique key.")

    @property
    def detail(self) -> str:
        return str(self.database)

    def settings(self) -> dict[str, Any]:
        return {"database": self.detail, "query and params": digest([self.query, self.params])}

    def partitions(self, context: StepContext) -> Sequence[None]:
        if self.database.path and not os.path.exists(self.database.path):
            raise NoFilesError(f"There is no database at {self.database.path}. Check url=.")
        if change := self._text.change:
            raise DataError(
                f"The query is a statement that changes the database ({change.upper()}), and a "
                "dataset only reads. Run it through a connection of your own, or use write_sql."
            )
        return [None]

    def known_fields(self, scope: Scope) -> KnownFields | None:
        if self not in scope.sources.declared:
            return None
        return {name: arrow_type(kind) for name, kind in scope.sources.declared[self].items()}

    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        batches = self._batches(context)
        if self.database.dialect == "sqlite":  # it waits for no server
            return batches
        return without_waiting(batches, context)

    def _batches(self, context: StepContext) -> RawBatches:
        pages = self._pages(context.scope)
        if self.database.is_committing:  # an open query would hold up the write's commits
            pages = _fetched_first(pages)
        with closing(pages):
            for records in pages:
                yield RawBatch(records, landmark=record_hasher(records, context.scope))

    def _pages(self, scope: Scope) -> _Pages:
        from sqlalchemy import bindparam, text

        lists: list[Any] = [
            bindparam(name, expanding=True)
            for name in self.params
            if re.search(rf"(?i)\bin\s+:{re.escape(name)}\b", self.query)
        ]
        with self.database.connect() as connection, self.database.explained():
            if connection.dialect.driver == "psycopg":
                from datafun.connectors.sql.source_postgres import warn_of_changes

                warn_of_changes(connection.connection.driver_connection, self.database.is_copied)
            streaming = connection.execution_options(yield_per=_ROWS)
            query = text(self._text.for_sqlalchemy(self.params)).bindparams(*lists)
            with streaming.execute(query, self.params) as result, leaving_unread(connection):
                names = list(result.keys())
                if twice := {name for name in names if names.count(name) > 1}:
                    raise DataError(f"The query gives {listing(twice)} twice. Rename one with AS.")
                description = result.cursor.description
                kinds = (described(connection.dialect.name, each) for each in description)
                scope.sources.declared[self] = dict(zip(names, kinds, strict=False))
                if self.database.is_copied:
                    _warn_of_short_floats(connection.dialect.name, description)
                for rows in result.partitions(_ROWS):
                    yield [dict(zip(names, row, strict=False)) for row in rows]


def _warn_of_short_floats(dialect: str, description: Sequence[Any]) -> None:
    if names := [column[0] for column in description if is_sent_rounded(dialect, column)]:
        warn(
            f"The server sends only 6 digits of a FLOAT, so the copy of {listing(names)} may "
            "differ. To have all, select it with CAST(... AS DOUBLE)."
        )


def _fetched_first(pages: _Pages) -> _Pages:
    with TemporaryFile() as file, closing(pages):
        count = 0
        for records in pages:
            file.write(dumps(records))
            count += 1
        file.seek(0)
        for _ in range(count):
            yield pickle.load(file)


def sql_source(config: Any, **step: Any) -> Source:
    if not isinstance(config.query, str):
        raise TypeError(f"query must be SQL text, not {shorten(config.query)}")
    if not isinstance(config.params, Mapping | None):
        raise TypeError('params must be a dict: {"day": ...} fills :day in the query')
    database, params = Database("url", config.url), dict(config.params or {})
    return _QuerySource(database=database, query=config.query, params=params, **step)
