"""Error text that lists a record's fields. If the record was narrowed, it is written anew."""

from collections.abc import Callable
from typing import Any, Self

from datafun.util.reprs import listing


class ListOfFields(str):
    """`before`, the record's fields, and `after`. The step that notes the error makes it plain."""

    parts: tuple[str, Any, str]

    def __new__(cls, before: str, record: Any, after: str = "") -> Self:
        text = super().__new__(cls, before + listing(record) + after)
        text.parts = before, record, after
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def restate(error: BaseException, whole: Callable[[Any], Any]) -> None:
    def restated(text: Any) -> Any:
        if type(text) is not ListOfFields:
            return text
        before, record, after = text.parts
        return before + listing(whole(record)) + after

    if any(type(each) is ListOfFields for each in error.args):
        error.args = tuple(map(restated, error.args))
    if notes := getattr(error, "__notes__", None):
        notes[:] = map(restated, notes)
