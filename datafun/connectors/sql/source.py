"""`sql`: the rows of a query, and the types that its driver declares for them."""

import os
import pickle
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any, ClassVar

from datafun.concurrency.idle_sources import without_waiting
from datafun.connectors.record_hashes import record_hasher
from datafun.connectors.sql.database import Database, leaving_unread
from datafun.connectors.sql.query_text import QueryText
from datafun.engine.config import Config
from datafun.engine.context import KnownFields, Scope, StepContext
from datafun.engine.partitions import PartitionedSource
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.engine.traits import Traits
from datafun.errors import DataError, NoFilesError
from datafun.values.hashes import digest
from datafun.values.pickling import dumps
from datafun.values.reprs import listing, shorten

_ROWS = 1000
_Pages = Generator[list[dict[str, Any]], None, None]

#: The names of Arrow types, by PostgreSQL's OIDs.
_POSTGRES_TYPES = {
    16: "bool",
    17: "binary",
    20: "int64",
    21: "int16",
    23: "int32",
    25: "string",
    700: "double",  # the driver parses a real's text, which gives no 32-bit float
    701: "double",
    1042: "string",
    1043: "string",
    1082: "date32",
    1083: "time64[us]",
    1114: "timestamp[us]",
    1184: "instant",
    1186: "duration[us]",
    1700: "decimal",
}
#: The same, by the field types of MySQL's protocol. Text has none here, as bytes share its types.
_MYSQL_TYPES = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13), "int64"),
    **dict.fromkeys((4, 5), "double"),
    **dict.fromkeys((7, 12), "timestamp[us]"),
    10: "date32",
    11: "duration[us]",
    246: "decimal",
}
_MYSQL_FLOAT = 4
_TYPES_BY_DIALECT = {"postgresql": _POSTGRES_TYPES, "mysql": _MYSQL_TYPES, "mariadb": _MYSQL_TYPES}
_DECIMAL128_DIGITS = 38
_DECIMAL256_DIGITS = 76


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
class QuerySource(PartitionedSource[None]):
    database: Database
    query: str
    params: Mapping[str, Any]
    refuses_inexact_values: ClassVar[bool] = True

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
        return {name: _arrow_type(kind) for name, kind in scope.sources.declared[self].items()}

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
                yield RawBatch(records, hash_item=record_hasher(records, context.scope))

    def _pages(self, scope: Scope) -> _Pages:
        from sqlalchemy import bindparam, text

        lists: list[Any] = [
            bindparam(name, expanding=True)
            for name in self.params
            if re.search(rf"(?i)\bin\s+:{re.escape(name)}\b", self.query)
        ]
        with self.database.connect() as connection, self.database.explained():
            if self.refuses_inexact_values and connection.dialect.driver == "psycopg":
                from datafun.connectors.sql.source_postgres import refuse_changes

                refuse_changes(connection.connection.driver_connection, self.database.is_copied)
            streaming = connection.execution_options(yield_per=_ROWS)
            query = text(self._text.for_sqlalchemy(self.params)).bindparams(*lists)
            with streaming.execute(query, self.params) as result, leaving_unread(connection):
                names = list(result.keys())
                if twice := {name for name in names if names.count(name) > 1}:
                    raise DataError(f"The query gives {listing(twice)} twice. Rename one with AS.")
                description = result.cursor.description
                kinds = (_declared_type(connection.dialect.name, each) for each in description)
                scope.sources.declared[self] = dict(zip(names, kinds, strict=False))
                if self.refuses_inexact_values and self.database.is_copied:
                    _refuse_short_floats(connection.dialect.name, description)
                for rows in result.partitions(_ROWS):
                    yield [dict(zip(names, row, strict=False)) for row in rows]


def _declared_type(dialect: str, column: Sequence[Any]) -> Any:
    """The type of an entry in a cursor's description: a name, or a decimal's precision and scale.

    These are plain values, so that reading imports no pyarrow.
    """
    if dialect not in _TYPES_BY_DIALECT:
        return None
    name = _TYPES_BY_DIALECT[dialect].get(column[1])
    if name != "decimal":
        return name
    precision, scale = column[4], column[5]
    is_bounded = precision and scale is not None and 0 <= scale <= precision <= _DECIMAL256_DIGITS
    return (precision, scale) if is_bounded else None


def _arrow_type(declared: Any) -> Any:
    if declared is None:
        return None
    import pyarrow

    if isinstance(declared, tuple):
        precision, scale = declared
        if precision <= _DECIMAL128_DIGITS:
            return pyarrow.decimal128(precision, scale)
        return pyarrow.decimal256(precision, scale)
    if declared == "instant":
        return pyarrow.timestamp("us", "UTC")
    return pyarrow.type_for_alias(declared)


def _refuse_short_floats(dialect: str, description: Sequence[Any]) -> None:
    if _TYPES_BY_DIALECT.get(dialect) is not _MYSQL_TYPES:
        return
    if names := [column[0] for column in description if column[1] == _MYSQL_FLOAT]:
        raise DataError(
            f"The server sends only 6 digits of a FLOAT, so the copy of {listing(names)} may "
            "differ. To have all, select it with CAST(... AS DOUBLE)."
        )


def _fetched_first(pages: _Pages) -> _Pages:
    """The same pages, given only after the whole result has been read to disk."""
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
    database = Database("url", config.url)
    params = dict(config.params or {})
    return QuerySource(database=database, query=config.query, params=params, **step)
