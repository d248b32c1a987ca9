"""`write_sql`."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from datafun.engine.failures import OnError
from datafun.engine.fluent import Fluent, T
from datafun.sinks.base import Written
from datafun.storage.database import Database
from datafun.util import arguments
from datafun.util.reprs import shorten


def _key(mode: str, key: Any) -> tuple[str, ...]:
    if mode != "upsert":
        if key is not None:
            raise ValueError(f'key is for mode="upsert", and mode="{mode}" would ignore it')
        return ()
    if not key:
        raise ValueError('mode="upsert" needs key=, the field or fields that identify a row')
    return arguments.names("key", key)


def _schema_and_name(table: Any) -> tuple[str | None, str]:
    if not isinstance(table, str):
        raise TypeError(f"table must be a name, not {shorten(table)}")
    parts = table.split(".", 1)
    if not all(parts):
        raise ValueError(f'table must be like "orders" or "shop.orders", not {table!r}')
    return parts[0] if len(parts) > 1 else None, parts[-1]


class WriteSQLMethods(Fluent[T]):
    def write_sql(
        self,
        url: str | os.PathLike[str],
        table: str,
        *,
        mode: Literal["append", "replace", "upsert"] = "append",
        key: str | Sequence[str] | None = None,
        schema: Any = None,
        resume: bool = False,
        checkpoint_every: float = 10,
        on_error: OnError = "raise",
        progress: bool | None = None,
    ) -> Written:
        """Run the dataset and write each record as a row of a database table.

        A missing table is made, and a new field becomes a new column. No value is cut or rounded to
        fit. After an error the table is as it was, apart from the rows that `resume=True` has
        already committed.

        Args:
            url: A SQLAlchemy URL, such as "postgresql://user:password@host/shop", or the path of a
                SQLite file.
            table: The table's name, or "schema.name".
            mode: "append" adds rows. "replace" leaves only the new rows. "upsert" updates the row
                that has the record's `key`, or else adds one; the last record with a key wins, and
                fields that it lacks keep their values.
            key: For an upsert, the field or fields that identify a row.
            schema: Types for new columns, as in `{"price": Decimal}`, or a pyarrow schema. By
                default, the types are inferred.
            resume: Whether to commit checkpoints with the rows, so that the same call carries on
                after a crash.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            on_error: What to do with a row that the table refuses: "raise", "skip" it and warn at
                the end, or a function that takes a `Failure`, such as a `DeadLetters`.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, whose `rows` is the number of records written.

        Example:
            >>> dfn.load([{"id": 1, "state": "open"}]).write_sql("shop.db", "orders").rows
            1
            >>> changes = dfn.load([{"id": 1, "state": "paid"}])
            >>> changes.write_sql("shop.db", "orders", mode="upsert", key="id").rows
            1
            >>> dfn.load("sql", url="sqlite:///shop.db", query="select * from orders").collect()
            [{'id': 1, 'state': 'paid'}]
        """
        from datafun.sinks.sql.declared_types import from_schema
        from datafun.sinks.sql.dialect import TableName
        from datafun.sinks.sql.sink import write_table
        from datafun.sinks.sql.table import Options

        database = Database("url", url)
        arguments.one_of("mode", mode, ("append", "replace", "upsert"))
        resume = arguments.flag("resume", resume)
        name = TableName(*_schema_and_name(table))
        options = Options(name, mode, _key(mode, key), from_schema(schema), resume)
        every = max(arguments.number("checkpoint_every", checkpoint_every), 0) if resume else None
        policy = arguments.error_policy(on_error)
        return write_table(self._plan, database, options, policy, every, progress)
