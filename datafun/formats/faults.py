"""What readers share in dealing with bad records and damaged files."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from datafun.engine.partitions import Reject
from datafun.engine.steps import Block


class BadRecord(NamedTuple):
    """Stands for a bad record in a batch whose other items are decoded already."""

    problem: str
    raw: str


def reject_bad(items: Iterator[Any], reject: Reject) -> Block:
    """The `decode` of a batch that holds a `BadRecord`."""
    for item in items:
        if isinstance(item, BadRecord):
            reject(item.problem, item.raw)
        else:
            yield item


def give_up(problem: str, raw: Any) -> NoReturn:
    """The `Reject` of a block decoder, which leaves a bad record to the batch's own `decode`."""
    raise ValueError(problem)


def is_from_storage(error: BaseException) -> bool:
    """Arrow and the codecs report some damage as a bare `OSError`, with no number."""
    return isinstance(error, OSError) and (type(error) is not OSError or bool(error.errno))
