"""Today's source for the first step of a plan that release 1.0 or 1.1 pickled."""

from base64 import b64decode
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote

import datafun
from datafun.connectors.files.folders import FolderOptions
from datafun.dataset import load_pickled
from datafun.formats.parquet.reader import ParquetOptions
from datafun.formats.tar.reader import TarOptions
from datafun.formats.text import TextOptions
from datafun.stored.former_names import StandIn

#: A source's id and options.
_Loading = tuple[str, dict[str, Any]]

_FORMATS = {
    "ArrowReader": "arrow",
    "AvroReader": "avro",
    "CSVReader": "csv",
    "JSONLinesReader": "jsonl",
    "JSONReader": "json",
    "ParquetReader": "parquet",
    "TarReader": "tar",
    "TextReader": "text",
    "XlsxReader": "xlsx",
}
_END_OF_DAY = "T23:59:59.999999+00:00"


def described(what: str, *parts: Any) -> Any:
    """Load one description in format 3 of a pickled dataset, which every later release reads."""
    return load_pickled(3, what, *parts)


def fields_of(former: Any) -> SimpleNamespace:
    """Give only what the pickle held, as the object may be of today's class of the same name."""
    return SimpleNamespace(**vars(former))


def former_name(value: Any) -> str | None:
    """Name the class or function of datafun's that a value is, or is an object of."""
    named = value if isinstance(value, type) or hasattr(type(value), "__code__") else type(value)
    return named.__name__ if str(named.__module__).startswith("datafun.") else None


def arguments_of(former: Any) -> list[Any]:
    """List what the pickle passed to a constructor. Today's class keeps that in its attributes."""
    return list(former.arguments if isinstance(former, StandIn) else vars(former).values())


def argument_named(name: str, former: Any) -> Any:
    return next((each for each in arguments_of(former) if former_name(each) == name), None)


def source_for(former: Any, pipe: Any) -> Any:
    step = fields_of(former)
    name = type(former).__name__
    if name == "GeneratedSource":
        if step.owner.name != step.name:
            step.owner.name = step.name
        return step.owner
    if name not in _LOADINGS:
        return _new_source(datafun.IterableDataset, (_data_of(step),), {}, step.name, pipe)
    id, options = _LOADINGS[name](step)
    if step.on_error != "raise":
        options["on_error"] = step.on_error
    config = with_former_defaults(described("config class", id)(**options))
    return _new_source(described("source class", id), (), {"config": config}, step.name, pipe)


def _new_source(kind: type, args: Any, kwargs: Any, name: str, pipe: Any) -> Any:
    return described("source", kind, args, kwargs, pipe, name)


def _data_of(step: SimpleNamespace) -> Any:
    if hasattr(step, "table"):
        return step.table
    if type(step.data) is partial and former_name(step.data.func) == "_streamed_rows":
        return step.data.args[0]
    if isinstance(step.data, Mapping):
        return list(step.data)
    return step.data


def _bucket_options(listing: SimpleNamespace) -> dict[str, Any] | None:
    """Give the options of an id that begins with "gcs", or `None` for another."""
    if not listing.storage_for.args:
        return None
    [storage] = listing.storage_for.args
    return dict(vars(argument_named("GCSOptions", storage)))


def _place(listing: SimpleNamespace) -> dict[str, Any]:
    """Give the options that say where the files are, and how they are reached."""
    access = _bucket_options(listing)
    if access is None:
        access = {"storage_options": listing.storage_for.keywords["options"]}
    return {"path": list(listing.paths), "missing_ok": listing.missing_ok, **access}


def _files(step: SimpleNamespace) -> _Loading:
    listing = fields_of(step.listing)
    reader = fields_of(step.reader)
    options = _place(listing) | vars(reader.options)
    if getattr(reader, "_infers", False):
        options["types"] = "infer"
    if hasattr(step, "folders"):  # since release 1.1
        folders = fields_of(step.folders)
        options |= {"hive": folders.hive, "where": users_function(folders._where)}
        options.setdefault("types", fields_of(folders._types).types)
    else:
        options["hive"] = False
    format = _FORMATS[type(step.reader).__name__]
    return (f"gcs-{format}" if _bucket_options(listing) else format), options


