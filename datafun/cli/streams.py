"""Standard input and output, as the readers and writers need them."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from datafun.connectors.sink import Receipt, Sink, SinkWriter, Written
from datafun.engine.context import StepContext
from datafun.formats.base import WriteOptions
from datafun.formats.registry import FORMATS, Format

DASH = "-"
INPUT = "standard input"
OUTPUT = "standard output"
_DEVICE = "/dev/stdin"
#: The formats that are read from front to back.
_READ_IN_ORDER = ("text", "csv", "json", "jsonl")
#: The formats in which no later record changes what was written, as a new field does in CSV.
WRITTEN_IN_ORDER = ("text", "json", "jsonl")


class Streams(ExitStack):
    """Gives paths that stand for the two streams. Closing it removes its temporary files."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, str] = {}
        #: What standard input is read as, if the user did not say.
        self.assumed_format: str | None = None

    def named(self, message: str) -> str:
        """The message, with each stream's name in place of the path that stands for it."""
        for path, name in self._names.items():
            message = message.replace(path, name)
        return message

    def input(self, format: str, is_read_twice: bool) -> str:
        if sys.stdin is None:
            raise ValueError(f"{INPUT} is closed. Name a file.")
        if format in _READ_IN_ORDER and _device_will_do(is_read_twice):
            self._names[_DEVICE] = INPUT
            return _DEVICE
        path = self._temporary(INPUT, FORMATS[format].extensions[0])
        with open(path, "wb") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        return path

    @contextmanager
    def output(self, extension: str) -> Iterator[str]:
        """A file to write, which is passed on once it is whole."""
        path = self._temporary(OUTPUT, extension)
        yield path
        with open(path, "rb") as written:
            shutil.copyfileobj(written, sys.stdout.buffer)

    def _temporary(self, name: str, extension: str) -> str:
        folder = self.enter_context(TemporaryDirectory(prefix="datafun-"))
        path = os.path.join(folder, "stream" + extension)
        self._names[path] = name
        return path


def _device_will_do(is_read_twice: bool) -> bool:
    """A socket cannot be opened by name, and a file that is opened again starts from its top."""
    if not os.access(_DEVICE, os.R_OK):
        return False
    mode = os.fstat(0).st_mode
    if stat.S_ISFIFO(mode):
        return not is_read_twice
    return sys.platform == "linux" and stat.S_ISREG(mode) and os.lseek(0, 0, os.SEEK_CUR) == 0


class _OutputWriter(SinkWriter):
    def __init__(self, format: Format, options: WriteOptions) -> None:
        self._writer = format.writer(options, self._emit)
        self.rows = self._bytes_emitted = 0

    def _emit(self, data: bytes) -> None:
        self._bytes_emitted += len(data)
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def write(self, rows: list[Any]) -> int:
        before = self._bytes_emitted
        self._writer.write(rows)
        self.rows += len(rows)
        self._writer.written = self.rows
        return self._bytes_emitted - before

    def finish(self) -> Receipt:
        self._writer.end_file()
        return Receipt(self.rows)

    def close(self) -> None:
        self._writer.abandon()


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputSink(Sink):
    """Standard output, for the formats that are `WRITTEN_IN_ORDER`."""

    kind = "StandardOutput"
    format: Format
    options: WriteOptions

    def open(self, context: StepContext, saved: Any, partition: int | None) -> SinkWriter:
        return _OutputWriter(self.format, self.options)

    def publish(self, receipts: list[Receipt]) -> Written:
        return Written(sum(receipt.rows for receipt in receipts), [])

    def discard(self) -> None:
        """What was passed on cannot be taken back. The exit status tells of the error."""
