"""`async for`: the pass runs on a thread, and its coroutines on the caller's loop."""

from collections.abc import AsyncGenerator

from datafun.engine.cancellation import Cancellation, context_with, current_cancellation
from datafun.engine.fluent import Fluent, T
from datafun.engine.passes import iterate

_END = object()


class AsyncMethods(Fluent[T]):
    async def __aiter__(self) -> AsyncGenerator[T, None]:
        import asyncio

        from datafun.workers.event_loop import Host, callers_host
        from datafun.workers.executors import Threads
        from datafun.workers.reader_thread import JOIN_TIMEOUT

        host = Host(asyncio.get_running_loop())
        cancellation = Cancellation(current_cancellation.get())
        context, thread = context_with(cancellation), Threads(1, is_numbered=False)
        context.run(callers_host.set, host)
        making = context.run(thread.submit, iterate, self._plan)  # the thread keeps this context
        reading = None
        try:
            elements = await asyncio.wrap_future(making)
            while True:
                reading = thread.submit(next, elements, _END)
                if (element := await asyncio.wrap_future(reading)) is _END:
                    return
                yield element
        finally:
            cancellation.cancel()
            is_inside_call = reading is not None and not reading.done()
            if is_inside_call:
                host.cancel()
            closed = thread.submit(lambda: making.cancelled() or making.result().close())
            thread.shutdown(wait=False)
            ending = asyncio.wrap_future(closed)
            # A function that blocks cannot be stopped. Its thread cleans up when it returns.
            await asyncio.wait([ending], timeout=JOIN_TIMEOUT if is_inside_call else None)
            if ending.done():
                ending.result()
