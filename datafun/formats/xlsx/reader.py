"""`xlsx`: a dict for each row of a sheet."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, cast

from datafun.engine.context import StepContext
from datafun.engine.partitions import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.base import Extensions, Part, Reader
from datafun.formats.csv.options import (
    TableOptions,
    column_index,
    typed_columns,
    without_folder_fields,
)
from datafun.formats.xlsx.cells import Column, SheetDecoder
from datafun.formats.xlsx.layout import SheetHeader, last_record, sheet_header
from datafun.formats.xlsx.sheet import Sheet, is_blank
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.reprs import shorten


@dataclass
class XlsxOptions(TableOptions):
    """The options for reading a workbook.

    Args:
        sheet: The sheet's name, or its number from 0. By default, the first visible one.
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field.
        max_sheet_bytes: The size of the largest file or unpacked sheet that is loaded into memory,
            512 MiB by default.
    """

    _: KW_ONLY
    sheet: str | int | None = None
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True
    skip_footer: int = 0
    allowed_extensions: Extensions = ("xlsx", "xlsm", "xls", "ods")
    include_path: bool | str = False
    max_sheet_bytes: int = 512 * 1024**2


class XlsxReader(Reader[XlsxOptions]):
    """A batch starts after so many of the sheet's rows."""

    options_class = XlsxOptions

    def __init__(self, config: object) -> None:
        super().__init__(config)
        options = self.options
        if isinstance(given_types := cast(object, options.types), str) and given_types == "infer":
            raise ValueError('types="infer" is for CSV: the cells of a workbook have their types')
        options.check_table()
        arguments.integer("max_sheet_bytes", options.max_sheet_bytes, 1)
        if hasattr(options.sheet, "__index__"):
            options.sheet = arguments.integer("sheet", options.sheet)
        elif not isinstance(options.sheet, str | None):
            raise TypeError(f"sheet must be one name or number, not {shorten(options.sheet)}")

    def settings(self) -> dict[str, Any]:
        return {
            "sheet": self.options.sheet,
            "include_path": self.options.include_path,
            "types": self.options.types,
            "decimal": self.options.decimal,
            "thousands": self.options.thousands,
            "date_format": self.options.date_format,
            "null_values": self.options.null_values,
            "columns": self.options.columns,
            "header": self.options.header,
            "skip_rows": self.options.skip_rows,
            "skip_footer": self.options.skip_footer,
            "clean": self.options.clean,
        }

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        from datafun.formats.xlsx.workbook import read_sheet  # which needs the extra

        file, warn = part.file, context.warn_once
        options, path = self.options, file.path
        sheet = read_sheet(file, options.sheet, options.max_sheet_bytes, warn)
        header = sheet_header(sheet, options, path, warn)
        if header is None:
            return
        start, end = start or header.rows, last_record(sheet, header, options.skip_footer)
        decode = self._decoder(sheet, header, end, file)
        rows = islice(sheet.rows(start), max(end - start, 0))
        has_begun = start > header.rows
        while batch := list(islice(rows, sheet.batch_rows)):
            kept = [row for row in batch if not is_blank(row[1])] if options.clean else batch
            numbers = [number for number, _ in kept]
            if not kept:
                continue
            previous = start if has_begun else numbers[0] - 1
            if numbers[-1] - previous > len(kept):
                warn(
                    f"{path}: a row between records has only empty cells, and is dropped. If it "
                    "is a record, give clean=False.",
                    "empty rows",
                )
            yield RawBatch(kept, start, decode, path, numbers, fraction=numbers[-1] / end)
            start, has_begun = numbers[-1], True

    def _decoder(self, sheet: Sheet, header: SheetHeader, end: int, file: File) -> SheetDecoder:
        names, places = list(header.places), list(header.places.values())
        if places[-1] >= len(sheet.columns):
            raise DataError(
                f"{file.path}: header= has {len(names)} names, but sheet {sheet.name!r} has only "
                f"{len(sheet.columns)} column(s)."
            )
        options = without_folder_fields(self.options, names, file)
        typed = typed_columns(names, options, file.path)
        columns, with_times = [], sheet.places_with_times(header.rows, end)
        for name in options.columns or names:
            index = column_index(names, name, "columns", file.path)
            at = places[index]
            columns.append(Column(name, at, typed.get(index), at in with_times))
        return SheetDecoder(sheet.name, sheet.columns.start, columns, options)
