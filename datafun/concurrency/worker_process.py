"""What runs in a worker's process: a pool's calls, and keeping what they make for the next."""

import os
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

from datafun.concurrency.code_pickler import pickled_result, unpickled_in_worker
from datafun.concurrency.workers import Worker
from datafun.engine.workplace import Workplace
from datafun.values.exceptions import pack_error

#: The workers of the latest pools that have called this process, by each pool's token.
_loaded_workers: dict[str, "_LoadedWorker"] = {}
_MOST_LOADED = 4


class WorkerReply(NamedTuple):
    """What a process sends back for one call."""

    pickled: bytes = b""
    seconds: float = 0
    packed_error: dict[str, Any] | None = None
    #: The name of the process, if it has something to close for the pool, or has just done so.
    process: Hashable = None


class _LoadedWorker:
    """One pool's worker in this process, with a workplace for each thread that runs it."""

    def __init__(self, token: str, worker: Worker) -> None:
        self._token = token
        self._worker = worker
        self._workplaces: dict[int, Workplace] = {}

    def __call__(self, inputs: list[Any]) -> Any:
        thread = get_ident()
        if thread not in self._workplaces:
            workplace = Workplace(partial(self._index, thread))
            workplace.owns_process = parent_process() is not None
            self._workplaces[thread] = workplace
        return copy_context().run(self._call, self._workplaces[thread], inputs)

    def _call(self, workplace: Workplace, inputs: list[Any]) -> Any:
        workplace.enter()
        return self._worker(inputs)

    @property
    def must_be_closed(self) -> bool:
        return any(each.is_used or each.kept for each in list(self._workplaces.values()))

    def _index(self, thread: int) -> int:
        """No executor numbers its workers, so each claims the lowest free index on its machine."""
        workplace = self._workplaces[thread]
        if "index" not in workplace.kept:
            index, release = _claim_index(claims_folder(self._token))
            workplace.keep("index", index, release)
        return int(workplace.kept["index"])

    def close(self) -> None:
        with ExitStack() as closing:
            for workplace in list(self._workplaces.values()):
                closing.callback(workplace.close)


def call_worker(token: str, worker: bytes | None, inputs: bytes) -> WorkerReply | None:
    """Call the worker of the pool with that token. Give `None` if it has yet to be sent here."""
    loaded = _loaded_workers.get(token)
    try:
        if loaded is None:
            if worker is None:
                return None
            fresh = _LoadedWorker(token, unpickled_in_worker(worker))
            loaded = _loaded_workers.setdefault(token, fresh)  # another thread may have been first
            _unload_old_workers()
        began = perf_counter()
        result = loaded(unpickled_in_worker(inputs))
        reply = WorkerReply(pickled_result(result), perf_counter() - began)
    except Exception as error:
        reply = WorkerReply(packed_error=pack_error(error))
    if loaded and loaded.must_be_closed:
        return reply._replace(process=_process_name())
    return reply


def _unload_old_workers() -> None:
    for token in list(_loaded_workers)[:-_MOST_LOADED]:
        # A worker that must be closed waits until its pool asks for that.
        if token in _loaded_workers and not _loaded_workers[token].must_be_closed:
            _loaded_workers.pop(token).close()


def close_worker(token: str) -> WorkerReply:
    """Close what this process keeps for a pool, and say which process it is."""
    loaded = _loaded_workers.pop(token, None)
    if loaded is None:
        sleep(0.02)  # so that the next such call goes to another process
        return WorkerReply(process=_process_name())
    try:
        loaded.close()
    except Exception as error:
        return WorkerReply(packed_error=pack_error(error), process=_process_name())
    return WorkerReply(process=_process_name())


def _process_name() -> tuple[str, int]:
    from socket import gethostname

    return gethostname(), os.getpid()


def claims_folder(token: str) -> str:
    """Name the folder in which a pool's workers claim their indexes, each by making a subfolder."""
    return os.path.join(gettempdir(), f"datafun-{token}-workers")


def _claim_index(folder: str) -> tuple[int, Callable[[], None]]:
    """Claim the lowest free index, and give it with the function that frees it again."""
    os.makedirs(folder, 0o700, exist_ok=True)
    for index in count():
        claim = os.path.join(folder, str(index))
        with suppress(FileExistsError):
            os.makedirs(claim)
            break

    def release() -> None:
        with suppress(OSError):  # the last to leave removes the folder
            os.rmdir(claim)
            os.rmdir(folder)

    return index, release
