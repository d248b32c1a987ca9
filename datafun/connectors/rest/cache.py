"""A completed pass over an API, on disk.

Cache format 1: `rest-1/<hash of the request>`, a line of JSON for each page, then its body.
"""

import json
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, TypeAlias

from datafun.connectors.rest.client import Answer
from datafun.connectors.rest.page_signs import reported_error
from datafun.connectors.rest.paging import FollowFunction, Pager
from datafun.errors import DataError, ServiceError
from datafun.formats.json.decoder import decode_json
from datafun.paginate import Reply
from datafun.storage.atomic_file import AtomicFile, caching_in
from datafun.values.reprs import public_url

Pages: TypeAlias = Generator[tuple[Any, Answer, Reply], None, None]


class Recording:
    def __init__(self, folder: str, key: str, pager: Pager) -> None:
        self._folder, self._pager = folder, pager
        self._path = os.path.join(folder, "rest-1", key)

    def is_usable(self) -> bool:
        if not os.path.exists(self._path):
            return False
        if not isinstance(self._pager.paginator, FollowFunction):
            return True
        # No hash tells two functions apart, so this one must choose the pages that were kept.
        expected = self._pager.first
        for position, answer, reply in self.replay():
            if json.dumps(position) != json.dumps(expected):
                return False
            expected = self._pager.following(answer, reply)[0]
        return expected is None

    def replay(self, after: int = 0) -> Pages:
        with open(self._path, "rb") as file:
            try:
                while (page := json.loads(file.readline())) != "end":
                    content = file.read(page["bytes"])
                    if page["position"][1] >= after:
                        body = decode_json(content) if content.strip() else None
                        answer = Answer(page["url"], content, body, "")
                        yield page["position"], answer, self._pager.reply(answer, page["position"])
            except ServiceError as error:
                error.add_note(f"datafun: that answer is from the cache. Delete {self._path}.")
                raise
            except ValueError:
                raise DataError(f"The cache file {self._path} is damaged. Delete it.") from None

    def record(self, pages: Iterable[tuple[Any, Answer, Reply]]) -> Pages:
        with caching_in(self._folder):
            recording = AtomicFile(self._path)
        has_errors = False
        with closing(recording):
            for position, answer, reply in pages:
                has_errors = has_errors or bool(reported_error(answer.body, self._pager.items))
                url, size = public_url(answer.url), len(answer.content)
                head = json.dumps({"position": position, "url": url, "bytes": size})
                with caching_in(self._folder):
                    recording.file.write(head.encode() + b"\n" + answer.content)
                yield position, answer, reply
            if has_errors:
                return
            with caching_in(self._folder):
                recording.file.write(b'"end"\n')
                recording.keep()
