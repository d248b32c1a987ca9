"""A step that runs on its own thread, and how its elements reach other steps."""

import pickle
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import islice
from threading import Condition, Lock
from typing import Any

from datafun.concurrency.branches import channels
from datafun.concurrency.branches.channels import Inbox, Waiter
from datafun.engine.cancellation import Cancellation
from datafun.engine.fluent import Fluent
from datafun.engine.roles import may_reuse_elements
from datafun.engine.runs import running
from datafun.engine.workplace import Workplace
from datafun.errors import DataError
from datafun.values.changes import ReuseGuard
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
        self.inboxes = inboxes
        self.kept = kept

    def send(self, block: list[Any], kinds: set[type], load: float) -> None:
        """Give each inbox its own copy of a block, whose elements have the types `kinds`."""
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


class Branch(Waiter):
    """A step of a flow or a `fork`, which runs `call` and sends on the elements that it gives.

    Args:
        changed: the one condition that all the branches of a run wait on.
        reads_outcomes: an `Outcome` chooses a route, and is not passed on as an element.
    """

    def __init__(self, name: str, changed: Condition, reads_outcomes: bool = True) -> None:
        super().__init__(changed)
        self.name = name
        self._reads_outcomes = reads_outcomes
        self.call: Callable[[], Any] = list
        self.routes: dict[str, Route] = {}
        self.result: Any = None
        self.sent = 0
        self.is_emitting = False
        #: The elements that have not been sent yet.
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
        """Whether every reader of its elements has left."""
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
        made = self.call()
        if isinstance(made, Coroutine):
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
            self.result = []
            self._reads_outcomes = False
            self.connect(self.name, Route([], self.result))
        with ExitStack() as resources:
            self._emit(_elements(made, resources))

    def _emit(self, elements: Iterator[Any]) -> None:
        self.is_emitting = True
        targets = self._targets
        elements = self.cancellation.guarding(elements)
        while not self.cancellation.is_cancelled and not self.is_unwanted:
            before = self.sent
            size = self._block_size.items
            self._made.extend(islice(elements, size))
            self.flush()
            if self.sent - before < size:
                return
            for inbox in targets:
                self.wait_for_room(inbox)

    def flush(self) -> None:
        """Send what has been made so far. A timer calls it too, for a step that is slow."""
        with self._flushing:
            block = self._made[:]
            if not block:
                return
            del self._made[: len(block)]
            self.sent += len(block)
            self._block_size.learn(1, size=live_size(block[-1]))
            kinds = set(map(type, block))
            if self._reads_outcomes and Outcome in kinds:
                for name, values in self._by_outcome(block).items():
                    self._send(name, values, set(map(type, values)))
            else:
                self._send(self.name, block, kinds)

    def _by_outcome(self, block: list[Any]) -> dict[str, list[Any]]:
        """Group elements by their outcomes. A plain element has the branch's name as its own."""
        groups: dict[str, list[Any]] = {}
        for element in block:
            if type(element) is Outcome:
                groups.setdefault(element.name, []).append(element.value)
            else:
                groups.setdefault(self.name, []).append(element)
        return groups

    def _send(self, name: str, block: list[Any], kinds: set[type]) -> None:
        if name not in self.routes:
            raise DataError(
                f"{shorten(block[0])} has the outcome {name!r}, which has nowhere to go. "
                f"Add an edge for it, or make it an Outcome named {listing(self.routes)}."
            )
        if len(self.routes) > 1 and not kinds <= IMMUTABLE:
            with suppress(DataError):  # one record may go out under several names
                block = _copier(block)()
        self.routes[name].send(block, kinds, len(block) / self._block_size.fitting)

    def leave(self) -> None:
        """Let the branch's readers see its end, and its producers stop waiting for it."""
        with self.changed:
            for inbox in self._targets:
                inbox.producers.discard(self)
            for inbox in self.inboxes:
                inbox.close()
            self.changed.notify_all()


def _elements(made: Iterable[Any], resources: ExitStack) -> Iterator[Any]:
    if isinstance(made, Fluent):
        elements = resources.enter_context(running(made._plan)).elements()
        if not may_reuse_elements(made._plan):
            return elements
        return ReuseGuard(made._plan.steps[-1].name).checking(snapshots_if_reused(elements))
    elements = iter(made)
    if isinstance(elements, Generator):
        return snapshots(resources.enter_context(closing(elements)))
    return elements
