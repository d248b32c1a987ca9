"""A record for each run of members whose names agree up to the first dot."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from datafun.engine.context import StepContext
from datafun.engine.raw_batches import RawBatch, RawBatches
from datafun.formats.base import BadRecord, Extensions, Part, Reader, Warn, reject_bad
from datafun.formats.content import Content
from datafun.formats.lines import too_long
from datafun.storage.archives.tar_stream import TarStream
from datafun.values import arguments

KEY = "__key__"
_BATCH_BYTES = 256 * 1024
#: A key that comes back is noticed after at least so many others.
_KEYS_REMEMBERED = 100_000


@dataclass
class TarOptions:
    """The options for reading WebDataset shards.

    Args:
        allowed_extensions: Of the files that a folder or glob finds, read only those with one of
            these extensions. Case and a compression suffix are ignored. `None` allows all.
        include_path: `True` adds the file's path to each record as the field `"path"`, and text
            names another field.
        max_record_bytes: The size of the largest record that is read, 128 MiB by default.
    """

    allowed_extensions: Extensions = ("tar",)
    _: KW_ONLY
    include_path: bool | str = False
    max_record_bytes: int = 128 * 1024 * 1024


class _Records:
    """Gathers an archive's members into records."""

    def __init__(self, path: str, most_bytes: int, warn: Warn) -> None:
        self._path = path
        self._most_bytes = most_bytes
        self._warn = warn
        self._recent_keys: set[str] = set()
        self._older_keys: set[str] = set()

    def of(self, stream: TarStream) -> Iterator[tuple[Any, int]]:
        """Gives each record, or a `BadRecord` in its place, with the offset that follows it."""
        most_bytes = self._most_bytes
        record: dict[str, Any] = {}
        key = ""
        problem = None
        size = end = 0
        for header in stream.headers(self._warn_of_joined):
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
                    yield (BadRecord(problem, key) if problem else record), end
                key = name[:dot]
                record = {KEY: key}
                problem = None
                size = 0
                self._remember(key)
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
            yield (BadRecord(problem, key) if problem else record), end

    def _warn_of_joined(self, offset: int) -> None:
        self._warn(
            f"{self._path} goes on after an archive's end, at byte {offset:,}, and the rest is "
            "read too. Unless archives were joined there, it is damaged, and members are missing.",
            "joined",
        )

    def _pass_over(self, name: str) -> None:
        self._warn(
            f"{self._path}: members such as {name} are passed over, as their names are not of the "
            "form key.field. Rename them, or pack it without them.",
            "no key",
        )

    def _remember(self, key: str) -> None:
        if key in self._recent_keys or key in self._older_keys:
            self._warn(
                f"{self._path}: the members of keys such as {key!r} are not next to each other, so "
                "each run of them makes a record of its own. Pack it with tar --sort=name.",
                "scattered",
            )
        if len(self._recent_keys) == _KEYS_REMEMBERED:
            self._older_keys = self._recent_keys
            self._recent_keys = set()
        self._recent_keys.add(key)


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

    def settings(self) -> dict[str, Any]:
        return {"include_path": self.options.include_path}

    def read(self, part: Part, start: Any, context: StepContext) -> RawBatches:
        start = start or 0
        path = part.file.path
        records = _Records(path, self.options.max_record_bytes, context.warn_once)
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
