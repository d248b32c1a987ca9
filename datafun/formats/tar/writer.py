"""A member for each field of a record. The same records always give the same bytes."""

import re
from collections.abc import Callable
from typing import Any

from datafun.formats.base import WriteOptions, Writer
from datafun.formats.tar.reader import KEY
from datafun.storage.archives.tar_stream import TAR_BLOCK
from datafun.values.reprs import shorten

_UNFIT = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
_OUTSIDE = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)")
_NO_NAME = re.compile(r"(^|/)\.?(/|$)")
#: The webdataset package passes over these members.
_METADATA = re.compile(r"__[^/]*__($|/)")
_LONGEST_NAME = 4096


def _key_problem(key: Any) -> str | None:
    if not isinstance(key, str):
        return f'a record needs a {KEY} that is text, such as "000017", to name its members.'
    if _OUTSIDE.search(key):
        return f"its {KEY} would lead out of the folder that the archive is unpacked in."
    if _NO_NAME.search(key):
        return f'its {KEY} has a part that is empty or ".". Take that out.'
    if "." in key.rpartition("/")[2]:
        return (
            f"its {KEY} has a dot after its last slash, and would read back cut there. Replace it."
        )
    return None


def _field_problem(key: str, field: Any, value: Any) -> str | None:
    if not isinstance(field, str) or not field or "/" in field:
        return f"a field's name must be text with no slash, not {shorten(field)}. Rename it."
    if not isinstance(value, bytes | bytearray | memoryview):
        return (
            f"a member holds bytes, and {field!r} is of type {type(value).__name__}. Encode it, as "
            "with text.encode() or json.dumps(value).encode(), or drop it."
        )
    name = f"{key}.{field}"
    if unfit := _UNFIT.search(name):
        return f"a member's name cannot hold {unfit[0]!r}. Replace that."
    if len(name) > _LONGEST_NAME:
        return f"a member's name cannot be over {_LONGEST_NAME:,} characters. Shorten it."
    if _METADATA.match(name):
        return f"other readers would pass over {name}, for its double underscores. Rename it."
    return None


class TarWriter(Writer[WriteOptions]):
    options_class = WriteOptions

    def __init__(self, options: WriteOptions, emit: Callable[[bytes], None]) -> None:
        super().__init__(options, emit)
        self._last_key: str | None = None

    def write(self, elements: list[Any]) -> None:
        self.require_records(elements)
        for index, record in enumerate(elements):
            if problem := self._problem(record):
                raise self.refusal(index, record, problem)
            key = record[KEY]
            self._last_key = key
            members = (_member(f"{key}.{name}", record[name]) for name in record if name != KEY)
            self.emit(b"".join(members))

    def _problem(self, record: dict[Any, Any]) -> str | None:
        key: Any = record.get(KEY)
        if problem := _key_problem(key):
            return problem
        if key == self._last_key:
            return f"the record before it has the same {KEY}, so the two would read back as one."
        if len(record) == 1:
            return f"it has no field but {KEY}, so it would leave no member. Filter it out."
        problems = (_field_problem(key, name, record[name]) for name in record if name != KEY)
        return next(filter(None, problems), None)

    def end_file(self) -> None:
        self.emit(bytes(2 * TAR_BLOCK))
        self._last_key = None


def _member(name: str, value: Any) -> bytes:
    from tarfile import PAX_FORMAT, TarInfo

    data = bytes(value)
    header = TarInfo(name)
    header.size = len(data)
    return b"".join([header.tobuf(PAX_FORMAT, "utf-8"), data, bytes(-len(data) % TAR_BLOCK)])
