"""What a user's iterable asks PyTorch about its process, and what it is told. Imports torch.

PyTorch has no way for an iterable to say that it divides itself. But to do so it must ask how many
workers or ranks there are, and that can be seen.
"""

import os
import random
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from inspect import unwrap
from itertools import chain, islice, repeat
from types import CodeType, FrameType
from typing import Any

import torch
from torch.utils.data._utils import worker as torch_worker

from datafun.engine.seats import Seat

_current: ContextVar["Watched | None"] = ContextVar("watched", default=None)


class _WorkerInfo:
    """Stands in for a worker's own. Only a watched iterable gets other answers from it."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        watched = _current.get()
        if watched and name in ("id", "num_workers", "seed"):
            return watched.answer(name, self._real.seed)
        return getattr(object.__getattribute__(self, "_real"), name)

    def __repr__(self) -> str:
        return repr(self._real)


class Watched:
    """A pass over an iterable that is told that it has this seat. It reads the first element."""

    def __init__(
        self, begin: Callable[[], Iterable[Any]], seat: Seat, epoch: int, watches_ranks: bool
    ) -> None:
        self.seat, self._epoch = seat, epoch
        #: The attributes of the worker's info that it has read.
        self.asked: set[str] = set()
        self.asked_for_ranks = self.asked_for_own_rank = False
        #: It was given a share of all ranks' input, and then went on to divide that by rank.
        self.is_misled = False
        info = torch_worker._worker_info
        if info is not None and not isinstance(info, _WorkerInfo):
            torch_worker._worker_info = _WorkerInfo(info)
        self._context = copy_context()
        self._context.run(_current.set, self)
        before = _random_states()
        with _tracing(self._see_call) if watches_ranks else nullcontext():
            self._rest: Iterator[Any] = self._context.run(lambda: iter(begin()))
            self._first = self._context.run(list, islice(self._rest, 1))
        #: It drew from a generator that each of a loader's processes seeds in its own way.
        self.drew = before != _random_states()

    def answer(self, name: str, own_seed: int) -> int:
        self.asked.add(name)
        if name == "seed":  # those who read the whole of it must all have one order
            return self._epoch if self.seat.count == 1 else own_seed
        seat = self.seat.within_rank if self.asked_for_ranks else self.seat
        return seat.index if name == "id" else seat.count

    def _see_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if not self.asked_for_ranks and _asks(frame, _WORLD_SIZE, "WORLD_SIZE"):
            self.asked_for_ranks, self.is_misled = True, bool(self.asked)
        elif _asks(frame, _RANK, "RANK"):
            self.asked_for_own_rank = True

    def elements(self) -> Iterator[Any]:
        rest: Iterator[Any] = map(self._context.run, repeat(next), repeat(self._rest))
        return chain(self._first, rest) if self._first else iter(())

    def close(self) -> None:
        if isinstance(self._rest, Generator):
            self._rest.close()


def is_hugging_face(data: Any) -> bool:
    return hasattr(data, "_distributed") and hasattr(data, "num_shards")


def has_other_workers() -> bool:
    """No watcher sees this asked."""
    info = torch_worker._worker_info
    return info is not None and getattr(info, "_real", info).num_workers > 1


def has_other_ranks() -> bool:
    """No watcher sees this asked."""
    with _tracing(None):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return bool(torch.distributed.get_world_size() > 1)
        return os.environ.get("WORLD_SIZE", "1") != "1"


def _code_of(name: str) -> CodeType | None:
    return getattr(unwrap(getattr(torch.distributed, name, int)), "__code__", None)


_WORLD_SIZE, _RANK = _code_of("get_world_size"), _code_of("get_rank")
_VARIABLE = type(os.environ).__getitem__.__code__


def _asks(frame: FrameType, function: CodeType | None, variable: str) -> bool:
    if frame.f_code is _VARIABLE:
        return frame.f_locals["key"] == variable and variable in os.environ
    return frame.f_code is function and torch.distributed.is_initialized()


@contextmanager
def _tracing(see_call: Callable[[FrameType, str, Any], None] | None) -> Iterator[None]:
    """A patch would miss a function that was imported by its name, and reach other threads."""
    before = sys.gettrace()
    sys.settrace(see_call)
    try:
        yield
    finally:
        sys.settrace(before)


def _random_states() -> list[Any]:
    states: list[Any] = [random.getstate(), torch.get_rng_state().tolist()]
    if numpy_random := sys.modules.get("numpy.random"):
        _, key, *place = numpy_random.get_state()
        states += key.tobytes(), place
    return states
