"""The input of a command: the readers' flags, and the dataset that they stand for."""

import os
import re
from argparse import ArgumentTypeError, BooleanOptionalAction, Namespace
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from datafun.builtin import BUILT_IN
from datafun.cli.streams import DASH, INPUT, Streams
from datafun.connectors.files.listing import find_format
from datafun.dataset import Dataset
from datafun.errors import UnrecognizedDatasetError
from datafun.formats.registry import FORMATS, format_of, known_extensions
from datafun.registry import make_dataset
from datafun.storage.archives.zip import is_zip
from datafun.storage.paths import MAGIC
from datafun.storage.routing import scheme, storage_for
from datafun.values.reprs import public_url

_TYPES = {kind.__name__.lower(): kind for kind in (int, float, bool, str, Decimal, date, datetime)}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _types(text: str) -> dict[str, type] | str:
    if text.strip() == "infer":
        return "infer"
    pairs = [pair.rpartition("=") for pair in _names(text)]
    if not all(name and kind.strip().lower() in _TYPES for name, _, kind in pairs):
        raise ArgumentTypeError(
            f"must be infer, or like amount=float,day=date, with {', '.join(_TYPES)}"
        )
    return {name.strip(): _TYPES[kind.strip().lower()] for name, _, kind in pairs}


def _sheet(text: str) -> str | int:
    """Only 0 to 99 are positions, as sheets often have names such as 2024 or 01."""
    return int(text) if re.fullmatch("[1-9]?[0-9]", text) else text


READER_FLAGS: dict[str, dict[str, Any]] = {
    "encoding": {"help": "such as cp1252; utf-8 by default"},
    "delimiter": {"type": lambda text: text.replace("\\t", "\t"), "help": "of a CSV file"},
    "quotechar": {"metavar": "CHAR", "help": "of a CSV file; none if quotes are plain text"},
    "escapechar": {"metavar": "CHAR", "help": "of a CSV file, such as a backslash"},
    "columns": {"type": _names, "metavar": "A,B", "help": "keep only these"},
    "header": {"type": _names, "metavar": "A,B", "help": "names for a CSV file that has none"},
    "skip_rows": {"type": int, "metavar": "N", "help": "lines above a CSV file's header"},
    "skip_footer": {"type": int, "metavar": "N", "help": "rows to drop at the end, such as totals"},
    "sheet": {"type": _sheet, "help": "of a workbook: a name, or a number from 0 to 99"},
    "types": {"type": _types, "metavar": "A=int,B=date", "help": "convert CSV columns; or infer"},
    "decimal": {"help": "the decimal mark in typed columns"},
    "thousands": {"help": "the thousands mark in typed columns"},
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
    "null_values": {"type": _names, "metavar": "A,B", "help": "typed cells that mean no value"},
    "items": {"metavar": "PATH", "help": "where a JSON file's array is, such as data.rows"},
    "multiple": {"action": "store_const", "const": True, "help": "JSON values follow each other"},
    "strict": {"action": BooleanOptionalAction, "help": "refuse a tar that seems to be no shard"},
    "allowed_extensions": {"type": _names, "metavar": "A,B", "help": "of files to read; or none"},
    "on_error": {"choices": ["raise", "skip"], "help": "what to do with a malformed record"},
}


_JSON_FLAGS = {"items", "multiple"}
_CSV_FLAGS = {
    *("delimiter", "quotechar", "escapechar", "header", "skip_rows", "skip_footer"),
    *("types", "decimal", "thousands", "date_format", "null_values"),
}


def dataset(given: Namespace, streams: Streams) -> Dataset[Any]:
    if given.paths.count(DASH) > 1:
        raise ValueError(f"{INPUT} can be read only once. Give {DASH} once.")
    options = {name: value for name in READER_FLAGS if (value := getattr(given, name)) is not None}
    if options.get("quotechar") in ("", "none", "None"):
        options["quotechar"] = None
    if options.get("allowed_extensions") in (["none"], ["None"]):
        options["allowed_extensions"] = None
    named = [path for path in given.paths if path != DASH]
    if given.format:
        format = given.format
        if not any(map(os.path.isdir, named)):
            options.setdefault("allowed_extensions", None)
    elif named:
        format = _format_of_files(named, "allowed_extensions" in options)
        have_extensions = all(map(format_of, named))
        extensions = None if have_extensions else FORMATS[format].extensions
        options.setdefault("allowed_extensions", extensions)
    else:
        format = _format_by_flags(set(options))
        streams.assumed_format = format
    is_read_twice = options.get("types") == "infer"
    paths = [streams.input(format, is_read_twice) if path == DASH else path for path in given.paths]
    if format == "json" and not options.keys() & _JSON_FLAGS:
        options["items"] = True
    return make_dataset(format, BUILT_IN[format], {"path": paths, **options})


def _format_of_files(paths: list[str], has_extensions: bool) -> str:
    advice = f"Give --format, as no one of the extensions {known_extensions()} fits {_shown(paths)}"
    if not all(format_of(path) or _may_hold_files(path) for path in paths):
        raise ValueError(advice)
    try:
        return find_format(tuple(paths), partial(storage_for, options=None), False, has_extensions)
    except UnrecognizedDatasetError:
        raise ValueError(advice) from None


def _may_hold_files(path: str) -> bool:
    if is_zip(path) or os.path.isdir(path):
        return True
    if scheme(path) == "file":
        return bool(MAGIC.search(path))
    return scheme(path) not in ("http", "https")


def _format_by_flags(flags: set[str]) -> str:
    if "sheet" in flags:
        return "xlsx"
    if flags & _CSV_FLAGS:
        return "csv"
    return "json" if flags & _JSON_FLAGS else "jsonl"


def _shown(paths: list[str]) -> str:
    return ", ".join(map(public_url, paths[:3]))
