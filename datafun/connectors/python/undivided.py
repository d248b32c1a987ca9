"""A cache on disk serves every process, so no source may give it just one process's share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from datafun.concurrency.idle_sources import is_async_iterable
from datafun.engine.context import StepContext
from datafun.engine.seats import Seat
from datafun.errors import RunError

if TYPE_CHECKING:
    from datafun.connectors.python.torch_watch import Watched


def is_one_of_several() -> bool:
    """Whether this process is among PyTorch's ranks, or a loader's workers."""
    if sys.modules.get("torch.utils.data") is None:
        return False
    from datafun.connectors.python.torch_watch import has_other_ranks, has_other_workers

    return has_other_workers() or has_other_ranks()


def undivided(
    begin: Callable[[], Iterable[Any]], context: StepContext, is_divided_later: bool
) -> Iterable[Any]:
    """What `begin` gives, unless that divides itself.

    Args:
        is_divided_later: by `to_torch`, so it is right to tell it that it is the only worker.
    """
    from datafun.connectors.python import torch_watch

    unwatched = []

    def begin_plain() -> Iterable[Any]:
        if is_async_iterable(made := begin()):
            unwatched.append(made)
            return ()
        return made

    # Hugging Face's holds its rank, which is then in the cache's key.
    holds_rank = torch_watch.is_hugging_face(getattr(context.step, "data", None))
    watches_ranks = torch_watch.has_other_ranks() and not holds_rank
    watched = torch_watch.Watched(begin_plain, Seat(), context.scope.epoch, watches_ranks)
    is_read_whole = is_divided_later and "num_workers" in watched.asked
    asks_of_workers = torch_watch.has_other_workers() and watched.asked & {"id", "num_workers"}
    if watched.asked_for_ranks or (asks_of_workers and not is_read_whole):
        watched.close()
        asked = "for the world size" if watched.asked_for_ranks else "which worker it is in"
        raise RunError(
            f"Step {context.label!r} asks {asked}, so the cache on disk could keep one share as "
            "if it were the whole. Fill the cache first in a single process, as with count(), and "
            "divide it after the cache, with to_torch() or shard()."
        )
    return unwatched[0] if unwatched else _elements(watched)


def _elements(watched: "Watched") -> Iterator[Any]:
    with closing(watched):
        yield from watched.elements()
