"""`Incremental`: a block in which datasets give only what is new."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Self, TypeVar

from datafun.builtin import BuiltIn, IterableDataset
from datafun.dataset import Dataset
from datafun.engine.roles import shards_among
from datafun.engine.steps import Plan, Source
from datafun.errors import CheckpointError, DataError, RunError, warn
from datafun.incremental.lag import Lag
from datafun.incremental.new_files import NewFiles, Versions, of_new_files, versions_after
from datafun.incremental.new_records import NewRecords, stored_key
from datafun.incremental.positions import position_of
from datafun.incremental.state_file import FORMAT, StateFile
from datafun.incremental.tracker import Tracker
from datafun.incremental.window import Window
from datafun.storage.routing import Path, path_text
from datafun.values.hashes import digest
from datafun.values.keys import Key, key_function, key_names
from datafun.values.reprs import shorten

T = TypeVar("T")


@dataclass
class _Block:
    """The state as a `with` block found it, and what has been piped since."""

    stored: dict[str, Any]
    window: Window
    files: Versions
    piped: list[Dataset[Any]] = field(default_factory=list)
    #: By the plan that was piped or, with no `by`, by each file source.
    trackers: dict[Plan | Source, Tracker] = field(default_factory=dict)
    lock: ExitStack = field(default_factory=ExitStack)


class Incremental:
    """Passes only the records or files that earlier runs have not delivered.

    Use it in a `with` block. Give its `since` to the source, so that this sends less, and `pipe`
    the dataset through it. The state moves on when the block ends without an error, if every piped
    dataset has been read to its end.

    Args:
        state: A small file, on any storage, that remembers how far the last good run got.
        by: The field, or a function, whose value grows: a time, a number or an id. Without it, a
            file source reads only its new and changed files.
        key: A field, several or a function that tells apart records with the same `by`. Without
            it, their whole content does.
        start: The lowest `by` that the first run passes.
        lag: How far below the highest `by` a record may still arrive: a `timedelta` or seconds for
            times, and a number for numbers.

    Example:
        >>> for rows in [{"n": 1}], [{"n": 1}, {"n": 2}]:
        ...     with dfn.Incremental("n.state", by="n") as new:
        ...         new.since, dfn.load(rows).pipe(new).collect()
        (None, [{'n': 1}])
        (1, [{'n': 2}])
    """

    def __init__(
        self,
        state: Path,
        *,
        by: Key[Any] | None = None,
        key: Key[Any] | None = None,
        start: Any = None,
        lag: timedelta | float | Decimal | None = None,
    ) -> None:
        self._by = None if by is None else key_function("by", by)
        self._key = None if key is None else key_function("key", key)
        self._start = start
        self._lag = Lag.of(lag)
        if len(key_names(self._by) or ()) > 1:
            raise ValueError(f"by must be one field, not {by!r}. To tell ties apart, give key=.")
        for name, value in {"key": key, "start": start, "lag": lag}.items():
            if by is None and value is not None:
                raise ValueError(f"{name} needs by=. With no by, whole files are new or not.")
        self._start_position = None if start is None else _position_of_start(start)
        self._file = StateFile(path_text(state))
        self._block: _Block | None = None

    def __repr__(self) -> str:
        return f"Incremental({self._file.name!r})"

    @property
    def since(self) -> Any:
        """The value of `by` from which records may be new.

        It is the highest one delivered so far, less `lag`, or `start` before the first good run.
        Ask the source for `>= since`, as more records may have come with that very value.

        Example:
            >>> dfn.Incremental("orders.state", by="day", start="2024-01-01").since
            '2024-01-01'
        """
        highest = (self._block or self._read()).window.highest
        return self._start if highest is None else self._lag.taken_from(highest)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._file.locked())
            block = self._read()
            if self._lag.amount > Decimal(block.stored.get("lag", "Infinity")):
                warn(
                    f"lag has grown since {self._file.name} was written. Records that are older "
                    f"than the earlier lag of {block.stored['lag']} allowed still count as "
                    "delivered, so the new lag holds only for later ones."
                )
            block.lock = stack.pop_all()
            self._block = block
        return self

    def __call__(self, dataset: Dataset[T], /) -> Dataset[T]:
        """Leave out of a dataset what earlier runs delivered. `dataset.pipe(new)` calls this.

        Args:
            dataset: The records or, if there is no `by`, a dataset that reads files.

        Example:
            >>> with dfn.Incremental("n.state", by="n", start=2) as new:
            ...     new(dfn.load([{"n": 1}, {"n": 2}])).collect()
            [{'n': 2}]
        """
        block = self._block
        if block is None:
            raise RunError("Use Incremental in a block: `with dfn.Incremental(...) as new:`.")
        if not isinstance(dataset, Dataset):
            raise TypeError(f"Incremental takes a dataset, not {shorten(dataset)}")
        twin = next((each for each in block.piped if _is_loaded_twice(each, dataset)), dataset)
        pipe = self._pipe_records if self._by else self._pipe_files
        plan = pipe(dataset._plan, twin._plan, block)
        block.piped.append(dataset)
        return dataset._derive(plan)

    def __exit__(self, error_type: object, *details: object) -> None:
        block = self._block
        self._block = None
        assert block
        with block.lock:
            trackers = list(block.trackers.values())
            for tracker in trackers:
                tracker.is_open = False
            if error_type is None and trackers:
                self._end(block, trackers)

    def _options(self) -> dict[str, Any]:
        """Give the options without which the state would mean something else."""
        return {"by": stored_key(self._by), "key": stored_key(self._key)}

    def _read(self) -> _Block:
        stored = self._file.read()
        with self._file.parsing():
            for name, now in self._options().items():
                if stored and stored[name] != now:
                    raise CheckpointError(
                        f"{self._file.name} was written with {name}={stored[name]}, not {now}, so "
                        "it cannot tell what is new. Give the same, or name another state file."
                    )
            window = Window.of(stored.get("records", {}))
            files = dict(stored.get("files", {}))
        if window.highest is None:
            window.floor = self._start_position
        return _Block(stored, window, files)

    def _pipe_records(self, plan: Plan, twin: Plan, block: _Block) -> Plan:
        assert self._by
        shards = _shards_of(plan)
        if shards and block.stored and shards not in block.stored["shards"]:
            raise CheckpointError(
                f"{self._file.name} does not say how far shard{shards} was read. "
                "Give each shard a state file of its own."
            )
        if not shards and block.stored and "" not in block.stored["shards"]:
            raise CheckpointError(
                f"{self._file.name} is the state of shard{block.stored['shards'][0]} alone. "
                "Read that shard, or name another state file."
            )
        node = NewRecords(
            name="incremental",
            by=self._by,
            key=self._key,
            lag=self._lag,
            first=self._start,
            delivered=block.window,
            state_hash=digest(block.stored),
            tracker=block.trackers.setdefault(twin, Tracker()),
        )
        if block.stored and block.stored["incremental"] < FORMAT:
            from datafun.stored.incremental import check_hashes

            check = partial(check_hashes, plan, node, self._file.name, self.since)
            node.tracker.pending_check = check
        return plan.then(node)

    def _pipe_files(self, plan: Plan, twin: Plan, block: _Block) -> Plan:
        def new_picker(source: Source) -> NewFiles:
            first = twin.source if source is plan.source else source
            tracker = block.trackers.setdefault(first, Tracker())
            return NewFiles(block.files, self._file.name, tracker)

        return of_new_files(plan, new_picker)

    def _end(self, block: _Block, trackers: list[Tracker]) -> None:
        progress = [tracker.progress() for tracker in trackers]
        if None in progress:
            self._warn_if_delivered(trackers)
            return
        content = self._options()
        if self._by is None:
            content["files"] = versions_after(block.files, progress)
        else:
            window = block.window.after(list(map(Window.of, progress)), self._lag)
            if window.highest is None:
                return
            content["lag"] = f"{self._lag.amount.normalize():f}"
            content["shards"] = sorted({_shards_of(piped._plan) for piped in block.piped})
            content["records"] = window.stored()
        self._file.replace(block.stored, content, min(tracker.format for tracker in trackers))

    def _warn_if_delivered(self, trackers: list[Tracker]) -> None:
        """Warn if a run went to its end with no error, as the user expects the state to move."""
        if any(tracker.failed for tracker in trackers):
            return
        if any(shards for tracker in trackers for shards in tracker.whole_runs):
            why = "not all the shards of one input were read. Read them in one block"
        elif any(tracker.progress() is not None for tracker in trackers):
            why = "one of the piped datasets was not read to its end. Read each, or do not pipe it"
        else:
            return
        warn(f"{self._file.name} has not moved, so the next run gives the same again: {why}.")


def _position_of_start(start: Any) -> Any:
    try:
        return position_of(start)[1]
    except DataError:
        raise ValueError(
            f"start must be a time, ISO 8601 text, a number or an id, not {shorten(start)}"
        ) from None


def _shards_of(plan: Plan) -> str:
    return "".join(map(str, shards_among(plan.walk())))


def _is_loaded_twice(one: Dataset[Any], other: Dataset[Any]) -> bool:
    if isinstance(one, IterableDataset) and isinstance(other, IterableDataset):
        return one.data is other.data
    if not isinstance(one, BuiltIn) or not isinstance(other, BuiltIn) or one.config != other.config:
        return False
    return one._plan.source.settings() == other._plan.source.settings()
