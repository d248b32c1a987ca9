"""`write(resume=True)`: one checkpoint of the run, the output and its dead letters."""

import os
import pickle
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from time import monotonic
from typing import Any

from datafun.engine import checkpoints
from datafun.engine.failures import Journal, resumable_output
from datafun.engine.plan import Plan
from datafun.engine.runs import Checkpointed
from datafun.errors import CheckpointError
from datafun.runtime.progress import bar
from datafun.serialize.digest import digest
from datafun.sinks.files import PART, StagedFiles, Target, Written, feed
from datafun.storage.file_lock import exclusively
from datafun.storage.local import LocalStorage
from datafun.util.reprs import public_url

FORMAT = 1
#: Saving may take one part in this many of the time.
_PATIENCE = 20
#: For parts that can be taken up only whole, where the user names no size.
_ROWS_PER_PART = 1_000_000


def _lock_path(target: Target) -> str:
    from tempfile import gettempdir

    if isinstance(target.storage, LocalStorage):
        return f"{target.folder}.{target.name}.lock"
    return os.path.join(gettempdir(), f"datafun-{digest(target.path)}.lock")


@contextmanager
def sole_writer(target: Target, always: bool) -> Iterator[None]:
    """A plain write holds no lock, but does not cut across a resumable one."""
    if not always and not os.path.exists(_lock_path(target)):
        yield
        return
    refusal = f"Another process is writing {target.options.path}. Wait for it, or stop it."
    with exclusively(_lock_path(target), refusal):
        yield


class ResumableWrite:
    def __init__(self, plan: Plan, target: Target, every: float) -> None:
        #: A file can be cut back to a checkpoint and continued.
        self._appends = target.format.appendable and isinstance(target.storage, LocalStorage)
        if not self._appends and PART not in target.name:
            raise ValueError(
                f"resume=True can continue a local text file, but not {target.options.path}. "
                f"Write numbered parts: put {PART} in the name, and give rows_per_file=."
            )
        rows = target.rows_per_file or (None if self._appends else _ROWS_PER_PART)
        self._target = target = replace(target, token="resume", rows_per_file=rows)
        self._plan, self._every, self._storage = plan, every, target.storage
        self._path = f"{target.folder}.{target.name.replace(PART, 'part')}.checkpoint"
        policies: list[object] = [step.on_error for step in plan.walk()]
        self._journals = {each.path: each for each in policies if isinstance(each, Journal)}
        self._settings = {**target.format.write_settings(target.options), "rows_per_file": rows}

    def run(self, progress: bool | None) -> Written:
        is_local = isinstance(self._storage, LocalStorage)
        output = os.path.abspath(self._target.path) if is_local else self._target.options.path
        mark = resumable_output.set(output)
        try:
            with sole_writer(self._target, always=True):
                saved = self._load()
                if not (saved and saved["is_complete"]):
                    saved = self._write(saved, progress)
                return self._publish(saved["part"], saved["written"])
        finally:
            resumable_output.reset(mark)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except CheckpointError as error:
            raise CheckpointError(
                f"{error} To start again, delete {public_url(self._path)}."
            ) from None

    def _load(self) -> Any:
        if self._path.removeprefix(self._target.folder) not in self._storage.names(
            self._target.folder
        ):
            return None
        [file] = self._storage.find(self._path)
        data = b"".join(self._storage.stream(file, 0))
        with self._refusing():
            try:
                saved = pickle.loads(data)
                version = saved["format"]
            except Exception as error:
                raise CheckpointError(f"The checkpoint cannot be read: {error!r}.") from None
            if version > FORMAT:
                raise CheckpointError("The checkpoint is from a newer datafun. Upgrade.")
            checkpoints.check_chain(saved["run"], self._plan)
            for name, value in saved["settings"].items():
                if self._settings[name] != value:
                    raise CheckpointError(f"The write was begun with {name}={value!r}.")
        return saved

    def _save(self, run: Checkpointed, files: StagedFiles, is_complete: bool = False) -> Any:
        state = run.state()
        if self._appends:
            files.sync()
        saved = {
            "format": FORMAT,
            "settings": self._settings,
            "run": state,
            "dead_letters": {path: journal._mark() for path, journal in self._journals.items()},
            "is_complete": is_complete,
            **files.save(),
        }
        with self._storage.create(self._path + ".tmp") as file:
            pickle.dump(saved, file, 5)
            self._storage.sync(file)
        self._storage.rename(self._path + ".tmp", self._path)
        return saved

    def _write(self, saved: Any, progress: bool | None) -> Any:
        files = StagedFiles(self._target)
        with self._refusing():
            if saved:
                self._check_staged(saved["part"], saved["bytes"])
            run = Checkpointed(self._plan, saved and saved["run"]) if saved else None
        with closing(run or Checkpointed(self._plan)) as run, closing(files):
            if saved:
                files.restore(saved)
                for path, size in saved["dead_letters"].items():
                    if path in self._journals:
                        self._journals[path]._rewind(size)
            self._save(run, files)
            due = monotonic() + self._every
            with bar("write", progress, lambda: files.writer.written, run.current.fraction):
                for _ in feed(run.current.elements(), files):
                    if (began := monotonic()) >= due and (self._appends or not files.rows_in_file):
                        self._save(run, files)
                        due = monotonic() + max(self._every, (monotonic() - began) * _PATIENCE)
                files.finish()
            return self._save(run, files, is_complete=True)

    def _check_staged(self, part: int, size: int | None) -> None:
        target = self._target
        there = {target.folder + name for name in self._storage.names(target.folder)}
        for number in range(part + (size is not None)):
            path = target.staged(number)
            if path not in there or (number == part and os.path.getsize(path) < (size or 0)):
                raise CheckpointError(
                    f"The unfinished file {public_url(path)} is gone or cut short."
                )

    def _publish(self, parts: int, rows: int) -> Written:
        target = self._target
        there = {target.folder + name for name in self._storage.names(target.folder)}
        for part in range(parts):
            if target.staged(part) in there:
                self._storage.rename(target.staged(part), target.final(part))
            elif target.final(part) not in there:
                with self._refusing():
                    raise CheckpointError(f"The file {public_url(target.final(part))} is gone.")
        paths = target.remove_stale(parts)
        target.discard()
        self._storage.remove(self._path)
        return Written(rows, paths)
