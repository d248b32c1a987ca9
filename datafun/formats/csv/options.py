"""The options for reading CSV, and which of a file's columns the names in them stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TypeVar

from datafun.errors import DataError
from datafun.formats.base import DecodingOptions, Extensions, stored_columns
from datafun.formats.cell_types import TypeOptions
from datafun.formats.csv.dialect import Quoting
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
        clean: If false, the file is read literally: its first row is the header, and no
            row is dropped, unescaped or doubted.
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


@dataclass
class CSVOptions(TableOptions, DecodingOptions):
    """The options for reading CSV.

    Args:
        types: A dict from a column or `name=value` folder to `int`, `float`, `Decimal`, `bool`,
            `date`, `datetime` or any function of the text. `"infer"` reads the files once more
            to find the columns' types. By default, all values are text.
        delimiter: The character between cells. By default, it is found from the header.
        quotechar: The character around quoted cells, or `None` if quotes are plain text.
        escapechar: A character that makes the next one plain text, and is itself dropped.
            After a backslash, `n`, `r` and `t` stand for line breaks and a tab.
    """

    allowed_extensions: Extensions = ("csv",)
    delimiter: str | None = None
    _: KW_ONLY
    columns: Sequence[str] | None = None
    header: Sequence[str] | None = None
    skip_rows: int | None = None
    clean: bool = True
    quotechar: str | None = '"'
    escapechar: str | None = None
    skip_footer: int = 0

    _quoting_class = Quoting


def quoting_of(options: CSVOptions) -> Quoting:
    return options._quoting_class(options.quotechar, options.escapechar)


def column_index(names: Sequence[str], wanted: str, option: str, path: str) -> int:
    """Finds the column that an option names: exactly, or else apart from case and spaces."""
    if wanted in names:
        return names.index(wanted)
    folded = str(wanted).strip().casefold()
    found = [i for i, name in enumerate(names) if name.strip().casefold() == folded]
    if len(found) != 1:
        matches = "several columns" if found else "no column"
        raise DataError(
            f"{path}: {option}= names {wanted!r}, which matches {matches}. "
            f"The header is: {listing(names)}."
        )
    return found[0]


def typed_columns(names: Sequence[str], options: TypeOptions, path: str) -> dict[int, str]:
    """Maps the index of each column that `types=` converts to its name there."""
    types = options.types or {}
    typed = {column_index(names, name, "types", path): name for name in types}
    if isinstance(options.date_format, Mapping):
        for name in options.date_format:
            arguments.one_of("A column of date_format", name, types)
    return typed


AnyTableOptions = TypeVar("AnyTableOptions", bound=TableOptions)


def without_folder_fields(
    options: AnyTableOptions, names: Sequence[str], file: File
) -> AnyTableOptions:
    """The options for one file, less the fields that come from its folders and not its header."""
    from_folders = dict(file.folder_fields).keys() - names
    if not from_folders:
        return options
    types = {name: kind for name, kind in (options.types or {}).items() if name not in from_folders}
    formats = options.date_format
    if isinstance(formats, Mapping):
        formats = {name: form for name, form in formats.items() if name not in from_folders}
    columns = stored_columns(file, names, options.columns)
    return replace(options, types=types, date_format=formats, columns=columns)  # type: ignore[call-arg]
