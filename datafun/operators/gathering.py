"""The inputs of `map_batches`, gathered into batches of one size: as rows, or as Arrow tables."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Self

from datafun.engine.held_failures import saved_origins
from datafun.engine.steps import Block
from datafun.engine.tables import Offer
from datafun.errors import DataError
from datafun.formats.batch_kinds import arrow_of, result_rows
from datafun.util.origins import Locate, Origin


@dataclass
class Stretch:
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

    def between(self, begin: int, end: int | None = None) -> "Stretch":
        return Stretch(self.data[begin:end], self.origin_of, self.first + begin)


def _listed(origins: Sequence[Origin | None], at: int) -> Origin | None:
    return origins[at] if at < len(origins) else None


@dataclass
class Batch:
    stretches: list[Stretch]

    def __len__(self) -> int:
        return sum(len(stretch.data) for stretch in self.stretches)

    @property
    def origin(self) -> Origin | None:
        """Of its first element."""
        return self.stretches[0].origin_of(self.stretches[0].first)

    def origins(self) -> list[Origin | None]:
        return [origin for stretch in self.stretches for origin in stretch.origins()]

    def rows(self) -> list[Any]:
        return list(chain.from_iterable(result_rows(each.data) for each in self.stretches))

    def singles(self) -> list["Batch"]:
        return [
            Batch([stretch.between(at, at + 1)])
            for stretch in self.stretches
            for at in range(len(stretch.data))
        ]

    def data(self, must_travel: bool) -> Any:
        """A table if some of it came as one, and the rest fits that. Else a list."""
        if all(type(stretch.data) is list for stretch in self.stretches):
            return self.rows()
        import pyarrow

        try:
            tables = [_table(stretch.data, must_travel) for stretch in self.stretches]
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
        self._held: deque[Stretch] = deque(
            Stretch.of_rows(data if type(data) is list else _from_bytes(data), origins)
            for data, origins in saved
        )
        self.count = sum(len(stretch.data) for stretch in self._held)

    @property
    def is_full(self) -> bool:
        return self.count >= self._size

    def add_table(self, offer: Offer) -> None:
        self._add(Stretch(offer.table.batch, offer.origin_of))

    def fill(self, elements: Block, locate: Locate) -> None:
        """Until it is full, or they end."""
        rows: list[Any] = []
        origins = []
        taken = islice(elements, self._size - self.count)
        for element in taken if self._locates_each else islice(taken, 1):
            rows.append(element)
            origins.append(locate())
        rows += taken
        self._add(Stretch.of_rows(rows, origins))

    def _add(self, stretch: Stretch) -> None:
        if len(stretch.data):
            self._held.append(stretch)
            self.count += len(stretch.data)

    def take(self) -> Batch:
        """A full one, or all that it holds."""
        stretches, room = [], min(self._size, self.count)
        self.count -= room
        while room:
            stretch = self._held.popleft()
            if len(stretch.data) > room:
                self._held.appendleft(stretch.between(room))
                stretch = stretch.between(0, room)
            stretches.append(stretch)
            room -= len(stretch.data)
        return Batch(stretches)

    def save(self) -> list[Any]:
        return [
            (
                each.data if type(each.data) is list else _as_bytes(each.data),
                saved_origins(each.origins()),
            )
            for each in self._held
        ]
