"""Hashes of records, for a source whose position is only a count.

A checkpoint keeps the hash of its last record. A row that is added or removed before that one moves
all the others, and the hash shows it. A batch that has such hashes also goes into its source's
proof, which covers every field.
"""

from collections.abc import Callable
from typing import Any

from datafun.engine.context import Scope
from datafun.values.hashes import digest

#: The user's steps may change what is in these, or they do not print as their content.
_NESTED = (dict, list, memoryview)


def record_hasher(records: list[Any], scope: Scope) -> Callable[[int], str] | None:
    """A function from a record's index to its hash as it was read, if the run may need one."""
    if not scope.proves_elements:
        return None
    as_read = [record.copy() if type(record) is dict else record for record in records]
    return lambda index: digest(_identity(as_read[index]))


def _identity(record: Any) -> Any:
    """A record is known by its id if it has one, as its other fields may change in place."""
    if type(record) is not dict:
        values = [record]
    elif record.get("id") is not None:
        values = [record["id"]]
    else:
        values = list(record.values())
    return [value for value in values if not isinstance(value, _NESTED)]
