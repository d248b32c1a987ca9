"""What a task of `parallel` sends back: in segments, so that neither side holds all of it."""

import os
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datafun.concurrency.code_pickler import pickled_result
from datafun.errors import RunError
from datafun.values.chunks import ChunkSize
from datafun.values.origins import Locate, Trail
from datafun.values.sizes import live_size

#: A segment ends once its outputs take this much memory, or it has this many failures.
_SEGMENT_BYTES = 8 * 1024**2
_SEGMENT_FAILURES = 2000
#: Once a result's pickles are this large, its other segments go to files.
_RESULT_BYTES = 12 * 1024**2
#: One output in at most this many is measured.
_MEASURE_EVERY = 128


@dataclass
class Segment:
    """A run of a task's outputs and failures that is pickled as one."""

    outputs: list[Any] = field(default_factory=list)
    #: Empty unless they were asked for.
    origins: Trail = field(default_factory=Trail)
    #: Each packed failure, after the number of outputs that came before it.
    failures: list[tuple[int, Any]] = field(default_factory=list)


@dataclass
class TaskResult:
    """What a task sends back. It is in segments, so that neither side holds all its outputs."""

    #: Each is a pickle, or the path of a file that holds one.
    segments: list[bytes | str] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    fields_found: dict[str, set[str]] = field(default_factory=dict)
    #: How many elements its source and each of its nodes gave, if the run counts.
    given: list[int] = field(default_factory=list)
    packed_error: Any = None


def take_segment(stored: bytes | str) -> Segment:
    """Load a segment, and remove its file if it has one."""
    if isinstance(stored, str):
        path = Path(stored)
        stored = path.read_bytes()
        path.unlink()
    segment: Segment = pickle.loads(stored)
    return segment


class ResultWriter:
    """Gathers a task's result, and moves segments to files once it is large."""

    def __init__(self, overflow_folder: str | None) -> None:
        self.result = TaskResult()
        self._folder = overflow_folder
        self._segment = Segment()
        self._segment_bytes = 0.0
        self._result_bytes = 0

    def add_outputs(self, outputs: Iterable[Any], locate: Locate | None) -> None:
        stride = ChunkSize(most_items=_MEASURE_EVERY, most_bytes=_SEGMENT_BYTES / 8)
        left = stride.items
        for output in outputs:
            self._segment.outputs.append(output)
            if locate:
                self._segment.origins.append(locate())
            left -= 1
            if left == 0:
                size = live_size(output) * stride.items
                stride.learn(stride.items, size=size)
                left = stride.items
                self._segment_bytes += size
                if self._segment_bytes > _SEGMENT_BYTES:
                    self._end_segment()

    def add_failure(self, packed: dict[str, Any]) -> None:
        self._segment.failures.append((len(self._segment.outputs), packed))
        if len(self._segment.failures) >= _SEGMENT_FAILURES:
            self._end_segment()

    def _end_segment(self) -> None:
        segment = self._segment
        self._segment = Segment()
        self._segment_bytes = 0
        data = pickled_result(segment)
        self._result_bytes += len(data)
        if self._folder and self._result_bytes > _RESULT_BYTES:
            self.result.segments.append(_write_segment(data, self._folder))
        else:
            self.result.segments.append(data)

    def finish(self) -> TaskResult:
        if self._segment.outputs or self._segment.failures:
            self._end_segment()
        return self.result


def _write_segment(data: bytes, folder: str) -> str:
    path = os.path.join(folder, os.urandom(8).hex())
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(path, "xb") as file:
            file.write(data)
    except OSError as error:
        raise RunError(
            f"Cannot write a worker's large results in {folder}: {error.strerror}. Free some "
            "space, or name another folder in the environment variable TMPDIR."
        ) from error
    return path
