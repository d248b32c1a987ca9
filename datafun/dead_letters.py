"""`DeadLetters`: failures kept in a file, to run again after the fix."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any

from datafun.builtin import IterableDataset
from datafun.dataset import Dataset
from datafun.engine.failures import Failure, Journal, resumable_output
from datafun.errors import DataError, warn
from datafun.storage.routing import Path, path_text, scheme
from datafun.values.plain_json import decode_exactly, encode_exactly
from datafun.values.reprs import describe_error, listing, shorten

FORMAT = 1
_OPENING = b'{"format"'
_appending = Lock()


class DeadLetters(Journal):
    """An `on_error` function that appends each failure to a local JSON Lines file.

    Each line has the step, the error, its traceback and the element, so that you can run the failed
    elements again after a fix. Values that JSON cannot hold are pickled, so trust the file as you
    would trust code.

    Args:
        path: The file. It and its folders are made at the first failure.

    Example:
        >>> dead = dfn.DeadLetters("failed.jsonl")
        >>> dfn.load(["1", "two"]).map(int, on_error=dead).collect()
        [1]
        >>> dead.elements().collect()
        ['two']
    """

    def __init__(self, path: Path) -> None:
        if scheme(path_text(path)) != "file":
            raise ValueError("path must be a local file, since each failure is appended to it")
        self.path = os.path.abspath(os.path.expanduser(path_text(path).removeprefix("file://")))

    def __repr__(self) -> str:
        return f"DeadLetters({self.path!r})"

    def __call__(self, failure: Failure) -> None:
        letter = {
            "format": FORMAT,
            "step": failure.step,
            "path": failure.path,
            "line": failure.line,
            "error": describe_error(failure.error),
            "traceback": failure.traceback,
        }
        if output := self._output():
            letter["output"] = output
        try:
            letter |= encode_exactly(failure.element)
        except Exception as error:
            letter |= {"element": shorten(failure.element), "lost": describe_error(error)}
            warn(f"{self.path} keeps only a description of {letter['element']}: {letter['lost']}")
        line = json.dumps(letter).encode() + b"\n"
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with _appending, open(self.path, "a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # after a crash mid-line
                    line = b"\n" + line
            file.write(line)

    def _output(self) -> str | None:
        """The resumable write under way. Its name tells its letters from others in the file."""
        output = resumable_output.get()
        if output is None or "://" in output:
            return output
        return os.path.relpath(output, os.path.dirname(self.path))

    def _mark(self) -> int:
        with suppress(FileNotFoundError), open(self.path, "r+b") as file:
            os.fsync(file.fileno())
            return file.seek(0, os.SEEK_END)
        return 0

    def _rewind(self, size: int) -> None:
        own_names = {self._output()}
        if "@" in (output := self._output() or ""):
            from datafun.stored.defaults.services import without_container

            own_names.add(without_container(output))

        def is_foreign(line: bytes) -> bool:
            with suppress(ValueError):  # a line that the crash cut short
                return json.loads(line).get("output") not in own_names
            return False

        with _appending, suppress(FileNotFoundError), open(self.path, "r+b") as file:
            size = file.seek(min(size, os.path.getsize(self.path)))
            kept = list(filter(is_foreign, file))
            file.seek(size)
            file.writelines(kept)
            file.truncate()

    def elements(self, step: str | None = None) -> Dataset[Any]:
        """Make a dataset of the elements that failed, with their exact values.

        It is empty if the file does not exist. Reading it does not remove them from the file.

        Args:
            step: The step whose failures to read, by name, such as `"map#2"` for the second `map`.
                It may be left out if only one step has failed.

        Example:
            >>> dead = dfn.DeadLetters("failed.jsonl")
            >>> dfn.load(["1", "2.5"]).map(int, name="parse", on_error=dead).collect()
            [1]
            >>> dead.elements("parse").map(float).collect()
            [2.5]
        """
        return IterableDataset(partial(_elements, self.path, step), name="dead_letters")


def _note_unreadable(place: str, line: bytes) -> None:
    is_unfinished = line[: len(_OPENING)] == _OPENING[: len(line)] and not line.endswith(b"}")
    if not is_unfinished:
        raise DataError(f"{place} is damaged. Mend that line, or remove it to read the others.")
    warn(f"{place} is cut short, by a run that crashed before it got past that record")


def _letters(path: str, size: int, warns: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            if size <= 0:
                return
            size -= len(line)
            try:
                letter = json.loads(line)
            except ValueError:
                if warns and line.strip():
                    _note_unreadable(f"{path}, line {number}", line.strip())
                continue
            if not isinstance(letter, dict) or "format" not in letter:
                raise DataError(f"{path}, line {number} is no dead letter. Check the path.")
            if letter["format"] != FORMAT:
                raise DataError(f"{path}, line {number} is from a newer datafun. Upgrade.")
            yield number, letter


# The key of a cache on disk hashes this function's name and bytecode.
def _elements(path: str, step: str | None) -> Iterator[Any]:
    # Failures that this very pass appends are not read again.
    if not (size := os.path.getsize(path) if os.path.exists(path) else 0):
        return
    steps = dict.fromkeys(letter["step"] for _, letter in _letters(path, size, warns=True))
    if step is None and len(steps) > 1:
        raise DataError(
            f"{path} holds failures of the steps {listing(steps)}. Pick one with step=."
        )
    if step is not None and step not in steps:
        warn(f"{path} holds no failure of step {step!r}, only of {listing(steps)}")
    for number, letter in _letters(path, size, warns=False):
        if step in (None, letter["step"]):
            if "lost" in letter:
                raise DataError(
                    f"{path}, line {number}: {letter['element']} could not be stored "
                    f"({letter['lost']}). Remove that line to read the others."
                )
            yield decode_exactly(letter)
