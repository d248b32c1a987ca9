"""A record for each run of members whose names agree up to the first dot."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.errors import DataError
from datafun.formats.base import BadRecord, Extensions, Part, Reader, reject_bad
from datafun.formats.content import Content
from datafun.formats.lines import too_long
from datafun.storage.archives.tar_stream import TarStream
from datafun.storage.paths import is_note
from datafun.values import arguments

KEY = "__key__"
_BATCH_BYTES = 256 * 1024
#: A key that comes back is noticed after at least so many others.
_KEYS_REMEMBERED = 100_000
#: A member with such a field holds many records itself.
_TABLE = re.compile(
    r"(?i)(.*\.)?([ct]sv|jsonl|ndjson|parquet|avro|arrow|feather|xlsx)(\.(gz|bz2|xz|zst))?"
)


@dataclass
class TarOptions:
    """The options for reading WebDataset shards.

    Args:
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field.
        max_record_bytes: The size of the largest record that is read, 128 MiB by default.
        strict: Whether to refuse an archive that does not look like one whole shard: its keys are
            scattered, it holds tables or files with no extension, or it goes on after its end.
    """

    allowed_extensions: Extensions = ("tar",)
    _: KW_ONLY
    include_path: bool | str = False
    max_record_bytes: int = 128 * 1024 * 1024
    strict: bool = True


class _Records:
    """Gathers an archive's members into records."""

    def __init__(self, path: str, options: TarOptions) -> None:
        self._path = path
        self._most_bytes = options.max_record_bytes
        self._is_strict = options.strict
        #: The fields that each key had, other than `KEY`.
        self._recent_keys: dict[str, tuple[str, ...]] = {}
        self._older_keys: dict[str, tuple[str, ...]] = {}

    def of(self, stream: TarStream) -> Iterator[tuple[Any, int]]:
        """Gives each record, or a `BadRecord` in its place, with the offset that follows it."""
        most_bytes = self._most_bytes
        record: dict[str, Any] = {}
        key = ""
        problem = None
        size = end = 0
        for header in stream.headers(self._check_joined):
            name = header.name
            while name.startswith("./"):
                name = name[2:]
            base = name.rfind("/") + 1
            dot = name.find(".", base)
            if dot <= base:
                self._pass_over(name)
                continue
            data = stream.content(header) if header.size <= most_bytes else b""
            if name[:dot] != key:
                if key:
                    yield (BadRecord(problem, key) if problem else self._checked(record)), end
                key = name[:dot]
                record = {KEY: key}
                problem = None
                size = 0
            field = name[dot + 1 :]
            size += header.size
            end = header.end
            if problem:
                continue
            if unreadable := header.problem():
                problem = f"its member {name} {unreadable}"
            elif field in record:
                problem = f"it has {name} twice. Pack it again with only the one that is right."
            elif size > most_bytes:
                problem = f"at its member {name}, {too_long(most_bytes)}"
            else:
                record[field] = data
        if key:
            yield (BadRecord(problem, key) if problem else self._checked(record)), end

    def _check_joined(self, offset: int) -> None:
        if self._is_strict:
            raise DataError(
                f"{self._path} goes on after an archive's end, at byte {offset:,}, so members may "
                "have been wiped out. If archives were joined there, give strict=False."
            )

    def _pass_over(self, name: str) -> None:
        is_hidden = name.rpartition("/")[2].startswith(".")
        if self._is_strict and not (is_hidden or is_note(name)):
            raise DataError(
                f"{self._path}: the name of its member {name} is not of the form key.field. To "
                "leave such members out, give strict=False. For a record for each member, use "
                f'load("files", path="tar://**::{self._path}").'
            )

    def _checked(self, record: dict[str, Any]) -> dict[str, Any]:
        if not self._is_strict:
            return record
        key = record[KEY]
        fields = tuple(record)[1:]
        if _are_tables(fields):
            raise DataError(
                f"{self._path} holds files such as {key}.{fields[0]}, and is no WebDataset shard. "
                f'To read their records, use load("tar://**/*.{fields[0]}::{self._path}"); '
                "for their bytes, give strict=False."
            )
        earlier = self._recent_keys.get(key) or self._older_keys.get(key)
        # A key that comes back with the same fields is a record that was written twice.
        if earlier and set(earlier).isdisjoint(fields):
            raise DataError(
                f"{self._path}: the members of keys such as {key!r} are not next to each other, so "
                "their records would be in pieces. Pack it with tar --sort=name; or, for a record "
                "for each run of members, give strict=False."
            )
        if len(self._recent_keys) == _KEYS_REMEMBERED:
            self._older_keys = self._recent_keys
            self._recent_keys = {}
        self._recent_keys[key] = fields
        return record


@lru_cache(maxsize=64)
def _are_tables(fields: tuple[str, ...]) -> bool:
    return all(map(_TABLE.fullmatch, fields))


def _after(starts: list[int], taken: int) -> int:
    return starts[taken]


def _batch(items: list[Any], starts: list[int], path: str, fraction: float | None) -> RawBatch:
    decode = reject_bad if BadRecord in map(type, items) else None
    return RawBatch(
        items, starts[0], decode, path, fraction=fraction, after=partial(_after, starts)
    )


class TarReader(Reader[TarOptions]):
    """Reads WebDataset shards. A position is the offset of a record's first header."""

    options_class = TarOptions

    def __init__(self, config: object) -> None:
        super().__init__(config)
        arguments.integer("max_record_bytes", self.options.max_record_bytes, 1)
        arguments.flag("strict", self.options.strict)

    def recipe(self) -> dict[str, Any]:
        """`strict` only refuses, so it changes no record that a cache holds."""
        return {name: value for name, value in vars(self.options).items() if name != "strict"}

    def settings(self) -> dict[str, Any]:
        return {"include_path": self.options.include_path}

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        start = start or 0
        path = part.file.path
        records = _Records(path, self.options)
        content = Content(part, "utf-8")
        items: list[Any] = []
        starts = [start]
        with closing(content.pieces(start)) as pieces:
            try:
                for item, end in records.of(TarStream(pieces, start, path)):
                    items.append(item)
                    starts.append(end)
                    if end - starts[0] >= _BATCH_BYTES:
                        yield _batch(items, starts, path, content.fraction)
                        items = []
                        starts = [end]
            except Exception:
                if items:  # the records before the damage are still given
                    yield _batch(items, starts, path, content.fraction)
                raise
        if items:
            yield _batch(items, starts, path, content.fraction)
