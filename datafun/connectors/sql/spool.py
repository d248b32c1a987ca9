"""Records that wait, with their origins, until the table can take them."""

import pickle
from collections.abc import Callable, Iterator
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
        """Checkpoints store this. A record that cannot be pickled is refused."""
        count = cache(lambda lines_before: lines_before())
        origins = [
            (each[0], (each[1] or 0) + count(each[2]) if each[1] else None, None)
            if each and each[2]
            else each
            for each in self.origins
        ]
        try:
            return dumps((self.records, origins))
        except Exception:
            kept = [
                pair for pair in zip(self.records, origins, strict=True) if _keeps(*pair, refuse)
            ]
            return dumps(([record for record, _ in kept], [origin for _, origin in kept]))

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        return cls(*pickle.loads(data))


def _keeps(record: Any, origin: Origin | None, refuse: Refuse) -> bool:
    try:
        dumps(record)
    except Exception as error:
        problem = f"No column can hold a value of the record ({describe_error(error)}). Convert it."
        refuse(DataError(problem), record, origin)
        return False
    return True


class ChunkSpool:
    """Packed chunks in a temporary file."""

    def __init__(self) -> None:
        self._tape, self.count = Tape(), 0

    def add(self, data: bytes) -> None:
        self._tape.write([data])
        self.count += 1

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._tape)

    def clear(self) -> None:
        self._tape.close()
        self.count = 0
