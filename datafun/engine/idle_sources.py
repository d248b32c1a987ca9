"""Reading a user's iterator on a thread or an event loop, so that its waits hold up no later step.

While it has nothing, the source gives empty batches. The steps stay on the pass's own thread.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from datafun.engine.cancellation import current_cancellation
from datafun.engine.context import StepContext
from datafun.engine.partitions import NOTHING_YET, RawBatch, RawBatches
from datafun.engine.traits import Urgency
from datafun.workers.on_demand import OnDemand, OnLoop, OnThread


def is_async_iterable(data: Any) -> bool:
    return hasattr(type(data), "__aiter__") and not hasattr(type(data), "__iter__")


def batches_of(data: Any, context: StepContext, closes: bool = True) -> RawBatches:
    """The elements of an iterable, async or not. If it `closes`, it ends a generator too."""
    if is_async_iterable(data):
        pauses = context.scope.pauses or current_cancellation.get() is not None
        with closing(OnLoop(aiter(data), closes)) as on_loop:
            yield from _batches(on_loop, pauses)
        return
    if type(data) in (list, range):
        yield RawBatch(data)
        return
    elements = iter(data)
    if _moves_to_thread(elements, context.scope.urgency):
        with closing(OnThread(elements, closes)) as on_thread:
            yield from _batches(on_thread, pauses=True)
        return
    try:
        yield RawBatch(elements)
    finally:
        if closes and isinstance(elements, Generator):
            elements.close()


def _moves_to_thread(elements: Iterator[Any], urgency: Urgency) -> bool:
    if urgency is Urgency.NONE:
        return False
    from datafun.util.thread_affinity import affinity_of

    affinity = affinity_of(elements)
    if affinity.is_bound:
        return False
    if affinity.is_unknown:
        return urgency is Urgency.DEADLINE
    return affinity.may_wait


def _batches(reader: OnDemand, pauses: bool) -> RawBatches:
    for elements in reader.arrivals(pauses):
        yield RawBatch(elements) if elements else NOTHING_YET
