"""In a worker's process: running a pool's calls, and keeping what they have made for the next."""

import os
import pickle
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from itertools import count
from multiprocessing import parent_process
from tempfile import gettempdir
from threading import get_ident
from time import perf_counter, sleep
from typing import Any, NamedTuple

from datafun.concurrency.worker import Worker
from datafun.engine.workplace import Workplace
from datafun.errors import RunError
from datafun.values.exceptions import pack_error
from datafun.values.pickling import dumps
from datafun.values.reprs import describe_error

#: What this process keeps for each of the latest pools, by the pool's token.
_visits: dict[str, "_Visit"] = {}
_MOST_KEPT = 4


def claims_folder(token: str) -> str:
    return os.path.join(gettempdir(), f"datafun-{token}-workers")


def _process_name() -> tuple[str, int]:
    from socket import gethostname

    return gethostname(), os.getpid()


class _Visit:
    """One pool's worker, and a workplace for each thread that runs it."""

    def __init__(self, token: str, worker: Worker) -> None:
        self._token, self._worker = token, worker
        self._workplaces: dict[int, Workplace] = {}

    def __call__(self, inputs: list[Any]) -> Any:
        thread = get_ident()
        if thread not in self._workplaces:
            self._workplaces[thread] = workplace = Workplace(partial(self._index, thread))
            workplace.owns_process = parent_process() is not None
        return copy_context().run(self._call, self._workplaces[thread], inputs)

    def _call(self, workplace: Workplace, inputs: list[Any]) -> Any:
        workplace.enter()
        return self._worker(inputs)

    @property
    def is_used(self) -> bool:
        """Whether it has anything to close."""
        return any(each.is_used or each.kept for each in list(self._workplaces.values()))

    def _index(self, thread: int) -> int:
        """No executor numbers its workers, so each claims the lowest free on its machine."""
        workplace = self._workplaces[thread]
        if "index" not in workplace.kept:
            index, release = _claim(claims_folder(self._token))
            workplace.keep("index", index, release)
        return int(workplace.kept["index"])

    def close(self) -> None:
        with ExitStack() as closing:
            for workplace in list(self._workplaces.values()):
                closing.callback(workplace.close)


class Answer(NamedTuple):
    pickled: bytes = b""
    seconds: float = 0
    packed_error: dict[str, Any] | None = None
    #: The process, if it now has something to close.
    keeper: Hashable = None


def call_worker(token: str, worker: bytes | None, inputs: bytes) -> Answer | None:
    """`None` means that this process lacks the worker, and must be sent it."""
    visit = _visits.get(token)
    try:
        if visit is None:
            if worker is None:
                return None
            visit = _visits.setdefault(token, _Visit(token, _loaded(worker)))
            for old in list(_visits)[:-_MOST_KEPT]:
                if old in _visits and not _visits[old].is_used:  # else its pool ends it
                    _visits.pop(old).close()
        began = perf_counter()
        result = visit(_loaded(inputs))
        answer = Answer(pickled_result(result), perf_counter() - began)
    except Exception as error:
        answer = Answer(packed_error=pack_error(error))
    return answer._replace(keeper=_process_name()) if visit and visit.is_used else answer


def end_visit(token: str) -> Answer:
    """Close what this process keeps for a pool, and say which process it is."""
    if (visit := _visits.pop(token, None)) is None:
        sleep(0.02)  # so that the next such call goes to another process
        return Answer(keeper=_process_name())
    try:
        visit.close()
    except Exception as error:
        return Answer(packed_error=pack_error(error), keeper=_process_name())
    return Answer(keeper=_process_name())


def _loaded(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (AttributeError, ImportError) as error:
        raise RunError(
            f"A worker cannot load a step's function or an element ({describe_error(error)}). "
            "Define it in a module that the workers can import, or use threads."
        ) from error


def pickled_result(result: Any) -> bytes:
    try:
        return dumps(result)
    except Exception as error:
        raise RunError(
            f"A result cannot be sent back from its worker, as it does not pickle "
            f"({describe_error(error)}). Return plain values."
        ) from error


def _claim(folder: str) -> tuple[int, Callable[[], None]]:
    os.makedirs(folder, 0o700, exist_ok=True)
    for index in count():
        with suppress(FileExistsError):
            os.makedirs(claim := os.path.join(folder, str(index)))
            break

    def release() -> None:
        with suppress(OSError):  # the last to leave removes the folder
            os.rmdir(claim)
            os.rmdir(folder)

    return index, release
