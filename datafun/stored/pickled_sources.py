"""The sources whose fields have changed. Each is made anew, by `load` where it can be.

The name and `on_error` are set afterwards.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from datafun.connectors.elk.query import Span
from datafun.connectors.files.listing import Listing
from datafun.engine.steps import Step
from datafun.formats.frames import elements_of
from datafun.registry import load

_IDS = {
    "CSVReader": "csv",
    "JSONLinesReader": "jsonl",
    "JSONReader": "json",
    "ParquetReader": "parquet",
    "TextReader": "text",
}
_END_OF_DAY = "T23:59:59.999999+00:00"


def _loaded(what: Any, /, **options: Any) -> Step:
    source: Step = load(what, **options)._plan.source
    return source


def _place_of(listing: Any) -> dict[str, Any]:
    """The options that say where the files are, and how they are reached."""
    place: dict[str, Any] = {"path": listing.paths, "missing_ok": listing.missing_ok}
    if not _is_in_bucket(listing):
        return place | {"storage_options": listing.storage_for.keywords["options"]}
    [storage] = listing.storage_for.args
    [options] = storage.arguments
    return {**place, **vars(options)}


def _is_in_bucket(listing: Any) -> bool:
    return bool(listing.storage_for.args)


def _files(former: Any) -> Step:
    id = _IDS[type(former.reader).__name__]
    if _is_in_bucket(former.listing):
        id = f"gcs-{id}"
    return _loaded(id, **_place_of(former.listing), **vars(former.reader.options))


def _downloads(former: Any) -> Step:
    return _loaded("gcs", **_place_of(former.listing), allowed_extensions=former.listing.endings)


def _api(former: Any) -> Step:
    pager, endpoint = former.pager, dict(vars(former.pager.endpoint))
    paging = {"params": pager.params, "json": pager.json, "items": pager.items}
    cache = {"cache": True, "download_path": former.cache_folder} if former.cache_folder else {}
    url = endpoint.pop("url")
    return _loaded("rest", path=url, paginate=pager.paginator, **endpoint, **paging, **cache)


def _search(former: Any) -> Any:
    queries = former.queries
    if isinstance(queries, Listing):
        queries = Listing(queries.paths, queries.storage_for)
    return replace(former, queries=queries, span=former.span and _span(former.span))


def _span(former: Any) -> Span | None:
    start, end = map(former.bounds.get, ["gte", "lte"])
    end = end and end.removesuffix(_END_OF_DAY)  # a date alone includes its last nanoseconds
    return Span.of(former.field, start, end)


def _users_own(former: Any) -> Any:
    return replace(former, elements_of=elements_of)


REMAKERS: dict[str, Callable[[Any], Step]] = {
    "FileSource": _files,
    "_DownloadSource": _downloads,
    "_APISource": _api,
    "_SearchSource": _search,
    "_TableSource": lambda former: _loaded(former.table),
    "IterableSource": _users_own,
    "GeneratedSource": _users_own,
}
