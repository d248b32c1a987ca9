"""Every format. Its ids, its storages, `load`, `write` and the command line follow from here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any

from datafun.errors import Extra
from datafun.formats.base import Reader, WriteOptions, Writer
from datafun.storage.archives.zip import is_zip
from datafun.storage.compression import split_compression
from datafun.values import arguments
from datafun.values.reprs import public_url

ReaderAndWriter = tuple[type[Reader[Any]], type[Writer[Any]]]

#: Every write's checkpoint has these, whether or not its format takes them.
_UNSET_WRITE_SETTINGS = {
    "path": None,
    "columns": None,
    "schema": "None",
    "spreadsheet": False,
    "delimiter": None,
    "encoding": None,
}


@dataclass(frozen=True)
class Format:
    """A format's names and classes, and what else `load` and `write` must know of it."""

    #: The id of its dataset, and its `format=`. Checkpoints store it, so it never changes.
    name: str
    extensions: tuple[str, ...]
    #: Called on first use, so that a program imports only the formats that it uses.
    import_classes: Callable[[], ReaderAndWriter]
    _: KW_ONLY
    #: What must be installed to use it.
    extra: Extra | None = None
    #: It is written with a compression suffix too, such as `.gz`.
    compressible: bool = True
    #: A file that was cut back to a checkpoint can be continued, from what `Writer.save` gave.
    appendable: bool = True
    #: Endings of its own files or its close kin's. They choose no format; passing over one raises.
    rare_extensions: tuple[str, ...] = ()
    #: Other values of `format=`, each with the options that it implies.
    aliases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, compare=False)

    @cached_property
    def reader(self) -> type[Reader[Any]]:
        reader, _ = self.import_classes()
        return reader

    @cached_property
    def writer(self) -> type[Writer[Any]]:
        _, writer = self.import_classes()
        return writer

    def new_reader(self, config: object) -> Reader[Any]:
        self._require_extra()
        return self.reader(config)

    def write_options(self, path: str, given: Mapping[str, Any]) -> WriteOptions:
        """The writer's options, checked, from the keywords that the user set."""
        self._require_extra()
        options_class: type[WriteOptions] = self.writer.options_class
        taken = {each.name for each in fields(options_class)}
        if "spreadsheet" not in taken and given.get("spreadsheet") is False:
            given = {name: value for name, value in given.items() if name != "spreadsheet"}
        for name in given:
            if name not in taken:
                raise ValueError(f"{name}= does not apply to {self.name}")
        return options_class(path=public_url(path), **given)

    def write_settings(self, options: WriteOptions) -> dict[str, Any]:
        """What a resumable write stores, to refuse another format or other options."""
        return {**_UNSET_WRITE_SETTINGS, **options.settings(), "format": self.name}

    def check_replacing(self, shown: str, read_old: Callable[[], bytes | None]) -> None:
        """Raises if the file that a write would replace holds more than the one table."""
        if self.name == "xlsx":
            from datafun.formats.xlsx.workbook import refuse_to_replace_sheets

            with suppress(FileNotFoundError, PermissionError):
                refuse_to_replace_sheets(read_old() or b"", shown)

    def _require_extra(self) -> None:
        if self.extra:
            self.extra.require()


def _text() -> ReaderAndWriter:
    from datafun.formats.text import TextReader, TextWriter

    return TextReader, TextWriter


def _csv() -> ReaderAndWriter:
    from datafun.formats.csv.reader import CSVReader
    from datafun.formats.csv.writer import CSVWriter

    return CSVReader, CSVWriter


def _json() -> ReaderAndWriter:
    from datafun.formats.json.document import JSONArrayWriter, JSONReader

    return JSONReader, JSONArrayWriter


def _jsonl() -> ReaderAndWriter:
    from datafun.formats.json.lines import JSONLinesReader, JSONLinesWriter

    return JSONLinesReader, JSONLinesWriter


