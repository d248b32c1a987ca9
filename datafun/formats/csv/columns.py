"""Which of a header's columns the names in `columns=` and `types=` stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from datafun.errors import DataError
from datafun.formats.base import stored_columns
from datafun.formats.csv.cell_types import TypeOptions
from datafun.storage.base import File
from datafun.values import arguments
from datafun.values.reprs import listing


class TableOptions(TypeOptions):
    """The options that CSV and sheets share. Each lists the fields, as their order is public.

    Args:
        columns: The columns to keep, in this order. Names match whatever their case or the spaces
            around them. By default, all.
        header: The names of the columns, for a file that has no header row.
        skip_rows: How many rows stand above the header. By default, titles and comments above it
            are found and dropped.
        skip_footer: How many rows to drop at the end of each file, not counting blank ones.
        clean: If false, the file is read literally: its first row is the header.
    """

    columns: Sequence[str] | None
    header: Sequence[str] | None
    skip_rows: int | None
    skip_footer: int
    clean: bool

    def check_table(self) -> None:
        self.check_types()
        if self.skip_rows is not None:
            arguments.integer("skip_rows", self.skip_rows)
        self.skip_footer = arguments.integer("skip_footer", self.skip_footer)
        if self.header is not None:
            self.header = arguments.names("header", self.header)


Options = TypeVar("Options", bound=TableOptions)


def column_index(names: Sequence[str], wanted: str, option: str, path: str) -> int:
    if wanted in names:
        return names.index(wanted)
    folded = str(wanted).strip().casefold()
    found = [i for i, name in enumerate(names) if name.strip().casefold() == folded]
    if len(found) != 1:
        raise DataError(
            f"{path}: {option}= names {wanted!r}, which matches "
            f"{'several columns' if found else 'no column'}. The header is: {listing(names)}."
        )
    return found[0]


def typed_columns(names: Sequence[str], options: TypeOptions, path: str) -> dict[int, str]:
    """By a column's index, its name in `types`."""
    typed = {column_index(names, name, "types", path): name for name in options.types or ()}
    if isinstance(options.date_format, Mapping):
        for name in options.date_format:
            arguments.one_of("A column of date_format", name, options.types or ())
    return typed


def for_file(options: Options, names: Sequence[str], file: File) -> Options:
    """Without the names that only the file's folders give."""
    given = dict(file.folder_fields).keys() - names
    if not given:
        return options
    types = {name: kind for name, kind in (options.types or {}).items() if name not in given}
    formats = options.date_format
    if isinstance(formats, Mapping):
        formats = {name: form for name, form in formats.items() if name not in given}
    columns = stored_columns(file, names, options.columns)
    return replace(options, types=types, date_format=formats, columns=columns)  # type: ignore[call-arg]
