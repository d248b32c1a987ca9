"""Listing local files without opening those that will not be read."""

from collections.abc import Callable
from typing import Any

from datafun.storage.base import File, Storage
from datafun.storage.local import LocalStorage


class _SparingStorage(LocalStorage):
    def __init__(self, may_be_read: Callable[[File], bool]) -> None:
        self._may_be_read = may_be_read

    def may_be_read(self, file: File) -> bool:
        return self._may_be_read(file)

    def __reduce__(self) -> tuple[Any, ...]:
        # Each file takes its storage to a worker, which only reads.
        return LocalStorage, ()


def sparing_storage(
    storage_for: Callable[[str], Storage], may_be_read: Callable[[File], bool], path: str
) -> Storage:
    storage = storage_for(path)
    return _SparingStorage(may_be_read) if isinstance(storage, LocalStorage) else storage
