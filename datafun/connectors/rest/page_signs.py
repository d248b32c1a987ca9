"""What an API's answer shows by its own field names: that more pages follow, or that it failed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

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
    r"|num_?(found|results|hits)|nb_?hits|(records?|results?)_?(count|total)"
)
#: Beside one of these, a field "total" is no sum of money.
_PAGE_SETTING = re.compile(r"(?i)page|per_?page|page_?size|limit|offset|skip|start_?at")
#: These tell of more pages only beside the list, as a single thing may have such a field too.
_PLAIN_POINTER = re.compile(r"(?i)_?(next(_?(id|key))?|cursor|after|scroll_?id|bookmark)")
_PLAIN_MORE = re.compile(r"(?i)more(_?(results|items|records|pages|available))?|(is_?)?truncated")
_PLAIN_LAST = re.compile(r"(?i)(is_?)?last(_?page)?")
#: A single thing has one of these, and the wrapping of a list has none.
_OF_A_THING = re.compile(r"(?i)_?id|uuid|(order|invoice)_?(id|no|number)|sub_?total")
_MONEY = re.compile(r"(?i).*(price|amount|cost|total)")
_LIST_NAME = re.compile(r"(?i)data|results|records|rows|hits|docs|values?")
_VENDOR = r"(?i)(x-)?(wp-|ms-|pagination-|paging-)?"
_RECORD_COUNT_HEADER = re.compile(_VENDOR + r"total(-?(count|results|records|items|entries))?")
_PAGE_COUNT_HEADER = re.compile(_VENDOR + r"(total-?pages|page-?count)")
_POINTER_HEADER = re.compile(
    _VENDOR + r"(next(-?page)?(-?(cursor|token|link|url|offset))?|continuation(-?token)?|has-?more)"
)
_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?\d+-\d+/(\d+)")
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


def _flags(body: Any) -> dict[str, bool]:
    found = ((path, value) for path, value in _fields(body) if _MORE.fullmatch(path[-1]))
    return {".".join(path): value in (True, "true") for path, value in found}


def raised_flag(body: Any) -> str | None:
    """The path of a field that says that there is a next page."""
    return next((path for path, is_raised in _flags(body).items() if is_raised), None)


def pointer_in_body(body: Any) -> str | None:
    """The path of a field that points to a next page, unless a flag says that there is none."""
    flags = _flags(body)
    if flags and not any(flags.values()):
        return None
    pointers = (path for path, value in _fields(body) if _is_pointer(path, value))
    return next(map(".".join, pointers), None)


def is_one_thing(holder: Any) -> bool:
    """Whether an object that holds a list is a thing with fields of its own, such as an order."""
    if not isinstance(holder, dict) or has_page_setting(holder):
        return False
    if any(map(_OF_A_THING.fullmatch, holder)):
        return True
    return "total" in holder and any(_adds_up(each, holder["total"]) for each in lists_in(holder))


def _adds_up(lines: list[Any], total: Any) -> bool:
    """Whether the total is the sum of the lines' prices."""
    sums: dict[str, float] = {}
    for line in lines:
        for name, value in line.items() if isinstance(line, dict) else ():
            if isinstance(value, int | float) and _MONEY.fullmatch(name):
                sums[name] = sums.get(name, 0) + value
    return total in sums.values()


def has_named_list(body: Any) -> bool:
    """Whether a body has a list under a name that APIs give to a page's records."""
    fields = body.items() if isinstance(body, dict) else ()
    return any(isinstance(value, list) and _LIST_NAME.fullmatch(name) for name, value in fields)


def _beside(holder: Any, above: str = "") -> Iterator[tuple[str, str, Any]]:
    """The path, name and value of each field of an object, and of its objects about pages."""
    if isinstance(holder, dict) and above.count(".") < _DEEPEST:
        for name, value in holder.items():
            yield above + name, name, value
            if _ABOUT_PAGES.fullmatch(name):
                yield from _beside(value, f"{above}{name}.")


def _plain_flags(holder: Any) -> dict[str, bool]:
    """By its path, whether each flag beside a list says that there is more."""
    flags = {}
    for path, name, value in _beside(holder):
        if value in ("true", "false"):
            value = value == "true"
        if isinstance(value, bool) and _PLAIN_MORE.fullmatch(name):
            flags[path] = value
        elif isinstance(value, bool) and _PLAIN_LAST.fullmatch(name):
            flags[path] = not value
    return flags


