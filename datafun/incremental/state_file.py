"""The state's file: JSON with a version, locked for a run and replaced in one step."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import gettempdir
from typing import Any

from datafun.errors import CheckpointError, RunError
from datafun.storage.local import LocalStorage
from datafun.storage.routing import storage_for
from datafun.storage.temporary_files import exclusively
from datafun.values.hashes import digest
from datafun.values.reprs import describe_error, public_url

FORMAT = 2


class StateFile:
    def __init__(self, path: str) -> None:
        self._storage = storage_for(path, None)
        self._is_local = isinstance(self._storage, LocalStorage)
        target = self._storage.target(path)
        self._path = os.path.abspath(target) if self._is_local else target
        #: With no secret in it.
        self.name = self._path if self._is_local else public_url(target)

    def _hidden(self, ending: str) -> str:
        folder, slash, name = self._path.rpartition("/")
        return f"{folder}{slash}.{name}.{ending}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A remote file is locked only against this machine's runs. `replace` notices others."""
        if self._is_local:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            lock = self._hidden("lock")
        else:
            lock = os.path.join(gettempdir(), f"datafun-{digest(self.name)}.lock")
        with exclusively(lock, f"Another run is using {self.name}. Wait for it, or stop it."):
            yield

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise CheckpointError(
                f"{self.name} is not the state of an Incremental ({describe_error(error)}). "
                "Restore it, name another file, or delete it to load everything again."
            ) from None

    def read(self) -> dict[str, Any]:
        """Read the state, which is empty before the first good run."""
        data = self._storage.read_bytes(self._path)
        if data is None:
            return {}
        with self.parsing():
            stored: dict[str, Any] = json.loads(data)
            if stored["incremental"] > FORMAT:
                raise CheckpointError(f"{self.name} is from a newer datafun. Upgrade.")
        return stored

    def replace(self, before: dict[str, Any], content: dict[str, Any], format: int) -> None:
        if self.read() != before:
            raise RunError(
                f"{self.name} was changed during this run, and is left as it is. If another run "
                "did that, both may have delivered the same records. Start one at a time."
            )
        stored = {"incremental": format, **content}
        if stored != before:
            text = json.dumps(stored, separators=(",", ":")) + "\n"
            self._storage.write_bytes(self._hidden("tmp"), text.encode())
            self._storage.rename(self._hidden("tmp"), self._path)
