"""A write replaces its file, so whatever else writes there would be lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from datafun.engine.failures import Journal
from datafun.engine.plan import Plan
from datafun.errors import warn
from datafun.util.reprs import public_url

#: The outputs that this process is writing.
_under_way: list[str] = []


@contextmanager
def sole_writer(path: str, plan: Plan) -> Iterator[None]:
    output = path if "://" in path else os.path.realpath(path)
    for step in plan.walk():
        if isinstance(step.on_error, Journal) and os.path.realpath(step.on_error.path) == output:
            raise ValueError(f"{path} also holds the dead letters. Give them a file of their own.")
    if output in _under_way:
        warn(
            f"{public_url(path)} is being written twice at once, and only the write that ends last "
            "will stay. Give each a path of its own."
        )
    _under_way.append(output)
    try:
        yield
    finally:
        _under_way.remove(output)
