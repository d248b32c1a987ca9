"""A user's search body, made fit for paging and restricted to a span of time."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, Self

from datafun.errors import DataError
from datafun.storage.base import File
from datafun.values.reprs import shorten

Body = dict[str, Any]
_DROPPED = ("size", "aggs", "aggregations", "track_total_hits", "from")
_REFUSED = ("collapse", "terminate_after", "search_after", "slice", "pit")
_BESIDE_THE_QUERY = ("knn", "retriever", "sub_searches")
#: By kind of query: the clauses that every hit must match.
_REQUIRED = {
    "bool": ("must", "filter"),
    "constant_score": ("filter",),
    "function_score": ("query",),
    "nested": ("query",),
}
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
# What Kibana's console has beyond JSON: a request line, comments and triple quotes.
_CONSOLE = re.compile(
    r'"""(?P<long>.*?)"""|(?P<short>"(?:[^"\\\n]|\\.)*")|(?:^[ \t]*(?:GET|POST) |//|#)[^\n]*',
    re.DOTALL | re.MULTILINE,
)


def pageable(body: Any, origin: str) -> Body:
    """A copy of a search body without what paging sets itself. `origin` names it in errors."""
    if not isinstance(body, Mapping):
        raise DataError(f'{origin} must be a body such as {{"query": ...}}, not {shorten(body)}')
    refused = list(_REFUSED)
    if body.get("from") not in (None, 0, "0"):
        refused.append("from")
    for name in refused:
        if name in body:
            raise DataError(
                f"{origin} holds {name!r}, which would cut the result short when it is paged. "
                "Remove it; the dataset's skip, limit and unique do such work."
            )
    kept = {name: value for name, value in body.items() if name not in _DROPPED}
    if kept.get("stored_fields") == ["*"] and not kept.get("_source"):  # as Discover writes it
        kept["_source"] = True
    copied: Body = json.loads(json.dumps(kept, default=_iso))
    return copied


def _iso(value: Any) -> str:
    if not isinstance(value, date):
        raise TypeError(f"query must hold JSON values or dates, not {shorten(value)}")
    return value.isoformat()


def read_body(file: File) -> Body:
    def as_json(found: re.Match[str]) -> str:
        long = found["long"]
        if long is None:
            return found["short"] or ""
        return json.dumps(long) + "\n" * long.count("\n")  # so that errors name the right line

    data = b"".join(file.storage.stream(file, 0))
    try:
        text = data.decode(json.detect_encoding(data))
        return pageable(json.loads(_CONSOLE.sub(as_json, text)), file.path)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise DataError(
            f"{file.path} is not one JSON search body in UTF-8: {error}. Put any placeholder in "
            "quotes, and each request in a file of its own."
        ) from None


def _moment(name: str, given: Any, of_day: time) -> datetime | None:
    if isinstance(given, str):
        text = given.strip()
        kind = date if len(text) <= len("2021-09-15") else datetime
        try:
            given = kind.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{name} must be like 2021-09-15T10:00:00Z, not {given!r}") from None
    if given is None:
        return None
    if not isinstance(given, date):
        raise TypeError(f"{name} must be ISO text or a datetime, not {shorten(given)}")
    moment = given if isinstance(given, datetime) else datetime.combine(given, of_day)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _to_the_nanosecond(moment: datetime, given: Any) -> str:
    """A server fills the digits that an upper bound lacks with nines."""
    text = given.strip() if isinstance(given, str) else given.isoformat()
    if found := _NANOSECONDS.search(text):
        digits = found[1].ljust(3, "0")
    else:
        is_end_of_day = len(text) <= 10 and moment.time() == time.max
        digits = "999" if is_end_of_day else "000"
    return moment.isoformat(timespec="microseconds").removesuffix("+00:00") + digits + "Z"


@dataclass(frozen=True)
class Span:
    """The range of times that a field must lie in."""

    field: str
    #: Checkpoints hold the hash of a body with these bounds. It is sent with the exact ones.
    bounds: dict[str, str]
    exact_bounds: dict[str, str]

    @classmethod
    def of(cls, field: str, start: Any, end: Any) -> Self | None:
        first = _moment("start_isodate", start, time.min)
        last = _moment("end_isodate", end, time.max)
        if first and last and first > last:
            raise ValueError(f"start_isodate, {first}, is after end_isodate, {last}")
        bounds = {}
        exact = {}
        for side, moment, given in ("gte", first, start), ("lte", last, end):
            if moment:
                bounds[side] = moment.isoformat()
                exact[side] = _to_the_nanosecond(moment, given)
        return cls(field, bounds, exact) if bounds else None

    def made_exact(self, part: Any) -> Any:
        """A body that `restrict` gave, or a part of one, with the exact bounds put in."""
        if isinstance(part, list):
            return list(map(self.made_exact, part))
        if part == self._range:
            return {"range": {self.field: part["range"][self.field] | self.exact_bounds}}
        if isinstance(part, dict):
            return {name: self.made_exact(value) for name, value in part.items()}
        return part

    @property
    def parents(self) -> list[str]:
        return [self.field[: dot.start()] for dot in re.finditer(r"\.", self.field)]

    @property
    def _range(self) -> Body:
        # With a format of its own, a bound does not depend on the field's.
        return {"range": {self.field: {**self.bounds, "format": "strict_date_optional_time"}}}

    def restrict(self, body: Body, capabilities: Body) -> Body:
        """`capabilities` is what `_field_caps` says of the field and its parents."""
        for name in _BESIDE_THE_QUERY:
            if name in body:
                raise DataError(
                    f"The search has {name!r} beside its query, which start_isodate and "
                    f"end_isodate cannot restrict. Put the range in the filter of {name!r}."
                )
        ways = [self._range]
        for parent in self.parents:
            if nested := capabilities.get(parent, {}).get("nested"):
                way = {"nested": {"path": parent, "query": self._range, "ignore_unmapped": True}}
                only = [{"terms": {"_index": nested["indices"]}}] if "indices" in nested else []
                ways.append({"bool": {"filter": [*only, way]}})
        query = self._replaced(body.get("query") or {"match_all": {}}, {"match_all": {}})
        within = {"bool": {"should": ways, "minimum_should_match": 1}}
        return {**body, "query": {"bool": {"must": [query], "filter": [within]}}}

    def _replaced(self, query: Any, by: Body) -> Any:
        """The query with `by` in place of each range that it requires of the field.

        Removing such a range could make a `should` beside it required.
        """
        if isinstance(query, list):
            return [self._replaced(clause, by) for clause in query]
        if not isinstance(query, dict) or len(query) != 1:
            return query
        [(kind, parts)] = query.items()
        if kind == "range" and self.field in parts:
            return by
        required = _REQUIRED.get(kind, ())
        if kind == "nested":  # there the range must hold for the same object as its neighbours
            by = self._range
        inner = {name: self._replaced(parts[name], by) for name in required if name in parts}
        return {kind: {**parts, **inner}} if inner else query
