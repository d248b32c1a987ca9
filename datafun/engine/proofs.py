"""What shows that a source which resumes by a count still has the same elements.

A source that makes its elements keeps a running checksum of those that it has given, and a resumed
run reads them again before it starts. A collection has one checksum for all that it holds.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol, runtime_checkable
from zlib import crc32

from datafun.engine.context import Scope
from datafun.engine.steps import Step
from datafun.values.checksums import checksum_of_all, packed
from datafun.values.snapshots import IMMUTABLE

_SAMPLE = 1024
_END = object()
OTHER_ELEMENTS = (
    "it gives other elements, or they have a field that differs on each read, such as the time"
)


class Proof(NamedTuple):
    """What a source has read last. A checkpoint keeps it as a plain tuple."""

    #: The partition's index among all that the source lists.
    partition: int
    #: Where in the partition the items begin.
    start: Any
    items: int
    checksum: int
    #: No item followed them.
    is_at_end: bool

    def fits(self, items: Iterator[Any]) -> bool:
        """Whether a second read from `start` gives the same items."""
        count = 0
        checksum = 0
        for item in islice(items, self.items):
            count += 1
            checksum = crc32(packed(item), checksum)
        if count != self.items or checksum != self.checksum:
            return False
        return not self.is_at_end or next(items, _END) is _END


@runtime_checkable
class Provable(Protocol):
    """A source that may keep a `Proof` in its run's progress."""

    def still_gives(self, proof: Proof, scope: Scope) -> bool: ...


class RunningChecksum:
    """The checksum of the items that have passed so far."""

    def __init__(self) -> None:
        self.value = 0

    def watching(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.value = crc32(packed(item), self.value)
            yield item


class Prover:
    """Keeps a source's `Proof` in `progress` up to date, while items are read from one start."""

    def __init__(self, progress: dict[Step, Any], source: Step, partition: int, start: Any) -> None:
        self._progress = progress
        self._source = source
        self._partition = partition
        self.start = start
        self._count = 0
        self._checksum = 0
        #: An earlier pass that got further has the better proof.
        self._proven = 0
        if earlier := progress.get(source):
            proof = Proof(*earlier)
            if proof.partition == partition and proof.start == start:
                self._proven = proof.items

    def watching(self, items: Iterable[Any]) -> Iterator[Any]:
        """Give the items, and take in each before a later step can change it."""
        progress = self._progress
        source = self._source
        count = self._count
        checksum = self._checksum
        for item in items:
            count += 1
            checksum = crc32(packed(item), checksum)
            if count > self._proven:
                progress[source] = self._partition, self.start, count, checksum, False
            yield item
        self._count = count
        self._checksum = checksum

    def take_in(self, items: Iterable[Any]) -> None:
        deque(self.watching(items), maxlen=0)

    def note_end(self) -> None:
        if self._count and self._count >= self._proven:
            proof = Proof(self._partition, self.start, self._count, self._checksum, is_at_end=True)
            self._progress[self._source] = tuple(proof)


#: The fingerprints before and after each run of this process whose steps changed rows in place.
_changed_by_runs: set[tuple[str, str]] = set()


class HeldData:
    """A collection that a run reads, and its fingerprint from before any step has seen it."""

    def __init__(self, elements: Any) -> None:
        self._elements = elements
        self._may_change = _may_be_changed(elements)
        self._is_in_checkpoint = False
        #: Where no step can change an element, only a checkpoint pays for this.
        self._fingerprint = self._fingerprint_now() if self._may_change else None

    def _fingerprint_now(self) -> str:
        return f"{checksum_of_all(self._elements):08x}"

    def fingerprint(self) -> str:
        self._is_in_checkpoint = True
        if self._fingerprint is None:
            self._fingerprint = self._fingerprint_now()
        return self._fingerprint

    def goes_on_from(self, earlier: str) -> bool:
        """Whether the data has that fingerprint, or had it until a run's own steps changed it."""
        if (earlier, self.fingerprint()) in _changed_by_runs:
            self._fingerprint = earlier
        return self._fingerprint == earlier

    def note_changes(self) -> None:
        """This is called as the run ends, so that this process can resume over the same rows."""
        if self._may_change and self._is_in_checkpoint:
            after = self._fingerprint_now()
            if after != self.fingerprint():
                _changed_by_runs.add((self.fingerprint(), after))


def _may_be_changed(elements: Any) -> bool:
    """Whether a step could change an element in place. A long list is judged by a sample."""
    if isinstance(elements, range | str | bytes):
        return False
    if not isinstance(elements, list | tuple):
        return True
    sample = elements[:: len(elements) // _SAMPLE + 1]
    return not IMMUTABLE.issuperset(map(type, sample))
