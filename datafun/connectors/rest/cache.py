"""A completed pass over an API, on disk.

Cache format 1: `rest-1/<hash of the request>`, a line of JSON for each page, then its body.
The line may count the body's first records as `repeated`, and keep the `headers` that state totals.
"""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from datafun.connectors.rest.client import JSONResponse
from datafun.connectors.rest.overlap import without_first
from datafun.connectors.rest.page_signs import counting_headers, reported_error
from datafun.connectors.rest.paginator import FetchedPage, Position
from datafun.connectors.rest.paging import FollowFunction, Pager, Pages
from datafun.errors import DataError, DatafunError
from datafun.formats.json.decoder import decode_json
from datafun.storage.temporary_files import AtomicFile, caching_in


class PageCache:
    def __init__(self, folder: str, key: str, pager: Pager) -> None:
        self._folder = folder
        self._pager = pager
        self._path = os.path.join(folder, "rest-1", key)

    def is_usable(self, resumed_at: Position | None) -> bool:
        if not os.path.exists(self._path):
            return False
        if resumed_at and not self._has_page_at(resumed_at):
            return False
        if not isinstance(self._pager.paginator, FollowFunction):
            return True
        # No hash tells two functions apart, so this one must choose the pages that were kept.
        expected: Position | None = self._pager.first
        for head, content in self._entries():
            with self._explained():
                page = self._page(head, content)
            if json.dumps(page.position) != json.dumps(expected):
                return False
            expected, _ = self._pager.following(page)
        return expected is None

    def _has_page_at(self, wanted: Position) -> bool:
        """The pass that was kept may have divided the list otherwise than the one that resumes."""
        positions = (Position(*head["position"]) for head, _ in self._entries())
        return any(
            each.pages_before == wanted.pages_before
            and each.records_before == wanted.records_before
            for each in positions
        )

    def _entries(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        with open(self._path, "rb") as file:
            try:
                while (head := json.loads(file.readline())) != "end":
                    yield head, file.read(head["bytes"])
            except ValueError:
                raise self._damaged() from None

    def _damaged(self) -> DataError:
        return DataError(f"The cache file {self._path} is damaged. Delete it.")

    def _page(self, head: dict[str, Any], content: bytes) -> FetchedPage:
        try:
            body = decode_json(content) if content.strip() else None
        except ValueError:
            raise self._damaged() from None
        response = JSONResponse(head["url"], content, body, head.get("headers", {}))
        position = Position(*head["position"])
        if repeated := head.get("repeated"):
            page = self._pager.page_of(response, position.moved(-repeated))
            return without_first(page, repeated)
        return self._pager.page_of(response, position)

    def replay(self, pages_to_skip: int = 0) -> Pages:
        """Give the kept pages. Their end is checked again, as `partial_ok` may have let it pass."""
        completeness = self._pager.completeness()
        last = None
        for head, content in self._entries():
            if Position(*head["position"]).pages_before >= pages_to_skip:
                with self._explained():
                    page = self._page(head, content)
                    if completeness:
                        completeness.note(page)
                last = head, content
                yield page
        if completeness and last:
            with self._explained():
                completeness.check_end(
                    self._page(*last)
                )  # the user's steps may have changed `page`

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DatafunError as error:
            error.add_note(f"datafun: that answer is from the cache. Delete {self._path}.")
            raise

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
                if page.repeated:
                    head["repeated"] = len(page.repeated)
                if headers := counting_headers(page.response.headers):
                    head["headers"] = headers
                with caching_in(self._folder):
                    recording.file.write(json.dumps(head).encode() + b"\n" + content)
                yield page
            if has_errors:
                return
            with caching_in(self._folder):
                recording.file.write(b'"end"\n')
                recording.keep()
