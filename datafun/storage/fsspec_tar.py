"""fsspec's tar file system, which by itself passes over `./x` and takes damage for the end."""

import re
import tarfile
import zlib
from gzip import BadGzipFile
from lzma import LZMAError
from posixpath import splitext
from typing import Any, Self

from fsspec import register_implementation
from fsspec.implementations.tar import TarFileSystem

from datafun.errors import DataError
from datafun.storage.base import BLOCK, BZIP2_DAMAGE
from datafun.storage.chained_urls import chain_of, member_name
from datafun.storage.versions import ARCHIVE_VERSION, fingerprint
from datafun.values.reprs import public_url

#: A name of its own leaves `tar://` as it is for the rest of the user's program.
_PROTOCOL = "datafuntar"
_SHORT_SUFFIXES = {".tgz": "gzip", ".tbz2": "bz2", ".txz": "xz", ".tzst": "zstd"}
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, BadGzipFile, LZMAError)


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` ends quietly at any bad header but the first."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the end mark; its class is not public
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


class _TarSystem(TarFileSystem):  # type: ignore[misc]
    protocol = (_PROTOCOL, "tar")

    def __init__(self, fo: str, compression: str | None = None, **options: Any) -> None:
        shown = public_url(fo)
        compression = compression or _SHORT_SUFFIXES.get(splitext(shown)[1].lower())
        try:
            super().__init__(fo, compression=compression, **options)
        except (*_DAMAGE, OSError) as error:
            if not isinstance(error, _DAMAGE) and str(error) != BZIP2_DAMAGE:
                raise
            raise DataError(
                f"{shown} is not one whole tar archive ({error}). If it is damaged or cut short, "
                "get it again; if it is compressed, end its name so, as in .tar.gz."
            ) from None

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return _plain(super()._strip_protocol(path))

    def _index(self) -> None:
        self.tar.tarinfo = _StrictHeader
        super()._index()
        while rest := self.fo.read(BLOCK):  # which also reaches a compressed file's checksum
            if rest.strip(b"\0"):
                raise tarfile.ReadError("there is more after its end mark")
        archive = self.of.fs.info(self.of.path)
        found = fingerprint(archive)
        version = found and f"{archive.get('size')} {found[1]}"
        stored: dict[str, Any] = self.index  # type: ignore[has-type]
        self.index = {}
        # Of two members with one name, the later is the newer.
        for info, offset, stored_name in sorted(stored.values(), key=lambda entry: entry[1]):
            if name := _plain(info["name"]):
                details = info | {"name": name, ARCHIVE_VERSION: version}
                self.index[name] = details, offset, stored_name


def _plain(name: str) -> str:
    return member_name(re.sub(r"(^|/)\.(?=/|$)", "", name))


def checked_tar(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """What to give fsspec in place of a `tar://` chain and its options."""
    register_implementation(_PROTOCOL, _TarSystem, clobber=True)
    before, own, after = chain_of(url)
    renamed = {_PROTOCOL if name == "tar" else name: value for name, value in options.items()}
    # Or a cache that wraps it would keep the index of an archive that has since been replaced.
    renamed["skip_instance_cache"] = True
    return before + _PROTOCOL + own.removeprefix("tar") + after, renamed
