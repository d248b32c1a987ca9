"""`async for`: the pass runs on a thread, and its coroutines on the caller's loop."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Future
from typing import Any

from datafun.concurrency.event_loop import LoopHost, callers_host
from datafun.concurrency.executors import Threads
from datafun.concurrency.reader_thread import JOIN_TIMEOUT
from datafun.engine.cancellation import Cancellation, context_with, current_cancellation
from datafun.engine.runs import iterate
from datafun.engine.steps import Plan

_END = object()


async def iterate_async(plan: Plan) -> AsyncGenerator[Any, None]:
    """Run a plan without blocking the event loop that asks for its elements."""
    host = LoopHost(asyncio.get_running_loop())
    cancellation = Cancellation(current_cancellation.get())
    context = context_with(cancellation)
    context.run(callers_host.set, host)
    thread = Threads(1, is_numbered=False)
    opening = context.run(thread.submit, iterate, plan)  # the thread keeps this context
    reading = None
    try:
        elements = await asyncio.wrap_future(opening)
        while True:
            reading = thread.submit(next, elements, _END)
            element = await asyncio.wrap_future(reading)
            if element is _END:
                return
            yield element
    finally:
        cancellation.cancel()
        is_inside_call = reading is not None and not reading.done()
        if is_inside_call:
            host.cancel()
        closing = asyncio.wrap_future(thread.submit(_close, opening))
        thread.shutdown(wait=False)
        # A function that blocks cannot be stopped. Its thread cleans up when it returns.
        await asyncio.wait([closing], timeout=JOIN_TIMEOUT if is_inside_call else None)
        if closing.done():
            closing.result()


def _close(opening: "Future[Generator[Any, None, None]]") -> None:
    if not opening.cancelled():
        opening.result().close()
