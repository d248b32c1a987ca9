"""How files were found, and what their folders gave."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from datafun.connectors.files.folders import Folders, FolderText
from datafun.connectors.files.source import FileSource
from datafun.engine.context import StepContext
from datafun.engine.steps import Step
from datafun.formats.base import Reader
from datafun.formats.json.document import JSONReader
from datafun.formats.tar.reader import TarReader
from datafun.storage.base import File
from datafun.stored.defaults import recast


class FilesOf11(FileSource):
    """What was passed over only gave a warning, and `columns=` could name what no record had."""

    def files(self, context: StepContext) -> Sequence[File]:
        return self.listing.data_files(context.warn_once)

    def with_columns_checked(self, files: Sequence[File], context: StepContext) -> Sequence[File]:
        return files

    def after_whole_pass(self, context: StepContext) -> None:
        pass


class _FoldersOf11(Folders):
    """Only Parquet records got fields by default, and `where` got text whatever the type."""

    def __init__(self, today: Folders) -> None:
        vars(self).update(vars(today))

    def _gives_fields_by_default(self) -> bool:
        return self._reader.has_folder_fields

    def _for_where(
        self, file: File, name: str, stored_types: dict[str, str | None], text: str
    ) -> Any:
        value = FolderText(text)
        value.real = lambda: text
        return value


def as_in_1_1(step: Step, settings: dict[str, Any]) -> Step:
    if not isinstance(step, FileSource):
        return step
    if type(step) is FileSource:
        step = recast(step, FilesOf11)
    folders = _FoldersOf11(step.folders)
    listing = replace(step.listing, pick=folders.pick, skips_notes=False)
    return replace(step, listing=listing, folders=folders, reader=_reader_of_1_1(step.reader))


def _reader_of_1_1(reader: Reader[Any]) -> Reader[Any]:
    old = copy(reader)
    if isinstance(reader, JSONReader) and reader.options.items is True:
        old.options = replace(reader.options, items=None)
    if isinstance(reader, TarReader):
        old.options = replace(reader.options, strict=False)
    return old
