"""A write whose path has fields in it. Rows wait on disk, and one file is open at a time."""

from typing import Any

from datafun.connectors.driver import write_table
from datafun.connectors.files.file_writer import FileWriter, unseen_among
from datafun.connectors.files.partition_paths import NoPartitionError, PartitionPaths, Partitions
from datafun.connectors.files.partition_spool import RowSpool, TableSpool
from datafun.connectors.sink import Receipt, SinkWriter
from datafun.engine.tables import Table
from datafun.errors import DataError, MissingFieldError
from datafun.formats.arrow_tables import TableWriter
from datafun.values.arrow_rows import dicts_of
from datafun.values.field_paths import ABSENT, is_path, value_of
from datafun.values.keys import Fields
from datafun.values.reprs import listing

_CHUNK_ROWS = 256


class PartitionedWriter(SinkWriter):
    def __init__(self, files: FileWriter, paths: PartitionPaths) -> None:
        self.files, self._fields, self.rows = files, paths.fields, 0
        self.unseen_columns, files.unseen_columns = files.unseen_columns, ()
        writer, target = files.writer, files.target
        omitted = paths.folder_fields if target.format.reader.has_folder_fields else frozenset()
        self.partitions = Partitions(paths, omitted, target.is_local)
        self.spool: RowSpool | TableSpool = RowSpool()
        if isinstance(writer, TableWriter):
            writer.builder.omitted = omitted
            self.spool = TableSpool(writer.builder)

    def write(self, rows: list[Any]) -> int:
        self.files.writer.written = self.rows
        self.files.writer.require_records(rows)
        try:
            numbers = self.partitions.numbers_of([_column(name, rows) for name in self._fields])
        except (KeyError, NoPartitionError):
            numbers = [self._number_of(row, index) for index, row in enumerate(rows)]
        if isinstance(self.spool, TableSpool):
            size = self.spool.add(self.spool.builder.of_records(rows), numbers)
        else:
            size = self.spool.add(rows, numbers)
        self.unseen_columns = unseen_among(self.unseen_columns, rows)
        self.rows += len(rows)
        return size

    def _number_of(self, row: Any, index: int) -> int:
        """Slower, but its errors name the row."""
        refusal = self.files.writer.refusal
        if missing := [name for name in self._fields if value_of(row, name) is ABSENT]:
            problem = f"the path names {listing(missing)}, but its fields are {listing(row)}."
            raise MissingFieldError(str(refusal(index, row, f"{problem} Add that with assign.")))
        try:
            return self.partitions.number_of(tuple(value_of(row, name) for name in self._fields))
        except NoPartitionError as error:
            raise refusal(index, row, str(error)) from None

    def write_arrow(self, table: Table) -> None:
        if not self._took(table):
            self.write(list(dicts_of(table.batch)))

    def _took(self, table: Table) -> bool:
        batch, spool = table.batch, self.spool
        if not isinstance(spool, TableSpool) or not set(self._fields) <= set(batch.schema.names):
            return False
        try:
            numbers = self.partitions.numbers_of([batch[name].to_pylist() for name in self._fields])
        except NoPartitionError:
            return False
        if (built := spool.builder.of_table(table)) is None:
            return False
        spool.add(built, numbers)
        self.unseen_columns = unseen_among(self.unseen_columns, [batch.schema.names])
        self.rows += len(table)
        return True

    def finish(self) -> Receipt:
        """No rows make no file, as they belong to no partition."""
        if not self.rows:
            return Receipt(0)
        self.spool.flush()
        found = self.partitions.found
        for number in sorted(range(len(found)), key=lambda number: found[number][0]):
            self.files.begin_partition(*found[number])
            self._write_out(number)
        parts = self.files.finish().parts
        try:
            self.partitions.check_distinct(self.files.target.staged(0))
        except NoPartitionError as error:
            raise DataError(f"{self.files.target.options.path}: {error}") from None
        return Receipt(self.rows, parts, self.unseen_columns)

    def _write_out(self, number: int) -> None:
        if isinstance(self.spool, TableSpool):
            for batch in self.spool.batches_of(number):
                write_table(Table(batch, has_declared_types=False), self.files)
            return
        for rows in self.spool.rows_of(number):
            at = 0
            while chunk := rows[at : at + min(self.files.room or _CHUNK_ROWS, _CHUNK_ROWS)]:
                self.files.write(chunk)
                at += len(chunk)

    def close(self) -> None:
        self.files.close()
        self.spool.close()


def _column(name: str, rows: list[dict[str, Any]]) -> list[Any]:
    return list(map(Fields(name), rows)) if is_path(name) else [row[name] for row in rows]