def _parquet() -> ReaderAndWriter:
    from datafun.formats.parquet.reader import ParquetReader
    from datafun.formats.parquet.writer import ParquetWriter

    return ParquetReader, ParquetWriter


def _arrow() -> ReaderAndWriter:
    from datafun.formats.arrow.ipc import ArrowReader, ArrowWriter

    return ArrowReader, ArrowWriter


def _avro() -> ReaderAndWriter:
    from datafun.formats.avro.reader import AvroReader
    from datafun.formats.avro.writer import AvroWriter

    return AvroReader, AvroWriter


def _xlsx() -> ReaderAndWriter:
    from datafun.formats.xlsx.reader import XlsxReader
    from datafun.formats.xlsx.writer import XlsxWriter

    return XlsxReader, XlsxWriter


def _tar() -> ReaderAndWriter:
    from datafun.formats.tar.reader import TarReader
    from datafun.formats.tar.writer import TarWriter

    return TarReader, TarWriter


_ENTRIES = [
    Format("text", (".txt",), _text),
    Format(
        "csv",
        (".csv", ".tsv"),
        _csv,
        rare_extensions=(".tab", ".psv"),
        aliases={"tsv": {"delimiter": "\t"}},
    ),
    Format("json", (".json",), _json, rare_extensions=(".jsonl", ".ndjson", ".geojson")),
    Format("jsonl", (".jsonl", ".ndjson"), _jsonl, rare_extensions=(".jsonlines", ".ldjson")),
    Format(
        "parquet",
        (".parquet",),
        _parquet,
        compressible=False,
        appendable=False,
        rare_extensions=(".parq", ".pq", ".pqt"),
    ),
    Format(
        "arrow",
        (".arrow", ".arrows", ".feather"),
        _arrow,
        appendable=False,
        rare_extensions=(".ipc",),
    ),
    Format("avro", (".avro",), _avro, extra=Extra("avro", ("fastavro",)), compressible=False),
    Format(
        "xlsx",
        (".xlsx", ".xlsm", ".xls", ".ods"),
        _xlsx,
        extra=Extra("xlsx", ("python_calamine", "xlsxwriter")),
        compressible=False,
        appendable=False,
    ),
    # A checkpoint ends a compressed stream, and the webdataset package reads only a file's first.
    Format("tar", (".tar",), _tar, appendable=False),
]
FORMATS = {entry.name: entry for entry in _ENTRIES}


def known_extensions() -> str:
    return ", ".join(ending for entry in FORMATS.values() for ending in entry.extensions)


@lru_cache(maxsize=64)  # `load` asks several times
def format_of(path: str) -> str | None:
    """The name of the format that a path's extension stands for."""
    stem, _ = split_compression(public_url(path))
    for entry in FORMATS.values():
        if stem.endswith(entry.extensions):
            return entry.name
    return None


def output_format(
    path: str, name: str | None, keywords: Mapping[str, Any]
) -> tuple[Format, WriteOptions]:
    """The format that `name` or else the extension stands for, and its options.

    `keywords` are those of `write` that belong to formats; `None` means that one is not set.
    """
    shown = public_url(path)
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    if is_zip(path):
        raise ValueError(
            f"{shown}: zip archives are read, but not written. To compress the file, end its "
            "name with .gz, as in out.csv.gz; or write it plain, and zip it afterwards."
        )
    name = name or format_of(path)
    if name is None:
        raise ValueError(f"{shown} has none of the extensions {known_extensions()}. Give format=.")
    entry, implied = _named(name)
    _, codec = split_compression(path)
    if codec and not entry.compressible:
        raise ValueError(f"{shown}: {entry.name} compresses itself, so drop the last suffix")
    return entry, entry.write_options(path, {**implied, **given})


def _named(name: str) -> tuple[Format, Mapping[str, Any]]:
    """The format with this name or alias, and the options that an alias implies."""
    for entry in FORMATS.values():
        for alias, implied in entry.aliases.items():
            if name == alias:
                return entry, implied
    return FORMATS[arguments.one_of("format", name, FORMATS)], {}
