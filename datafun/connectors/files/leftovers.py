"""What a killed write leaves behind, told from the files of one that is alive.

A plain write locks a file that is named after its token, and the system frees that lock.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import time

from datafun.connectors.files.publishing import finish_renames
from datafun.connectors.files.target import Target
from datafun.errors import RunError
from datafun.storage.temporary_files import exclusively
from datafun.values.hashes import digest

#: The machine, if the output is remote, and a random number.
_TOKEN = re.compile("([0-9a-f]{8})?[0-9a-f]{12}")
_LOCK_NAME = re.compile(r"\.datafun-([0-9a-f]{12})\.lock")
#: Another machine's lock cannot be seen, so its write is dead once it has staged nothing for this.
_IDLE_SECONDS = 7 * 24 * 3600
#: A write that clears up may hold a new lock for a moment.
_LOCK_TIMEOUT = 10


def _machine() -> str:
    from socket import gethostname
    from tempfile import gettempdir

    return digest(f"{gethostname()} {gettempdir()}")[:8]


def new_token(target: Target) -> str:
    number = os.urandom(6).hex()
    return number if target.is_local else _machine() + number


def _lock_path(target: Target, token: str) -> str:
    from tempfile import gettempdir

    folder = target.folder if target.is_local else gettempdir()
    return os.path.join(folder, f".datafun-{token}.lock")


@contextmanager
def showing_alive(target: Target) -> Iterator[None]:
    """While this is held, other writes leave this one's staged files alone."""
    path = _lock_path(target, target.token)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a plain write does not need locks to work
            stack.enter_context(exclusively(path, f"Cannot lock {path}.", _LOCK_TIMEOUT))
        yield


def remove_leftovers(target: Target, hidden_names: list[str]) -> bool:
    """Gives whether it finished a write that had stopped among its renames."""
    has_finished = False
    staged = target.staged_files(hidden_names)
    locked = {found[1] for found in map(_LOCK_NAME.fullmatch, hidden_names) if found}
    for token in {*staged, *locked} - {target.token}:
        paths = staged.get(token, [])
        is_dead = False
        with suppress(OSError, NotImplementedError):  # such as another user's
            is_dead = _is_dead(target, token, paths)
        if is_dead and paths:
            has_finished |= finish_renames(target, token, paths)
            with suppress(OSError, NotImplementedError):
                for path in paths:
                    target.storage.remove(path)
    return has_finished


def _is_of_another_machine(token: str) -> bool:
    found = _TOKEN.fullmatch(token)
    return bool(found and found[1] and found[1] != _machine())


def _is_dead(target: Target, token: str, paths: list[str]) -> bool:
    if not _TOKEN.fullmatch(token):  # a resumable write's
        return False
    if _is_of_another_machine(token):
        if target.renames_path(token) in paths:  # the output is a mix, which cannot wait a week
            return True
        times = map(target.storage.modified, paths)
        return all(each is not None and time() - each > _IDLE_SECONDS for each in times)
    lock = _lock_path(target, token)
    if not os.path.exists(lock):
        return True
    try:
        with exclusively(lock, "alive"):
            return True
    except RunError:
        return False
