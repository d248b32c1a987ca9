"""What an API's answer shows by its own field names: that more pages follow, or that it failed."""

import re
from collections.abc import Iterator
from typing import Any

from datafun.values.reprs import clip, shorten

_MORE = re.compile(r"(?i)has_?(more|next(_?page)?)")
_POINTER = re.compile(
    r"(?i)(@?odata\.)?_*next_?(ur[il]|link|href|cursor|token|marker|offset|page(_?(token|ur[il]))?"
    r"|records_?url)|end_?cursor|continuation(_?token)?"
)
_ABOUT_PAGES = re.compile(r"(?i)_?(links?|meta(data)?|pag(es|ing|ination|e_?info)|cursors?|next)")
_PAGE_COUNT = re.compile(r"(?i)(total_?|num_?|nb)?pages|page_?count|last_?page")
_RECORD_COUNT = re.compile(
    r"(?i)(@odata\.)?count|total_?(count|results|records|items|elements|entries|size|hits)"
)
#: Beside one of these, a field "total" is no sum of money.
_PAGE_SETTING = re.compile(r"(?i)page|per_?page|page_?size|limit|offset|skip|start_?at")
_LINK = re.compile(r"(?i)https?://|[/?]")
_DEEPEST = 6
_ERROR = re.compile(r"(?i)errors?(_?(messages?|msg|description))?")
_OUTCOME = re.compile(r"(?i)ok|success|status")
_FAILED = ("false", "error", "fail", "failed", "failure")
#: Some APIs fill their error's field in a good answer too.
_ALL_IS_WELL = ("0", "200", "ok", "success", "none", "null", "false")
_REMARK = re.compile(r"(?i)messages?|msg|details?|reason|fault|exception|status|code")


def _fields(body: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each path and value of a body. Lists are not entered, as they hold the records."""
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


def _count_above(body: Any, most: int, counts: re.Pattern[str], ambiguous: str) -> str | None:
    """The path of a larger count. The `ambiguous` name is one only beside a page's settings."""
    numbers = {
        path: value
        for path, value in _fields(body)
        if type(value) is int and all(map(_ABOUT_PAGES.fullmatch, path[:-1]))
    }
    is_paged = any(_PAGE_SETTING.fullmatch(path[-1]) for path in numbers)
    for path, value in numbers.items():
        is_count = is_paged if path[-1] == ambiguous else counts.fullmatch(path[-1])
        if is_count and value > most:
            return ".".join(path)
    return None


def larger_total(body: Any, received: int) -> str | None:
    """The path of a field that counts more records than were received."""
    return _count_above(body, received, _RECORD_COUNT, ambiguous="total")


def larger_page_count(body: Any, received: int) -> str | None:
    """The path of a field that counts more pages than were received."""
    return _count_above(body, max(received, 1), _PAGE_COUNT, ambiguous="pages")


def _is_error(value: Any) -> bool:
    if isinstance(value, dict):
        return any(value.values()) and str(value.get("code", "")).lower() not in _ALL_IS_WELL
    return bool(value) and str(value).lower() not in _ALL_IS_WELL


def reported_error(body: Any, items: str | None = None) -> str | None:
    """The error that a body reports under status 200, as GraphQL and Slack do.

    The field that holds `items` does not count, since the records themselves may be errors.
    """
    if not isinstance(body, dict):
        return None
    fields = {name: value for name, value in body.items() if name != (items or "").split(".")[0]}
    errors = [each for name, each in fields.items() if _ERROR.fullmatch(name) and _is_error(each)]
    outcomes = (str(each).lower() for name, each in fields.items() if _OUTCOME.fullmatch(name))
    if not errors and not any(outcome in _FAILED for outcome in outcomes):
        return None
    reported = next((error for error in errors if not isinstance(error, int)), body)
    reports = reported if isinstance(reported, list) else [reported]
    return clip("; ".join(map(_message_of, reports)), 500)


def _message_of(error: Any) -> str:
    if isinstance(error, dict) and error.get("message"):
        error = error["message"]
    return error if isinstance(error, str) else shorten(error)


def has_remark(body: dict[str, Any]) -> bool:
    """Whether a body has a field in which a server might say that it failed."""
    return any(map(_REMARK.fullmatch, body))


def lists_in(body: Any) -> list[list[Any]]:
    """The lists in a body that could hold records, which a list of errors cannot."""
    fields = (value for path, value in _fields(body) if not _ERROR.fullmatch(path[0]))
    return [value for value in fields if isinstance(value, list)]


def is_odata_option(name: Any) -> bool:
    """OData's options begin with one `$`. Socrata's `$$app_token` is not among them."""
    return str(name).startswith("$") and not str(name).startswith("$$")


def has_only_errors(body: Any) -> bool:
    if not isinstance(body, dict) or not body.keys() <= {"data", "errors", "extensions"}:
        return False
    return bool(body.get("errors")) and not body.get("data")
