"""A write whose path has fields in it. Rows wait on disk, and one file is open at a time."""

from typing import Any

from datafun.connectors.files.file_writer import FileWriter, receipt_for, unseen_among
from datafun.connectors.files.partition_paths import NoPartitionError, PartitionPaths, Partitions
from datafun.connectors.files.partition_spool import RowSpool, TableSpool
from datafun.connectors.files.target import WAITING, Target
from datafun.connectors.sink import Receipt, SinkWriter
from datafun.engine.tables import ArrowTable
from datafun.errors import DataError, MissingFieldError
from datafun.formats.arrow.table_writer import TableWriter
from datafun.values.arrow_rows import dicts_of
from datafun.values.field_paths import ABSENT, is_path, value_of
from datafun.values.keys import Fields
from datafun.values.reprs import listing

_CHUNK_ROWS = 256


class PartitionedWriter(SinkWriter):
    """Each checkpoint stages, in one more file, the rows that have begun to wait since the last."""

    def __init__(
        self, files: FileWriter, paths: PartitionPaths, saved: dict[str, Any] | None = None
    ) -> None:
        self.rows = 0
        self._files = files
        self._target = files.target
        self._encoder = files.encoder
        self._fields = paths.fields
        # They are looked for here, as the files may leave out the fields that folders hold.
        self._unseen_columns = files.unseen_columns
        files.unseen_columns = ()
        has_folder_fields = self._target.format.reader.has_folder_fields
        omitted = paths.folder_fields if has_folder_fields else frozenset()
        self._partitions = Partitions(paths, omitted, self._target.is_local)
        self._spool: RowSpool | TableSpool
        if isinstance(self._encoder, TableWriter):
            self._encoder.builder.omitted = omitted
            self._spool = TableSpool(self._encoder.builder)
        else:
            self._spool = RowSpool()
        self._waiting_files = 0
        self._is_finished = False
        if saved:
            self._restore(saved)

    def write(self, rows: list[Any]) -> int:
        self._encoder.written = self.rows
        self._encoder.require_records(rows)
        try:
            numbers = self._partitions.numbers_of([_column(name, rows) for name in self._fields])
        except (KeyError, NoPartitionError):
            numbers = [self._number_of(row, index) for index, row in enumerate(rows)]
        if isinstance(self._spool, TableSpool):
            size = self._spool.add(self._spool.builder.of_records(rows), numbers)
        else:
            size = self._spool.add(rows, numbers)
        self._unseen_columns = unseen_among(self._unseen_columns, rows)
        self.rows += len(rows)
        return size

    def _number_of(self, row: Any, index: int) -> int:
        """The number of one row's partition. This way is slow, but its errors name the row."""
        refusal = self._encoder.refusal
        if missing := [name for name in self._fields if value_of(row, name) is ABSENT]:
            problem = f"the path names {listing(missing)}, but its fields are {listing(row)}."
            raise MissingFieldError(str(refusal(index, row, f"{problem} Add that with assign.")))
        try:
            return self._partitions.number_of(tuple(value_of(row, name) for name in self._fields))
        except NoPartitionError as error:
            raise refusal(index, row, str(error)) from None

    def write_arrow(self, table: ArrowTable) -> None:
        if not self._add_as_arrow(table):
            self.write(list(dicts_of(table.batch)))

    def _add_as_arrow(self, table: ArrowTable) -> bool:
        """Gives false, having added nothing, if the rows must come as dicts."""
        batch = table.batch
        if not isinstance(self._spool, TableSpool):
            return False
        if not set(self._fields) <= set(batch.schema.names):
            return False
        columns = [batch[name].to_pylist() for name in self._fields]
        try:
            numbers = self._partitions.numbers_of(columns)
        except NoPartitionError:
            return False
        built = self._spool.builder.of_table(table)
        if built is None:
            return False
        self._spool.add(built, numbers)
        self._unseen_columns = unseen_among(self._unseen_columns, [batch.schema.names])
        self.rows += len(table)
        return True

    def save(self) -> dict[str, Any]:
        self._spool.flush()
        if self._spool.has_unsaved and not self._is_finished:
            target = self._target
            with target.create_hidden(_waiting_path(target, self._waiting_files)) as file:
                self._spool.save_to(file)
                target.storage.sync(file)
            self._waiting_files += 1
        return {
            "rows": self.rows,
            "unseen_columns": self._unseen_columns,
            "encoder": self._encoder.save(),
            "partitions": self._partitions.found,
            "waiting_files": self._waiting_files,
        }

    @staticmethod
    def files_needed(target: Target, saved: dict[str, Any]) -> dict[str, int]:
        """The staged files that a saved state relies on, each with the least size it may have."""
        return {_waiting_path(target, number): 0 for number in range(saved["waiting_files"])}

    def _restore(self, saved: dict[str, Any]) -> None:
        self.rows = saved["rows"]
        self._unseen_columns = saved["unseen_columns"]
        self._encoder.restore(saved["encoder"])
        self._partitions.restore(saved["partitions"])
        self._waiting_files = saved["waiting_files"]
        for path in self.files_needed(self._target, saved):
            [file] = self._target.storage.find(path)
            self._spool.restore_from(file)

    def finish(self) -> Receipt:
        self._is_finished = True
        if not self.rows:  # they belong to no partition, and so make no file
            return receipt_for(0, [], ())
        self._spool.flush()
        found = self._partitions.found
        for number in sorted(range(len(found)), key=lambda number: found[number][0]):
            self._files.begin_partition(*found[number])
            self._write_out(number)
        self._files.finish()
        try:
            self._partitions.check_distinct(self._target.staged(0))
        except NoPartitionError as error:
            raise DataError(f"{self._target.options.path}: {error}") from None
        return receipt_for(self.rows, self._files.finished, self._unseen_columns)

    def _write_out(self, number: int) -> None:
        if isinstance(self._spool, TableSpool):
            for batch in self._spool.batches_of(number):
                self._files.write_arrow(ArrowTable(batch, has_declared_types=False))
            return
        for rows in self._spool.rows_of(number):
            begin = 0
            while begin < len(rows):
                end = begin + min(self._files.room or _CHUNK_ROWS, _CHUNK_ROWS)
                self._files.write(rows[begin:end])
                begin = end

    def close(self) -> None:
        self._files.close()
        self._spool.close()


def _waiting_path(target: Target, number: int) -> str:
    return target.staged(number) + WAITING


def _column(name: str, rows: list[dict[str, Any]]) -> list[Any]:
    if is_path(name):
        return list(map(Fields(name), rows))
    return [row[name] for row in rows]
