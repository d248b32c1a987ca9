"""`write_elk`."""

import re
from collections.abc import Callable
from typing import Any

from datafun.connectors.elk.documents import IdOption
from datafun.values import arguments
from datafun.values.reprs import shorten

#: No index has such a name, and a server would read many of them as a pattern or another request.
_NO_INDEX = re.compile(r'[\\/*?"<>|,#:\s]|^[-_+]|^\.{0,2}$')


def _index_name(index: Any) -> str:
    if not isinstance(index, str):
        raise TypeError(f"index must be the name of one index, not {shorten(index)}")
    if _NO_INDEX.search(index):
        raise ValueError(
            f"index must name one index, alias or data stream, not {shorten(index)}. A name has no "
            'space and none of \\/*?"<>|,#: and does not begin with -, _ or +.'
        )
    return index


def _id_option(id: Any) -> IdOption:
    if id is None or isinstance(id, str):
        return id
    if not callable(id):
        raise TypeError(f"id must be a field's name or a function, not {shorten(id)}")
    function: Callable[[Any], Any] = arguments.plain_function("id", id)
    return function
