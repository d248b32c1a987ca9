"""`sql`: the rows of a query."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from datafun.dataset import Config
from datafun.engine.context import StepContext
from datafun.engine.partitions import PartitionedSource, RawBatch, RawBatches
from datafun.engine.steps import Source
from datafun.engine.traits import Traits
from datafun.errors import DataError, NoFilesError
from datafun.serialize.digest import digest
from datafun.sources.base import BuiltIn
from datafun.storage.database import Database
from datafun.util.reprs import listing, shorten

_ROWS = 1000


@dataclass
class SQLDatasetConfig(Config):
    """The options of `sql`."""

    url: str | os.PathLike[str] = field(repr=False)
    query: str
    params: Mapping[str, Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class _QuerySource(PartitionedSource[None]):
    database: Database
    query: str
    params: Mapping[str, Any]

    @property
    def traits(self) -> Traits:
        if re.search(r"(?i)\border\s+by\b", self.query):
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
        return [None]

    def read(self, partition: None, start: Any, context: StepContext) -> RawBatches:
        from sqlalchemy import bindparam, text

        lists: list[Any] = [
            bindparam(name, expanding=True)
            for name in self.params
            if re.search(rf"(?i)\bin\s+:{re.escape(name)}\b", self.query)
        ]
        with self.database.connect() as connection, self.database.explained():
            streaming = connection.execution_options(yield_per=_ROWS)
            with streaming.execute(text(self.query).bindparams(*lists), self.params) as result:
                names = list(result.keys())
                if twice := {name for name in names if names.count(name) > 1}:
                    raise DataError(f"The query gives {listing(twice)} twice. Rename one with AS.")
                for rows in result.partitions(_ROWS):
                    yield RawBatch([dict(zip(names, row, strict=False)) for row in rows])


class SQLDataset(BuiltIn[dict[str, Any]]):
    """Streams the rows of a SQL query, through a server-side cursor."""

    _id = "sql"
    _stored_kind = "SQLDataset"

    def _source(self, **step: Any) -> Source:
        config = self.config
        if not isinstance(config.query, str):
            raise TypeError(f"query must be SQL text, not {shorten(config.query)}")
        if not isinstance(config.params, Mapping | None):
            raise TypeError('params must be a dict: {"day": ...} fills :day in the query')
        database, params = Database("url", config.url), dict(config.params or {})
        return _QuerySource(database=database, query=config.query, params=params, **step)
