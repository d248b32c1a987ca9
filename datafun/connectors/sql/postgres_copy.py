"""A COPY of plain values, which the server works on while we gather the next."""

from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any

import msgspec
from psycopg.copy import LibpqWriter
from psycopg.pq import ExecStatus

from datafun.connectors.sql.batches import Batch

CSV_OPTIONS = "(FORMAT csv, NULL 'null', ENCODING 'UTF8')"
#: JSON's commonest. A backslash goes first, and stands aside as NUL until the others are done.
_ESCAPES = {rb"\\": b"\0", rb"\"": b'""', rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t"}


def as_csv(batch: Batch) -> bytes | None:
    """A JSON array less its brackets is nearly a line of CSV, and is made many times as fast."""
    if not batch.is_plain:
        return None
    try:
        lines = msgspec.json.Encoder().encode_lines(batch.rows())
    except UnicodeEncodeError:
        return None
    data = lines[1:-2].replace(b"]\n[", b"\n")
    if b"\\" not in data:
        return data
    for escape, text in _ESCAPES.items():
        data = data.replace(escape, text)
    return None if b"\\" in data else data.replace(b"\0", b"\\")


def _wait(pgconn: Any, events: int) -> None:
    with DefaultSelector() as selector:
        selector.register(pgconn.socket, events)
        selector.select()
    pgconn.consume_input()


class UnansweredWriter(LibpqWriter):
    """Ends the COPY, but leaves the server's answer to `copied_rows`."""

    def finish(self, exc: BaseException | None = None) -> None:
        if exc:
            super().finish(exc)
            return
        pgconn = self.connection.pgconn
        while not pgconn.put_copy_end():
            _wait(pgconn, EVENT_READ | EVENT_WRITE)
        while pgconn.flush():
            _wait(pgconn, EVENT_READ | EVENT_WRITE)


def copied_rows(pgconn: Any) -> int | None:
    """`None` if the COPY has failed."""
    counts: list[int | None] = []
    while True:
        while pgconn.is_busy():
            _wait(pgconn, EVENT_READ)
        result = pgconn.get_result()
        if result is None:
            return counts[0] if len(counts) == 1 else None
        counts.append(result.command_tuples if result.status == ExecStatus.COMMAND_OK else None)
