"""A step's `memory=`, and when it holds too much."""

import re
from typing import Any

from datafun.values import arguments
from datafun.values.chunks import ChunkSize
from datafun.values.reprs import shorten
from datafun.values.sizes import live_size

DEFAULT_MEMORY = "512MB"
_SHORTEST_STEP = 24
_LONGEST_STEP = 512
_LARGE_ITEM = 10**6
_WORTH_MEASURING = 32 * 1024


def in_bytes(memory: Any) -> int:
    if not isinstance(memory, str):
        return arguments.integer("memory", memory, 1)
    found = re.fullmatch(r"(?i)\s*(\d+\.?\d*)\s*(?:([kmgt])(i?)b?|b)\s*", memory)
    if not found or not float(found[1]):
        raise ValueError(f'memory must be a size such as "512MB" or "2GB", not {shorten(memory)}')
    number, prefix, is_binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    base = 1024 if is_binary else 1000
    return max(int(float(number) * base**power), 1)


def most_unmeasured(memory: float) -> int:
    """Give how many items to take unmeasured: so few that they about fit, should they be large."""
    return int(min(max(memory / _LARGE_ITEM, _SHORTEST_STEP), _LONGEST_STEP))


class Budget:
    """A limit on a container's memory. Add at most `step` items to it, then ask `exceeded`."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        step_bytes = max(limit / 128, min(limit / 16, _WORTH_MEASURING))
        self._step = ChunkSize(most_items=most_unmeasured(limit), most_bytes=step_bytes)
        self._added = 0
        self.reset()

    @property
    def step(self) -> int:
        return self._step.items

    def reset(self) -> None:
        """Note that the container was emptied. About as many items will fill it again."""
        self._measure_at = max(self._added // 2, 2 * most_unmeasured(self.limit))
        self._charged = 0.0
        self._added = 0

    def exceeded(self, container: Any, latest: Any) -> bool:
        each = live_size(latest) + 16
        self._charged += each * self.step
        self._added += self.step
        self._step.learn(1, size=each)
        # An accumulator may grow faster than its input, so the container is looked at now and then.
        if self._charged < self.limit and self._added < self._measure_at:
            return False
        self._charged = live_size(container)
        self._measure_at = 4 * self._added
        return self._charged > 0.8 * self.limit
