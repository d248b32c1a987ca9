"""The table of one write: making it, keeping it in step with its columns, and replacing it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from datafun.connectors.sql.column_types import UNKNOWN, ColumnType
from datafun.connectors.sql.columns import Columns, EncodedJSON
from datafun.connectors.sql.declared_types import from_arrow, from_sql
from datafun.connectors.sql.dialect import Column, Dialect, TableName
from datafun.engine.context import KnownFields
from datafun.errors import CheckpointError, DataError, warn
from datafun.values.reprs import listing


@dataclass(frozen=True)
class Options:
    """The checked arguments of `write_sql`."""

    table: TableName
    mode: str
    key: tuple[str, ...]
    schema: dict[str, ColumnType]
    resume: bool

    @property
    def shown(self) -> str:
        return f"table {self.table.dotted!r}"


class TargetTable:
    """The table that a write fills. Make it inside a transaction."""

    def __init__(
        self,
        dialect: Dialect,
        options: Options,
        known_fields: Callable[[], KnownFields | None],
        encoded_json: EncodedJSON,
        saved: list[dict[str, Any]],
    ) -> None:
        self._dialect = dialect
        self._options = options
        self._known_fields = known_fields
        self._final = dialect.resolved(options.table)
        #: Where the rows go: the table, or one that takes its place at the end.
        self.name = self._final
        #: What a rollback leaves to do, where making and changing tables commits.
        self._undo: list[Callable[[], None]] = []
        found = self._find()
        self._was_there = found is not None
        if self._is_staged():
            self.name = self._final.beside("new")
            found = None
            dialect.drop(self.name)  # a killed write may have left it
        elif found and options.mode == "replace":
            self._check_cascades()
        #: Whether the database has the table of `name` yet.
        self._exists = found is not None
        self._has_key = not options.key
        self.columns = Columns(dialect, options.shown, found or [], options.schema, encoded_json)
        self._restore(saved)
        for column in found or ():
            if column.type == UNKNOWN or column.is_empty:
                self._take_up_if_empty(column)

    def _find(self) -> list[Column] | None:
        dialect = self._dialect
        found = dialect.columns(self._final)
        may_undo = not dialect.has_transactional_ddl and not self._options.resume
        if found is None or self._options.mode == "replace" or may_undo:
            dialect.lock_definition(self._final)
            found = dialect.columns(self._final)
        return found

    def _is_staged(self) -> bool:
        """Whether the rows go to a new table, which takes the final name at the end."""
        dialect = self._dialect
        options = self._options
        if self._was_there:
            return options.mode == "replace" and dialect.is_bare(self._final)
        commits_early = options.resume and options.mode != "replace"
        return dialect.is_complete and not dialect.has_transactional_ddl and not commits_early

    def _check_cascades(self) -> None:
        if others := self._dialect.cascades(self._final):
            raise DataError(
                f"Replacing the rows of {self._options.shown} would delete or change rows of "
                f'{listing(others)}, whose foreign keys refer to it. Use mode="upsert".'
            )
        if heirs := self._dialect.heirs(self._final):
            raise DataError(
                f"Replacing the rows of {self._options.shown} would delete those of "
                f'{listing(heirs)}, which inherit from it. Use mode="upsert".'
            )

    def _take_up_if_empty(self, column: Column) -> None:
        """A column that was made for `None` alone can take any type, unless it has been filled."""
        name = self._dialect.quoted(column.name)
        table = self._dialect.quoted(self.name)
        column.is_empty = not self._dialect.execute(
            f"SELECT 1 FROM {table} WHERE {name} IS NOT NULL LIMIT 1"
        )
        if column.type != UNKNOWN:
            return
        if column.is_empty:
            column.is_ours = True
            column.declared = self._dialect.sql_type(column)
            column.type = self._options.schema.get(column.name, UNKNOWN)
            column.is_inferred = column.type == UNKNOWN
        else:
            column.is_ours = column.is_inferred = False
            column.type = from_sql(column.declared or "text")

    def save(self) -> list[dict[str, Any]]:
        """The columns that this write has made, so that it can still widen them after a resume."""
        return [
            {
                "name": column.name,
                "type": asdict(column.type),
                "is_inferred": column.is_inferred,
                "is_empty": column.is_empty,
            }
            for column in self.columns.all()
            if column.is_ours
        ]

    def _restore(self, saved: list[dict[str, Any]]) -> None:
        for each in saved:
            column = self.columns.get(each["name"]) or self.columns.add(each["name"])
            column.type = ColumnType(**each["type"])
            column.is_ours = True
            column.is_inferred = each["is_inferred"]
            column.is_empty = each["is_empty"]
            # Elsewhere the checkpoint may be ahead of the table, so the type is set again.
            if column.declared and self._dialect.has_transactional_ddl:
                column.declared = self._dialect.sql_type(column)

    def check_still_there(self) -> None:
        if not self._was_there:
            raise CheckpointError(
                f"The {self._options.shown}, which held the rows so far, is gone."
            )

    @property
    def key(self) -> list[Column]:
        return [self.columns.of_field(name) for name in self._options.key]

    def add_given_columns(self) -> None:
        for name in self._options.schema:
            if not self.columns.get(name):
                self.columns.add(name)

    def add_declared_columns(self) -> None:
        """Add the columns that the source or `schema=` declares, as the input has no record."""
        if self._exists or self.columns.all():
            return
        known = self._known_fields() or {}
        for name in known:
            if not self.columns.get(name):
                self.columns.add(name)
        if known or not self._was_there:
            self.add_given_columns()

    def outdated(self) -> list[Column]:
        """The columns that the database does not have yet as they are now."""
        ours = [column for column in self.columns.all() if column.is_ours]
        return [column for column in ours if column.declared != self._dialect.sql_type(column)]

    def update(self) -> None:
        """Bring the database's table up to the columns."""
        if outdated := self.outdated():
            self._use_hints(outdated)
            self._alter(outdated)
        if not self._has_key:
            self._add_key()

    def _alter(self, outdated: list[Column]) -> None:
        dialect = self._dialect
        new = [column for column in outdated if column.declared is None]
        changed = [column for column in outdated if column.declared is not None]
        if changed:
            existing = [column for column in self.columns.all() if column.declared is not None]
            dialect.retype(self.name, changed, existing)
        if self._exists:
            for column in new:
                dialect.add_column(self.name, column)
                self._undo.append(partial(dialect.drop_column, self.name, column.name))
        else:
            dialect.create(self.name, new)
            self._undo.append(partial(dialect.drop, self.name))
            self._exists = True
        for column in outdated:
            column.declared = dialect.sql_type(column)
        if not dialect.is_complete:
            self._learn_limits()

    def _use_hints(self, columns: list[Column]) -> None:
        if untyped := [column for column in columns if column.type == UNKNOWN]:
            known = self._known_fields() or {}
            for column in untyped:
                column.type = from_arrow(known.get(column.name))
                if not self._dialect.sql_type(column):
                    column.type = UNKNOWN

    def _learn_limits(self) -> None:
        """Only a database that we do not know can tell what the types that it chose hold."""
        for found in self._dialect.columns(self.name) or ():
            column = self.columns.get(found.name)
            if column and column.is_ours and column.type.kind != "json":
                column.type = found.type
                column.declared = found.declared
                column.is_ours = column.is_inferred = column.is_empty = False

    def _add_key(self) -> None:
        found = [self.columns.get(name) for name in self._options.key]
        key = [column for column in found if column and column.type != UNKNOWN]
        if len(key) < len(found):
            return
        names = {column.name for column in key}
        if not any(unique and unique <= names for unique in self._dialect.unique_keys(self.name)):
            try:
                self._dialect.add_key(self.name, key)
            except Exception as error:
                said = self._dialect.refusal(error)
                if not said:
                    raise
                raise DataError(
                    f"The {self._options.shown} cannot be given a unique index on "
                    f"{listing(self._options.key)} ({said}). Remove its duplicates first."
                ) from None
            self._undo.append(partial(self._dialect.drop_key, self.name, key))
        self._has_key = True

    def clear(self) -> None:
        if self._was_there and (self.name == self._final or not self._exists):
            self._dialect.clear(self._final)

    def finish(self) -> None:
        """Put a staged table in its place. Readers see the result by the next commit."""
        if self._exists and self.name != self._final:
            self._dialect.swap(self.name, self._final)
        elif not self._exists and not self._was_there:
            warn(
                f"The {self._options.shown} was not made, as no record told its columns. To have "
                "it even then, give them in schema=."
            )

    def undo(self) -> None:
        """Undo the changes that a rollback has left, where making and changing tables commits."""
        if not self._dialect.has_transactional_ddl:
            for step in reversed(self._undo):
                with suppress(Exception):  # the error that led here matters more
                    step()
            self._dialect.commit()
