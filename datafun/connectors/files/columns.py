"""`columns=` over many files: a name that none has is a mistake, and one that some lack is `None`.

The search comes before a pass's first record, as a sink may publish records while the pass runs.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch
from datafun.errors import DataError
from datafun.formats.base import Part, Reader
from datafun.storage.base import File
from datafun.values.field_paths import is_path


def columns_of(reader: Reader[Any]) -> Sequence[str]:
    return getattr(reader.options, "columns", None) or ()


def note_found(columns: set[str], context: StepContext) -> None:
    context.scope.sources.fields_found.setdefault(context.label, set()).update(columns)


def unseen_columns(reader: Reader[Any], context: StepContext) -> list[str]:
    found = context.scope.sources.fields_found.get(context.label, ())
    return [name for name in columns_of(reader) if name not in found]


def look_in_batch(reader: Reader[Any], batch: RawBatch, context: StepContext) -> None:
    if unseen := unseen_columns(reader, context):
        found = reader.columns_in(batch, set(unseen))
        if found is not None:
            note_found(found, context)


def look_in_records(reader: Reader[Any], files: Sequence[File], context: StepContext) -> None:
    """Reads files that declare no columns, until each column has been seen in some record."""
    ends = dict.fromkeys([*files[:1], *files[-1:]])
    # A new field is most likely in the last files. A limit of `None` reads the whole file.
    visits = [(file, 1) for file in ends] + [(file, None) for file in reversed(files)]
    in_folders = {name for file in files for name, _ in file.folder_fields}
    for file, limit in visits:
        if not unseen_columns(reader, context):
            return
        with closing(reader.read(Part(file), None, context)) as batches:
            for batch in islice(batches, limit):
                look_in_batch(reader, batch, context)
                if context.label in context.scope.sources.fields_found:  # there are records
                    note_found(in_folders, context)
                if not unseen_columns(reader, context):
                    return


def look_in_headers(reader: Reader[Any], files: Sequence[File], context: StepContext) -> None:
    """Raises unless one of the files, which declare their columns, has all that are wanted."""
    refusal = None
    for file in _likeliest_first(files):
        if not unseen_columns(reader, context):
            return
        try:
            if _has_columns(reader, file, context):
                note_found(set(columns_of(reader)), context)
                return
        except DataError as error:
            refusal = refusal or error
    if refusal:
        raise refusal


def _likeliest_first(files: Sequence[File]) -> Iterator[File]:
    yield from files[:1]
    yield from reversed(files[1:])


def _has_columns(reader: Reader[Any], file: File, context: StepContext) -> bool:
    """It is false for a file with no rows, and raises for one that lacks a column."""
    typed = {name for name, kind in reader.declared_types(file) or () if kind is not None}
    if typed.union(dict(file.folder_fields)).issuperset(columns_of(reader)):
        return True
    with closing(reader.read(Part(file), None, context)) as batches:
        return next(batches, None) is not None


def with_lacking_columns(reader: Reader[Any], file: File) -> File:
    """The file as if folders gave `None` for each column. Those that it has itself win."""
    in_folders = dict(file.folder_fields)
    lacking = tuple(
        (name, None)
        for name in columns_of(reader)
        if name not in in_folders and not (reader.declares_nested and is_path(name))
    )
    return replace(file, folder_fields=file.folder_fields + lacking)