def _whole_files(id: str, step: SimpleNamespace) -> _Loading:
    listing = fields_of(step.listing)
    return id, _place(listing) | {"allowed_extensions": listing.endings}


def _query(step: SimpleNamespace) -> _Loading:
    return "sql", {"url": step.database.former_location, "query": step.query, "params": step.params}


def _api(step: SimpleNamespace) -> _Loading:
    pager = fields_of(step.pager)
    options = dict(vars(pager.endpoint))
    options["path"] = options.pop("url")
    if rate_limit := options.pop("rate_limit", None):
        [options["rate"]] = arguments_of(rate_limit)
    options |= {"params": pager.params, "json": pager.json, "items": pager.items}
    if former_name(pager.paginator) == "FollowFunction":
        options["next_url_f"] = fields_of(pager.paginator).f
    else:
        options["paginate"] = pager.paginator or False  # without one, one page was read
    if step.cache_folder:
        options |= {"cache": True, "download_path": step.cache_folder}
    return "rest", options


def with_former_defaults(argument: Any) -> Any:
    """Give a source's config the options that ask for what it did by default."""
    if not isinstance(argument, datafun.RESTDatasetConfig | FolderOptions):
        return argument
    config: Any = copy(argument)
    if isinstance(argument, datafun.RESTDatasetConfig):
        if config.paginate is None and config.next_url_f is None:
            config.paginate = False
        return config
    # Only Parquet got fields from folders, and not in release 1.0, which lacked the option.
    is_as_today = isinstance(argument, ParquetOptions | TextOptions) and "hive" in vars(config)
    if vars(config).get("hive") is None and not is_as_today:
        config.hive = False
    if isinstance(argument, TarOptions):
        config.strict = False
    return config


def _search(step: SimpleNamespace) -> _Loading:
    search = fields_of(step.search)
    options = _connection(fields_of(search.server)) | {
        "index": unquote(search.index).split(","),
        "page_size": search.page_size,
        "keep_alive": step.keep_alive,
        "tiebreaker": step.tiebreaker,
        "slices": step.slices,
    }
    if former_name(step.queries) == "Listing":
        options["path"] = list(fields_of(step.queries).paths)
    else:
        options["query"] = step.queries
    if step.span:
        options |= _dates(fields_of(step.span))
    return "elk", options


def _connection(server: SimpleNamespace) -> dict[str, Any]:
    options = {
        "host": server.client_options.get("hosts"),
        "cloud_id": server.client_options.get("cloud_id"),
        "ca_certs": server.client_options.get("ca_certs"),
        "auth": getattr(server, "auth", None),
        "timeout": server.timeout,
        "retries": server.retries,
    }
    scheme, _, secret = (server.authorization or "").partition(" ")
    if scheme == "ApiKey":
        options["api_key"] = secret
    elif scheme == "Basic":
        options["username"], options["password"] = b64decode(secret).decode().split(":", 1)
    return options


def _dates(span: SimpleNamespace) -> dict[str, Any]:
    bounds = getattr(span, "exact_bounds", span.bounds)
    end = bounds.get("lte")
    if end:  # release 1.0 stored a date alone as its last microsecond, which left out nanoseconds
        end = end.removesuffix(_END_OF_DAY)
    return {"date_field": span.field, "start_isodate": bounds.get("gte"), "end_isodate": end}


def users_function(f: Any) -> Any:
    """Take a function out of what datafun had put around it."""
    if type(f) is partial and former_name(f.func) == "_call":
        return f.args[0]
    if former_name(f) in ("Guarded", "_Then", "_Drawing", "_AsyncDrawing"):
        return users_function(fields_of(f).func)
    return f


#: By the name of a step's class. Any other step read a user's own data.
_LOADINGS: dict[str, Callable[[SimpleNamespace], _Loading]] = {
    "DownloadSource": partial(_whole_files, "gcs"),
    "FileSource": _files,
    "WholeFiles": partial(_whole_files, "files"),
    "_APISource": _api,
    "_DownloadSource": partial(_whole_files, "gcs"),
    "_QuerySource": _query,
    "_SearchSource": _search,
}
