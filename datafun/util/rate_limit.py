"""A cap on calls a second, shared by threads."""

from threading import Lock
from time import monotonic


class RateLimit:
    def __init__(self, rate: float) -> None:
        self._interval, self._next, self._lock = 1 / rate, 0.0, Lock()

    def delay(self) -> float:
        """Reserve the next turn, and say how long to wait for it."""
        with self._lock:
            now = monotonic()
            turn = max(now, self._next)
            self._next = turn + self._interval
        return turn - now

    def __reduce__(self) -> tuple[object, ...]:
        return RateLimit, (1 / self._interval,)
