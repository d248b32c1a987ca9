"""Reading a user's iterator on a thread or an event loop, so that its waits hold up no later step.

While it has nothing, the source gives empty batches. The steps stay on the pass's own thread.
"""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, Any

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.partitions import NOTHING_YET, RawBatch, RawBatches
from datafun.engine.traits import Urgency

if TYPE_CHECKING:
    from datafun.concurrency.on_demand import OnDemand
    from datafun.concurrency.thread_affinity import Affinity

_MOVED = (
    "datafun: for batch(timeout=), this iterator was read on another thread. If it needs yours, "
    "open its connection inside it, or leave out timeout=."
)


def is_async_iterable(data: Any) -> bool:
    return hasattr(type(data), "__aiter__") and not hasattr(type(data), "__iter__")


def batches_of(data: Any, context: StepContext, closes: bool = True) -> RawBatches:
    """The elements of an iterable, async or not. If it `closes`, it ends a generator too."""
    if is_async_iterable(data):
        from datafun.concurrency.on_demand import OnLoop

        pauses = context.scope.pauses or current_cancellation.get() is not None
        yield from _batches(OnLoop(aiter(data), closes), pauses)
    elif type(data) in (list, range):
        yield RawBatch(data)
    elif context.scope.urgency:
        yield from _urgent_batches(iter(data), context, closes)
    else:
        with _ending(iter(data), closes) as elements:
            yield RawBatch(elements)


def _urgent_batches(elements: Iterator[Any], context: StepContext, closes: bool) -> RawBatches:
    from datafun.concurrency.on_demand import OnThread
    from datafun.concurrency.patience import Patience
    from datafun.concurrency.thread_affinity import affinity_of

    affinity = affinity_of(elements)
    if _moves_to_thread(affinity, context.scope.urgency):
        try:
            yield from _batches(OnThread(elements, closes), pauses=True)
        except Exception as error:
            if affinity.is_unknown:
                error.add_note(_MOVED)
            raise
        return
    with _ending(elements, closes):
        if affinity.may_move:  # it never waits
            yield RawBatch(elements)
        else:
            yield from Patience(context, affinity.may_wait).batches(elements)


def _moves_to_thread(affinity: "Affinity", urgency: Urgency) -> bool:
    if affinity.is_bound:
        return False
    if affinity.is_unknown:
        return urgency is Urgency.DEADLINE
    return affinity.may_wait


def _ending(elements: Iterator[Any], closes: bool) -> AbstractContextManager[Iterator[Any]]:
    return (
        closing(elements) if closes and isinstance(elements, Generator) else nullcontext(elements)
    )


def _batches(reader: "OnDemand", pauses: bool) -> RawBatches:
    with closing(reader):
        for elements in reader.arrivals(pauses):
            yield RawBatch(elements) if elements else NOTHING_YET
