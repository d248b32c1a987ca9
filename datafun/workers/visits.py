"""In a worker's process: what it keeps for each pool that sends it calls."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from itertools import count
from multiprocessing import parent_process
from tempfile import gettempdir
from threading import get_ident
from typing import Any

from datafun.workers.worker import Worker
from datafun.workers.workplace import Workplace


def claims_folder(token: str) -> str:
    return os.path.join(gettempdir(), f"datafun-{token}-workers")


def process_name() -> tuple[str, int]:
    from socket import gethostname

    return gethostname(), os.getpid()


class Visit:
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
            closing.callback(self._worker.close)
            for workplace in list(self._workplaces.values()):
                closing.callback(workplace.close)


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
