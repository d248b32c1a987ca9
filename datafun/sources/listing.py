"""Which files a source's `path` stands for."""

from collections.abc import Callable
from dataclasses import dataclass

from datafun.errors import NoFilesError
from datafun.formats.base import Extensions
from datafun.formats.compression import split_compression
from datafun.storage.base import File, Storage
from datafun.storage.globs import MAGIC
from datafun.util import arguments
from datafun.util.reprs import listing, public_url


def endings(extensions: Extensions) -> tuple[str, ...] | None:
    if extensions is None:
        return None
    given = arguments.names("allowed_extensions", extensions)
    return tuple("." + extension.lower().lstrip(".") for extension in given)


@dataclass(frozen=True)
class Listing:
    paths: tuple[str, ...]
    storage_for: Callable[[str], Storage]
    endings: tuple[str, ...] | None = None
    missing_ok: bool = False

    def __str__(self) -> str:
        return ", ".join([*map(public_url, self.paths[:3]), *["..."] * (len(self.paths) > 3)])

    def files(self) -> list[File]:
        if not self.paths and not self.missing_ok:
            raise NoFilesError("path is an empty list. To allow that, give missing_ok=True.")
        storages: dict[str, Storage] = {}
        files = []
        for path in self.paths:
            scheme = path.rpartition("://")[0]
            storage = storages[scheme] = storages.get(scheme) or self.storage_for(path)
            found = storage.find(path)
            allowed = sorted(filter(self._allows, found), key=lambda file: file.location)
            if not allowed and not self.missing_ok:
                raise NoFilesError(self._nothing_at(path, found, storage))
            files += allowed
        return files

    def _allows(self, file: File) -> bool:
        if file.named or self.endings is None:
            return True
        names = file.path.lower(), split_compression(file.path)[0]
        return any(name.endswith(self.endings) for name in names)

    def _nothing_at(self, path: str, refused: list[File], storage: Storage) -> str:
        shown = public_url(path)
        if refused:
            return (
                f"{shown} matches {len(refused):,} file(s), such as {refused[0].path}, but none "
                f"ends with {listing(self.endings or ())}. Change allowed_extensions=."
            )
        depth = (
            "" if MAGIC.search(shown) else f" (a folder's subfolders need {shown.rstrip('/')}/**)"
        )
        return (
            f"No file matches {shown}{storage.where(path)}. Check the path{depth}, "
            "or give missing_ok=True to read nothing."
        )
