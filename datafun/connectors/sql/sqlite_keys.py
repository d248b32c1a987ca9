"""Keys that SQLite holds as text, where one time, UUID or decimal has many spellings."""

import re
import sqlite3
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import MAX_PREC, Context, Decimal
from typing import Any
from uuid import UUID

from datafun.connectors.sql.batches import Batch
from datafun.connectors.sql.dialect import Column, Dialect, TableName
from datafun.errors import DataError
from datafun.formats.base import PAST_MICROSECONDS
from datafun.values.reprs import listing

_KINDS: dict[type | None, type] = {
    date: datetime,
    datetime: datetime,
    time: time,
    UUID: UUID,
    Decimal: Decimal,
}
_DECLARED = {"DATE|TIMESTAMP": datetime, "TIME": time, "UUID|GUID": UUID, "DECIMAL TEXT": Decimal}
_EXACT = Context(prec=MAX_PREC)
_TABLE = "temp.datafun_spellings"


def spelled_kind(column: Column) -> type | None:
    """What the column's text stands for, by its values or else by its declared type."""
    declared = (column.declared or "").upper()
    named = (kind for words, kind in _DECLARED.items() if re.match(rf"({words})", declared))
    return _KINDS.get(column.spelled_type) or _KINDS.get(next(named, None))


class Spellings:
    """A temporary table of the target's keys: what each means, and how the target spells it."""

    def __init__(self, dialect: Dialect, table: TableName, key: list[Column]) -> None:
        self._driver = dialect.driver
        self._names = [column.name for column in key]
        self.kinds = [spelled_kind(column) for column in key]
        #: For each column, whether the times that it held have an offset.
        self._awareness: list[set[bool]] = [set() for _ in key]
        self._has_read_table = False
        meanings = ", ".join(f"meaning{place}" for place in range(len(key)))
        spellings = ", ".join(f"spelling{place}" for place in range(len(key)))
        marks = ", ".join("?" * len(key))
        self._find = f"SELECT {spellings} FROM {_TABLE} WHERE ({meanings}) = ({marks})"
        self._add = f"INSERT INTO {_TABLE} VALUES ({marks}, {marks})"
        dialect.execute(f"DROP TABLE IF EXISTS {_TABLE}")
        dialect.execute(
            f"CREATE TABLE {_TABLE} ({meanings}, {spellings}, PRIMARY KEY ({meanings})) "
            "WITHOUT ROWID"
        )
        self._read(dialect, table)

    def _read(self, dialect: Dialect, table: TableName) -> None:
        is_filled = " AND ".join(f"{dialect.quoted(name)} IS NOT NULL" for name in self._names)
        keys = self._driver.execute(
            f"SELECT {dialect.listed(self._names)} FROM {dialect.quoted(table)} WHERE {is_filled}"
        )
        try:
            self._driver.executemany(self._add, ([*self._meanings(key), *key] for key in keys))
        except sqlite3.IntegrityError:
            raise DataError(
                f"The table {table.name!r} has rows whose key, {listing(self._names)}, is the "
                "same but for its spelling. Remove its duplicates first."
            ) from None
        finally:
            keys.close()
        self._has_read_table = True

    def _meanings(self, key: Any) -> list[Any]:
        return [self._meaning(place, cell) for place, cell in enumerate(key)]

    def _meaning(self, place: int, cell: Any) -> Any:
        kind = self.kinds[place]
        try:
            if kind is Decimal:
                return str(Decimal(str(cell)).normalize(_EXACT) or 0)
            if kind is None or type(cell) is not str or PAST_MICROSECONDS.search(cell):
                return cell
            if kind is UUID:
                return str(UUID(cell))
            if kind is time:
                return str(time.fromisoformat(cell))
            moment = datetime.fromisoformat(cell)
            self._note_awareness(place, moment.tzinfo is not None)
            if moment.tzinfo:
                moment = moment.astimezone(UTC)
            return moment.isoformat()
        except (ValueError, ArithmeticError):  # then only the same text is the same key
            return cell

    def _note_awareness(self, place: int, is_aware: bool) -> None:
        held = self._awareness[place]
        if not self._has_read_table:
            held.add(is_aware)
        elif held and is_aware not in held:
            raise sqlite3.DataError(
                f"its key {self._names[place]!r} has {'an' if is_aware else 'no'} offset, unlike "
                "the table's times, so they cannot be compared. Convert it."
            )

    def respelled(self, batch: Batch) -> Batch:
        """A key that is new keeps its spelling, and later ones follow that."""
        places = [batch.names.index(name) for name in self._names]
        cells = list(batch.cells)
        for row in range(0, len(cells), len(batch.names)):
            key = [cells[row + place] for place in places]
            meanings = self._meanings(key)
            if known := self._driver.execute(self._find, meanings).fetchone():
                for place, spelling in zip(places, known, strict=True):
                    cells[row + place] = spelling
            else:
                self._driver.execute(self._add, [*meanings, *key])
        return replace(batch, cells=cells)
