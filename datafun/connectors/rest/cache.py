"""A completed pass over an API, on disk.

Cache format 1: `rest-1/<hash of the request>`, a line of JSON for each page, then its body.
"""

import json
import os
from contextlib import closing

from datafun.connectors.rest.client import JSONResponse
from datafun.connectors.rest.page_signs import reported_error
from datafun.connectors.rest.paginator import Position
from datafun.connectors.rest.paging import FollowFunction, Pager, Pages
from datafun.errors import DataError, ServiceError
from datafun.formats.json.decoder import decode_json
from datafun.storage.temporary_files import AtomicFile, caching_in


class PageCache:
    def __init__(self, folder: str, key: str, pager: Pager) -> None:
        self._folder = folder
        self._pager = pager
        self._path = os.path.join(folder, "rest-1", key)

    def is_usable(self) -> bool:
        if not os.path.exists(self._path):
            return False
        if not isinstance(self._pager.paginator, FollowFunction):
            return True
        # No hash tells two functions apart, so this one must choose the pages that were kept.
        expected: Position | None = self._pager.first
        for page in self.replay():
            if json.dumps(page.position) != json.dumps(expected):
                return False
            expected, _ = self._pager.following(page)
        return expected is None

    def replay(self, pages_to_skip: int = 0) -> Pages:
        with open(self._path, "rb") as file:
            try:
                while (head := json.loads(file.readline())) != "end":
                    content = file.read(head["bytes"])
                    position = Position(*head["position"])
                    if position.pages_before >= pages_to_skip:
                        body = decode_json(content) if content.strip() else None
                        response = JSONResponse(head["url"], content, body, link_header="")
                        yield self._pager.page_of(response, position)
            except ServiceError as error:
                error.add_note(f"datafun: that answer is from the cache. Delete {self._path}.")
                raise
            except ValueError:
                raise DataError(f"The cache file {self._path} is damaged. Delete it.") from None

    def record(self, pages: Pages) -> Pages:
        """Pass the pages on, and keep them if they all come and none reports an error."""
        with caching_in(self._folder):
            recording = AtomicFile(self._path)
        has_errors = False
        with closing(recording):
            for page in pages:
                if reported_error(page.body, self._pager.items):
                    has_errors = True
                content = page.response.content
                head = {"position": page.position, "url": page.url, "bytes": len(content)}
                with caching_in(self._folder):
                    recording.file.write(json.dumps(head).encode() + b"\n" + content)
                yield page
            if has_errors:
                return
            with caching_in(self._folder):
                recording.file.write(b'"end"\n')
                recording.keep()
