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
        """Run the dataset and write each record as a document to Elasticsearch or OpenSearch.

        A hit from the `elk` source is written as its `_source`, under its `_id`. The documents are
        searchable when the call returns. After an error, those already written stay.

        Args:
            index: An index, an alias or a data stream. The server makes a missing index.
            id: The field that holds the document's id, or a function of the element. Of records
                with the same id, the last stays. By default, each record is a new document.
            resume: Whether to save checkpoints, so that the same call carries on after a crash.
            on_error: What to do with a record that is refused: "raise", "skip" it and warn at the
                end, or a function that takes a `Failure`, such as a `DeadLetters`.
            host: The server's URL, or its name, which is then reached by HTTPS on port 9200.
            port: The server's port, if `host` does not include it.
            username: The user to log in as, with `password`.
            password: That user's password.
            api_key: An API key in place of a user: its encoded text, or a pair of id and secret.
            cloud_id: The id of an Elastic Cloud deployment, in place of `host`.
            ca_certs: The path of a file with the certificates to trust.
            auth: A function that signs each request, as for `requests`, in place of a user or an
                API key.
            timeout: The seconds to wait for the answer to a request.
            retries: How many more times to send a request after a fault that may pass.
            checkpoint_every: The seconds between checkpoints, with `resume=True`.
            progress: Whether to show a progress bar. By default, a run of over a second shows one
                in a terminal or a notebook.

        Returns:
            A `Written`, whose `rows` is the number of records written.

        Raises:
            ServiceError: If the server cannot be reached or refuses the write as a whole, whatever
                `on_error` is.

        Example:
            >>> books = dfn.load([{"isbn": "0441", "title": "Dune"}])
            >>> host = "http://search.example.com"
            >>> books.write_elk("library", id="isbn", host=host).rows  # doctest: +SKIP
            1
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
