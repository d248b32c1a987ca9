"""The inputs of `map_batches`, gathered into batches of one size: as rows, or as Arrow tables."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Self

from datafun.concurrency.held_failures import saved_origins
from datafun.engine.steps import Block
from datafun.engine.tables import Offer
from datafun.errors import DataError
from datafun.formats.batch_kinds import arrow_of, result_rows
from datafun.values.origins import Locate, Origin


@dataclass
class InputSlice:
    """Neighbouring inputs."""

    #: A list, or an Arrow record batch.
    data: Any
    origin_of: Callable[[int], Origin | None]
    #: The number that `origin_of` knows the first by.
    first: int = 0

    @classmethod
    def of_rows(cls, rows: list[Any], origins: Sequence[Origin | None]) -> Self:
        return cls(rows, partial(_listed, origins))

    def origins(self) -> list[Origin | None]:
        return [self.origin_of(self.first + at) for at in range(len(self.data))]

    def between(self, begin: int, end: int | None = None) -> "InputSlice":
        return InputSlice(self.data[begin:end], self.origin_of, self.first + begin)


def _listed(origins: Sequence[Origin | None], at: int) -> Origin | None:
    return origins[at] if at < len(origins) else None


@dataclass
class InputBatch:
    parts: list[InputSlice]

    def __len__(self) -> int:
        return sum(len(part.data) for part in self.parts)

    @property
    def origin(self) -> Origin | None:
        """Of its first element."""
        return self.parts[0].origin_of(self.parts[0].first)

    def origins(self) -> list[Origin | None]:
        return [origin for part in self.parts for origin in part.origins()]

    def rows(self) -> list[Any]:
        return list(chain.from_iterable(result_rows(each.data) for each in self.parts))

    def singles(self) -> list["InputBatch"]:
        return [
            InputBatch([part.between(at, at + 1)])
            for part in self.parts
            for at in range(len(part.data))
        ]

    def data(self, must_travel: bool) -> Any:
        """A table if some of it came as one, and the rest fits that. Else a list."""
        if all(type(part.data) is list for part in self.parts):
            return self.rows()
        import pyarrow

        try:
            tables = [_table(part.data, must_travel) for part in self.parts]
            if all(table.schema == tables[0].schema for table in tables[1:]):
                return pyarrow.concat_tables(tables) if len(tables) > 1 else tables[0]
        except (DataError, TypeError):  # raised again in the call, where `on_error` applies
            pass
        return self.rows()


def _table(data: Any, must_travel: bool) -> Any:
    import pyarrow

    if type(data) is list:
        return arrow_of(data)
    # Pickled as it is, a slice would take along all that it was cut from.
    return pyarrow.Table.from_batches([_from_bytes(_as_bytes(data)) if must_travel else data])


def _as_bytes(batch: Any) -> bytes:
    from pyarrow import BufferOutputStream, ipc

    stream = BufferOutputStream()
    with ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(stream.getvalue())


def _from_bytes(data: bytes) -> Any:
    from pyarrow import ipc

    return ipc.open_stream(data).read_next_batch()


class Gatherer:
    def __init__(self, size: int, saved: Sequence[Any], locates_each: bool) -> None:
        self._size, self._locates_each = size, locates_each
        self._held: deque[InputSlice] = deque(
            InputSlice.of_rows(data if type(data) is list else _from_bytes(data), origins)
            for data, origins in saved
        )
        self.count = sum(len(part.data) for part in self._held)

    @property
    def is_full(self) -> bool:
        return self.count >= self._size

    def add_table(self, offer: Offer) -> None:
        self._add(InputSlice(offer.table.batch, offer.origin_of))

    def fill(self, elements: Block, locate: Locate) -> None:
        """Until it is full, or they end."""
        rows: list[Any] = []
        origins = []
        taken = islice(elements, self._size - self.count)
        for element in taken if self._locates_each else islice(taken, 1):
            rows.append(element)
            origins.append(locate())
        rows += taken
        self._add(InputSlice.of_rows(rows, origins))

    def _add(self, part: InputSlice) -> None:
        if len(part.data):
            self._held.append(part)
            self.count += len(part.data)

    def take(self) -> InputBatch:
        """A full one, or all that it holds."""
        parts, room = [], min(self._size, self.count)
        self.count -= room
        while room:
            part = self._held.popleft()
            if len(part.data) > room:
                self._held.appendleft(part.between(room))
                part = part.between(0, room)
            parts.append(part)
            room -= len(part.data)
        return InputBatch(parts)

    def save(self) -> list[Any]:
        return [
            (
                each.data if type(each.data) is list else _as_bytes(each.data),
                saved_origins(each.origins()),
            )
            for each in self._held
        ]
