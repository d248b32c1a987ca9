"""Values as the text of a JSON column."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from datafun.connectors.sql.database import Database
from datafun.connectors.sql.values import MisfitError
from datafun.engine.context import KnownFields
from datafun.formats.json.encoder import JSONWriter

_OPENINGS = ("{", "[", '"')


def _refuse_constant(name: str) -> NoReturn:
    raise MisfitError(f"JSON has no {name}")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_refuse_constant, parse_int=str)
    except (ValueError, RecursionError, MisfitError):
        return False
    return True


class EncodedJSON:
    """Tells a document's text from a string that a document is to hold."""

    def __init__(
        self, sources: list[Database], known_fields: Callable[[], KnownFields | None]
    ) -> None:
        self._sources, self._known_fields = sources, cache(known_fields)
        self._has_text_source = any(source.gives_json_as_text for source in sources)

    def is_encoded(self, field: str, text: str, may_be_read_back: bool) -> bool:
        fields = self._known_fields() if len(self._sources) == 1 else None
        if fields and field in fields:  # it is just as the query gave it
            is_likely = self._has_text_source or str(fields[field]) == "string"
        else:
            is_likely = (self._has_text_source or may_be_read_back) and text.startswith(_OPENINGS)
        return is_likely and _is_json(text)


class JSONCells(JSONWriter):
    def text(self, value: Any) -> str:
        text = self.encode_lines([value])[:-1].decode()
        if "NaN" in text or "Infinity" in text:
            json.loads(text, parse_constant=_refuse_constant)
        return text

    def write(self, elements: list[Any]) -> None:
        """Cells go to no file."""

    def refusal(self, index: int, element: Any, problem: str) -> Any:
        return MisfitError(problem.partition(". ")[0])
