"""`files`: a record for each file, with its path and its bytes."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.connectors.files.listing import Listing, endings
from datafun.connectors.files.source import ListedFiles, release_after_run
from datafun.engine.context import StepContext
from datafun.engine.demand import Everything
from datafun.engine.raw_batches import BlockDecoder, RawBatch, RawBatches, Reject
from datafun.engine.steps import Block
from datafun.engine.traits import Traits
from datafun.errors import DatafunError
from datafun.storage.archives.zip import Member
from datafun.storage.base import File
from datafun.storage.compression import GZIP
from datafun.storage.local import LocalStorage, unchanged_content
from datafun.values.chunks import chunks
from datafun.values.hashes import digest

if TYPE_CHECKING:
    from concurrent.futures import Future

#: Neighbouring files that are read together.
Bundle: TypeAlias = tuple[File, ...]

#: A client's pool has at least as many connections.
_THREADS = 8
_FILES_AHEAD = 4 * _THREADS
_BYTES_AHEAD = 64 * 1024**2
_BATCH_FILES = 256
#: The limits of a bundle for a worker.
_TASK_FILES = 256
_TASK_BYTES = 8 * 1024**2
_FEWEST_TASKS = 64
#: A checkpoint names up to so many files. Of more, it keeps a hash for each so many.
_NAMED_FILES = 1000


class _Unreadable(NamedTuple):
    problem: str
    path: str


def _is_remote(file: File) -> bool:
    """An archive's members are best read in turn, wherever it is."""
    return not (isinstance(file.storage, LocalStorage) or isinstance(file, Member))


def _content(file: File) -> bytes:
    if isinstance(file.storage, LocalStorage):
        if data := unchanged_content(file):
            return data
        with file.storage.open(file) as opened:
            return opened.read()
    with closing(file.storage.stream(file, 0)) as pieces:
        return b"".join(GZIP.decompress(pieces, file.path) if file.gzipped else pieces)


def _record(file: File) -> dict[str, Any] | _Unreadable:
    try:
        return {"path": file.path, "bytes": _content(file)}
    except (OSError, DatafunError) as error:
        why = getattr(error, "strerror", None) or error
        return _Unreadable(f"it cannot be read: {why}", file.path)


def _decode(items: Iterator[Any], reject: Reject) -> Block:
    for item in items:
        record = _record(item) if isinstance(item, File) else item
        if isinstance(record, _Unreadable):
            reject(*record)
        else:
            yield record


class _PathsOnly(BlockDecoder):
    def rows(self, items: Sequence[File], fields: tuple[str, ...] | None) -> list[Any] | None:
        if fields is None or "bytes" in fields:
            return None
        return [{"path": file.path} for file in items]

    def whole(self, items: Sequence[File], index: int) -> Any:
        record = _record(items[index])
        return {"path": record.path} if isinstance(record, _Unreadable) else record


def _fetched(files: Sequence[File]) -> Generator[Any, None, None]:
    """The files' records in order, while several more are being fetched."""
    from concurrent.futures import ThreadPoolExecutor, wait

    pool = ThreadPoolExecutor(_THREADS, "datafun-fetch")
    waiting: deque[tuple[Future[Any], int]] = deque()
    bytes_ahead = 0
    try:
        for file in files:
            size = _BYTES_AHEAD // _THREADS if file.size is None else file.size
            while waiting and (len(waiting) == _FILES_AHEAD or bytes_ahead + size > _BYTES_AHEAD):
                oldest, its_size = waiting.popleft()
                bytes_ahead -= its_size
                yield oldest.result()
            waiting.append((pool.submit(_record, file), size))
            bytes_ahead += size
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        # So that their files are closed, unless a fetch is slow.
        wait([fetch for fetch, _ in waiting if not fetch.cancelled()], JOIN_TIMEOUT)


def _uses_bytes(context: StepContext) -> bool:
    wanted = context.demand.wanted
    is_whole = wanted.is_late or wanted.carries_position
    return is_whole or isinstance(wanted.fields, Everything) or "bytes" in wanted.fields


@dataclass(frozen=True, eq=False, kw_only=True)
class WholeFiles(ListedFiles[Any]):
    """Shards and shuffles arrange single files, which are then read in bundles.

    A position is the number of a file in its bundle.
    """

    traits = Traits(portable=True, narrows=True)
    listing: Listing

    @property
    def detail(self) -> str:
        return str(self.listing)

    def recipe(self) -> None:
        """No option changes its records, so the files' versions are all that a cache needs."""

    @property
    def has_data_versions(self) -> bool:
        return True

    def data_versions(self, context: StepContext) -> list[tuple[str, Any]]:
        return [file.data_version for file in self.listing.files()]

    def partitions(self, context: StepContext) -> Sequence[File]:
        files = self.listing.whole_files()
        release_after_run(files, context.scope)
        return files

    def files_of(self, partitions: Sequence[File]) -> Sequence[File]:
        return partitions

    def identify_all(self, partitions: Sequence[File]) -> list[Any]:
        identities = [file.identity for file in partitions]
        if len(identities) <= _NAMED_FILES:
            return identities
        return [
            (f"the list of files from number {number * _NAMED_FILES + 1:,} on", digest(some))
            for number, some in enumerate(chunks(identities, _NAMED_FILES))
        ]

    def bundle(self, pieces: Sequence[File], for_workers: bool) -> list[Bundle]:
        if not for_workers or not pieces:
            return [tuple(pieces)]
        fewest = _THREADS if _is_remote(pieces[0]) else 1
        most = min(max(len(pieces) // _FEWEST_TASKS, fewest), _TASK_FILES)
        bundles: list[list[File]] = []
        size = 0
        for file in pieces:
            size += file.size or 0
            if not bundles or len(bundles[-1]) == most or size > _TASK_BYTES:
                bundles.append([])
                size = file.size or 0
            bundles[-1].append(file)
        return list(map(tuple, bundles))

    def is_bounded(self, partition: Bundle) -> bool:
        return True

    def weight(self, partition: Bundle) -> int:
        return len(partition)

    def read(self, partition: Bundle, start: Any, context: StepContext) -> RawBatches:
        at = start or 0
        uses_bytes = _uses_bytes(context)
        for is_remote, files in groupby(partition[at:], _is_remote):
            batches = _fetched_batches if is_remote and uses_bytes else _lazy_batches
            with closing(batches(list(files))) as each:
                for batch in each:
                    batch.start = at
                    batch.after = partial(add, at)
                    at += len(cast(list[Any], batch.items))
                    batch.fraction = at / len(partition)
                    yield batch


def _lazy_batches(files: list[File]) -> RawBatches:
    """Each file is read as its record is taken, if at all."""
    for some in chunks(files, _BATCH_FILES):
        paths = [file.path for file in some]
        yield RawBatch(some, decode=_decode, paths=paths, block_decoder=_PathsOnly())


def _fetched_batches(files: list[File]) -> RawBatches:
    with closing(_fetched(files)) as records:
        for file, record in zip(files, records, strict=True):
            yield RawBatch([record], decode=_decode, path=file.path)


def whole_files_source(config: Any, listing: Listing, **step: Any) -> WholeFiles:
    listing = replace(listing, endings=endings(config.allowed_extensions))
    return WholeFiles(listing=listing, **step)
