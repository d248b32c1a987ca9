"""A row with only empty cells is a spreadsheet's spacer, or a record whose values are all null."""

import re
from collections.abc import Iterator

from datafun.formats.base import Warn
from datafun.formats.csv.header import Header
from datafun.formats.csv.splitter import Records


def noticing_empty_rows(
    split: Iterator[Records], header: Header, path: str, warn: Warn
) -> Iterator[Records]:
    """The same records. Only an empty row between two records is in doubt."""
    separators = header.delimiter.encode() * (len(header.names) - 1)
    padding = header.delimiter.encode() + b" \t\r\n"
    empty_row = re.compile(b"\n" + re.escape(separators) + b"\r?\n")
    #: What follows the latest record, or `None` before the first.
    tail: bytes | None = None
    for each in split:
        data = _text_of(each).lstrip(padding) if tail is None else tail + _text_of(each)
        records = data.rstrip(padding)
        found = empty_row.search(records) if b"\n" + separators in records else None
        if found and not records.count(b'"', 0, found.start()) % 2:
            warn(_message(path, separators), "empty rows")
            yield each
            break
        if data:
            tail = data[len(records) :][: 2 * len(separators) + 8]
        yield each
    yield from split


def _text_of(records: Records) -> bytes:
    if records.faulty:
        return "".join(raw for _, raw in records.items).encode(errors="replace")
    has_only_cr = records.plain and b"\n" not in records.data
    return records.data.replace(b"\r", b"\n") if has_only_cr else records.data


def _message(path: str, separators: bytes) -> str:
    if not separators:
        return (
            f"{path}: an empty line between records is dropped. If it stands for a missing value, "
            'read the file as "text".'
        )
    return (
        f"{path}: a row between records has only empty cells, and is dropped. If it is a record, "
        "give clean=False."
    )
