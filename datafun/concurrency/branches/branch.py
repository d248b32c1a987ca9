"""A step that runs on its own thread, and how its elements reach other steps."""

import pickle
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import islice
from threading import Condition, Lock
from typing import Any

from datafun.concurrency.branches import channels
from datafun.concurrency.branches.channels import Inbox, Party
from datafun.engine.cancellation import Cancellation
from datafun.engine.fluent import Fluent
from datafun.engine.passes import running
from datafun.engine.roles import may_reuse_elements
from datafun.engine.workplace import Workplace
from datafun.errors import DataError
from datafun.values.chunks import ChunkSize
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error, listing, shorten
from datafun.values.sizes import live_size
from datafun.values.snapshots import IMMUTABLE, snapshots, snapshots_if_reused

_BLOCK_BYTES = 512 * 1024


@dataclass(frozen=True, slots=True)
class Outcome:
    """An element with a label, which chooses the edges that it follows in a `Flow`.

    Attributes:
        name: The label. An outcome named "x" follows edges such as `A --[x]--> B`.
        value: The element that the next step gets.

    Example:
        >>> def label(n):
        ...     return dfn.Outcome("odd" if n % 2 else "even", n)
        >>> steps = {"numbers": dfn.load(range(5)).map(label), "add": sum, "keep": list}
        >>> graph = '''
        ...     numbers --[odd]--> add
        ...     numbers --[even]--> keep
        ... '''
        >>> dfn.Flow(graph, steps).run()
        {'add': 4, 'keep': [0, 2, 4]}
    """

    name: str
    value: Any


class Route:
    """Where one outcome goes: to inboxes and, if no step reads it, to a list."""

    def __init__(self, inboxes: list[Inbox], kept: list[Any] | None = None) -> None:
        self.inboxes, self.kept = inboxes, kept

    def send(self, block: list[Any], kinds: set[type], load: float) -> None:
        if self.kept is not None:
            self.kept += block
        inboxes = [inbox for inbox in self.inboxes if not inbox.is_closed]
        if len(inboxes) > 1:
            copy = block.copy if kinds <= IMMUTABLE else _copier(block)
            for inbox in inboxes[1:]:
                inbox.put(copy(), load)
        for inbox in inboxes[:1]:  # last, so that its reader changes nothing before it is copied
            inbox.put(block, load)


def _copier(block: list[Any]) -> Callable[[], Any]:
    try:
        data = dumps(block)
    except Exception as error:
        raise DataError(
            f"Each branch gets its own copy of an element, but those like {shorten(block[0])} "
            f"do not pickle ({describe_error(error)}). Map them to plain values first."
        ) from error
    return lambda: pickle.loads(data)


class Branch(Party):
    def __init__(self, name: str, changed: Condition, reads_outcomes: bool = True) -> None:
        super().__init__(changed)
        self.name, self._reads_outcomes = name, reads_outcomes
        self.call: Callable[[], Any] = list
        self.routes: dict[str, Route] = {}
        self.result: Any = None
        self.sent, self.is_emitting = 0, False
        self._made: list[Any] = []
        self._flushing = Lock()
        self._block_size = ChunkSize(
            most_items=channels.BLOCK_ELEMENTS, most_bytes=_BLOCK_BYTES, growth=4
        )
        self.cancellation = Cancellation()

    def connect(self, label: str, route: Route) -> None:
        self.routes[label] = route
        for inbox in route.inboxes:
            inbox.producers.add(self)

    @property
    def _targets(self) -> list[Inbox]:
        return [inbox for route in self.routes.values() for inbox in route.inboxes]

    @property
    def is_unwanted(self) -> bool:
        is_kept = not self.routes or any(route.kept is not None for route in self.routes.values())
        return not is_kept and all(inbox.is_closed for inbox in self._targets)

    def stop(self) -> None:
        for inbox in self.inboxes:
            inbox.close(cancel=True)
        self.cancellation.cancel()

    def work(self) -> None:
        with Workplace():
            self._work()

    def _work(self) -> None:
        if isinstance(made := self.call(), Coroutine):
            made.close()
            raise TypeError("A step cannot be async. Give its dataset's map an async function.")
        if not self.routes and not isinstance(made, Fluent | Iterator):
            self.result = made
            return
        if isinstance(made, str | bytes | Mapping) or not isinstance(made, Iterable):
            raise TypeError(
                f"The step has outgoing edges, so it must return or yield elements, not "
                f"{shorten(made)}. For one element, return a list of one."
            )
        if not self.routes:
            self.result, self._reads_outcomes = [], False
            self.connect(self.name, Route([], self.result))
        with ExitStack() as resources:
            self._emit(_elements(made, resources))

    def _emit(self, elements: Iterator[Any]) -> None:
        self.is_emitting, targets = True, self._targets
        elements = self.cancellation.guarding(elements)
        while not self.cancellation.is_cancelled and not self.is_unwanted:
            before = self.sent
            self._made.extend(islice(elements, size := self._block_size.items))
            self.flush()
            if self.sent - before < size:
                return
            for inbox in targets:
                self.wait_for_room(inbox)

    def flush(self) -> None:
        """Send what has been made so far. A timer calls it too, for a step that is slow."""
        with self._flushing:
            if not (block := self._made[:]):
                return
            del self._made[: len(block)]
            self.sent += len(block)
            self._block_size.learn(1, size=live_size(block[-1]))
            kinds, parts = set(map(type, block)), {self.name: block}
            if self._reads_outcomes and Outcome in kinds:
                parts = {}
                for each in block:
                    name, value = (
                        (each.name, each.value) if type(each) is Outcome else (self.name, each)
                    )
                    parts.setdefault(name, []).append(value)
            for name, part in parts.items():
                if name not in self.routes:
                    raise DataError(
                        f"{shorten(part[0])} has the outcome {name!r}, which has nowhere to go. "
                        f"Add an edge for it, or make it an Outcome named {listing(self.routes)}."
                    )
                own_kinds = kinds if part is block else set(map(type, part))
                if len(self.routes) > 1 and not own_kinds <= IMMUTABLE:
                    with suppress(DataError):  # one record may go out under several names
                        part = _copier(part)()
                self.routes[name].send(part, own_kinds, len(part) / self._block_size.fitting)

    def leave(self) -> None:
        """After `work`: its readers see the end, and its producers need not wait for it."""
        with self.changed:
            for inbox in self._targets:
                inbox.producers.discard(self)
            for inbox in self.inboxes:
                inbox.close()
            self.changed.notify_all()


def _elements(made: Iterable[Any], resources: ExitStack) -> Iterator[Any]:
    if isinstance(made, Fluent):
        elements = resources.enter_context(running(made._plan)).elements()
        return snapshots_if_reused(elements) if may_reuse_elements(made._plan) else elements
    elements = iter(made)
    if isinstance(elements, Generator):
        return snapshots(resources.enter_context(closing(elements)))
    return elements
