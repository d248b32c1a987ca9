"""`async for`: the pass runs on a thread, and its coroutines on the caller's loop."""

_END = object()
