"""What an API's answer shows by its own field names: that more pages follow, or that it failed."""

import re
from collections.abc import Iterator
from typing import Any

from datafun.util.reprs import clip, shorten

_MORE = re.compile(r"(?i)has_?(more|next(_?page)?)")
_POINTER = re.compile(
    r"(?i)(@?odata\.)?_*next_?(ur[il]|link|href|cursor|token|marker|offset|page(_?(token|ur[il]))?"
    r"|records_?url)|end_?cursor|continuation(_?token)?"
)
_ABOUT_PAGES = re.compile(r"(?i)_?(links?|meta(data)?|pag(es|ing|ination|e_?info)|cursors?|next)")
_LINK = re.compile(r"(?i)https?://|[/?]")
_DEEPEST = 6


def _fields(body: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each path and value, but not those in lists, which are the records'."""
    if isinstance(body, dict) and len(above) < _DEEPEST:
        for name, value in body.items():
            yield (*above, name), value
            yield from _fields(value, (*above, name))


def _is_pointer(path: tuple[str, ...], value: Any) -> bool:
    if not value or not isinstance(value, str | int) or value is True:
        return False
    *above, name = path
    is_about_pages = bool(above and _ABOUT_PAGES.fullmatch(above[-1]))
    if name in ("next", "__next"):
        return is_about_pages or bool(_LINK.match(str(value)))
    if name in ("href", "after") and above[-1:] == ["next"]:
        return True
    return bool(_POINTER.fullmatch(name))


def sign_of_more(body: Any) -> str | None:
    """The path of a field that points to a next page, or says that there is one."""
    fields = list(_fields(body))
    flags = {path: value for path, value in fields if _MORE.fullmatch(path[-1])}
    raised = [path for path, value in flags.items() if value in (True, "true")]
    if flags and not raised:
        return None
    pointers = [path for path, value in fields if _is_pointer(path, value)]
    return next((".".join(path) for path in pointers + raised), None)


def reported_error(body: Any) -> str | None:
    """GraphQL's, Slack's and others' way to fail under status 200."""
    reported = (body.get("errors") or body.get("error")) if isinstance(body, dict) else None
    if not reported:
        return None
    each = reported if isinstance(reported, list) else [reported]
    said = [error.get("message", error) if isinstance(error, dict) else error for error in each]
    return clip("; ".join(text if isinstance(text, str) else shorten(text) for text in said), 500)


def is_graphql_error(body: Any) -> bool:
    if not isinstance(body, dict) or not body.keys() <= {"data", "errors", "extensions"}:
        return False
    return bool(body.get("errors")) and not isinstance(body.get("data"), list)


def has_only_errors(body: Any) -> bool:
    return is_graphql_error(body) and not body.get("data")