def says_it_ends(holder: Any) -> bool:
    """Whether a flag beside a list says that nothing follows."""
    return not all((_flags(holder) | _plain_flags(holder)).values())


def flag_beside(holder: Any) -> str | None:
    """The path of a field beside a list, such as `more` or `isLast`, that says that it goes on."""
    return next((path for path, is_raised in _plain_flags(holder).items() if is_raised), None)


def pointer_beside(holder: Any) -> str | None:
    """The path of a field beside a list that leads on, unless a flag says that nothing follows."""
    if says_it_ends(holder):
        return None
    for path, name, value in _beside(holder):
        if isinstance(value, list):
            if _ABOUT_PAGES.fullmatch(name) and any(map(_is_next_link, value)):
                return path
        elif _PLAIN_POINTER.fullmatch(name) and not isinstance(value, dict):
            if value and value != "0":
                return path
        elif name == "next" and any(value.values()):
            return path
    return None


def _is_next_link(link: Any) -> bool:
    if not isinstance(link, dict) or "next" not in (link.get("rel"), link.get("relation")):
        return False
    return link.get("href", link.get("url", True)) not in (None, "")


def pointer_in_headers(headers: Mapping[str, str]) -> str | None:
    """The name of a header, other than `Link`, that tells of a next page."""
    for name, value in headers.items():
        if _POINTER_HEADER.fullmatch(name) and value.lower() not in ("", "0", "false", "null"):
            return name
    return None


class Count(NamedTuple):
    """A number that an answer states. Counts are ordered by it."""

    value: int
    #: Words for the field or header that holds it.
    source: str


def is_of_whole_list(count: Count) -> bool:
    """A plain `count` may be of the page alone, or of something else."""
    return bool(re.search(r"(?i)total|found|hits", count.source))


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is str and value.isdecimal() and len(value) < 19)


def has_page_setting(body: Any) -> bool:
    return any(_PAGE_SETTING.fullmatch(path[-1]) for path in _numbers(body))


def _numbers(body: Any, above: tuple[str, ...] = ()) -> dict[tuple[str, ...], int]:
    """The numbers at the top of a body, and in those of its objects that are about pages."""
    numbers: dict[tuple[str, ...], int] = {}
    if isinstance(body, dict) and len(above) < _DEEPEST:
        for name, value in body.items():
            if _is_number(value):
                numbers[(*above, name)] = int(value)
            elif name == "total" and isinstance(value, dict) and "relation" in value:
                numbers |= _numbers({name: value.get("value")}, above)  # as Elasticsearch has it
            elif isinstance(value, dict) and _ABOUT_PAGES.fullmatch(name):
                numbers |= _numbers(value, (*above, name))
    return numbers


def _counts(body: Any, names: re.Pattern[str], ambiguous: str, is_paged: bool) -> Iterator[Count]:
    """The `ambiguous` name is a count only in an answer that is known to be a page."""
    for path, value in _numbers(body).items():
        if path[-1] == ambiguous:
            is_count = is_paged or len(path) > 1 or has_page_setting(body)
        else:
            is_count = bool(names.fullmatch(path[-1]))
        if is_count:
            yield Count(value, f"field {'.'.join(path)!r}")


def record_counts(body: Any, is_paged: bool) -> Iterator[Count]:
    return _counts(body, _RECORD_COUNT, "total", is_paged)


def page_counts(body: Any, is_paged: bool) -> Iterator[Count]:
    return _counts(body, _PAGE_COUNT, "pages", is_paged)


def record_counts_in_headers(headers: Mapping[str, str]) -> Iterator[Count]:
    for name, value in headers.items():
        if name == "content-range" and (span := _RANGE.fullmatch(value)):
            yield Count(int(span[1]), f"header {name!r}")
        elif _is_number(value) and _RECORD_COUNT_HEADER.fullmatch(name):
            yield Count(int(value), f"header {name!r}")


def page_counts_in_headers(headers: Mapping[str, str]) -> Iterator[Count]:
    for name, value in headers.items():
        if _is_number(value) and _PAGE_COUNT_HEADER.fullmatch(name):
            yield Count(int(value), f"header {name!r}")


def counting_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that state a count. Unlike the others, they can hold no secret."""
    return {
        name: value
        for name, value in headers.items()
        if any(record_counts_in_headers({name: value}))
        or any(page_counts_in_headers({name: value}))
    }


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
