"""Records that wait, with their origins, until the table can take them."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from datafun.errors import DataError
from datafun.values.origins import Origin
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error
from datafun.values.tape import Tape

Refuse = Callable[[Exception, Any, Origin | None], None]


@dataclass
class Chunk:
    records: list[Any] = field(default_factory=list)
    origins: list[Origin | None] = field(default_factory=list)

    def packed(self, refuse: Refuse) -> bytes:
        """The chunk as bytes, which checkpoints store. A record that does not pickle is refused."""
        origins = _with_lines_counted(self.origins)
        with suppress(Exception):
            return dumps((self.records, origins))
        kept = Chunk()
        for record, origin in zip(self.records, origins, strict=True):
            try:
                dumps(record)
            except Exception as error:
                problem = f"No column can hold a value of the record ({describe_error(error)})."
                refuse(DataError(f"{problem} Convert it."), record, origin)
            else:
                kept.records.append(record)
                kept.origins.append(origin)
        return dumps((kept.records, kept.origins))

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        return cls(*pickle.loads(data))


def _with_lines_counted(origins: list[Origin | None]) -> list[Origin | None]:
    """An origin may hold a function that counts the lines before its part, and does not pickle."""
    count_once = cache(lambda lines_before: lines_before())
    counted: list[Origin | None] = []
    for origin in origins:
        if origin and origin[2]:
            path, line, lines_before = origin
            if line:
                line += count_once(lines_before)
            origin = path, line or None, None
        counted.append(origin)
    return counted


class ChunkSpool:
    """Packed chunks in a temporary file."""

    def __init__(self) -> None:
        self._tape = Tape()
        self.count = 0

    def add(self, data: bytes) -> None:
        self._tape.write([data])
        self.count += 1

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._tape)

    def clear(self) -> None:
        self._tape.close()
        self.count = 0
