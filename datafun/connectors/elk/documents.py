"""Records to documents: their ids, and their JSON."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from numbers import Integral
from typing import Any, NoReturn, TypeAlias
from uuid import UUID

from datafun.connectors.elk.long_numbers import dumps_exactly, holds_long_number
from datafun.errors import DataError
from datafun.formats.base import RecordWriteOptions
from datafun.formats.json.lines import JSONLinesWriter
from datafun.values.field_paths import ABSENT, missing_field, value_of
from datafun.values.origins import Origin
from datafun.values.records import is_record, plain_records
from datafun.values.reprs import listing, shorten

IdOption: TypeAlias = str | Callable[[Any], Any] | None

#: A longer id, or an empty one, makes a server refuse the whole request.
_MOST_ID_BYTES = 512
#: What a document adds to a request besides its id and its source, at most, if it has no routing.
_ACTION_BYTES = 24
#: What a search puts in a hit, besides the fields that begin with an underscore.
_SEARCH_FIELDS = frozenset(
    {"sort", "fields", "highlight", "inner_hits", "matched_queries", "ignored_field_values"}
)


@dataclass(slots=True)
class Document:
    element: Any
    origin: Origin | None
    id: str = ""
    #: The id is made from the write's token, so no other write has used it.
    is_numbered: bool = False
    routing: str | None = None
    source: bytes = b""
    #: Why it is refused, here or by the server.
    error: Exception | None = None
    #: What it adds to a request.
    size: int = 0


@dataclass
class Naming:
    """What a write knows of its ids. A checkpoint stores it."""

    token: str
    #: The rows so far, refused or not.
    taken: int = 0
    #: The index and the routing of the first hit, within which an `_id` is unique.
    first_id_space: tuple[Any, Any] | None = None
    has_several_id_spaces: bool = False


class _SourceEncoder(JSONLinesWriter):
    def refusal(self, index: int, element: Any, problem: str) -> DataError:
        return DataError(f"The record cannot be a document: {problem}")

    def encode_one(self, index: int, element: Any) -> bytes:
        line = super().encode_one(index, element)
        if not holds_long_number(element):
            return line
        return dumps_exactly(self.json_value(element, 1)).encode(errors="backslashreplace") + b"\n"


def _refuse_constant(name: str) -> NoReturn:
    raise DataError(f"The record holds {name}, which an index cannot. Map it to None or to text.")


def _id_text(value: Any) -> str:
    if isinstance(value, str):
        text = str.__str__(value)  # the value of an enum, and not its name
    elif isinstance(value, (int, Integral)) and not isinstance(value, bool):
        text = str(int(value))
    elif isinstance(value, UUID) or (isinstance(value, Decimal) and value.is_finite()):
        text = str(value)
    else:
        raise DataError(
            f"An id is text or a whole number, not {shorten(value)}. Give id= a function that "
            "returns one."
        )
    if not 0 < len(text.encode()) <= _MOST_ID_BYTES:
        raise DataError(
            f"An id has 1 to {_MOST_ID_BYTES} bytes, unlike {shorten(text)}. Give id= a function "
            "that returns such a one."
        )
    return text


def _source_of_hit(hit: Mapping[Any, Any]) -> Any:
    added = [name for name in hit if str(name)[:1] != "_" and name not in _SEARCH_FIELDS]
    if added:
        raise DataError(
            f"Only the _source of a hit is written, so {listing(added)} would be lost. Move it "
            "into _source, or drop it."
        )
    return hit["_source"]


def _is_bare_hit(element: Any) -> bool:
    if not isinstance(element, dict) or "_index" not in element:
        return False
    return "_id" in element or "_score" in element


class DocumentMaker:
    def __init__(self, index: str, id: IdOption, naming: Naming) -> None:
        self._id = id
        self._naming = naming
        self._encoder = _SourceEncoder(RecordWriteOptions(path=index), lambda data: None)

    def __call__(self, rows: list[Any], origins: list[Origin | None]) -> list[Document]:
        """Make a document of each row. That of a row which cannot be written has its `error`."""
        ids = self._ordinary_ids(rows)
        if ids is None:
            documents = self._one_by_one(rows, origins)
        else:
            documents = list(map(Document, rows, origins, ids, repeat(self._id is None)))
            self._encode(documents, rows)
        self._naming.taken += len(rows)
        return documents

    def _ordinary_ids(self, rows: list[Any]) -> list[str] | None:
        """Give all the ids at once, if the rows are plain records and none needs a closer look."""
        if callable(self._id) or set(map(type, rows)) != {dict}:
            return None
        if any("_id" in row or "_index" in row for row in rows):
            return None
        if self._id is None:
            return self._numbered_ids(self._naming.taken, len(rows))
        values = [row.get(self._id) for row in rows]
        if not set(map(type, values)) <= {str, int}:
            return None
        try:
            ids = list(map(str, values))
            sizes = set(map(len, map(str.encode, ids)))
        except ValueError:  # a lone surrogate, or a number too long to print
            return None
        return ids if min(sizes) > 0 and max(sizes) <= _MOST_ID_BYTES else None

    def _numbered_ids(self, first: int, count: int) -> list[str]:
        token = self._naming.token
        return [token + str(number).zfill(12) for number in range(first, first + count)]

    def _one_by_one(self, rows: list[Any], origins: list[Origin | None]) -> list[Document]:
        documents = list(map(Document, rows, origins))
        named = []
        sources = []
        for number, document in enumerate(documents, self._naming.taken):
            try:
                sources.append(self._name(document, number))
                named.append(document)
            except Exception as error:  # also from the user's function
                document.error = error
        if named:
            self._encode(named, sources)
        return documents

    def _name(self, document: Document, number: int) -> Any:
        """Set a document's id and routing, and give what is to be its source."""
        source = element = document.element
        is_hit = isinstance(element, dict) and "_source" in element and "_id" in element
        if is_hit:
            source = _source_of_hit(element)
            if element.get("_routing"):
                document.routing = _id_text(element["_routing"])
        elif _is_bare_hit(element):
            raise DataError(
                "The hit lacks its _source or its _id, so it cannot be copied. Take _source: false "
                "and stored_fields out of the query, or map each hit to a record."
            )
        if not isinstance(source, dict):
            if not is_record(source):
                problem = f"A document is a dict, not {shorten(source)}."
                raise DataError(f"{problem} Map it to one first.")
            [source] = plain_records([source])

        if callable(self._id):
            document.id = _id_text(self._id(element))
        elif is_hit and self._id in (None, "_id"):
            document.id = _id_text(element["_id"])
            if self._id is None:
                self._notice_id_space((element.get("_index"), document.routing))
        elif self._id is None:
            [document.id] = self._numbered_ids(number, 1)
            document.is_numbered = True
        else:
            value = value_of(source, self._id)
            if value is ABSENT:
                raise missing_field(source, [self._id])
            document.id = _id_text(value)
            if self._id == "_id":  # a server takes it only as the id
                return {name: each for name, each in source.items() if name != "_id"}
        return source

    def _notice_id_space(self, space: tuple[Any, Any]) -> None:
        if self._naming.first_id_space is None:
            self._naming.first_id_space = space
        elif space != self._naming.first_id_space:
            self._naming.has_several_id_spaces = True

    def _encode(self, documents: list[Document], sources: list[Any]) -> None:
        try:
            lines = self._lines(sources)
        except DataError as error:
            if len(documents) == 1:
                documents[0].error = error
                return
            for document, source in zip(documents, sources, strict=True):
                self._encode([document], [source])
            return
        for document, line in zip(documents, lines, strict=True):
            document.source = line
            document.size = len(line) + len(document.id) + _ACTION_BYTES

    def _lines(self, sources: list[Any]) -> list[bytes]:
        data = self._encoder.encode_lines(sources)
        self._encoder.written += len(sources)
        lines = data.splitlines()
        if b"NaN" in data or b"Infinity" in data:  # which may be only in some text
            for line in lines:
                json.loads(line, parse_constant=_refuse_constant)
        return lines
