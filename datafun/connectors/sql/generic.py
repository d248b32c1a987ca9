"""Any other database that SQLAlchemy knows: appending and replacing, through its statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy import exc

from datafun.connectors.sql.batches import Batch
from datafun.connectors.sql.column_types import ColumnType
from datafun.connectors.sql.declared_types import from_sql
from datafun.connectors.sql.dialect import Column, Dialect, TableName

_MOST_DIGITS = 38
_USUAL_SCALE = 10
_TYPES: dict[str, Any] = {
    "unknown": sa.UnicodeText(),
    "bool": sa.Boolean(),
    "int": sa.BigInteger(),
    "float": sa.Double(),
    "text": sa.UnicodeText(),
    "bytes": sa.LargeBinary(),
    "date": sa.Date(),
    "uuid": sa.String(36),
    "json": sa.UnicodeText(),
}


class Generic(Dialect):
    has_transactional_ddl = False
    is_complete = False

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._dialect = connection.dialect

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        options = {"no_parameters": True}
        with self.connection.exec_driver_sql(statement, execution_options=options) as result:
            return list(result) if result.returns_rows else []

    def quoted(self, name: str | TableName) -> str:
        if isinstance(name, TableName):
            return super().quoted(name)
        text = str(self._dialect.identifier_preparer.quote(name))
        # SQLAlchemy doubles it for some drivers, which undo that only if there are parameters.
        return text.replace("%%", "%") if text.count("%") > name.count("%") else text

    def folded(self, name: str) -> str:
        return name.lower()

    def why_not_a_name(self, name: Any) -> str | None:
        problem = super().why_not_a_name(name)
        most = self._dialect.max_identifier_length
        if not problem and len(name.encode()) > most:
            return f"the database takes {most} bytes"
        return problem

    def begin(self) -> None:
        self.connection.commit()  # SQLAlchemy begins with the next statement

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        self.connection.rollback()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with self.connection.begin_nested():
            yield

    def resolved(self, table: TableName) -> TableName:
        return table

    def columns(self, table: TableName) -> list[Column] | None:
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(table.name, table.schema):
            return None
        is_mysql = self._dialect.name in ("mysql", "mariadb")
        columns = []
        for found in inspector.get_columns(table.name, table.schema):
            is_known = not isinstance(found["type"], sa.types.NullType)
            declared = found["type"].compile(self._dialect) if is_known else "unknown"
            # Where a type does not say, only the standard's TIMESTAMP is sure to keep fractions.
            is_standard = "TIME ZONE" in declared or not is_mysql
            keeps_fractions = is_standard and declared != "DATETIME"
            kind = from_sql(declared, second_digits=6 if keeps_fractions else 0)
            if declared == "FLOAT":
                kind = replace(kind, is_single_precision=is_mysql)
            columns.append(Column(found["name"], kind, declared, found.get("default") is not None))
        return columns

    def cascades(self, table: TableName) -> list[str]:
        keys = sa.inspect(self.connection).get_multi_foreign_keys(table.schema)
        return [
            name
            for (_, name), found in keys.items()
            for key in found
            if key["referred_table"] == table.name != name
            and key.get("options", {}).get("ondelete", "").upper().startswith(("CASCADE", "SET"))
        ]

    def sql_type(self, column: Column) -> str | None:
        kind = column.type
        found = _TYPES.get(kind.kind)
        if kind.kind == "decimal":
            scale = _USUAL_SCALE if kind.scale is None else kind.scale
            if column.is_inferred and (kind.digits or 0) <= _MOST_DIGITS - _USUAL_SCALE:
                scale = max(scale, _USUAL_SCALE)  # a later write may bring more digits
            found = sa.Numeric(_MOST_DIGITS, scale)
        elif kind.kind == "timestamp":
            found = sa.DateTime(timezone=bool(kind.is_aware))
        elif kind.kind == "time":
            found = sa.Time(timezone=bool(kind.is_aware))
        return None if found is None else str(found.compile(self._dialect))

    def bound(self, value: Any, column: ColumnType) -> Any:
        return str(value) if type(value) is UUID else value

    def refusal(self, error: Exception) -> str | None:
        if isinstance(error, exc.IntegrityError | exc.DataError):
            return str(error.orig)
        return str(error) if isinstance(error, UnicodeEncodeError) else None

    def insert(self, table: TableName, batch: Batch) -> int:
        # Parameters are named by number, as a column's name may hold anything.
        keys = [f"p{number}" for number in range(len(batch.names))]
        columns: list[Any] = [
            sa.Column(name, key=key) for name, key in zip(batch.names, keys, strict=True)
        ]
        target = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema)
        rows = [dict(zip(keys, row, strict=True)) for row in batch.rows()]
        self.connection.execute(target.insert(), rows)
        return len(rows)  # not every driver counts them
