"""`write_elk`."""

import os
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from datafun.engine.failures import OnError
from datafun.engine.fluent import Fluent, T
from datafun.sinks import driver
from datafun.sinks.base import Written
from datafun.sinks.elk.documents import IdOption
from datafun.sinks.elk.resume import ResumableIndexSink
from datafun.sinks.elk.sink import IndexSink
from datafun.storage.elk_client import Server
from datafun.util import arguments
from datafun.util.long_numbers import keeps_long_numbers
from datafun.util.reprs import shorten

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


class WriteElkMethods(Fluent[T]):
    def write_elk(
        self,
        index: str,
        *,
        id: str | Callable[[T], Any] | None = None,
        resume: bool = False,
        on_error: OnError = "raise",
        host: str | None = None,
        port: int | str | None = None,
        username: str | None = None,
        password: str | None = None,
        api_key: str | tuple[str, str] | None = None,
        cloud_id: str | None = None,
        ca_certs: str | os.PathLike[str] | None = None,
        auth: Callable[[Any], Any] | None = None,
        timeout: float = 60,
        retries: int = 5,
        checkpoint_every: float = 10,
        progress: bool | None = None,
    ) -> Written:
        """Write every record as a document to Elasticsearch or OpenSearch.

        A hit from `elk` is written as its `_source`, under its `_id`. The documents are searchable
        when it returns. After an error, those that were written stay. The options from `host` to
        `retries` are those of `elk`.

        Args:
            index: an index, an alias or a data stream.
            id: a field, or a function of the element. Of records with one id, the last stays.
                Without it, each record is a new document.
            resume: if true, the same call carries on from where a crash stopped it.
            on_error: for a record that is refused: "raise", "skip", or a function that takes a
                `Failure`.
            checkpoint_every: in seconds, with `resume`.
        """
        connection = SimpleNamespace(
            host=host,
            port=port,
            username=username,
            password=password,
            api_key=api_key,
            cloud_id=cloud_id,
            ca_certs=ca_certs,
            auth=auth,
            timeout=timeout,
            retries=retries,
        )
        options: dict[str, Any] = {
            "name": "write_elk",
            "index": _index_name(index),
            "id": _id_option(id),
            "on_error": arguments.error_policy(on_error),
            "server": Server.of(connection),
        }
        if arguments.flag("resume", resume):
            every = max(arguments.number("checkpoint_every", checkpoint_every), 0)
            sink: IndexSink = ResumableIndexSink(every=every, **options)
        else:
            sink = IndexSink(**options)
        mark = keeps_long_numbers.set(True)
        try:
            return driver.write(self._plan, sink, progress)
        finally:
            keeps_long_numbers.reset(mark)
